//! tokio-postgres over the same hosts and TLS rules, for the catalog, the shared state and the tools.

use std::convert::Infallible;
use std::future::{Ready, poll_fn, ready};

use tokio::sync::mpsc;
use tokio_postgres::config::{self, SslMode, SslNegotiation};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};
use tokio_postgres::{AsyncMessage, Client, Notification};

use super::target::{Binding, Route};
use super::{ConnectError, Stream, Target};

type Listener = (Client, mpsc::UnboundedReceiver<Notification>);

impl Target {
    /// A plain connection in the target's role. It is not read-only, and the role is not checked.
    pub async fn client(&self) -> Result<Client, ConnectError> {
        Ok(self.listener().await?.0)
    }

    /// A [`Self::client`] with its notifications. The channel closes when the connection is lost.
    pub async fn listener(&self) -> Result<Listener, ConnectError> {
        self.first_host(|stream, _| log_in(stream, &self.route)).await
    }
}

async fn log_in(stream: Stream, route: &Route) -> anyhow::Result<(Listener, bool)> {
    let mut config = tokio_postgres::Config::new();
    config.user(&route.user).dbname(&route.database).application_name(&route.application_name);
    if let Some(password) = &route.password {
        config.password(password);
    }
    if let Some(options) = &route.options {
        config.options(options);
    }
    config.channel_binding(match route.binding {
        Binding::Disable => config::ChannelBinding::Disable,
        Binding::Prefer => config::ChannelBinding::Prefer,
        Binding::Require => config::ChannelBinding::Require,
    });
    config.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
    let (client, mut connection) = config.connect_raw(stream, Negotiated).await.map_err(described)?;
    let is_standby = connection.parameter("in_hot_standby") == Some("on");
    let (sender, notifications) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
            if let AsyncMessage::Notification(notification) = message {
                let _ = sender.send(notification);
            }
        }
    });
    if let Some(role) = &route.role {
        let sql = format!("SET ROLE {}", rowgate_policy::sql::quoted(role));
        client.batch_execute(&sql).await.map_err(described)?;
    }
    Ok(((client, notifications), is_standby))
}

/// Postgres's own message where there is one: tokio-postgres shows only "db error".
pub fn described(error: tokio_postgres::Error) -> anyhow::Error {
    match error.as_db_error() {
        Some(error) => anyhow::anyhow!("{}", error.message()),
        None => error.into(),
    }
}

/// Tells tokio-postgres that the stream is already as secure as it is going to be.
struct Negotiated;

impl TlsConnect<Stream> for Negotiated {
    type Stream = Stream;
    type Error = Infallible;
    type Future = Ready<Result<Stream, Infallible>>;

    fn connect(self, stream: Stream) -> Self::Future {
        ready(Ok(stream))
    }
}

impl TlsStream for Stream {
    fn channel_binding(&self) -> ChannelBinding {
        self.end_point().map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}
