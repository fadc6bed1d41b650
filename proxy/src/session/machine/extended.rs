//! The extended protocol's messages, other than Bind and Execute.

use std::sync::Arc;

use rowgate_policy::command::Command;
use rowgate_policy::{Code, Refusal, Statement};

use super::commands::{describe_rows, parameter_types};
use super::portals::Role;
use super::{Machine, Phase, Step, Stop};
use crate::session::link::Columns;
use crate::session::statement::{Prepared, Text};
use crate::wire::frontend::{Formats, Message, Object};
use crate::wire::{Frame, PROTOCOL, backend};

/// Postgres tells names apart by this many bytes.
const NAME_BYTES: usize = 63;

fn cut(name: &str) -> &str {
    name.get(..name.floor_char_boundary(NAME_BYTES)).unwrap_or(name)
}

impl Machine {
    pub(super) fn handle(&mut self, frame: Frame) -> Step {
        self.check_interruption()?;
        if frame.tag == b'S' {
            self.phase = Phase::Serving;
        }
        let message = match Message::decode(frame) {
            Ok(None) => {
                self.barrier()?;
                self.close(&Refusal::new(PROTOCOL, format!("invalid frontend message type {}", frame.tag)));
                return Ok(());
            }
            Ok(Some(Message::Terminate)) => return self.barrier().map(|()| self.hang_up()),
            Ok(Some(Message::Copy)) => return Ok(()),
            _ if matches!(self.phase, Phase::Skipping) => return Ok(()),
            Err(refusal) if matches!(frame.tag, b'Q' | b'S') => return self.refuse_query(refusal),
            Err(refusal) => return Err(refusal.into()),
            Ok(Some(message)) => message,
        };
        match message {
            Message::Query(sql) => self.query(sql),
            Message::Parse { name, sql, types } => {
                self.parse(cut(name), &Text::new(sql.into(), 0..sql.len(), types))
            }
            Message::Bind { portal, statement, arguments } => {
                let prepared = self.statement(cut(statement))?;
                self.bind(cut(portal), &prepared, arguments)?;
                self.reply_with(backend::BIND_COMPLETE);
                Ok(())
            }
            Message::Describe(Object::Statement, name) => self.describe_statement(cut(name)),
            Message::Describe(Object::Portal, name) => self.describe_portal(cut(name)),
            Message::Execute { portal, limit } => {
                self.execute(cut(portal), limit)?;
                // From version 18, what follows a statement in a pipeline stands in a transaction block.
                let goes_on =
                    self.portal(cut(portal)).is_ok_and(|portal| !portal.prepared.text.range.is_empty());
                self.transaction.is_implicit_block |=
                    goes_on && self.caller.grant.guard.catalog.server_version >= 180_000;
                Ok(())
            }
            Message::Close(object, name) => {
                match object {
                    Object::Statement => self.put_statement(cut(name), None),
                    Object::Portal => self.close_portal(cut(name)),
                }
                self.reply_with(backend::CLOSE_COMPLETE);
                Ok(())
            }
            Message::Flush => {
                self.answer.is_awaited = true;
                Ok(())
            }
            Message::Sync => self.sync(),
            Message::FunctionCall => {
                let message = "the FunctionCall message is not allowed; call the function in a SELECT";
                self.refuse_query(Refusal::new(Code::FUNCTION_NOT_ALLOWED, message))
            }
            Message::Copy | Message::Terminate => Ok(()),
        }
    }

    fn hang_up(&mut self) {
        self.release_answer();
        self.phase = Phase::Closed;
    }

    fn parse(&mut self, name: &str, text: &Text) -> Step {
        let result = self.prepare(name, text);
        match result {
            Ok(()) => self.reply_with(backend::PARSE_COMPLETE),
            Err(Stop::Refuse(_)) if name.is_empty() => self.put_statement(name, None),
            Err(_) => {}
        }
        result
    }

