//! Makes a policy's SQL fit to stand inside a caller's statement.
//!
//! Every relation, function, type and column is qualified, so that neither a CTE, an outer query nor a
//! search path can give it another meaning.

use std::collections::BTreeSet;

use pg_query::NodeEnum;
use pg_query::protobuf::{AExprKind, RangeVar, SubLinkType};

use super::{Compiled, stability};
use crate::catalog::{Column, FIRST_USER_OID, Relation};
use crate::resolve::{self, Analysis, ItemId, Table, TableColumn, built_in, compared};
use crate::source::Fragment;
use crate::sql::tree::{self, Child, inner, words};
use crate::sql::{self, Splice, Tokens, identifier};
use crate::{Code, Placeholder, Refusal, allow};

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

    /// The expression about the row that goes by `alias`.
    pub fn on(&self, alias: &str) -> String {
        self.0.replace(ROW, alias)
    }

    pub fn all<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let parts: Vec<&str> = parts.into_iter().map(Self::text).collect();
        (!parts.is_empty()).then(|| Self(parts.join(" AND ")))
    }
}

/// What running some SQL involves.
#[derive(Clone, Debug, Default)]
pub struct Traits {
    /// The parts of the identity that must be there.
    pub needs: BTreeSet<Placeholder>,
    pub reads_clock: bool,
    /// It runs a function that is neither Postgres's nor an extension's.
    pub runs_foreign_code: bool,
}

impl Traits {
    pub fn add(&mut self, other: &Self) {
        self.needs.extend(other.needs.iter().cloned());
        self.reads_clock |= other.reads_clock;
        self.runs_foreign_code |= other.runs_foreign_code;
    }

    /// Notes what the calls in a statement involve.
    pub(crate) fn add_calls(&mut self, statement: &NodeEnum, catalog: &crate::catalog::Catalog) {
        for node in Child::Node(statement).descendants(true).filter_map(Child::node) {
            match node {
                NodeEnum::FuncCall(call) => {
                    let name = words(&call.funcname).pop().unwrap_or_default();
                    self.reads_clock |= allow::reads_clock(name);
                    self.runs_foreign_code |= catalog
                        .functions_named(name)
                        .any(|found| !found.is_built_in() && found.extension.is_none());
                }
                NodeEnum::SqlvalueFunction(value) => {
                    self.reads_clock |=
                        ["TIME", "DATE"].iter().any(|word| value.op().as_str_name().contains(word))
                }
                node => self.reads_clock |= tree::string(node).is_some_and(stability::names_the_present),
            }
        }
    }
}

/// A placeholder, and the type that it takes in one place.
#[derive(Clone, Debug)]
pub struct Binding {
    pub placeholder: Placeholder,
    pub type_sql: String,
}

impl Binding {
    /// A subquery, so that Postgres reads the setting once, and never builds one user's value into a plan.
    pub fn sql(&self, end_user_setting: &str) -> String {
        let (type_sql, is_array) = (&self.type_sql, self.type_sql.ends_with(']'));
        let setting = sql::literal(&self.placeholder.setting(is_array, end_user_setting));
        let value = format!("(SELECT NULLIF(pg_catalog.current_setting({setting}, true), '')::{type_sql})");
        // ANY would take a bare subquery for a set of rows.
        if is_array { format!("{value}::{type_sql}") } else { value }
    }
}

