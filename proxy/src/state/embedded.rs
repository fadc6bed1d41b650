//! The state in SQLite, for a single server.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, TransactionBehavior, params_from_iter};
use tokio::sync::Mutex;

use super::step::{CONFLICT, Row, Step, Value};

pub struct Embedded(Arc<Mutex<Connection>>);

impl Embedded {
    pub fn open(path: &Path) -> Result<Self> {
        // Only a new file is opened here: closing any descriptor would drop SQLite's locks on it.
        if !path.exists() {
            OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        }
        let mut connection = Connection::open(path)?;
        connection.busy_timeout(Duration::from_secs(5))?;
        // A write-ahead log would keep a decided statement's ciphertext after it is erased.
        connection.execute_batch("PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON")?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if !transaction.table_exists(None, "meta")? {
            transaction.execute_batch(super::SCHEMA)?;
        }
        transaction.commit()?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    pub async fn run(&self, steps: Vec<Step>) -> Result<Vec<Row>> {
        let mut connection = self.0.clone().lock_owned().await;
        tokio::task::spawn_blocking(move || {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let mut rows = Vec::new();
            for step in &steps {
                rows = query(&transaction, step)?;
                ensure!(!step.required || !rows.is_empty(), CONFLICT);
            }
            transaction.commit()?;
            Ok(rows)
        })
        .await?
    }
}

fn query(connection: &Connection, step: &Step) -> rusqlite::Result<Vec<Row>> {
    let mut statement = connection.prepare(&step.sql.replace('$', "?"))?;
    let width = statement.column_count();
    let values = step.values.iter().map(|value| match value {
        Value::Text(text) => ValueRef::Text(text.as_bytes()),
        Value::Int(number) => ValueRef::Integer(*number),
    });
    let rows = statement.query_map(params_from_iter(values), |row| {
        let column = |index| match row.get_ref(index)? {
            ValueRef::Integer(number) => Ok(Value::Int(number)),
            _ => row.get(index).map(Value::Text),
        };
        (0..width).map(column).collect::<Result<_, _>>().map(Row::new)
    })?;
    rows.collect()
}
