//! Connections to Postgres.

mod client;
mod dsn;
mod login;
mod stream;
mod target;

use std::sync::atomic::Ordering::Relaxed;

use bytes::BytesMut;
use rowgate_policy::{Code, Refusal};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

pub use client::described;
pub use stream::{Stream, tune};
use target::Wanted;
pub use target::{Target, is_loopback};

const UNAVAILABLE: Code = Code::new("upstream_unavailable", "08006");

/// A connection that is logged in and ready for a query.
pub struct Connection {
    pub stream: Stream,
    /// What the server reported with ParameterStatus.
    pub parameters: Vec<(String, String)>,
    pub key: CancelKey,
}

/// What it takes to cancel a connection's statement.
#[derive(Clone, Copy)]
pub struct CancelKey {
    host: usize,
    encrypted: bool,
    process: i32,
    secret: i32,
}

/// Displays for the operator. It names hosts and logins, so a client gets [`Self::refusal`] instead.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot connect to {0}")]
    Unreachable(String),
    #[error("{0}")]
    Privileged(String),
}

impl ConnectError {
    pub fn refusal(&self) -> Refusal {
        let message = match self {
            Self::Unreachable(_) => "the database cannot be reached; try again shortly",
            Self::Privileged(_) => {
                "the proxy's database role is a superuser or has BYPASSRLS; its operator must change that"
            }
        };
        Refusal::new(UNAVAILABLE, message)
    }
}

impl Target {
    /// A read-only connection for agents' statements, with `settings` as its defaults. It is refused
    /// when the role in effect is one that row security does not bind.
    pub async fn connect(&self, settings: &[(&str, &str)]) -> Result<Connection, ConnectError> {
        // Later settings win, and all of these win over the URL's `options`.
        let mut all = vec![("client_encoding", "UTF8"), ("default_transaction_read_only", "on")];
        all.extend(settings);
        all.push(("standard_conforming_strings", "on"));
        all.extend(self.route.role.as_deref().map(|role| ("role", role)));
        let all = &all;
        let log_in = |stream, key| async move {
            let mut connection = Connection::log_in(stream, &self.route, key, all).await?;
            let remedy = connection.settle(all).await?;
            let is_standby =
                connection.parameters.iter().any(|(name, value)| name == "in_hot_standby" && value == "on");
            Ok(((connection, remedy), is_standby))
        };
        match self.first_host(log_in).await? {
            (connection, None) => Ok(connection),
            (_, Some(remedy)) => Err(ConnectError::Privileged(remedy)),
        }
    }

    /// Logs in and nothing more, as any client would.
    pub async fn open(&self) -> Result<Stream, ConnectError> {
        let log_in = |stream, key| async move {
            Ok((
                Connection::log_in(stream, &self.route, key, &[("client_encoding", "UTF8")]).await?.stream,
                false,
            ))
        };
        self.first_host(log_in).await
    }

    /// Logs in and out, to see that [`Self::connect`] works.
    pub async fn check(&self) -> Result<(), ConnectError> {
        let mut stream = self.connect(&[]).await?.stream;
        let _ = stream.write_all(crate::wire::frontend::TERMINATE).await;
        let _ = stream.shutdown().await;
        Ok(())
    }

    /// Asks Postgres to cancel a statement. Once this returns `Ok`, the backend has been signalled, so the
    /// request cannot hit a later statement.
    pub async fn cancel(&self, key: &CancelKey) -> anyhow::Result<()> {
        let host = anyhow::Context::context(self.route.hosts.get(key.host), "the key is another target's")?;
        timeout(self.route.connect_timeout, async {
            let mut stream = Stream::open(host, key.encrypted, self.route.direct_tls).await?;
            let mut request = BytesMut::new();
            postgres_protocol::message::frontend::cancel_request(key.process, key.secret, &mut request);
            stream.write_all(&request).await?;
            stream.flush().await?;
            // The server answers by closing, which over TLS may show as an error.
            let _ = stream.read_u8().await;
            Ok(())
        })
        .await?
    }

    /// Tries each host, with and without TLS as its `sslmode` allows. `log_in` also says whether it met a standby.
    async fn first_host<T, F>(&self, log_in: impl Fn(Stream, CancelKey) -> F) -> Result<T, ConnectError>
    where
        F: Future<Output = anyhow::Result<(T, bool)>>,
    {
        let route = &self.route;
        let hosts =
            route.hosts.iter().enumerate().cycle().skip(self.preferred.load(Relaxed)).take(route.hosts.len());
        let (mut failures, mut second_best) = (Vec::new(), None);
        for (index, host) in hosts {
            let mut causes: Vec<String> = Vec::new();
            for &encrypted in host.attempts {
                let attempt = async {
                    let stream = Stream::open(host, encrypted, route.direct_tls).await?;
                    log_in(stream, CancelKey { host: index, encrypted, process: 0, secret: 0 }).await
                };
                match (timeout(route.connect_timeout, attempt).await, route.wanted) {
                    (Ok(Ok((_, true))), Wanted::Primary) => causes.push("it is a standby".into()),
                    (Ok(Ok((_, false))), Wanted::Standby) => causes.push("it is not a standby".into()),
                    (Ok(Ok((connection, false))), Wanted::PreferStandby) => {
                        second_best = second_best.or(Some(connection))
                    }
                    (Ok(Ok((connection, _))), _) => {
                        self.preferred.store(index, Relaxed);
                        return Ok(connection);
                    }
                    (Ok(Err(error)), _) => {
                        if !(error.is::<stream::NoTls>() && host.attempts.len() > 1) {
                            causes.push(format!("{error:#}"));
                        }
                        continue;
                    }
                    (Err(_), _) => causes.push(format!("no answer in {}s", route.connect_timeout.as_secs())),
                }
                break;
            }
            causes.dedup();
            failures.push(format!("{host}: {}", causes.join("; then ")));
        }
        second_best.ok_or_else(|| ConnectError::Unreachable(failures.join("; nor to ")))
    }
}
