//! All that a client learns from a statement, in a form that two databases can agree on.

use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::types::{FromSql, ToSql, Type};

use crate::harness::{Client, Failure};

#[derive(Debug, PartialEq)]
pub enum Answer {
    Rows { columns: Vec<String>, rows: Vec<String>, count: u64 },
    Error { sqlstate: String, message: String },
}

impl Answer {
    /// By the simple protocol, in text.
    pub async fn simple(client: &Client, sql: &str) -> Self {
        let messages = match client.simple_query(sql).await {
            Ok(messages) => messages,
            Err(error) => return error.into(),
        };
        let (mut columns, mut rows, mut count) = (Vec::new(), Vec::new(), 0);
        for message in messages {
            match message {
                SimpleQueryMessage::RowDescription(all) => {
                    columns = all.iter().map(|c| c.name().into()).collect()
                }
                SimpleQueryMessage::Row(row) => {
                    rows.push(
                        (0..row.len()).map(|i| row.get(i).unwrap_or("NULL")).collect::<Vec<_>>().join("|"),
                    );
                }
                SimpleQueryMessage::CommandComplete(tagged) => count = tagged,
                _ => {}
            }
        }
        Self::Rows { columns, rows, count }
    }

    /// By the extended protocol, in binary, with the columns' types. `$1` is an integer.
    pub async fn extended(client: &Client, sql: &str) -> Self {
        let run = async {
            let statement = client.prepare_typed(sql, &[Type::INT4]).await?;
            let rows = client.query(&statement, &[&3_i32 as &(dyn ToSql + Sync)]).await?;
            let columns = statement.columns().iter().map(|c| format!("{} {}", c.name(), c.type_().name()));
            let cells = |row: &tokio_postgres::Row| {
                let cell = |index| row.get::<_, Option<Bytes>>(index).map_or("NULL".into(), |bytes| bytes.0);
                (0..row.len()).map(cell).collect::<Vec<_>>().join("|")
            };
            let count = rows.len() as u64;
            Ok(Self::Rows { columns: columns.collect(), rows: rows.iter().map(cells).collect(), count })
        };
        run.await.unwrap_or_else(|error: tokio_postgres::Error| error.into())
    }

    pub fn unordered(mut self) -> Self {
        if let Self::Rows { rows, .. } = &mut self {
            rows.sort();
        }
        self
    }

    pub fn sqlstate(&self) -> Option<&str> {
        match self {
            Self::Rows { .. } => None,
            Self::Error { sqlstate, .. } => Some(sqlstate),
        }
    }

    pub fn count(&self) -> u64 {
        match self {
            Self::Rows { count, .. } => *count,
            Self::Error { .. } => 0,
        }
    }
}

impl From<tokio_postgres::Error> for Answer {
    fn from(error: tokio_postgres::Error) -> Self {
        let Failure { sqlstate, message, .. } = error.into();
        Self::Error { sqlstate, message }
    }
}

struct Bytes(String);

impl FromSql<'_> for Bytes {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(raw.escape_ascii().to_string()))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
