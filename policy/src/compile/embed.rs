//! Makes a policy's SQL fit to stand inside a caller's statement.
//!
//! Every relation, function, type and column is qualified, so that neither a CTE, an outer query nor a
//! search path can give it another meaning. What cannot be qualified is noted in [`Traits`].

use std::collections::BTreeSet;

use pg_query::NodeEnum;
use pg_query::protobuf::{RangeVar, SubLinkType};

use super::{Compiled, Traits, stability};
use crate::catalog::{Catalog, Column, FIRST_USER_OID, Relation};
use crate::resolve::{self, Analysis, ItemId, Table, TableColumn};
use crate::source::Fragment;
use crate::sql::tree::{Child, words};
use crate::sql::{self, Splice, Tokens, identifier};
use crate::{Code, Placeholder, Refusal};

/// Stands for the row's alias. No SQL can hold it.
const ROW: char = '\0';

/// An expression about one row of a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowSql(String);

impl RowSql {
    pub(super) fn new(sql: String) -> Self {
        Self(sql)
    }

    pub(super) fn column(name: &str) -> String {
        format!("{ROW}.{}", identifier(name))
    }

    pub(super) fn text(&self) -> &str {
        &self.0
    }

    /// The expression with other text in place of some of its own.
    pub(crate) fn replacing(&self, pairs: &[(String, String)]) -> Self {
        Self(pairs.iter().fold(self.0.clone(), |text, (from, to)| text.replace(from, to)))
    }

    /// The expression about the row that goes by `alias`.
    pub fn on(&self, alias: &str) -> String {
        self.0.replace(ROW, alias)
    }

    pub fn all<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let parts: Vec<&str> = parts.into_iter().map(Self::text).collect();
        (!parts.is_empty()).then(|| Self(parts.join(" AND ")))
    }
}

/// A statement from the policy, analysed, with its names qualified in `splice`.
pub(super) struct Embedded<'a> {
    pub statement: &'a NodeEnum,
    pub tokens: &'a Tokens<'a>,
    pub catalog: &'a Catalog,
    pub path: &'a [String],
    pub analysis: Analysis<'a>,
    pub splice: Splice,
}

impl Compiled {
    /// Compiles a condition or a mask, written for `relation`.
    pub(super) fn row_sql(
        &self,
        relation: &Relation,
        text: &str,
        is_condition: bool,
        traits: &mut Traits,
    ) -> Result<RowSql, String> {
        let fragment = Fragment::parse(text)?;
        let prefix = format!("SELECT FROM {} WHERE", relation.qualified());
        let row = ItemId::default();
        self.embed(&format!("{prefix} ({})", fragment.sql), Some(row), traits, |mut embedded, traits| {
            if !super::is_system(relation) {
                stability::check(&embedded)?;
            }
            for (location, binding) in embedded.bindings(&fragment, |name| Placeholder::parse(name).ok())? {
                let index = embedded.tokens.at(location);
                embedded.splice.replace(index..index + 1, binding.sql(&self.options.end_user_setting));
                traits.needs.insert(binding);
            }
            let columns =
                embedded.analysis.references.iter().filter_map(|reference| reference.field.as_ref()?.column);
            let has_own_operators = |column: &Column| {
                column.base_type >= FIRST_USER_OID && !['E', 'A'].contains(&column.category)
            };
            traits.needs_default_path |=
                traits.runs_foreign_code || columns.into_iter().any(has_own_operators);
            if is_condition {
                embedded.keep_subqueries_in_the_scan();
            }
            embedded.splice.replace(0..embedded.tokens.at(prefix.len() as i32), "");
            // A name that a function's column might shadow stays bare, with the row as the next nearest scope.
            let bare = embedded
                .analysis
                .references
                .iter()
                .filter(|reference| reference.doubtful && reference.item == row);
            let bare: BTreeSet<String> =
                bare.filter_map(|reference| Some(RowSql::column(&reference.field.as_ref()?.name))).collect();
            let text = embedded.splice.apply(embedded.tokens).text;
            let near = Vec::from_iter(bare).join(", ");
            Ok(RowSql(if near.is_empty() {
                text
            } else {
                format!("(SELECT {text} FROM (SELECT {near}) AS rowgate_near)")
            }))
        })
    }

    /// Analyses a statement against the whole catalog. Columns of `row` get a hole for its alias.
    pub(super) fn embed<T>(
        &self,
        statement: &str,
        row: Option<ItemId>,
        traits: &mut Traits,
        finish: impl FnOnce(Embedded, &mut Traits) -> Result<T, String>,
    ) -> Result<T, String> {
        let tokens = Tokens::of(statement).map_err(|refusal| refusal.message)?;
        let outcome = sql::with_tree(statement, tokens.len(), |statement, _| {
            let analysis = resolve::resolve(statement, &self.catalog, &|range| self.whole_table(range))?;
            traits.add_calls(statement, &self.catalog);
            let mut embedded = Embedded {
                statement,
                tokens: &tokens,
                catalog: &self.catalog,
                path: &self.default_path,
                analysis,
                splice: Splice::default(),
            };
            let qualified = embedded.qualify_columns(row).and_then(|()| embedded.qualify_objects());
            Ok(qualified.and_then(|()| finish(embedded, traits)))
        });
        outcome.map_err(|refusal| refusal.message)?
    }

