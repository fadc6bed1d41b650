//! Errors, Postgres's and the proxy's, and what they do to the session.

use std::sync::Arc;

use rowgate_policy::{Code, Refusal};

use super::commit::Commit;
use super::replies::RESULT_CHANGED;
use super::{Machine, Need, Phase};
use crate::checkpoint::{Outcome, Ticket};
use crate::pool::{Key, UPSTREAM_LOST};
use crate::session::link::{Expected, Own, Reply};
use crate::session::statement::Prepared;
use crate::wire::{Notice, Severity};

const OUTCOME_UNKNOWN: Code = Code::new("outcome_unknown", "08007");
const SCHEMA_CHANGED: Code = Code::new("schema_changed", "40001");

const QUERY_CANCELED: &str = "57014";
const UNDEFINED: [&str; 2] = ["42P01", "42703"];
/// What Postgres says of a statement that was approved or prepared before a migration.
const MAYBE_STALE: [&str; 5] = ["42P01", "42703", "42883", "42804", "0A000"];

/// Detail, hint, context, and an inner query with its position: all may quote hidden values.
const REVEALING: &[u8] = b"DHWqp";

pub struct Failure {
    refusal: Refusal,
    culprit: Culprit,
}

struct Culprit {
    prepared: Option<Arc<Prepared>>,
    ticket: Option<Ticket>,
    message: u64,
}

impl Culprit {
    fn of(expected: &Expected) -> Self {
        let ticket = if let Reply::Rows(run) = &expected.reply { Some(run.ticket) } else { None };
        Self { prepared: expected.origin.clone(), ticket, message: expected.message }
    }
}

impl Failure {
    pub fn of(expected: &Expected, refusal: Refusal) -> Self {
        Self { refusal, culprit: Culprit::of(expected) }
    }
}

/// `refusal.offset` counts characters.
pub fn notice(refusal: &Refusal) -> Notice {
    let mut notice = Notice::new(Severity::Error, refusal.code.sqlstate, refusal.to_string());
    if let Some(offset) = refusal.offset {
        notice.set(b'P', (offset + 1).to_string());
    }
    if refusal.code == RESULT_CHANGED {
        notice.set(b'R', "RevalidateCachedQuery");
    }
    notice
}

impl Machine {
    /// Refuses the current message, after the replies to those before it.
    pub(super) fn refuse(&mut self, refusal: Refusal) {
        let culprit = Culprit {
            prepared: self.scratch.prepared.take(),
            ticket: self.scratch.ticket,
            message: self.message,
        };
        self.finish_message();
        self.deferred = Some(Box::new(Failure { refusal, culprit }));
    }

    pub(super) fn raise(&mut self, Failure { refusal, culprit }: Failure) {
        self.record_failure(&culprit, Outcome::Refused(&refusal));
        self.abort(notice(&refusal), culprit.message);
    }

    fn record_failure(&mut self, culprit: &Culprit, outcome: Outcome) {
        let approved = culprit.prepared.as_ref().and_then(|prepared| prepared.approved());
        let ticket = culprit.ticket.unwrap_or_else(|| self.caller.pass.ticket());
        self.caller.record(ticket, approved.map(|approved| &**approved), outcome);
        self.previous = Some((ticket.id, approved.cloned()));
        if self.answer.rows_start.is_some() {
            self.answer.note_rows_record(culprit.message);
        }
        self.answer.note_record();
        if let Some(Expected { reply: Reply::Rows(run), .. }) =
            self.link.as_ref().and_then(|link| link.replies.front())
        {
            let _ = run; //SPEND
        }
    }

