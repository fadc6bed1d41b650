//! Portals and cursors, which share one set of names.

use std::collections::VecDeque;
use std::sync::Arc;

use rowgate_policy::source::Agent;
use rowgate_policy::{Code, Kind, Refusal, Tier};

use super::Machine;
use super::journal::Undo;
use crate::checkpoint::Ticket;
use crate::identity::EndUser;
use crate::session::statement::Prepared;
use crate::wire::frontend::KeptArguments;

const NO_SUCH_CURSOR: Code = Code::new("no_such_cursor", "34000");
const DUPLICATE_CURSOR: Code = Code::new("duplicate_cursor", "42P03");
const TOO_MANY_PORTALS: Code = Code::new("too_many_portals", "54000");

const MAX_PORTALS: usize = 1000;
const MAX_PORTAL_BYTES: usize = 128 << 20;

pub type Portals = Vec<Portal>;

pub struct Portal {
    pub id: u64,
    pub name: Box<str>,
    pub prepared: Arc<Prepared>,
    pub role: Role,
    /// The values are kept only where the proxy reads them.
    pub arguments: KeptArguments,
    /// How many savepoints had been made before it.
    pub savepoints: u64,
    /// Its admission, until its first Execute.
    pub ticket: Option<Ticket>,
    /// What it was opened under.
    pub tier: Tier,
    pub agent: Arc<Agent>,
    pub settings_version: u64,
    /// For a FETCH that has run, the cursor that its rows came from.
    pub source: Option<u64>,
    pub rows: u64,
    pub is_described: bool,
    pub is_running: bool,
    /// It has run to its end, or has been told to.
    pub is_done: bool,
}

pub enum Role {
    /// Housekeeping. Once it has run, the rows that are still to be sent.
    Local(VecDeque<Vec<Option<String>>>),
    Statement,
    /// A FETCH or a MOVE.
    Fetch,
    Cursor {
        binary: bool,
        hold: Hold,
        owner: Option<Arc<EndUser>>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    No,
    /// WITH HOLD, in the transaction that declared it.
    Declared,
    Committed,
}

impl Portal {
    pub fn hold(&self) -> Hold {
        if let Role::Cursor { hold, .. } = self.role { hold } else { Hold::No }
    }

    /// Whether it exists upstream and may still be needed there. A finished unnamed portal has nothing
    /// more to give, so it does not keep a transaction on its connection.
    pub fn is_upstream(&self) -> bool {
        !(matches!(self.role, Role::Local(_)) || self.is_done && self.name.is_empty())
    }

    /// FETCH would otherwise run a write or a nested FETCH without its checks.
    pub fn is_fetchable(&self) -> bool {
        match self.role {
            Role::Cursor { .. } => true,
            Role::Statement => self.prepared.approved().is_some_and(|approved| approved.kind == Kind::Select),
            Role::Local(_) | Role::Fetch => false,
        }
    }
}

pub fn missing(name: &str) -> Refusal {
    Refusal::new(NO_SUCH_CURSOR, format!("cursor \"{name}\" does not exist"))
}

impl Machine {
    pub(super) fn portal(&mut self, name: &str) -> Result<&mut Portal, Refusal> {
        self.portals.iter_mut().rfind(|portal| *portal.name == *name).ok_or_else(|| missing(name))
    }

    pub(super) fn fetchable(&mut self, name: &str) -> Result<&mut Portal, Refusal> {
        self.portal(name).ok().filter(|portal| portal.is_fetchable()).ok_or_else(|| missing(name))
    }

    pub(super) fn check_room_for_portal(&mut self, name: &str) -> Result<(), Refusal> {
        if name.is_empty() {
            return Ok(());
        }
        if self.portal(name).is_ok() {
            return Err(Refusal::new(DUPLICATE_CURSOR, format!("cursor \"{name}\" already exists")));
        }
        let bytes =
            self.portals.iter().map(|portal| portal.arguments.get().values.len() + portal.prepared.size());
        if self.portals.len() >= MAX_PORTALS || bytes.sum::<usize>() >= MAX_PORTAL_BYTES {
            let message = format!(
                "at most {MAX_PORTALS} portals and cursors, of 128 MB in all, may be open; close some"
            );
            return Err(Refusal::new(TOO_MANY_PORTALS, message));
        }
        Ok(())
    }

    pub(super) fn add_portal(
        &mut self,
        name: &str,
        prepared: &Arc<Prepared>,
        role: Role,
        arguments: KeptArguments,
    ) {
        self.transaction.portals_made += 1;
        let id = self.transaction.portals_made;
        self.portals.push(Portal {
            id,
            name: name.into(),
            prepared: prepared.clone(),
            role,
            arguments,
            savepoints: self.transaction.savepoints_made,
            ticket: self.scratch.ticket.take(),
            tier: self.caller.tier,
            agent: self.caller.grant.agent.clone(),
            settings_version: self.settings.version,
            source: None,
            rows: 0,
            is_described: false,
            is_running: false,
            is_done: false,
        });
        self.journal(Undo::AddedPortal(id));
    }

    /// Forgets a portal, and returns whether Postgres may have it too.
    pub(super) fn remove_portal(&mut self, name: &str) -> bool {
        let Some(index) = self.portals.iter().rposition(|portal| *portal.name == *name) else { return false };
        let portal = self.portals.remove(index);
        let is_upstream = portal.is_upstream();
        self.journal(Undo::RemovedPortal(portal));
        is_upstream
    }

    pub(super) fn close_portal(&mut self, name: &str) {
        if self.remove_portal(name)
            && let Some(link) = &mut self.link
        {
            link.message = self.message;
            link.close_portal(name);
        }
    }
}
