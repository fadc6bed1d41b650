//! Who is calling: the agent, by its certificate, and the end user that it acts for.

mod issuer;
mod jwks;
mod keys;

use std::sync::Arc;

use rowgate_policy::source::Agent;
use rowgate_policy::{Code, Policy, Refusal};
use serde_json::{Map, Value};

pub use issuer::Issuer;

use crate::tls::Peer;

const TOKEN_INVALID: Code = Code::new("token_invalid", "28000");
const TOKEN_EXPIRED: Code = Code::new("token_expired", "28000");
const IDENTITY_CHANGED: Code = Code::new("identity_changed", "28000");

/// An agent that has proved who it is and that the policy knows.
pub struct VerifiedAgent {
    name: String,
    peer: Option<Arc<Peer>>,
}

impl VerifiedAgent {
    pub fn new(peer: Arc<Peer>, policy: &Policy) -> Result<Self, Refusal> {
        let (name, _) = policy.agent(peer.common_name.as_deref(), &peer.uris)?;
        Ok(Self { name, peer: Some(peer) })
    }

    /// The agent of a proxy that serves only the process that started it.
    pub fn local(name: &str) -> Self {
        Self { name: name.into(), peer: None }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn peer(&self) -> Option<&Peer> {
        self.peer.as_deref()
    }

    /// Its entry in a policy, which may be a later one than it logged in under.
    pub fn entry(&self, policy: &Policy) -> Result<Arc<Agent>, Refusal> {
        let Some(peer) = &self.peer else { return policy.agent_named(&self.name) };
        let (name, agent) = policy.agent(peer.common_name.as_deref(), &peer.uris)?;
        if name == self.name { Ok(agent) } else { Err(changed()) }
    }
}

/// The refusal for a connection whose login would no longer mean the same.
pub fn changed() -> Refusal {
    Refusal::new(
        IDENTITY_CHANGED,
        "the rules for identifying this agent or its end user changed; connect again",
    )
}

pub struct EndUser {
    pub id: String,
    /// The token's claims, with the issuer's short names added. A fixed end user has none.
    pub claims: Option<Map<String, Value>>,
    /// In seconds since 1970.
    expires: Option<u64>,
    signer: Option<u64>,
}

impl EndUser {
    pub fn fixed(id: &str) -> Self {
        Self { id: id.into(), claims: None, expires: None, signer: None }
    }

    pub fn check_expiry(&self) -> Result<(), Refusal> {
        self.check_expiry_after(0)
    }

    pub fn check_expiry_after(&self, grace_seconds: u64) -> Result<(), Refusal> {
        match self.expires.map(|expires| expires.saturating_add(grace_seconds)) {
            Some(expires) if jsonwebtoken::get_current_timestamp() >= expires => {
                Err(Refusal::new(TOKEN_EXPIRED, "the end user's token has expired; use a new one"))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grace_after_expiry_has_an_end() {
        let user =
            EndUser { expires: Some(jsonwebtoken::get_current_timestamp() - 100), ..EndUser::fixed("alice") };
        assert!(user.check_expiry_after(1_000).is_ok() && user.check_expiry_after(60).is_err());
    }
}