    /// Sends an error, and fails the transaction and the rest of the batch from that message on.
    pub(super) fn abort(&mut self, mut error: Notice, message: u64) {
        if let Some(link) = &mut self.link {
            link.mute(0);
            link.passing.1 = false;
        }
        self.undo_from(message);
        self.finish_message();
        (self.deferred, self.journal.rewind, self.answer.rows_start) = (None, None, None);
        self.portals.iter_mut().for_each(|portal| portal.is_running = false);
        (self.transaction.failed, self.transaction.doom) = (true, None);
        match self.transaction.savepoints.last() {
            Some(savepoint) => self.settings.restore(savepoint.settings.clone()),
            None => self.settings.end_transaction(false),
        }
        if self.transaction.commit != Commit::NotAsked {
            // A simple query's last tag says that its transaction has committed.
            let staged = &mut self.answer.staged;
            let is_implicit = self.script.is_some() && !self.transaction.block;
            if let Some(tag) =
                self.answer.last_tag.take().filter(|tag| is_implicit && tag.end == staged.len())
            {
                staged.truncate(tag.start);
            }
            self.end_transaction(false);
        }
        match (&mut self.script, &self.phase) {
            (_, Phase::Starting(..)) => {
                b"SV".iter().for_each(|&field| error.set(field, "FATAL"));
                self.phase = Phase::Closed;
                return error.put(&mut self.answer.released);
            }
            (_, Phase::Closed) => return,
            (Some(script), _) => script.stop(),
            (None, _) => self.phase = Phase::Skipping,
        }
        error.put(&mut self.answer.staged);
    }

    /// Has the driver cancel whatever Postgres is running for the client.
    pub fn stop_running(&mut self) {
        if self.link.as_ref().is_some_and(|link| link.replies.iter().any(|expected| !expected.muted)) {
            self.urgent.get_or_insert(Need::Cancel);
        }
    }

    pub(super) fn on_error(&mut self, error: Notice) -> Result<(), Refusal> {
        let front = self.link.as_ref().and_then(|link| link.replies.front());
        let Some(front) = front.filter(|_| !error.is_fatal()) else {
            return Err(Refusal::new(
                UPSTREAM_LOST,
                format!("the database ended the connection: {}", error.message()),
            ));
        };
        let (culprit, muted) = (Culprit::of(front), front.muted);
        let approved = culprit.prepared.as_ref().and_then(|prepared| prepared.approved()).cloned();
        let stale = approved.as_ref().filter(|_| !muted && MAYBE_STALE.contains(&error.sqlstate()));
        let is_at_sync = matches!(front.reply, Reply::Synced);
        let shown = (!muted).then(|| self.translate(error.clone(), front));

        let will_replay = stale.is_some() && !self.has_refreshed && self.journal.rewind.is_some();
        self.wants_refresh |= stale.is_some() && !self.has_refreshed;
        match shown.as_ref().filter(|_| !will_replay) {
            Some(Ok(error)) => self.record_failure(&culprit, Outcome::Failed { sqlstate: error.sqlstate() }),
            Some(Err(refusal)) => self.record_failure(&culprit, Outcome::Refused(refusal)),
            None => {}
        }
        let is_pinned = self.is_pinned();
        if let Some(link) = &mut self.link {
            self.transaction.is_lost |= link.skip_to_sync() && is_pinned && !will_replay;
            stale.into_iter().for_each(|approved| link.backend.remove(Key::Approved(approved.id)));
            link.backend.profile.take_if(|_| is_at_sync);
        }
        if let Some(shown) = shown.filter(|_| !(will_replay && self.replay())) {
            self.abort(shown.unwrap_or_else(|refusal| notice(&refusal)), culprit.message);
        }
        Ok(())
    }

    /// Makes an error fit for the client, or finds that it stands for a refusal.
    fn translate(&self, error: Notice, front: &Expected) -> Result<Notice, Refusal> {
        let approved = front.origin.as_ref().and_then(|origin| origin.approved());
        if let Some(refusal) =
            approved.and_then(|approved| approved.refusal_for(error.sqlstate(), error.message()))
        {
            return Err(refusal);
        }
        if error.sqlstate() == QUERY_CANCELED && self.now - self.drained_at >= self.caller.limits.timeout.0 {
            return Err(self.time_limit());
        }
        let (had_position, error) = (error.field(b'P').is_some(), scrub(error, front));
        let is_verbatim = front.origin.as_ref().is_some_and(|origin| origin.judged().is_verbatim);
        if UNDEFINED.contains(&error.sqlstate()) && had_position && is_verbatim && error.field(b'P').is_none()
        {
            // The name is one that the rewriter put in, and may be hidden.
            return Err(Refusal::new(SCHEMA_CHANGED, "the database's schema has just changed; try again"));
        }
        Ok(error)
    }

