//! `rowgate.tables`, `rowgate.queries` and `rowgate.whoami`: an agent's own reach.

use serde_json::{Value, json};

use crate::catalog::{Relation, RelationKind};
use crate::compile::{Grant, Reach};
use crate::source::SavedQuery;
use crate::sql::{literal, quoted};
use crate::{Lane, Placeholder};

const TABLES: &[&str] = &["name", "kind", "comment", "columns", "primary_key", "foreign_keys", "write"];
const QUERIES: &[&str] = &["name", "description", "parameters", "writes"];
const WHOAMI: &[&str] = &["agent", "end_user", "role", "tier", "source", "lane", "sql"];

/// A relation's columns, and the SELECT that stands for it.
pub fn virtual_table(reach: &Reach, lane: Lane, name: &str) -> Option<(&'static [&'static str], String)> {
    Some(match name {
        "tables" => (
            TABLES,
            rows(TABLES, &["text", "text", "text", "jsonb", "text[]", "jsonb", "text[]"], tables(reach)),
        ),
        "queries" => (QUERIES, rows(QUERIES, &["text", "text", "jsonb", "bool"], queries(reach))),
        "whoami" => (WHOAMI, whoami(reach, lane)),
        _ => return None,
    })
}

/// All the rows are one constant, which costs the gate nothing however many there are.
fn rows(columns: &[&str], types: &[&str], rows: Vec<Value>) -> String {
    let typed: Vec<String> =
        columns.iter().zip(types).map(|(name, kind)| format!("{} pg_catalog.{kind}", quoted(name))).collect();
    let json = literal(&Value::from(rows).to_string());
    format!("SELECT * FROM pg_catalog.jsonb_to_recordset({json}) AS own ({})", typed.join(", "))
}

fn tables(reach: &Reach) -> Vec<Value> {
    let tables = reach.tables();
    let grants: std::collections::HashMap<_, _> =
        tables.iter().map(|(relation, grant)| (relation.oid, grant)).collect();
    let describe = |relation: &Relation, grant: &Grant| {
        let columns = grant.columns.iter().filter_map(|granted| {
            let (column, masked) = (relation.columns.get(granted.index)?, granted.mask.is_some());
            Some(json!({
                "name": column.name, "type": column.type_sql, "nullable": masked || !column.not_null,
                "masked": masked, "comment": column.comment,
            }))
        });
        let foreign_keys = relation.foreign_keys.iter().filter_map(|key| {
            let parent = reach.catalog.relation_by_oid(key.parent)?;
            (shows(relation, grant, &key.columns) && shows(parent, grants.get(&key.parent)?, &key.parent_columns))
                .then(|| json!({ "columns": key.columns, "table": parent.qualified(), "references": key.parent_columns }))
        });
        let kind = match relation.kind {
            RelationKind::Table | RelationKind::Partitioned | RelationKind::Foreign => "table",
            RelationKind::View | RelationKind::MaterializedView => "view",
        };
        let key = &relation.primary_key;
        json!({
            "name": relation.qualified(), "kind": kind, "comment": relation.comment,
            "columns": columns.collect::<Vec<_>>(),
            "primary_key": if shows(relation, grant, key) { key.as_slice() } else { &[] },
            "foreign_keys": foreign_keys.collect::<Vec<_>>(), "write": super::verbs(reach, grant),
        })
    };
    tables.iter().map(|(relation, grant)| describe(relation, grant)).collect()
}

fn shows(relation: &Relation, grant: &Grant, names: &[String]) -> bool {
    let visible = grant.columns.iter().filter_map(|granted| relation.columns.get(granted.index));
    names.iter().all(|name| visible.clone().any(|column| column.name == *name))
}

fn queries(reach: &Reach) -> Vec<Value> {
    let describe = |(name, saved): (&str, &SavedQuery)| {
        let query = reach.compile_query(saved).ok()?;
        // A query that this tier cannot run is not offered.
        reach.try_query(name).ok()?;
        let parameters: Vec<Value> =
            query.parameters.iter().map(|(name, kind)| json!({ "name": name, "type": kind })).collect();
        Some(
            json!({ "name": name, "description": saved.description, "parameters": parameters, "writes": query.writes }),
        )
    };
    reach.queries().filter_map(describe).collect()
}

fn whoami(reach: &Reach, lane: Lane) -> String {
    let setting = |placeholder: Placeholder| {
        let name = literal(&placeholder.setting(false, &reach.options.end_user_setting));
        format!("NULLIF(pg_catalog.current_setting({name}, true), '')")
    };
    let text = |value: &str| format!("{}::pg_catalog.text", literal(value));
    let values = [
        setting(Placeholder::AgentName),
        setting(Placeholder::EndUser),
        text(reach.role_name),
        text(reach.tier.name()),
        text(&reach.options.name),
        text(if lane == Lane::Write { "write" } else { "read" }),
        reach.role.sql.to_string(),
    ];
    let named: Vec<String> =
        values.iter().zip(WHOAMI).map(|(value, name)| format!("{value} AS {}", quoted(name))).collect();
    format!("SELECT {}", named.join(", "))
}
