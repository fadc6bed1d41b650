//! A pending statement's values as an operator reads them.
//!
//! Most drivers send values in binary and leave their types to Postgres, so Postgres is asked what they
//! mean. The statement is only prepared for that, never run.

use anyhow::Result;
use bytes::BytesMut;
use tokio_postgres::types::{IsNull, Kind, ToSql, Type, to_sql_checked};

use super::desk::Desk;
use crate::checkpoint::{PendingStatement, PendingValue};

/// Each value as text. What Postgres cannot decode is shown in hex, never guessed at.
pub async fn readable(desk: &Desk, source: &str, statement: &PendingStatement) -> Vec<Option<String>> {
    let mut decoded = decode(desk, source, statement).await.unwrap_or_default().into_iter();
    let show = |value: &PendingValue| match value {
        PendingValue::Null => None,
        PendingValue::Text(text) => Some(text.clone()),
        PendingValue::Binary(hex) => {
            Some(decoded.next().unwrap_or_else(|| format!("(undecoded binary) \\x{hex}")))
        }
    };
    statement.values.iter().map(show).collect()
}

/// The text of the binary values, in order.
async fn decode(desk: &Desk, source: &str, statement: &PendingStatement) -> Result<Vec<String>> {
    let mut binary = Vec::new();
    for (index, value) in statement.values.iter().enumerate() {
        if let PendingValue::Binary(hex) = value {
            binary.push((index, Encoded(hex::decode(hex)?)));
        }
    }
    if binary.is_empty() {
        return Ok(Vec::new());
    }
    let client = desk.writer(source).await?;
    client.batch_execute("SET default_transaction_read_only = on; SET statement_timeout = '5s'").await?;
    for (name, value) in &statement.settings {
        client.execute("SELECT pg_catalog.set_config($1, $2, false)", &[name, value]).await?;
    }
    let declared =
        statement.types.iter().map(|oid| Type::new(String::new(), *oid, Kind::Simple, String::new()));
    let prepared = client.prepare_typed(&statement.outgoing, &declared.collect::<Vec<_>>()).await?;
    let typed =
        binary.iter().filter_map(|(index, bytes)| Some((bytes as _, prepared.params().get(*index)?.clone())));
    let texts: Vec<_> = (1..=binary.len()).map(|number| format!("pg_catalog.concat(${number})")).collect();
    let select = format!("SELECT ARRAY[{}]", texts.join(", "));
    Ok(client.query_typed_one(&select, &typed.collect::<Vec<_>>()).await?.try_get(0)?)
}

/// A value that is already in its type's binary format.
#[derive(Debug)]
struct Encoded(Vec<u8>);

impl ToSql for Encoded {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        out.extend_from_slice(&self.0);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