    pub(super) fn on_notice(&mut self, notice: Notice) {
        let front = self.link.as_ref().and_then(|link| link.replies.front()).filter(|front| !front.muted);
        let is_clients =
            |front: &&Expected| front.origin.is_some() || matches!(front.reply, Reply::Own(Own::Commit));
        // The lower levels carry the server's log, with the rewritten text and the identity's values.
        if let Some(front) = front
            .filter(is_clients)
            .filter(|_| matches!(notice.field(b'V'), Some("WARNING" | "NOTICE" | "INFO")))
        {
            scrub(notice, front).put(&mut self.answer.staged);
        }
    }

    /// The connection is gone, or has to go.
    pub fn lose_connection(&mut self, refusal: Refusal) {
        let had_state = self.must_keep_transaction();
        let Some(link) = self.link.as_ref() else { return };
        if matches!(link.passing, (1.., true)) {
            // No error can follow half a row.
            self.phase = Phase::Closed;
        }
        let mut awaited = link.replies.iter().filter(|expected| !expected.muted);
        let first = awaited
            .clone()
            .find(|expected| matches!(expected.reply, Reply::Rows(_)))
            .or(awaited.clone().next());
        let mut failure = first.zip(awaited.next()).map(|(first, earliest)| Failure {
            refusal: refusal.clone(),
            culprit: Culprit { message: earliest.message, ..Culprit::of(first) },
        });
        if let Some(failure) = failure.as_mut().filter(|_| self.transaction.commit == Commit::Sent) {
            let message = "the connection to the database was lost during COMMIT; the writes may or may not have happened, so check before you repeat them";
            failure.refusal = Refusal::new(OUTCOME_UNKNOWN, message);
            self.settle_writes(0, Outcome::Unknown);
        }
        if let Some(failure) = &failure {
            self.record_failure(&failure.culprit, Outcome::Refused(&failure.refusal));
        }
        (self.link, self.urgent) = (None, Some(Need::Abandon));
        let had_state = had_state && self.transaction.commit != Commit::Done;
        self.transaction.is_lost |= had_state;
        self.forget_upstream_savepoints();
        match failure {
            Some(Failure { refusal, culprit }) => self.abort(notice(&refusal), culprit.message),
            None if had_state && !self.transaction.failed => self.transaction.doom = Some(refusal),
            None => {}
        }
        // Those of a doomed transaction stay, so that their next use learns why.
        self.portals.retain(|portal| portal.hold() != super::portals::Hold::Committed);
    }
}

/// Drops what may reveal hidden values, and points the position into the client's own text.
fn scrub(mut notice: Notice, expected: &Expected) -> Notice {
    let origin = expected.origin.as_deref();
    let call = origin.and_then(|origin| Some((origin.judged(), origin.call()?)));
    let mut offset =
        call.and_then(|(text, call)| call.client_offset(text.statement(), notice.field(b'P')?.parse().ok()?));
    // A bad literal that was lifted fails in Bind, where the context names its parameter.
    if let Some((text, call)) = call.filter(|_| matches!(expected.reply, Reply::Bound))
        && let Some(index) = parameter_number(&notice)
            .and_then(|number| number.checked_sub(call.approved.client_parameters + 1))
    {
        offset = call.lifted_offset(text.statement(), index);
        notice.remove(b"W");
    }
    notice.remove(b"P");
    if let Some(characters) = call.zip(offset).and_then(|((text, _), offset)| text.characters(offset)) {
        notice.set(b'P', (characters + 1).to_string());
    }
    let is_open = call.map_or(matches!(expected.reply, Reply::Own(Own::Spelling(..))), |(_, call)| {
        !call.approved.restricted
    });
    notice.remove(if is_open { b"" } else { REVEALING });
    notice
}

fn parameter_number(notice: &Notice) -> Option<usize> {
    let (_, after) = notice.field(b'W')?.lines().last()?.split_once(" $")?;
    after.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
