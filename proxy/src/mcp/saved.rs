//! A saved query as a typed tool.

use anyhow::Context;
use rmcp::model::Tool;
use rowgate_policy::sql::identifier;
use serde::Deserialize;
use serde_json::{Value, json};

use super::link::Link;
use super::tools::{self, Arguments};

#[derive(Deserialize)]
pub struct SavedQuery {
    name: String,
    description: Option<String>,
    /// Pinned parameters are not among them.
    parameters: Vec<Parameter>,
    pub writes: bool,
}

#[derive(Deserialize)]
struct Parameter {
    name: String,
    #[serde(rename = "type")]
    sql_type: String,
}

impl SavedQuery {
    pub async fn all(link: &mut Link) -> anyhow::Result<Vec<Self>> {
        let answer =
            link.look_up("SELECT name, description, parameters, writes FROM rowgate.queries", &[]).await?;
        Ok(answer
            .objects()
            .into_iter()
            .map(|row| serde_json::from_value(row.into()))
            .collect::<Result<_, _>>()?)
    }

    pub fn tool_name(&self) -> String {
        let prefix = if tools::BUILT_IN.contains(&&*self.name) { "saved_" } else { "" };
        format!("{prefix}{}", self.name)
    }

    pub fn tool(&self) -> Tool {
        let properties =
            self.parameters.iter().map(|parameter| (parameter.name.clone(), schema(&parameter.sql_type)));
        let required: Vec<&str> = self.parameters.iter().map(|parameter| &*parameter.name).collect();
        let about = self.description.as_deref().filter(|text| !text.is_empty()).unwrap_or("A saved query.");
        tools::tool(&self.tool_name(), about, properties.collect(), &required, self.writes)
    }

    /// The call and its values, which it takes out of `arguments`. They travel as parameters, never as SQL.
    pub fn bind(&self, arguments: &mut Arguments) -> anyhow::Result<(String, Vec<Option<String>>)> {
        let (mut named, mut values) = (Vec::new(), Vec::new());
        for Parameter { name, sql_type } in &self.parameters {
            let value =
                arguments.remove(name).with_context(|| format!("the argument `{name}` is missing"))?;
            values.push(as_text(&value, sql_type));
            named.push(format!("{} => ${}", identifier(name), values.len()));
        }
        Ok((format!("SELECT * FROM {}({})", identifier(&self.name), named.join(", ")), values))
    }
}

/// The type without its modifier, in lower case.
fn base_name(sql_type: &str) -> String {
    let name = sql_type.split('(').next().unwrap_or_default().trim().to_ascii_lowercase();
    name.trim_start_matches("pg_catalog.").to_owned()
}

fn schema(sql_type: &str) -> Value {
    if let Some(element) = sql_type.trim().strip_suffix("[]") {
        return json!({ "type": "array", "items": schema(element) });
    }
    match &*base_name(sql_type) {
        "smallint" | "integer" | "int" | "bigint" | "int2" | "int4" | "int8" => json!({ "type": "integer" }),
        "numeric" | "decimal" | "real" | "double precision" | "float" | "float4" | "float8" => {
            json!({ "type": "number" })
        }
        "boolean" | "bool" => json!({ "type": "boolean" }),
        "text" | "varchar" | "character varying" | "citext" => json!({ "type": "string" }),
        "date" => json!({ "type": "string", "format": "date" }),
        "timestamptz" | "timestamp with time zone" => json!({ "type": "string", "format": "date-time" }),
        "uuid" => json!({ "type": "string", "format": "uuid" }),
        "json" | "jsonb" => json!({ "description": "Any JSON value" }),
        "vector" | "halfvec" => json!({ "type": "array", "items": { "type": "number" } }),
        _ => json!({ "type": "string", "description": format!("A PostgreSQL {sql_type}") }),
    }
}

/// A value in Postgres's text format.
fn as_text(value: &Value, sql_type: &str) -> Option<String> {
    Some(match (value, sql_type.trim().strip_suffix("[]")) {
        (Value::Null, _) => return None,
        (Value::Array(items), Some(element)) => {
            let item = |item| match as_text(item, element) {
                Some(inner) if element.ends_with("[]") => inner,
                Some(text) => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
                None => "NULL".into(),
            };
            format!("{{{}}}", items.iter().map(item).collect::<Vec<_>>().join(","))
        }
        (_, None) if matches!(&*base_name(sql_type), "json" | "jsonb") => value.to_string(),
        (Value::String(text), _) => text.clone(),
        _ => value.to_string(),
    })
}
