//! A minimal Postgres client, which runs one statement with text values and asks what to cite for it.

use anyhow::bail;
use bytes::BytesMut;
use rowgate_policy::command::{AUDIT_ID, RELATIONS};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};

use super::answer::Answer;
use crate::wire::frontend::{self, Arguments, Object};
use crate::wire::{self, Notice};

/// A row that is larger would be of no use to a model.
const MAX_ROW_BYTES: usize = 64 << 20;

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub struct Link(BufReader<Box<dyn Stream>>);

pub struct Statement<'a> {
    pub sql: &'a str,
    pub values: &'a [Option<String>],
    pub most_rows: u32,
    /// A write runs to its end, however few of its rows are kept.
    pub writes: bool,
}

impl Link {
    pub fn over(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Self {
        Self(BufReader::new(Box::new(stream)))
    }

    pub async fn await_greeting(&mut self) -> anyhow::Result<()> {
        self.receive(0).await?.into_result().map(drop)
    }

    /// Returns once the session is over, so that the next one does not count as a second connection.
    pub async fn close(mut self) {
        let farewell = async {
            self.0.write_all(frontend::TERMINATE).await?;
            self.0.flush().await?;
            tokio::io::copy(&mut self.0, &mut tokio::io::sink()).await
        };
        let _ = tokio::time::timeout(std::time::Duration::from_secs(1), farewell).await;
    }

    /// Runs one of the server's own lookups, and keeps all its rows.
    pub async fn look_up(&mut self, sql: &str, values: &[Option<String>]) -> anyhow::Result<Answer> {
        self.send(&Statement { sql, values, most_rows: u32::MAX, writes: false }, &[]).await?;
        self.receive_into(Answer::unbounded()).await?.into_result()
    }

    /// Runs a statement for the model. Its error, like its answer, comes with the audit id.
    pub async fn run(&mut self, statement: &Statement<'_>) -> anyhow::Result<Answer> {
        self.send(statement, &[AUDIT_ID, RELATIONS]).await?;
        let mut answer = match self.receive(statement.most_rows).await {
            Err(error) if statement.writes => {
                bail!("{error:#}; the write may or may not have happened, so check before you retry")
            }
            answer => answer?,
        };
        // A connection that closes now, as at shutdown, must not turn a committed write into a failure.
        answer.audit_id = self.shown().await.filter(|id| !id.is_empty());
        answer.sources =
            self.shown().await.and_then(|list| serde_json::from_str(&list).ok()).unwrap_or_default();
        answer.into_result()
    }

    async fn shown(&mut self) -> Option<String> {
        Some(self.receive(1).await.ok()?.rows.first()?.first()?.as_str()?.to_owned())
    }

    async fn send(&mut self, statement: &Statement<'_>, settings: &[&str]) -> anyhow::Result<()> {
        let Statement { sql, values, most_rows, writes } = *statement;
        anyhow::ensure!(!sql.contains('\0'), "SQL cannot hold a NUL character");
        let (mut out, mut encoded) = (BytesMut::new(), BytesMut::new());
        for value in values {
            match value {
                Some(value) => wire::put_value(&mut encoded, value.as_bytes()),
                None => encoded.extend_from_slice(&(-1i32).to_be_bytes()),
            }
        }
        frontend::parse(&mut out, "", sql, &[]);
        frontend::bind(
            &mut out,
            "",
            "",
            Arguments { count: values.len(), values: &encoded, ..Arguments::default() },
            &[""; 0],
        );
        frontend::describe(&mut out, Object::Portal, "");
        // One row more tells whether there are more.
        frontend::execute(&mut out, "", most_rows.checked_add(1).filter(|_| !writes).unwrap_or(0));
        out.extend_from_slice(frontend::SYNC);
        settings.iter().for_each(|name| frontend::query(&mut out, &format!("SHOW {name}")));
        // If the session has hung up, what it said first is the better error.
        let _ = self.0.write_all(&out).await;
        let _ = self.0.flush().await;
        Ok(())
    }

    async fn receive(&mut self, most_rows: u32) -> anyhow::Result<Answer> {
        self.receive_into(Answer::keeping(most_rows)).await
    }

    /// Reads up to ReadyForQuery.
    async fn receive_into(&mut self, mut answer: Answer) -> anyhow::Result<Answer> {
        loop {
            let (tag, body) = match wire::read_frame(&mut self.0, MAX_ROW_BYTES).await {
                Ok(frame) => frame,
                Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                    bail!("{error}; select less of each row")
                }
                Err(_) => {
                    bail!("{}", answer.error.as_deref().unwrap_or("the connection to rowgate was lost"))
                }
            };
            match tag {
                b'Z' => return Ok(answer),
                b'E' => answer.fail(&Notice::decode(tag, &body)?),
                _ => answer.take(tag, &body)?,
            }
        }
    }
}
