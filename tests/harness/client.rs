//! tokio-postgres, with results as text.

use std::ops::{Deref, DerefMut};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::ErrorPosition;
use tokio_postgres::{Config, NoTls, SimpleQueryMessage};

/// Derefs to the driver's own client, for the extended protocol.
#[derive(Debug)]
pub struct Client(tokio_postgres::Client);

impl Client {
    pub(super) async fn direct(port: u16, user: &str, database: &str) -> Result<Self, Failure> {
        let stream = TcpStream::connect(("127.0.0.1", port)).await?;
        stream.set_nodelay(true)?;
        Self::over(stream, Config::new().user(user).dbname(database)).await
    }

    /// Logs in over a stream that already has whatever TLS it needs.
    pub(super) async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        config: &mut Config,
    ) -> Result<Self, Failure> {
        let (client, connection) = config.ssl_mode(SslMode::Disable).connect_raw(stream, NoTls).await?;
        tokio::spawn(connection);
        Ok(Self(client))
    }

    /// The rows of a simple query, with `NULL` for a null.
    pub async fn try_rows(&self, sql: &str) -> Result<Vec<Vec<String>>, Failure> {
        let rows = self.simple_query(sql).await?.into_iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|index| row.get(index).unwrap_or("NULL").to_owned()).collect())
            }
            _ => None,
        });
        Ok(rows.collect())
    }

    /// Each row as its values joined by `|`, as `psql -At` prints them.
    pub async fn rows(&self, sql: &str) -> Vec<String> {
        let rows = self.try_rows(sql).await.unwrap_or_else(|failure| panic!("{sql}\n{failure:#?}"));
        rows.iter().map(|row| row.join("|")).collect()
    }

    /// The only row.
    pub async fn value(&self, sql: &str) -> String {
        let mut rows = self.rows(sql).await;
        assert_eq!(rows.len(), 1, "{sql}\ngave {rows:?}");
        rows.remove(0)
    }

    /// Runs statements that must succeed.
    pub async fn run(&self, sql: &str) {
        self.rows(sql).await;
    }

    /// The error of a statement that must fail.
    pub async fn refusal(&self, sql: &str) -> Failure {
        match self.try_rows(sql).await {
            Ok(rows) => panic!("{sql}\nwas not refused, and gave {rows:?}"),
            Err(failure) => Failure { statement: sql.into(), ..failure },
        }
    }
}

impl Deref for Client {
    type Target = tokio_postgres::Client;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Client {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// An error from the server, or, with an empty `sqlstate`, from the connection.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Failure {
    pub sqlstate: String,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    pub position: Option<u32>,
    /// What `Client::refusal` ran, so that a failed assertion shows it.
    pub statement: String,
}

impl Failure {
    /// The `code` in `rowgate[code]: ...`; empty for Postgres's own errors.
    pub fn code(&self) -> &str {
        let rest = self.message.strip_prefix("rowgate[").and_then(|rest| rest.split_once(']'));
        rest.map_or("", |(code, _)| code)
    }

    #[track_caller]
    pub fn assert(&self, sqlstate: &str, code: &str) -> &Self {
        assert_eq!((self.sqlstate.as_str(), self.code()), (sqlstate, code), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn assert_says(&self, text: &str) -> &Self {
        assert!(self.message.contains(text), "no {text:?} in {self:#?}");
        self
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(error) = error.as_db_error() else {
            return Self { message: format!("{:#}", anyhow::Error::new(error)), ..Self::default() };
        };
        Self {
            sqlstate: error.code().code().into(),
            message: error.message().into(),
            detail: error.detail().map(Into::into),
            hint: error.hint().map(Into::into),
            position: match error.position() {
                Some(ErrorPosition::Original(position)) => Some(*position),
                _ => None,
            },
            statement: String::new(),
        }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self { message: error.to_string(), ..Self::default() }
    }
}
