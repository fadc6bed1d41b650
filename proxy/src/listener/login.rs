//! From a verified agent and what it asks for to a login.

use std::net::SocketAddr;
use std::sync::Arc;

use rowgate_policy::{Code, Lane, Refusal, source};

use crate::config::WRITE_SUFFIX;
use crate::identity::{EndUser, VerifiedAgent};
use crate::runtime::{Access, Admission, Lifeline, Runtime};

/// The password of a pool that sends a token in each transaction.
pub const NO_TOKEN: &str = "-";

/// A client that has been let in.
pub struct Login {
    pub agent: Arc<VerifiedAgent>,
    pub source: String,
    pub lane: Lane,
    pub end_user: Option<Arc<EndUser>>,
    /// Settings from the startup packet, with lower-case names. They have not been judged yet.
    pub parameters: Vec<(String, String)>,
    /// Of protocol 3.
    pub minor_version: u16,
    pub peer: Option<SocketAddr>,
    pub lifeline: Lifeline,
}

/// A login that lacks only its end user.
pub struct Request {
    agent: Arc<VerifiedAgent>,
    source: String,
    lane: Lane,
    access: Access,
}

impl Request {
    pub fn new(runtime: &Runtime, agent: Arc<VerifiedAgent>, database: &str) -> Result<Self, Refusal> {
        let (source, lane) =
            database.strip_suffix(WRITE_SUFFIX).map_or((database, Lane::Read), |name| (name, Lane::Write));
        Self::on_lane(runtime, agent, source, lane)
    }

    pub fn on_lane(
        runtime: &Runtime,
        agent: Arc<VerifiedAgent>,
        source: &str,
        lane: Lane,
    ) -> Result<Self, Refusal> {
        let access = runtime.generation().access(&agent, source, lane)?;
        Ok(Self { agent, source: source.into(), lane, access })
    }

    /// Asking any other client for a password would make it fail.
    pub fn takes_token(&self) -> bool {
        self.access.issuer.is_some()
    }

    pub async fn complete(
        self,
        runtime: &Runtime,
        password: Option<&str>,
        peer: Option<SocketAddr>,
    ) -> Result<Login, Refusal> {
        let Self { agent, source, lane, access } = self;
        let end_user = match (access.agent.end_user.as_deref(), password) {
            (None, _) | (Some(source::EndUser::Token(_)), Some(NO_TOKEN)) => None,
            (Some(source::EndUser::Fixed(id)), _) => Some(Arc::new(EndUser::fixed(id))),
            (Some(source::EndUser::Token(_)), None | Some("")) => {
                return Err(Refusal::new(
                    Code::IDENTITY_MISSING,
                    "give the end user's token as the password, or `-` to set rowgate.token in each transaction",
                ));
            }
            (Some(source::EndUser::Token(_)), Some(token)) => Some(access.verify_token(token).await?),
        };
        let token = end_user.clone().filter(|_| access.issuer.is_some());
        let admission =
            Admission { agent: agent.clone(), source: source.clone(), lane, entry: access.agent, token };
        let lifeline = runtime.admit(admission)?;
        Ok(Login { agent, source, lane, end_user, parameters: Vec::new(), minor_version: 0, peer, lifeline })
    }
}
