//! The two ways to a session. Each tool call opens its own, so nothing that one sets reaches the next.

use std::net::SocketAddr;
use std::sync::Arc;

use rowgate_policy::{Lane, Refusal};

use super::link::Link;
use crate::config::WRITE_SUFFIX;
use crate::identity::VerifiedAgent;
use crate::listener::{Login, NO_TOKEN, Request};
use crate::runtime::Runtime;
use crate::session;
use crate::upstream::Target;

const PIPE_BYTES: usize = 64 * 1024;

#[derive(Clone)]
pub enum Door {
    /// A session in this process, over an in-memory pipe.
    Local(Caller),
    /// A proxy elsewhere, by an agent's DSN.
    Remote { read: Arc<Target>, write: Arc<Target> },
}

#[derive(Clone)]
pub struct Caller {
    pub runtime: Arc<Runtime>,
    pub agent: Arc<VerifiedAgent>,
    pub source: String,
    pub token: Option<String>,
    pub peer: Option<SocketAddr>,
}

impl Caller {
    pub async fn log_in(&self, lane: Lane) -> Result<Login, Refusal> {
        let request = Request::on_lane(&self.runtime, self.agent.clone(), &self.source, lane)?;
        request.complete(&self.runtime, Some(self.token.as_deref().unwrap_or(NO_TOKEN)), self.peer).await
    }
}

impl Door {
    /// Whichever lane the DSN names, reads go to the read lane.
    pub fn remote(dsn: &str) -> anyhow::Result<Self> {
        let target = || Target::parse(dsn, std::path::Path::new(""));
        let named = target()?.database().to_owned();
        let source = named.strip_suffix(WRITE_SUFFIX).unwrap_or(&named);
        let (read, write) = (
            target()?.with_database(source.into()),
            target()?.with_database(format!("{source}{WRITE_SUFFIX}")),
        );
        Ok(Self::Remote { read: Arc::new(read), write: Arc::new(write) })
    }

    /// Does some work in a new session.
    pub(super) async fn visit<T>(
        &self,
        lane: Lane,
        work: impl AsyncFnOnce(&mut Link) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let mut link = self.open(lane).await?;
        let outcome = work(&mut link).await;
        link.close().await;
        outcome
    }

    async fn open(&self, lane: Lane) -> anyhow::Result<Link> {
        match self {
            Self::Local(caller) => {
                let login = caller.log_in(lane).await?;
                let (ours, mut theirs) = tokio::io::duplex(PIPE_BYTES);
                let runtime = caller.runtime.clone();
                tokio::spawn(async move { session::run(&mut theirs, login, runtime).await });
                let mut link = Link::over(ours);
                link.await_greeting().await?;
                Ok(link)
            }
            Self::Remote { read, write } => {
                Ok(Link::over(if lane == Lane::Read { read } else { write }.open().await?))
            }
        }
    }
}
