//! The system catalog as an agent may see it, and the `rowgate` schema.
//!
//! `sight` works out which objects the grants reveal. `relations.toml` turns that into ordinary table
//! rules, and `calls.toml` into guards around the functions that look into the catalog.

mod calls;
mod names;
mod notation;
mod own;
mod relations;
mod sight;

use std::collections::HashSet;
use std::sync::OnceLock;

pub use calls::{Place, Site, takes_oids, wrap};
pub use own::virtual_table;
pub use relations::rule;

use crate::allow::Scope;
use crate::catalog::{Oid, Relation, Type};
use crate::command::readable_names;
use crate::compile::{Grant, Reach, Stamp};
use crate::source::{Tier, Verb};
use notation::Sets;
use sight::{Seen, Sight};

/// Worked out when a role first looks at the catalog.
#[derive(Default)]
pub struct Memo(OnceLock<(Sets, HashSet<Oid>)>);

/// Whether the agent's catalog leaves a type out.
pub fn hides_type(reach: &Reach, oid: Oid) -> bool {
    worked_out(reach).1.contains(&oid)
}

fn sets<'a>(reach: &Reach<'a>) -> &'a Sets {
    &worked_out(reach).0
}

fn worked_out<'a>(reach: &Reach<'a>) -> &'a (Sets, HashSet<Oid>) {
    reach.memo().0.get_or_init(|| {
        let (catalog, tables) = (reach.catalog, reach.tables());
        // Without the reach, or it would ask for what is being worked out.
        let scope = Scope { reach: None, ..reach.scope(&[]) };
        let granted = tables.iter().map(|(relation, grant)| {
            let number = |index: usize| relation.columns.get(index).map(|column| column.number);
            let is_closed = grant.listed || grant.columns.len() < relation.columns.len();
            let masked = grant.columns.iter().filter(|column| column.mask.is_some());
            Seen {
                relation,
                columns: is_closed.then(|| grant.columns.iter().filter_map(|c| number(c.index)).collect()),
                masked: masked.filter_map(|column| number(column.index)).collect(),
                has_all_rows: grant.rows.is_none(),
            }
        });
        let system = catalog.relations().filter(|relation| relations::is_served(relation));
        let system =
            system.map(|relation| Seen { relation, columns: None, masked: Vec::new(), has_all_rows: false });
        let sight = Sight::new(scope, &granted.chain(system).collect::<Vec<_>>(), saved_query_types(reach));

        let mut sets = Sets::new(&sight);
        for verb in [Verb::Insert, Verb::Update, Verb::Delete] {
            let writable = tables.iter().filter(|(_, grant)| verbs(reach, grant).contains(&verb));
            sets.numbers(verb.name(), "oid", writable.map(|(relation, _): &(&Relation, _)| relation.oid));
        }
        let is_plain = |oid: &&u32| scope.type_oid(**oid) == Ok(None);
        sets.numbers("plain_type", "oid", sight.types.iter().filter(is_plain));
        sets.names("source", [&reach.options.name]);
        sets.names("setting", settings(reach));
        let hidden = catalog.types().map(|found| found.oid).filter(|oid| !sight.types.contains(oid));
        (sets, hidden.collect())
    })
}

/// The types that saved queries take, name or could return. Drivers look them up even where no table shows.
fn saved_query_types(reach: &Reach) -> HashSet<Oid> {
    let mut types = HashSet::new();
    for (_, saved) in reach.queries() {
        let relations = reach.compile_query(saved).map(|query| query.relations).unwrap_or_default();
        for relation in relations.into_iter().filter_map(|oid| reach.catalog.relation_by_oid(oid)) {
            if let Ok(Some(grant)) = reach.grant(relation) {
                types.extend(grant.visible(relation).map(|(column, _)| column.type_oid));
            }
        }
    }
    let texts = reach.queries().flat_map(|(_, saved)| saved.params.values().chain([&saved.sql]));
    let words = texts.flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'));
    let words: HashSet<String> = words.map(str::to_lowercase).collect();
    let is_row = |found: &Type| found.relation.and_then(|oid| reach.catalog.relation_by_oid(oid)).is_some();
    let named =
        reach.catalog.types().filter(|found| !is_row(found) && words.contains(&found.name.to_lowercase()));
    types.extend(named.map(|found| found.oid));
    types
}

/// The database's name as the agent knows it, as SQL, if Postgres calls it something else. Drivers
/// filter the catalog by the name that they connected to.
pub fn database_name(reach: &Reach) -> Option<String> {
    let name = &reach.options.name;
    (*name != reach.catalog.database)
        .then(|| format!("CAST({} AS pg_catalog.name)", crate::sql::literal(name)))
}

/// What this tier may do to a table. A quarantined agent can only insert rows that will be held.
fn verbs(reach: &Reach, grant: &Grant) -> Vec<Verb> {
    let holds = grant.stamps.iter().any(|(_, stamp)| *stamp == Stamp::Held);
    let is_usable = |verb: &Verb| reach.tier > Tier::Quarantined || (holds && *verb == Verb::Insert);
    grant.write.iter().copied().filter(is_usable).collect()
}

/// The settings that an agent may read, in lower case. Its own identity is among them.
fn settings(reach: &Reach) -> Vec<String> {
    let identity =
        reach.options.settings.iter().map(|(name, _)| name).chain([&reach.options.end_user_setting]);
    readable_names().map(str::to_lowercase).chain(identity.map(|name| name.to_lowercase())).collect()
}