    /// Has Postgres check the statement too, so that its errors come when the client expects them.
    pub(super) fn prepare(&mut self, name: &str, text: &Text) -> Step {
        let prepared = self.decide(text)?;
        if !prepared.ends_failure() && prepared.command().is_none_or(|command| **command != Command::Empty) {
            self.check_usable()?;
        }
        if let Some(approved) = prepared.approved() {
            self.link_to_parse(approved)?.prepare(approved, &prepared);
        }
        self.transaction.has_snapshot |=
            prepared.command().is_some_and(|command| matches!(**command, Command::Select(_)));
        self.statements.check_room(name)?;
        self.put_statement(name, Some(prepared));
        Ok(())
    }

    fn describe_statement(&mut self, name: &str) -> Step {
        let prepared = self.statement(name)?;
        match &prepared.verdict {
            Statement::Call(call) => {
                self.describe_call(&prepared, Some(call.approved.client_parameters), None)
            }
            Statement::Command(command) => {
                let types = parameter_types(command, &prepared.text.types);
                let cursor = self.described_cursor(command)?;
                if cursor.is_some() {
                    self.open(None)?;
                }
                self.reply(|out| backend::parameter_description(out, &types));
                match cursor {
                    Some(cursor) => {
                        self.open(None)?.describe_portal(
                            cursor,
                            Columns::Described(Some(Box::default())),
                            &prepared,
                        );
                    }
                    None => self.reply(|out| describe_rows(out, command, Formats::default())),
                }
                Ok(())
            }
        }
    }

    /// The cursor whose columns a FETCH has. In a failed transaction, nothing with columns is described.
    fn described_cursor<'a>(&mut self, command: &'a Command) -> Step<Option<&'a str>> {
        let cursor = match command {
            Command::Fetch { cursor, moves: false, .. } => {
                self.fetchable(cursor).is_ok().then_some(&**cursor)
            }
            _ => None,
        };
        if cursor.is_some() || super::commands::returns_rows(command) {
            self.check_usable()?;
        }
        Ok(cursor)
    }

    fn describe_call(
        &mut self,
        prepared: &Arc<Prepared>,
        parameters: Option<usize>,
        formats: Option<Box<[u8]>>,
    ) -> Step {
        self.check_usable()?;
        if let Some(approved) = prepared.approved() {
            let link = self.link_to_parse(approved)?;
            let name = link.prepare(approved, prepared);
            link.describe_statement(name.as_deref(), parameters, Columns::Described(formats), prepared);
        }
        Ok(())
    }

    fn describe_portal(&mut self, name: &str) -> Step {
        let portal = self.portal(name)?;
        let (prepared, is_upstream) = (portal.prepared.clone(), portal.is_upstream());
        let formats: Box<[u8]> = portal.arguments.get().results.0.into();
        let is_local = matches!(portal.role, Role::Local(_));
        if is_upstream {
            self.check_usable()?;
            self.open(prepared.approved().map(Arc::as_ref))?.describe_portal(
                name,
                Columns::Described(None),
                &prepared,
            );
        } else if let Some(command) = prepared.command() {
            match self.described_cursor(command)?.filter(|_| !is_local) {
                Some(cursor) => {
                    self.open(None)?.describe_portal(cursor, Columns::Described(Some(formats)), &prepared)
                }
                None => self.reply(|out| describe_rows(out, command, Formats(&formats))),
            }
        } else {
            self.describe_call(&prepared, None, Some(formats))?;
        }
        self.portal(name)?.is_described = true;
        Ok(())
    }

    /// Ends an implicit transaction, and sends ReadyForQuery once every reply is in.
    pub(super) fn sync(&mut self) -> Step {
        if !self.transaction.block && !self.transaction.failed {
            self.commit_upstream()?;
        }
        if self.transaction.block && self.must_keep_transaction() {
            if let Some(link) = self.link.as_mut().filter(|link| link.is_unsynced()) {
                link.spares_unnamed =
                    self.portals.iter().any(|portal| portal.name.is_empty() && portal.is_upstream());
                link.make_block();
                link.sync();
            }
        } else {
            self.finish_upstream();
        }
        self.barrier()?;
        if !self.transaction.block {
            self.end_transaction(!self.transaction.failed);
        }
        self.settings.report(&mut self.answer.staged);
        backend::ready(&mut self.answer.staged, self.transaction.status());
        self.is_pipeline = false;
        (self.in_batch, self.has_refreshed, self.answer.is_awaited) = (false, false, false);
        self.release_answer();
        Ok(())
    }
}
