//! What this replica knows of each agent: its stored tier, and what it has used of its budgets.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};
use std::time::Duration;

use anyhow::Result;
use dashmap::{DashMap, DashSet};
use parking_lot::Mutex;
use rowgate_policy::Tier;
use rowgate_policy::source::{Agent, EndUser};

use super::budget::Window;
use crate::state::{Store, StoredTier, Subject};

const TIERS: [Tier; 3] = [Tier::Quarantined, Tier::Standard, Tier::Trusted];

#[derive(Default)]
pub struct Standings {
    agents: DashMap<String, Arc<Standing>>,
    /// The last change that was applied.
    revision: Mutex<i64>,
}

pub struct Standing {
    /// An index into `TIERS`, or out of its range while no tier is stored.
    stored: AtomicU8,
    /// Spares most agents a look into the set.
    had_quarantined_users: AtomicBool,
    quarantined_users: DashSet<String, foldhash::fast::RandomState>,
    pub connections: AtomicU32,
    /// Offences that the store has failed to take so far.
    pub(super) unsaved: AtomicU32,
    pub(super) statements: Window,
    pub(super) rows: Window,
}

impl Standings {
    pub fn of(&self, agent: &str) -> Arc<Standing> {
        match self.agents.get(agent) {
            Some(standing) => standing.clone(),
            None => self.agents.entry(agent.into()).or_default().clone(),
        }
    }

    /// Every agent that has connected here or has a stored tier.
    pub fn names(&self) -> Vec<String> {
        self.agents.iter().map(|entry| entry.key().clone()).collect()
    }

    pub(super) async fn refresh(&self, store: &Store) -> Result<()> {
        let known = *self.revision.lock();
        let changes = store.tiers_after(known).await?;
        let mut revision = self.revision.lock();
        for change in changes {
            // Another refresh may have overtaken this one.
            if change.revision > *revision {
                *revision = change.revision;
                self.of(&change.subject.agent).apply(change);
            }
        }
        Ok(())
    }
}

impl Default for Standing {
    fn default() -> Self {
        Self {
            stored: AtomicU8::new(u8::MAX),
            had_quarantined_users: AtomicBool::new(false),
            quarantined_users: DashSet::default(),
            connections: AtomicU32::new(0),
            unsaved: AtomicU32::new(0),
            statements: Window::new(Duration::from_secs(60)),
            rows: Window::new(Duration::from_secs(3600)),
        }
    }
}

impl Standing {
    /// The tier in force. A stored one overrides the file's, and an end user's quarantine overrides both.
    pub fn tier(&self, agent: &Agent, end_user: Option<&str>) -> Tier {
        if self.has_quarantined(end_user.unwrap_or_default()) {
            return Tier::Quarantined;
        }
        self.agent_tier(agent)
    }

    pub fn agent_tier(&self, agent: &Agent) -> Tier {
        self.stored().unwrap_or(agent.tier)
    }

    pub fn is_stored_as_quarantined(&self, subject: &Subject) -> bool {
        match &subject.end_user {
            Some(user) => self.has_quarantined(user),
            None => self.stored() == Some(Tier::Quarantined),
        }
    }

    fn stored(&self) -> Option<Tier> {
        TIERS.get(usize::from(self.stored.load(Acquire))).copied()
    }

    fn has_quarantined(&self, user: &str) -> bool {
        self.had_quarantined_users.load(Acquire) && self.quarantined_users.contains(user)
    }

    fn apply(&self, change: StoredTier) {
        match change.subject.end_user {
            None => self.stored.store(change.tier as u8, Release),
            Some(user) if change.tier == Tier::Quarantined => {
                self.quarantined_users.insert(user);
                self.had_quarantined_users.store(true, Release);
            }
            Some(user) => _ = self.quarantined_users.remove(&user),
        }
    }
}

/// Who answers for an offence. One end user must not be able to stop an agent that serves many.
pub(super) fn offender(name: &str, agent: &Agent, end_user: Option<&str>) -> Subject {
    let serves_many = matches!(agent.end_user.as_deref(), Some(EndUser::Token(_)));
    Subject { agent: name.into(), end_user: serves_many.then(|| end_user.unwrap_or_default().into()) }
}