/// A statement from the policy, analysed, with its names qualified in `splice`.
pub(super) struct Embedded<'a> {
    pub statement: &'a NodeEnum,
    pub tokens: &'a Tokens<'a>,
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
                traits.needs.insert(binding.placeholder);
            }
            if is_condition {
                embedded.keep_subqueries_in_the_scan();
            }
            embedded.splice.replace(0..embedded.tokens.at(prefix.len() as i32), "");
            Ok(RowSql(embedded.splice.apply(embedded.tokens).text))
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
            let mut embedded = Embedded { statement, tokens: &tokens, analysis, splice: Splice::default() };
            let qualified = embedded.qualify_columns(row).and_then(|()| embedded.qualify_objects(self));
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
        if let Some((_, name)) =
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
        for reference in &self.analysis.references {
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

    fn qualify_objects(&mut self, compiled: &Compiled) -> Result<(), String> {
        let (catalog, path) = (&compiled.catalog, &compiled.default_path);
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
                Child::Node(NodeEnum::AExpr(operation)) => self.qualify_operator(compiled, operation),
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

    /// An extension's operator is found only on the search path; without it `citext` would compare as text.
    fn qualify_operator(&mut self, compiled: &Compiled, operation: &pg_query::protobuf::AExpr) {
        let ([symbol], Some(left), Some(right)) =
            (&*words(&operation.name), inner(&operation.lexpr), inner(&operation.rexpr))
        else {
            return;
        };
        let is_infix =
            matches!(operation.kind(), AExprKind::AexprOp | AExprKind::AexprOpAny | AExprKind::AexprOpAll);
        // OPERATOR() has its own precedence, which must not regroup the operands.
        if !is_infix || [left, right].iter().any(|side| matches!(side, NodeEnum::AExpr(_))) {
            return;
        }
        let types =
            [left, right].into_iter().filter_map(|side| self.column_of(side)).map(|column| column.base_type);
        let own = types.filter(|oid| *oid >= FIRST_USER_OID).find_map(|oid| {
            compiled.catalog.operators_named(symbol).find(|found| found.arguments.contains(&oid))
        });
        if let Some(operator) = own {
            let index = self.tokens.at(operation.location);
            self.splice
                .replace(index..index + 1, format!("OPERATOR({}.{symbol})", identifier(&operator.schema)));
        }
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

    /// The location and binding of each hole that `meaning` knows.
    pub fn bindings(
        &self,
        fragment: &Fragment,
        meaning: impl Fn(&str) -> Option<Placeholder>,
    ) -> Result<Vec<(i32, Binding)>, String> {
        let nodes: Vec<&NodeEnum> =
            Child::Node(self.statement).descendants(true).filter_map(Child::node).collect();
        let mut bindings = Vec::new();
        for node in &nodes {
            let NodeEnum::ParamRef(parameter) = node else { continue };
            let Some(hole) = fragment.holes.get((parameter.number - 1) as usize) else { continue };
            let Some(placeholder) = meaning(&hole.name) else { continue };
            let fallback =
                if placeholder == Placeholder::Claims { "pg_catalog.jsonb" } else { "pg_catalog.text" };
            let type_sql =
                nodes.iter().find_map(|parent| self.type_from(parent, node)).unwrap_or(fallback.into());
            if type_sql.ends_with(']') && !hole.may_be_list {
                return Err(format!("to use a list here, cast it: {{{{{}}}}}::{type_sql}", hole.name));
            }
            bindings.push((parameter.location, Binding { placeholder, type_sql }));
        }
        Ok(bindings)
    }

    /// The type that `parent` gives a placeholder directly inside it.
    fn type_from(&self, parent: &NodeEnum, parameter: &NodeEnum) -> Option<String> {
        let is_it = |node: &NodeEnum| std::ptr::eq(node, parameter);
        let text_array = || "pg_catalog.text[]".to_owned();
        match parent {
            NodeEnum::TypeCast(cast) if is_it(inner(&cast.arg)?) => {
                (!cast.type_name.as_ref()?.array_bounds.is_empty()).then(text_array)
            }
            NodeEnum::FuncCall(call) if built_in(&call.funcname) == Some("unnest") => {
                is_it(call.args.first()?.node.as_ref()?).then(text_array)
            }
            NodeEnum::ResTarget(target) if is_it(inner(&target.val)?) => {
                Some(self.written()?.column(&target.name)?.base_type_sql.clone())
            }
            NodeEnum::InsertStmt(insert) => {
                let rows = &tree::select(insert.select_stmt.as_ref()?)?.values_lists;
                let position = rows.iter().find_map(|row| {
                    tree::list(row).iter().position(|value| value.node.as_ref().is_some_and(is_it))
                })?;
                Some(
                    self.written()?
                        .column(&tree::targets(&insert.cols).nth(position)?.name)?
                        .base_type_sql
                        .clone(),
                )
            }
            NodeEnum::AExpr(operation) => {
                let pairs = compared(operation)
                    .or_else(|| Some(vec![(inner(&operation.lexpr)?, inner(&operation.rexpr)?)]))?;
                let (left, right) = pairs.into_iter().find(|(left, right)| is_it(left) || is_it(right))?;
                let other = self.type_of(if is_it(left) { right } else { left });
                match (operation.kind(), built_in(&operation.name)?) {
                    (AExprKind::AexprOpAny | AExprKind::AexprOpAll, _) if is_it(right) => {
                        Some(other.map_or_else(text_array, |element| element + "[]"))
                    }
                    (AExprKind::AexprOpAny | AExprKind::AexprOpAll, _) => {
                        Some(other?.strip_suffix("[]")?.into())
                    }
                    (_, "?|" | "?&") => Some(text_array()),
                    (_, "&&" | "@>" | "<@" | "&" | "|") => other,
                    _ => other.filter(|_| compared(operation).is_some()),
                }
            }
            NodeEnum::SubLink(link) if is_it(inner(&link.testexpr)?) => self.type_of(inner(
                &tree::targets(&tree::select(link.subselect.as_ref()?)?.target_list).next()?.val,
            )?),
            _ => None,
        }
    }

    fn written(&self) -> Option<&'a Relation> {
        self.analysis.items[self.analysis.writes.first()?.target].relation()
    }

    fn type_of(&self, node: &NodeEnum) -> Option<String> {
        use pg_query::protobuf::a_const::Val;
        match (node, tree::constant(node)) {
            (_, Some(Val::Ival(_) | Val::Fval(_))) => Some("pg_catalog.numeric".into()),
            (_, Some(Val::Boolval(_))) => Some("pg_catalog.bool".into()),
            (NodeEnum::TypeCast(cast), _) => {
                let name = cast.type_name.as_ref()?;
                let parts: Vec<String> = words(&name.names).into_iter().map(sql::quoted).collect();
                Some(parts.join(".") + if name.array_bounds.is_empty() { "" } else { "[]" })
            }
            _ => self.column_of(node).map(|column| column.base_type_sql.clone()),
        }
    }
}
