//! A table with provenance columns, and the operator's SQL for it.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rowgate_policy::catalog::Relation;
use rowgate_policy::source::{Provenance, Text};
use rowgate_policy::sql::{identifier, quoted};
use rowgate_policy::{Guard, Lane};
use tokio_postgres::{Client, Transaction};

use super::Selection;
use crate::operator::desk::Desk;
use crate::upstream::described;

/// Names a row by all its content, so that a row which changed after it was listed is not released.
/// It also serves tables with no key.
pub const ROW_ID: &str =
    "left(encode(sha256(convert_to(r.tableoid::text || ROW(r.*)::text, 'UTF8')), 'hex'), 20)";

pub struct Table {
    pub name: String,
    bare_name: String,
    pub oid: u32,
    provenance: Provenance,
}

/// One source's tables, over its write login.
pub struct Store {
    pub source: String,
    pub tables: Vec<Table>,
}

impl Store {
    /// The sources that have a table which the selection names.
    pub async fn matching(desk: &Desk, selection: &Selection) -> Result<Vec<Self>> {
        let named = |wanted: &Option<String>, names: &[&String]| {
            wanted.as_ref().is_none_or(|wanted| names.contains(&wanted))
        };
        let store = |(source, guard): (String, Arc<Guard>)| {
            let tables = provenance_tables(&guard)
                .into_iter()
                .map(|(relation, provenance)| Table::new(relation, provenance));
            let tables: Vec<_> =
                tables.filter(|table| named(&selection.table, &[&table.name, &table.bare_name])).collect();
            (named(&selection.source, &[&source]) && !tables.is_empty()).then_some(Self { source, tables })
        };
        let stores: Vec<Self> = desk.guards().await?.into_iter().filter_map(store).collect();
        if let Some(name) = selection.table.as_ref().or(selection.source.as_ref()) {
            ensure!(!stores.is_empty(), "the policy gives no provenance to `{name}`");
        }
        Ok(stores)
    }

    pub async fn connect(&self, desk: &Desk) -> Result<Client> {
        let target = match desk {
            Desk::Serving(runtime) => runtime
                .generation()
                .sources
                .get(&self.source)
                .and_then(|source| source.target(Lane::Write).cloned()),
            Desk::Offline(_, config) => config.target(&self.source, Lane::Write).await?.map(Arc::new),
        };
        Ok(target.context("the source has no write_url")?.client().await?)
    }
}

impl Table {
    fn new(relation: &Relation, provenance: &Provenance) -> Self {
        let name = format!("{}.{}", identifier(&relation.schema), identifier(&relation.name));
        Self { name, bare_name: relation.name.clone(), oid: relation.oid, provenance: provenance.clone() }
    }

    pub fn can_hold(&self) -> bool {
        self.provenance.held.is_some()
    }

    /// A provenance column, quoted, by its key in the policy.
    pub fn column(&self, key: &str) -> Result<String> {
        let Provenance { agent, end_user, at, event, held } = &self.provenance;
        let columns: [(&str, &Option<Text>); 5] =
            [("agent", agent), ("end_user", end_user), ("at", at), ("event", event), ("held", held)];
        let found =
            columns.into_iter().find(|(name, _)| *name == key).and_then(|(_, column)| column.as_ref());
        found.map(|column| quoted(column)).with_context(|| format!("its provenance has no `{key}` column"))
    }

    pub fn is_stamp(&self, column: &str) -> bool {
        let Provenance { agent, end_user, at, event, held } = &self.provenance;
        [agent, end_user, at, event, held].into_iter().flatten().any(|stamp| **stamp == column)
    }

    /// As text, or NULL if the table has no such column.
    pub fn value(&self, key: &str) -> String {
        self.column(key).map_or("NULL::text".into(), |column| format!("to_json(r.{column}) #>> '{{}}'"))
    }

    /// The held rows that [`Selection::values`] picks. A NULL in the `held` column counts as held.
    pub fn selected(&self) -> Result<String> {
        let matches =
            |number: u8, key| format!("(${number}::text IS NULL OR {} = ${number})", self.value(key));
        Ok(format!(
            "r.{} IS NOT FALSE AND (cardinality($1::text[]) = 0 OR {ROW_ID} = ANY($1)) AND {} AND {} AND {}",
            self.column("held")?,
            matches(2, "agent"),
            matches(3, "end_user"),
            matches(4, "event"),
        ))
    }

    /// Starts a transaction that sees all of the table, or says why it would not.
    pub async fn begin<'a>(&self, client: &'a mut Client) -> Result<Transaction<'a>> {
        let transaction = client.transaction().await.map_err(described)?;
        // The row security that `rowgate compile` writes lets this role through.
        let settings =
            "SET LOCAL rowgate.role = '*'; SET LOCAL lock_timeout = '10s'; SET LOCAL TimeZone = 'UTC'";
        transaction.batch_execute(settings).await.map_err(described)?;
        let blind = "SELECT row_security_active($1::oid) AND NOT EXISTS
            (SELECT FROM pg_catalog.pg_policy WHERE polrelid = $1 AND polpermissive
                AND pg_get_expr(polqual, polrelid) LIKE '%rowgate.role%'), current_user::text";
        let row = transaction.query_one(blind, &[&self.oid]).await.map_err(described)?;
        if row.try_get(0)? {
            bail!(
                "row security would hide rows from the operator; run: CREATE POLICY rowgate_operator ON {} TO {} \
                 USING (current_setting('rowgate.role', true) = '*')",
                self.name,
                identifier(row.try_get(1)?)
            );
        }
        Ok(transaction)
    }
}

fn provenance_tables(guard: &Guard) -> Vec<(&Relation, &Provenance)> {
    let rules =
        guard.policy.sources.get(guard.options.name.as_str()).into_iter().flat_map(|source| &source.tables);
    let named = rules.filter_map(|(name, rule)| {
        let names = rowgate_policy::sql::names(name, '.')?;
        Some((guard.catalog.relation(names.first()?, names.get(1)?)?, rule.provenance.as_ref()?))
    });
    named.collect()
}
