//! Turns the notation of `conditions.toml` into SQL for one agent.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::LazyLock;

use serde::de::DeserializeOwned;

use super::sight::Sight;
use crate::sql::literal;

static CONDITIONS: LazyLock<HashMap<String, String>> =
    LazyLock::new(|| embedded(include_str!("conditions.toml")));

#[expect(clippy::expect_used, reason = "the text is compiled in, and every catalog test reads it")]
pub fn embedded<T: DeserializeOwned>(text: &str) -> T {
    toml::from_str(text).expect("a built-in rule file is not valid")
}

/// Each set as an array constant, by the name that the notation gives it.
pub struct Sets(HashMap<&'static str, String>);

impl Sets {
    pub fn new(sight: &Sight) -> Self {
        let mut sets = Self(HashMap::new());
        for (name, oids) in [
            ("class", &sight.classes),
            ("counted", &sight.counted),
            ("constraint", &sight.constraints),
            ("default", &sight.defaults),
            ("view", &sight.views),
            ("partition_key", &sight.partition_keys),
            ("partition_bound", &sight.partition_bounds),
            ("type", &sight.types),
            ("user_function", &sight.functions),
            ("owner", &sight.owners),
        ] {
            sets.numbers(name, "oid", oids);
        }
        sets.numbers("closed", "oid", sight.closed.keys());
        let keys = sight.closed.iter().flat_map(|(oid, columns)| {
            columns.iter().map(|column| i64::from(*oid) * 65536 + i64::from(*column))
        });
        sets.numbers("column_key", "int8", keys);
        sets.names("schema", &sight.schemas);
        sets
    }

    pub fn numbers(
        &mut self,
        name: &'static str,
        kind: &str,
        members: impl IntoIterator<Item = impl Display>,
    ) {
        let members: Vec<String> = members.into_iter().map(|member| member.to_string()).collect();
        self.0
            .insert(name, format!("{}::pg_catalog.{kind}[]", literal(&format!("{{{}}}", members.join(",")))));
    }

    pub fn names(&mut self, name: &'static str, members: impl IntoIterator<Item = impl AsRef<str>>) {
        let escaped = |member: &str| format!("\"{}\"", member.replace('\\', "\\\\").replace('"', "\\\""));
        self.numbers(name, "text", members.into_iter().map(|member| escaped(member.as_ref())));
    }

    pub fn expand(&self, mut text: &str) -> String {
        let mut sql = String::new();
        while let Some((before, (name, rest))) =
            text.split_once('#').and_then(|(a, b)| Some((a, b.split_once('(')?)))
        {
            sql.push_str(&plain(before));
            let (arguments, rest) = arguments(rest);
            if let Some(set) = self.0.get(name) {
                // COALESCE keeps the planner from probing an index once for each member. It hashes them.
                sql.push_str(&format!("COALESCE({} = ANY ({set}), false)", self.expand(&arguments.concat())));
            } else {
                // An unknown name leaves SQL that Postgres rejects.
                let mut condition = CONDITIONS.get(name).map_or("?", String::as_str).to_owned();
                for (index, argument) in arguments.iter().enumerate() {
                    condition = condition.replace(&format!("${}", index + 1), argument.trim());
                }
                sql.push_str(&self.expand(&condition));
            }
            text = rest;
        }
        sql + &plain(text)
    }
}

fn plain(text: &str) -> String {
    text.replace('@', "pg_catalog.").replace('\n', " ")
}

/// Splits at top-level commas up to the closing parenthesis, and gives what follows it.
fn arguments(text: &str) -> (Vec<&str>, &str) {
    let (mut arguments, mut start, mut depth) = (Vec::new(), 0, 0);
    for (index, next) in text.char_indices() {
        match next {
            '(' => depth += 1,
            ')' if depth > 0 => depth -= 1,
            ',' | ')' if depth == 0 => {
                arguments.extend(text.get(start..index));
                start = index + 1;
                if next == ')' {
                    break;
                }
            }
            _ => {}
        }
    }
    (arguments, text.get(start..).unwrap_or_default())
}
