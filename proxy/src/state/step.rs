//! Statements and rows, in the two types that both stores share.

use anyhow::{Result, bail};

pub enum Value {
    Text(String),
    Int(i64),
}

pub struct Step {
    pub(super) sql: &'static str,
    pub(super) values: Vec<Value>,
    /// Other replicas are told when it commits.
    pub(super) announced: bool,
    /// The transaction fails unless the step returns a row.
    pub(super) required: bool,
}

pub const CONFLICT: &str = "the state was changed by someone else meanwhile; try again";

pub fn step(sql: &'static str) -> Step {
    Step { sql, values: Vec::new(), announced: false, required: false }
}

impl Step {
    pub fn bind(mut self, text: impl Into<String>) -> Self {
        self.values.push(Value::Text(text.into()));
        self
    }

    pub fn int(mut self, number: i64) -> Self {
        self.values.push(Value::Int(number));
        self
    }

    pub fn required(self) -> Self {
        Self { required: true, ..self }
    }

    pub(super) fn announced(self) -> Self {
        Self { announced: true, ..self }
    }
}

/// A row, read from left to right.
pub struct Row(std::vec::IntoIter<Value>);

impl Row {
    pub(super) fn new(values: Vec<Value>) -> Self {
        Self(values.into_iter())
    }

    pub fn text(&mut self) -> Result<String> {
        match self.0.next() {
            Some(Value::Text(text)) => Ok(text),
            _ => bail!("the state is damaged: a column does not hold text"),
        }
    }

    pub fn int(&mut self) -> Result<i64> {
        match self.0.next() {
            Some(Value::Int(number)) => Ok(number),
            _ => bail!("the state is damaged: a column does not hold a number"),
        }
    }

    /// An enum, stored by its name.
    pub(super) fn choice<T: serde::de::DeserializeOwned>(&mut self) -> Result<T> {
        Ok(serde_json::from_value(self.text()?.into())?)
    }
}
