//! ORDER BY, DISTINCT ON and GROUP BY, whose keys may name output columns.

use pg_query::protobuf::{SelectStmt, a_const};
use pg_query::{Node, NodeEnum};

use super::{Field, ItemId, Place, Resolver, Row};
use crate::Refusal;
use crate::sql::tree::{self, Child, inner, words};

impl<'a> Resolver<'a, '_> {
    /// In ORDER BY and DISTINCT ON, a bare name means an output column if there is one.
    pub(super) fn sort_keys(
        &mut self,
        keys: &'a [Node],
        output: &Row<'a>,
        place: Place,
    ) -> Result<(), Refusal> {
        for key in keys.iter().filter_map(|key| key.node.as_ref()) {
            let value = if let NodeEnum::SortBy(sort) = key { inner(&sort.node) } else { Some(key) };
            if value.and_then(|value| output_column(value, output)).is_none() {
                self.expression(Child::Node(key), place)?;
            }
        }
        Ok(())
    }

    /// Returns the plain columns that are grouped on always, and in some grouping sets. Here a bare name means an input column first.
    pub(super) fn group_by(
        &mut self,
        select: &'a SelectStmt,
        output: &Row<'a>,
        place: Place,
    ) -> Result<(Vec<Field<'a>>, Vec<Field<'a>>), Refusal> {
        let (mut grouped, mut sometimes) = (Vec::new(), Vec::new());
        let mut pending: Vec<(&NodeEnum, bool)> =
            select.group_clause.iter().filter_map(|key| Some((key.node.as_ref()?, true))).collect();
        while let Some((key, in_every_set)) = pending.pop() {
            let is_input = bare_name(key).is_some_and(|name| self.field_in(self.level(), name).is_some());
            let field = match (key, output_column(key, output).filter(|_| !is_input)) {
                _ if is_list_of_keys(key) => {
                    let in_every_set = in_every_set && matches!(key, NodeEnum::RowExpr(_));
                    pending.extend(
                        Child::Node(key)
                            .children()?
                            .into_iter()
                            .filter_map(|key| Some((key.node()?, in_every_set))),
                    );
                    continue;
                }
                (_, Some(field)) => Some(field.clone()),
                _ => {
                    self.expression(Child::Node(key), place)?;
                    self.field_of(key)
                }
            };
            match field {
                Some(field) if !in_every_set => sometimes.push(field),
                field => grouped.extend(field.filter(|field| !field.computed)),
            }
        }
        Ok((grouped, sometimes))
    }

    pub(super) fn has_key_among(&self, item: ItemId, grouped: &[Field<'a>]) -> bool {
        let Some(relation) = self.found.items[item].relation() else { return false };
        let is_grouped = |key: &String| {
            grouped.iter().any(|field| field.item == item && field.column.is_some_and(|c| c.name == *key))
        };
        !relation.primary_key.is_empty() && relation.primary_key.iter().all(is_grouped)
    }
}

fn is_list_of_keys(key: &NodeEnum) -> bool {
    match key {
        NodeEnum::RowExpr(row) => row.row_format() == pg_query::protobuf::CoercionForm::CoerceImplicitCast,
        key => matches!(key, NodeEnum::GroupingSet(_)),
    }
}

fn bare_name(node: &NodeEnum) -> Option<&str> {
    match node {
        NodeEnum::ColumnRef(reference) if reference.fields.len() == 1 => words(&reference.fields).pop(),
        _ => None,
    }
}

/// The output column that a bare name or a position means.
fn output_column<'r, 'a>(key: &NodeEnum, output: &'r Row<'a>) -> Option<&'r Field<'a>> {
    match tree::constant(key) {
        Some(a_const::Val::Ival(position)) => output.fields.get(usize::try_from(position.ival - 1).ok()?),
        _ => bare_name(key).and_then(|name| output.fields.iter().find(|field| field.name == name)),
    }
}
