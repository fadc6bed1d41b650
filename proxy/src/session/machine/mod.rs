//! The protocol's state, with no I/O: bytes go in, and bytes and [`Need`]s come out.
//!
//! Three rules keep it in step with Postgres:
//! - A message is worked on until it is done. If it has to wait it changes nothing, and is tried again.
//! - Statements are sent ahead of their replies. What they change here is journalled, and undone if
//!   Postgres skips them. Housekeeping waits for all earlier replies, so it never needs undoing.
//! - Nothing is sent after a Sync until that is answered.

mod answer;
mod bind;
mod commands;
mod commit;
mod configure;
mod decide;
mod execute;
mod extended;
mod failure;
mod journal;
mod need;
mod notices;
mod portals;
mod replies;
mod script;
#[cfg(test)]
mod tests;
mod timeouts;
mod transaction;
mod upstream;

use std::sync::Arc;
use std::time::Instant;

use bytes::{Buf, BytesMut};
use rowgate_policy::command::Change;
use rowgate_policy::{Approved, Lane, Refusal};

use super::caller::Caller;
use super::link::Link;
use super::settings::Settings;
use crate::audit::AuditId;
use crate::pool::Defaults;
use crate::wire::{self, Frame, Severity, frontend};
use answer::Answer;
use decide::Statements;
use failure::Failure;
use journal::Journal;
pub use need::{Claim, Need};
use need::{Scratch, Step, Stop};
use portals::Portals;
pub use replies::ROW_LIMIT;
use script::Script;
use transaction::Transaction;

/// The largest message that a client may send.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// A pipeline may be any length, but only this much of it is under way at once.
const PIPELINE_MESSAGES: u64 = 4096;
const PIPELINE_BYTES: usize = 1 << 20;
/// Judging a long pipeline must not keep other clients from the thread.
const STEPS_PER_TURN: usize = 32;
/// Reading stops once this much waits in either direction.
const BUFFER_BYTES: usize = 128 << 10;

enum Phase {
    /// The startup packet's settings are being made. The bytes are the body of BackendKeyData.
    Starting(Vec<Change>, Vec<u8>),
    Serving,
    /// After an error in the extended protocol, until the client's Sync.
    Skipping,
    Closed,
}

pub struct Machine {
    pub caller: Caller,
    pub settings: Settings,
    phase: Phase,
    input: BytesMut,
    /// Where the current message starts in `input`, and its number.
    cursor: usize,
    message: u64,
    /// The current message has not all arrived.
    is_starved: bool,
    /// The client has sent something since the last ReadyForQuery.
    in_batch: bool,
    /// The batch binds several statements, so a write may follow a read in one transaction.
    is_pipeline: bool,
    scratch: Scratch,
    script: Option<Script>,
    statements: Statements,
    portals: Portals,
    transaction: Transaction,
    link: Option<Box<Link>>,
    journal: Journal,
    answer: Answer,
    /// A refusal that waits for the replies to earlier messages.
    deferred: Option<Box<Failure>>,
    /// Arose outside `advance`.
    urgent: Option<Need>,
    wants_refresh: bool,
    /// The catalog is refreshed at most once between two ReadyForQuery.
    has_refreshed: bool,
    /// Why the held cursors are gone, if the client has not been told yet.
    cursors_lost: Option<Refusal>,
    /// The last statement that was recorded.
    previous: Option<(AuditId, Option<Arc<Approved>>)>,
    now: Instant,
    /// When a message or a reply was last finished, and when no reply was last outstanding.
    active_at: Instant,
    drained_at: Instant,
    /// When the deadline was last checked.
    checked_at: Instant,
}

impl Machine {
    pub fn new(
        caller: Caller,
        defaults: Arc<Defaults>,
        startup: Vec<Change>,
        key: Vec<u8>,
        now: Instant,
    ) -> Self {
        let settings = Settings::new(defaults, caller.lane);
        Self {
            transaction: Transaction::new(settings.modes),
            caller,
            settings,
            phase: Phase::Starting(startup, key),
            input: BytesMut::new(),
            cursor: 0,
            message: 0,
            is_starved: false,
            in_batch: true,
            is_pipeline: false,
            scratch: Scratch::default(),
            script: None,
            statements: Statements::default(),
            portals: Portals::default(),
            link: None,
            journal: Journal::default(),
            answer: Answer::default(),
            deferred: None,
            urgent: None,
            wants_refresh: false,
            has_refreshed: false,
            cursors_lost: None,
            previous: None,
            now,
            active_at: now,
            drained_at: now,
            checked_at: now,
        }
    }

    pub fn receive_from_client(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
    }

    pub fn wants_client_bytes(&self) -> bool {
        self.is_starved || self.input.len() - self.cursor < BUFFER_BYTES
    }

    pub fn wants_server_bytes(&self) -> bool {
        self.answer.released.len() < BUFFER_BYTES
    }

    pub fn for_client(&mut self) -> &mut BytesMut {
        &mut self.answer.released
    }

