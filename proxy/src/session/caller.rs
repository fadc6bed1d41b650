//! Who a session runs for, and what the policy and the checkpoint say of it now.

use std::sync::Arc;

use rowgate_policy::command::Scope;
use rowgate_policy::source::{Agent, Limits};
use rowgate_policy::{Approved, Guard, Lane, Principal, Tier};

use crate::checkpoint::{Checkpoint, Decision, Outcome, Pass, Ticket};
use crate::identity::EndUser;

/// What the policy in force gives an agent.
#[derive(Clone)]
pub struct Grant {
    pub agent: Arc<Agent>,
    pub role: Arc<str>,
    pub guard: Arc<Guard>,
}

pub struct Caller {
    pub name: Arc<str>,
    pub lane: Lane,
    pub pass: Pass,
    pub grant: Grant,
    pub limits: Limits,
    pub tier: Tier,
    /// From the password or the policy.
    pub login_user: Option<Arc<EndUser>>,
    /// From `rowgate.token`, for this transaction.
    token_user: Option<Arc<EndUser>>,
    checkpoint: Arc<Checkpoint>,
    /// Goes up when verdicts may have changed.
    pub epoch: u64,
    /// Goes up when `identity` may have changed.
    pub version: u64,
    identity: Option<Vec<(Arc<str>, String)>>,
}

impl Caller {
    pub fn new(
        name: Arc<str>,
        lane: Lane,
        login_user: Option<Arc<EndUser>>,
        grant: Grant,
        checkpoint: Arc<Checkpoint>,
        pass: Pass,
    ) -> Self {
        let (limits, tier) = (limits(&grant), Tier::Quarantined);
        let (token_user, identity) = (None, None);
        Self {
            name,
            lane,
            pass,
            grant,
            limits,
            tier,
            login_user,
            token_user,
            checkpoint,
            epoch: 0,
            version: 0,
            identity,
        }
    }

    pub fn regrant(&mut self, grant: Grant) {
        self.limits = limits(&grant);
        self.grant = grant;
        self.epoch += 1;
        self.forget_identity();
    }

    pub fn check_tier(&mut self) {
        let tier = self.pass.tier(&self.grant.agent, self.end_user().map(|user| &*user.id));
        if std::mem::replace(&mut self.tier, tier) != tier {
            self.epoch += 1;
            self.forget_identity();
        }
    }

    pub fn end_user(&self) -> Option<&Arc<EndUser>> {
        self.token_user.as_ref().or(self.login_user.as_ref())
    }

    pub fn act_for(&mut self, user: Option<Arc<EndUser>>) {
        if user.is_some() || self.token_user.is_some() {
            self.token_user = user;
            self.forget_identity();
        }
    }

    fn forget_identity(&mut self) {
        self.identity = None;
        self.version += 1;
    }

    pub fn principal(&self) -> Principal<'_> {
        principal(&self.name, &self.grant, self.tier, self.end_user(), &self.checkpoint)
    }

    pub fn principal_and_pass(&mut self) -> (Principal<'_>, &mut Pass) {
        let user = self.token_user.as_ref().or(self.login_user.as_ref());
        (principal(&self.name, &self.grant, self.tier, user, &self.checkpoint), &mut self.pass)
    }

    /// The local settings that carry the identity.
    pub fn identity(&mut self) -> &[(Arc<str>, String)] {
        let identity = self
            .identity
            .take()
            .unwrap_or_else(|| self.grant.guard.identity(&self.grant.role, &self.principal()));
        self.identity.insert(identity)
    }

    pub fn scope(&self) -> Scope<'_> {
        Scope { lane: self.lane, options: &self.grant.guard.options }
    }

    /// Buffers an audit record.
    pub fn record(&mut self, ticket: Ticket, approved: Option<&Approved>, outcome: Outcome) {
        self.pass.record(&Decision {
            ticket,
            policy: &self.grant.guard.policy,
            agent: &self.grant.agent,
            role: &self.grant.role,
            tier: self.tier,
            end_user: self.token_user.as_ref().or(self.login_user.as_ref()).map(|user| &*user.id),
            approved,
            outcome,
        });
    }
}

fn principal<'a>(
    name: &'a str,
    grant: &'a Grant,
    tier: Tier,
    user: Option<&'a Arc<EndUser>>,
    checkpoint: &'a Checkpoint,
) -> Principal<'a> {
    let (end_user, claims) = (user.map(|user| &*user.id), user.and_then(|user| user.claims.as_ref()));
    Principal { name, agent: &grant.agent, tier, end_user, claims, mask_key: checkpoint.mask_key() }
}

fn limits(grant: &Grant) -> Limits {
    grant.guard.policy.roles.get(&*grant.role).map(|role| role.limits).unwrap_or_default()
}