    fn whole_table(&self, range: &RangeVar) -> Result<Table<'_>, Refusal> {
        let schemas = if range.schemaname.is_empty() {
            &*self.default_path
        } else {
            std::slice::from_ref(&range.schemaname)
        };
        let relation = schemas.iter().find_map(|schema| self.catalog.relation(schema, &range.relname));
        let relation = relation.ok_or_else(|| {
            Refusal::new(Code::POLICY_BROKEN, format!("there is no table `{}`", range.relname))
        })?;
        let columns = relation.columns.iter().map(|column| TableColumn {
            name: &column.name,
            column: Some(column),
            masked: false,
        });
        Ok(Table { relation: Some(relation), columns: columns.collect(), hides_rows: false })
    }
}

impl<'a> Embedded<'a> {
    fn qualify_columns(&mut self, row: Option<ItemId>) -> Result<(), String> {
        let items = &self.analysis.items;
        if let Some(resolve::Unbound { name, .. }) =
            self.analysis.unbound.first().filter(|_| !items.iter().any(|(_, item)| item.row.open))
        {
            let known = items.iter().flat_map(|(_, item)| &item.row.fields).map(|field| &field.name);
            let closest = known
                .min_by_key(|known| strsim::osa_distance(known, name))
                .filter(|known| strsim::osa_distance(known, name) <= 2);
            return Err(format!(
                "there is no column `{name}`{}",
                closest.map(|known| format!("; did you mean `{known}`?")).unwrap_or_default()
            ));
        }
        for reference in self.analysis.references.iter().filter(|reference| !reference.doubtful) {
            let start = self.tokens.at(reference.location);
            let qualifier = match (&reference.field, items[reference.item].name) {
                _ if Some(reference.item) == row => ROW.to_string(),
                (Some(field), Some(name)) if reference.qualifiers == 0 && !field.merged => {
                    identifier(name).into()
                }
                _ => continue,
            };
            match reference.qualifiers {
                0 => self
                    .splice
                    .replace(start..start + 1, format!("{qualifier}.{}", self.tokens.source(start))),
                parts => self.splice.replace(self.tokens.name(reference.location, parts), qualifier),
            }
        }
        Ok(())
    }

    fn qualify_objects(&mut self) -> Result<(), String> {
        let (catalog, path) = (self.catalog, self.path);
        let mut bare: Vec<(i32, &str)> = Vec::new();
        for (_, item) in self
            .analysis
            .items
            .iter()
            .filter(|(_, item)| !matches!(item.origin, resolve::Origin::Version { .. }))
        {
            let range = item.table().map(|(range, _)| range).filter(|range| range.schemaname.is_empty());
            bare.extend(
                range.zip(item.relation()).map(|(range, relation)| (range.location, &*relation.schema)),
            );
        }
        for child in Child::Node(self.statement).descendants(true) {
            match child {
                Child::Node(NodeEnum::FuncCall(call)) if let [name] = *words(&call.funcname) => {
                    let schema = path
                        .iter()
                        .find(|schema| catalog.functions_named(name).any(|found| found.schema == **schema));
                    bare.push((call.location, schema.ok_or(format!("there is no function `{name}`"))?));
                }
                Child::Type(type_name) if let [name] = *words(&type_name.names) => {
                    let schema = path.iter().find(|schema| catalog.type_in(schema, name).is_some());
                    bare.push((type_name.location, schema.ok_or(format!("there is no type `{name}`"))?));
                }
                _ => {}
            }
        }
        for (location, schema) in bare {
            let index = self.tokens.at(location);
            self.splice
                .replace(index..index + 1, format!("{}.{}", identifier(schema), self.tokens.source(index)));
        }
        Ok(())
    }

    /// Postgres would turn a bare EXISTS or IN into a join, and hidden rows would leave their scan.
    fn keep_subqueries_in_the_scan(&mut self) {
        let Some(condition) = self.analysis.conditions.last() else { return };
        let joins = |term: &resolve::Term| {
            let mut nodes = term
                .node
                .and_then(|node| node.node.as_ref())
                .into_iter()
                .flat_map(|node| Child::Node(node).descendants(false));
            nodes.any(|child| matches!(child.node(), Some(NodeEnum::SubLink(link)) if link.sub_link_type() != SubLinkType::ExprSublink))
        };
        let Some(whole) = condition.node.and_then(|node| self.tokens.condition(node)) else { return };
        let nodes: Vec<_> = condition.terms.iter().filter_map(|term| term.node).collect();
        let ranges = match self.tokens.terms(whole.clone(), &nodes) {
            Some(ranges) => ranges
                .into_iter()
                .zip(&condition.terms)
                .filter(|(_, term)| joins(term))
                .map(|(range, _)| range)
                .collect(),
            None => Vec::from_iter(condition.terms.iter().any(joins).then_some(whole)),
        };
        ranges.into_iter().for_each(|range| self.splice.wrap(range, "((", ") IS TRUE)"));
    }

    pub fn column_of(&self, node: &NodeEnum) -> Option<&'a Column> {
        let NodeEnum::ColumnRef(wanted) = node else { return None };
        self.analysis
            .references
            .iter()
            .find(|reference| reference.location == wanted.location)?
            .field
            .as_ref()?
            .column
    }
}