    pub fn for_server(&mut self) -> Option<&mut BytesMut> {
        self.link.as_mut().map(|link| &mut link.out)
    }

    pub fn is_urgent(&self) -> bool {
        self.urgent.is_some()
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Closed)
    }

    /// Whether everything that has arrived is answered.
    pub fn is_waiting_for_client(&self) -> bool {
        self.is_starved && self.is_drained()
    }

    pub fn is_between_transactions(&self) -> bool {
        self.is_waiting_for_client() && !self.in_batch && !self.transaction.block
    }

    /// Does all that can be done with the bytes so far.
    pub fn advance(&mut self, now: Instant) -> Option<Need> {
        self.now = now;
        for _ in 0..STEPS_PER_TURN {
            if let Some(need) = self.urgent.take() {
                return Some(need);
            }
            match self.step() {
                Ok(()) => {}
                Err(Stop::Refuse(refusal)) => self.refuse(refusal),
                Err(Stop::Need(need)) => return Some(need),
                Err(Stop::Wait) => {
                    self.pause();
                    return self.offer_answer();
                }
            }
        }
        Some(Need::Yield)
    }

    fn step(&mut self) -> Step {
        self.is_starved = false;
        if self.is_closed() {
            return Err(Stop::Wait);
        }
        if self.is_drained() {
            self.catch_up()?;
        } else if self.deferred.is_some()
            || self.link.as_ref().is_some_and(|link| link.syncing || link.out.len() >= PIPELINE_BYTES)
            || self.message - self.journal.first_message >= PIPELINE_MESSAGES
            || self.cursor >= PIPELINE_BYTES
        {
            return Err(Stop::Wait);
        }
        if self.answer.released.len() >= BUFFER_BYTES {
            return Err(Stop::Wait);
        }
        if matches!(self.phase, Phase::Starting(..)) {
            self.start()
        } else if self.script.is_some() {
            self.continue_script()
        } else {
            self.next_message()
        }
    }

    /// What has to wait until no reply is outstanding.
    fn catch_up(&mut self) -> Step {
        if let Some(failure) = self.deferred.take() {
            self.raise(*failure);
        }
        self.settle_link()?;
        if self.answer.is_unaudited() {
            return Err(Stop::Need(Need::Audit));
        }
        if std::mem::take(&mut self.wants_refresh) {
            self.has_refreshed = true;
            return Err(Stop::Need(Need::Refresh));
        }
        if self.answer.staged.len() >= BUFFER_BYTES {
            self.release_answer();
        }
        self.input.advance(std::mem::take(&mut self.cursor));
        if self.input.is_empty() {
            // An idle client keeps no buffer.
            self.input = BytesMut::new();
        }
        self.drained_at = self.now;
        self.start_journal();
        if self.is_closed() { Err(Stop::Wait) } else { Ok(()) }
    }

    fn next_message(&mut self) -> Step {
        let input = std::mem::take(&mut self.input);
        let rest = input.get(self.cursor..).unwrap_or_default();
        if !self.in_batch && self.caller.lane == Lane::Write {
            let batch = Frame::all(rest).take_while(|frame| !matches!(frame.tag, b'S' | b'Q'));
            self.is_pipeline = batch.filter(|frame| frame.tag == b'B').nth(1).is_some();
        }
        let result = match Frame::first(rest, MAX_MESSAGE_BYTES) {
            Ok(Some(frame)) => {
                self.in_batch = true;
                let result = self.handle(frame);
                // A Sync that fails still owes its ReadyForQuery.
                if result.is_ok() || matches!(result, Err(Stop::Refuse(_))) && frame.bytes != frontend::SYNC {
                    self.cursor += frame.bytes.len();
                }
                // A Query hands its verdict on to its first statement.
                result.map(|()| {
                    if self.script.is_none() {
                        self.finish_message()
                    }
                })
            }
            Ok(None) => {
                self.is_starved = true;
                Err(Stop::Wait)
            }
            Err(refusal) => self.barrier().map(|()| self.close(&refusal)),
        };
        self.input = input;
        result
    }

    fn finish_message(&mut self) {
        self.scratch = Scratch::default();
        self.message += 1;
        self.active_at = self.now;
    }

    fn is_drained(&self) -> bool {
        self.link.as_ref().is_none_or(|link| link.replies.is_empty())
    }

    /// Waits until every earlier message is known to have succeeded.
    fn barrier(&self) -> Step {
        if self.is_drained() { Ok(()) } else { Err(Stop::Wait) }
    }

    /// Ends the session with a FATAL error. What has not been released is dropped, as it may be unaudited.
    pub fn close(&mut self, refusal: &Refusal) {
        if !self.is_closed() && !self.link.as_ref().is_some_and(|link| matches!(link.passing, (1.., true))) {
            if !self.answer.is_unaudited() && self.is_drained() {
                self.release_answer();
            }
            let unknown = self.unknown_outcome();
            wire::error(&mut self.answer.released, Severity::Fatal, unknown.as_ref().unwrap_or(refusal));
        }
        self.phase = Phase::Closed;
    }
}
