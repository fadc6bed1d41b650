//! What a login may reach under the generation in force.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use rowgate_policy::source::{self, Agent};
use rowgate_policy::{Code, Guard, Lane, Refusal};

use super::source::Compiled;
use super::{Generation, Source};
use crate::identity::{self, EndUser, Issuer, VerifiedAgent};
use crate::pool::Pool;

const SOURCE_NOT_GRANTED: Code = Code::new("source_not_granted", "42501");
const NO_WRITE_LANE: Code = Code::new("no_write_lane", "42501");
const TOKEN_NOT_EXPECTED: Code = Code::new("token_not_expected", "28000");

/// Take a new one once [`Self::is_current`] is false.
#[derive(Clone)]
pub struct Access {
    pub agent: Arc<Agent>,
    pub role: String,
    pub guard: Arc<Guard>,
    pub pool: Arc<Pool>,
    pub source: Arc<Source>,
    /// Who vouches for this agent's end users, if they come with tokens.
    pub issuer: Option<Arc<Issuer>>,
    compiled: Arc<Compiled>,
}

/// What a connection was let in on. It stays open only while all of it holds.
pub struct Admission {
    pub agent: Arc<VerifiedAgent>,
    pub source: String,
    pub lane: Lane,
    /// The agent's entry at the time, for how it gets its end user.
    pub entry: Arc<Agent>,
    /// The end user whose token came as the password.
    pub token: Option<Arc<EndUser>>,
}

impl Access {
    /// False after a reload or a migration.
    pub fn is_current(&self) -> bool {
        !self.compiled.superseded.load(Ordering::Acquire) && !self.source.is_retired()
    }

    pub async fn verify_token(&self, token: &str) -> Result<Arc<EndUser>, Refusal> {
        match &self.issuer {
            Some(issuer) => issuer.verify(token).await,
            None => {
                Err(Refusal::new(TOKEN_NOT_EXPECTED, "this agent does not take its end user from a token"))
            }
        }
    }
}

impl Generation {
    /// A source that is not granted and one that does not exist get the same answer.
    pub fn access(&self, agent: &VerifiedAgent, source: &str, lane: Lane) -> Result<Access, Refusal> {
        let entry = agent.entry(&self.policy)?;
        let Some(((role, _), found)) = self.policy.role_on(&entry, source).zip(self.sources.get(source))
        else {
            let available = self.sources_of(&entry).collect::<Vec<_>>().join(", ");
            let available = if available.is_empty() { "none" } else { &available };
            let message =
                format!("no database \"{source}\" is available to this agent; available: {available}");
            return Err(Refusal::new(SOURCE_NOT_GRANTED, message));
        };
        let pool = found.pool(lane).cloned().ok_or_else(|| {
            Refusal::new(
                NO_WRITE_LANE,
                format!(
                    "\"{source}\" has no write_url, so it cannot be written; connect to \"{source}\" to read"
                ),
            )
        })?;
        let issuer = match entry.end_user.as_deref() {
            Some(source::EndUser::Token(name)) => self.issuers.get(name).cloned(),
            Some(source::EndUser::Fixed(_)) | None => None,
        };
        let compiled = found.compiled();
        let (role, guard) = (role.to_owned(), compiled.guard.clone());
        Ok(Access { agent: entry, role, guard, pool, source: found.clone(), issuer, compiled })
    }

    /// The sources on which an agent has a role.
    pub fn sources_of<'a>(&'a self, agent: &'a Agent) -> impl Iterator<Item = &'a str> {
        self.sources.keys().map(String::as_str).filter(|name| self.policy.role_on(agent, name).is_some())
    }

    pub(super) fn readmit(&self, admission: &Admission) -> Result<Access, Refusal> {
        if let (Some(tls), Some(peer)) = (&self.tls, admission.agent.peer()) {
            tls.verify_again(peer)?;
        }
        let access = self.access(&admission.agent, &admission.source, admission.lane)?;
        let is_in_force = |token| access.issuer.as_ref().is_some_and(|issuer| issuer.vouches_for(token));
        if access.agent.end_user != admission.entry.end_user
            || !admission.token.as_deref().is_none_or(is_in_force)
        {
            return Err(identity::changed());
        }
        Ok(access)
    }
}
