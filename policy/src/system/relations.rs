//! The rules of `relations.toml`, as table rules.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use serde::Deserialize;

use super::notation::embedded;
use crate::catalog::Relation;
use crate::compile::Reach;
use crate::source::{Mask, TableRule, Tier};

static RULES: LazyLock<HashMap<String, Rule>> = LazyLock::new(|| {
    let File { whole, empty, mut rules } = embedded(include_str!("relations.toml"));
    rules.extend(whole.into_iter().map(|name| (name, Rule::default())));
    rules.extend(empty.into_iter().map(|name| (name, EMPTY.clone())));
    rules
});

static EMPTY: LazyLock<Rule> = LazyLock::new(|| Rule { rows: Some("false".into()), ..Rule::default() });

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    whole: Vec<String>,
    empty: Vec<String>,
    rules: HashMap<String, Rule>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Rule {
    rows: Option<String>,
    mask: BTreeMap<String, String>,
    hide: Vec<String>,
}

fn find(relation: &Relation) -> Option<&'static Rule> {
    // An extension can put its own relations in these schemas.
    let is_own = relation.extension.is_none();
    match (relation.schema.as_str(), relation.name.as_str()) {
        ("pg_catalog", name) if is_own && name.starts_with("pg_") => RULES.get(name),
        // Postgres itself lets nobody read these.
        ("information_schema", name)
            if name.starts_with('_') || ["sql_parts", "transforms"].contains(&name) =>
        {
            None
        }
        ("information_schema", name) if is_own => RULES.get(name).or(Some(&EMPTY)),
        _ => None,
    }
}

pub fn is_served(relation: &Relation) -> bool {
    find(relation).is_some()
}

/// The rule for a relation of `pg_catalog` or `information_schema`. With none, it is refused.
pub fn rule(reach: &Reach, relation: &Relation) -> Option<TableRule> {
    let rule = find(relation)?;
    let sets = super::sets(reach);
    let exists = |column: &String| relation.column(column).is_some();
    let masks = rule.mask.iter().filter(|(column, _)| exists(column)).map(|(column, sql)| {
        (column.clone().into(), if sql == "NULL" { Mask::Null } else { Mask::Sql(sets.expand(sql)) }.into())
    });
    let renamed = super::database_name(reach).into_iter().flat_map(|database| {
        let is_database = |name: &&String| {
            name.ends_with("_catalog") || ["catalog_name", "datname"].contains(&name.as_str())
        };
        relation.columns.iter().map(|column| &column.name).filter(is_database).map(move |name| {
            (
                name.clone().into(),
                Mask::Sql(format!("CASE WHEN {name} IS NOT NULL THEN {database} END")).into(),
            )
        })
    });
    Some(TableRule {
        rows: rule.rows.as_ref().map(|rows| sets.expand(rows).into()),
        mask: masks.chain(renamed).collect(),
        hide: rule.hide.iter().filter(|column| exists(column)).map(|column| column.clone().into()).collect(),
        min_tier: Some(Tier::Quarantined),
        ..TableRule::default()
    })
}
