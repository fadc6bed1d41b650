//! A statement's result, as JSON of a size that suits a model.

use rowgate_policy::Refusal;
use rowgate_policy::catalog::Oid;
use serde_json::{Map, Value, json};
use tokio_postgres::types::Type;

use crate::wire::{Body, Notice};

const MAX_BYTES: usize = 256 * 1024;
const MAX_VALUE_BYTES: usize = 32 * 1024;
/// A double, which is what most JSON readers use, holds this many digits exactly.
const EXACT_DIGITS: usize = 15;

#[derive(Default)]
pub struct Answer {
    columns: Vec<(String, Oid)>,
    pub rows: Vec<Vec<Value>>,
    /// The command tag, such as `INSERT 0 1`.
    command: Option<String>,
    pub error: Option<String>,
    pub audit_id: Option<String>,
    pub sources: Vec<String>,
    /// `None` keeps everything.
    most_rows: Option<usize>,
    bytes: usize,
    has_more: bool,
    has_cut_values: bool,
}

impl Answer {
    pub fn unbounded() -> Self {
        Self::default()
    }

    pub fn keeping(most_rows: u32) -> Self {
        Self { most_rows: Some(most_rows as usize), ..Self::default() }
    }

    pub fn take(&mut self, tag: u8, body: &[u8]) -> Result<(), Refusal> {
        let mut body = Body(body);
        match tag {
            b'T' => {
                for _ in 0..body.u16()? {
                    let (name, _table_and_number, oid, _rest) =
                        (body.str()?, body.bytes(6)?, body.i32()?, body.bytes(8)?);
                    self.columns.push((name.into(), oid.cast_unsigned()));
                }
            }
            b'H' => self.columns = vec![("line".into(), Type::TEXT.oid())],
            b'D' | b'd'
                if self.most_rows.is_some_and(|most| self.rows.len() >= most || self.bytes >= MAX_BYTES) =>
            {
                self.has_more = true
            }
            b'D' => {
                let values = (0..body.u16()?).map(|_| body.value()).collect::<Result<Vec<_>, _>>()?;
                self.push(&values);
            }
            b'd' => self.push(&[Some(body.0.trim_ascii_end())]),
            b'C' => self.command = Some(body.str()?.into()),
            _ => {}
        }
        Ok(())
    }

    fn push(&mut self, values: &[Option<&[u8]>]) {
        let row = values.iter().zip(&self.columns).map(|(value, (_, oid))| {
            let Some(text) = value.map(String::from_utf8_lossy) else { return Value::Null };
            self.bytes += text.len().min(MAX_VALUE_BYTES) + 3;
            if self.most_rows.is_none() || text.len() <= MAX_VALUE_BYTES {
                return typed(&text, *oid);
            }
            self.has_cut_values = true;
            let start = text.get(..text.floor_char_boundary(MAX_VALUE_BYTES)).unwrap_or_default();
            format!("{start}[... cut; {} bytes in all]", text.len()).into()
        });
        let row = row.collect();
        self.rows.push(row);
    }

    pub fn fail(&mut self, error: &Notice) {
        let mut text = format!("{} (SQLSTATE {})", error.message(), error.sqlstate());
        for (label, letter) in [("Detail", b'D'), ("Hint", b'H'), ("At character", b'P')] {
            text.extend(error.field(letter).map(|field| format!("\n{label}: {field}")));
        }
        self.error.get_or_insert(text);
    }

    pub fn into_result(self) -> anyhow::Result<Self> {
        match (&self.error, &self.audit_id) {
            (None, _) => Ok(self),
            (Some(error), None) => anyhow::bail!("{error}"),
            (Some(error), Some(id)) => anyhow::bail!("{error}\naudit_id: {id}"),
        }
    }

    /// Each row with its columns' names.
    pub fn objects(&self) -> Vec<Map<String, Value>> {
        let names = || self.columns.iter().map(|(name, _)| name.clone());
        self.rows.iter().map(|row| names().zip(row.iter().cloned()).collect()).collect()
    }

    /// What the model should know of all that was left out.
    pub fn note(&self) -> Option<String> {
        let count = self.rows.len();
        let rows = match self.has_more {
            true if self.bytes >= MAX_BYTES => format!(
                "Only the first {count} rows fit; there are more. Select fewer columns, filter or aggregate. "
            ),
            true => format!(
                "Only the first {count} rows are shown; there are more. Filter, aggregate, or pass a higher max_rows. "
            ),
            false => String::new(),
        };
        let values =
            if self.has_cut_values { "Values over 32 KB are cut; read the rest with substr()." } else { "" };
        Some((rows + values).trim_end().to_owned()).filter(|note| !note.is_empty())
    }

    /// Rows are lists, since two columns may share a name.
    pub fn into_json(self) -> Value {
        let note = self.note();
        let mut fields = Map::new();
        let mut put = |key: &str, value: Value| drop(fields.insert(key.into(), value));
        if let Some(command) = self.command.filter(|command| !command.starts_with("SELECT")) {
            put("command", command.into());
        }
        if !self.columns.is_empty() || !self.rows.is_empty() {
            put("columns", self.columns.into_iter().map(|(name, _)| name).collect());
            put("row_count", self.rows.len().into());
            put("rows", self.rows.into());
            put("truncated", self.has_more.into());
        }
        if let Some(note) = note {
            put("note", note.into());
        }
        put("sources", self.sources.into());
        put("audit_id", json!(self.audit_id));
        fields.into()
    }
}

/// Booleans, numbers and JSON become JSON's own where that keeps them exact. The rest stay Postgres's text.
fn typed(text: &str, oid: Oid) -> Value {
    let is_exact = || {
        let mut runs = text.split(|c: char| !c.is_ascii_digit() && c != '.');
        runs.all(|run| run.bytes().filter(u8::is_ascii_digit).count() <= EXACT_DIGITS)
    };
    let parsed = match Type::from_oid(oid) {
        Some(Type::BOOL) => Some(Value::Bool(text == "t")),
        Some(
            Type::INT2 | Type::INT4 | Type::INT8 | Type::OID | Type::FLOAT4 | Type::FLOAT8 | Type::NUMERIC,
        ) if is_exact() => text.parse().ok().map(Value::Number),
        // JSON's null would pass for SQL's.
        Some(Type::JSON | Type::JSONB) if is_exact() => {
            serde_json::from_str(text).ok().filter(|value: &Value| !value.is_null())
        }
        _ => None,
    };
    parsed.unwrap_or_else(|| text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_never_rounded() {
        for (text, kind, expected) in [
            ("-42", Type::INT4, json!(-42)),
            ("19.99", Type::NUMERIC, json!(19.99)),
            ("9007199254740993", Type::INT8, json!("9007199254740993")),
            ("0.1000000000000000055", Type::NUMERIC, json!("0.1000000000000000055")),
            ("NaN", Type::FLOAT8, json!("NaN")),
            ("007", Type::TEXT, json!("007")),
            (r#"{"a": [1, null]}"#, Type::JSONB, json!({ "a": [1, null] })),
            ("[123456789012345678901]", Type::JSONB, json!("[123456789012345678901]")),
        ] {
            assert_eq!(typed(text, kind.oid()), expected);
        }
    }
}
