//! SELECT, VALUES and set operations.

use std::borrow::Cow;

use pg_query::protobuf::{ColumnRef, ResTarget, SelectStmt, a_const};
use pg_query::{Node, NodeEnum};

use super::leakproof::built_in;
use super::scope::{Bound, Entry};
use super::{
    Class, Clause, Field, Grouping, ItemId, Mark, Origin, Place, Position, Resolver, Row, Star, StarPart,
    column_name,
};
use crate::Refusal;
use crate::sql::RESERVED;
use crate::sql::tree::{self, Child, inner, words};

/// A query's result.
#[derive(Default)]
pub struct Output<'a> {
    pub row: Row<'a>,
    /// Its last select-list item, if a column can follow it without changing anything else.
    pub last_target: Option<&'a ResTarget>,
}

impl<'a> Resolver<'a, '_> {
    pub(super) fn statement(&mut self, statement: &'a NodeEnum, place: Place) -> Result<Output<'a>, Refusal> {
        match statement {
            NodeEnum::SelectStmt(select) => self.query(select, place),
            write => self.scoped(Child::Node(write), |resolver| resolver.write(write)),
        }
    }

    pub(super) fn query(&mut self, select: &'a SelectStmt, place: Place) -> Result<Output<'a>, Refusal> {
        self.scoped(Child::Select(select), |resolver| {
            let mut output = match (&select.larg, &select.rarg) {
                (Some(left), Some(right)) => resolver.set_operation(select, left, right, None)?,
                _ if !select.values_lists.is_empty() => resolver.values(select, place)?,
                _ => resolver.select(select, place)?,
            };
            resolver.limit(select, &mut output)?;
            Ok(output)
        })
    }

    /// Gives a query its own level and its CTEs. Afterwards only its reads of outer rows remain.
    pub(super) fn scoped(
        &mut self,
        query: Child<'a>,
        walk: impl FnOnce(&mut Self) -> Result<Output<'a>, Refusal>,
    ) -> Result<Output<'a>, Refusal> {
        // Refuses what the rest of the walk does not look at.
        query.children()?;
        let (mark, ctes) = (self.mark(), self.ctes_in_scope.len());
        self.levels.push(Vec::new());
        let output = self.within(Position { in_aggregate: false, ..self.position }, |resolver| {
            query.with_clause().map_or(Ok(()), |with| resolver.with(with))?;
            walk(resolver)
        })?;
        self.levels.pop();
        self.ctes_in_scope.truncate(ctes);
        let inside = self.reads.split_off(mark.reads);
        self.reads.extend(inside.into_iter().filter(|read| read.item < mark.items));
        (self.tally.aggregates, self.tally.windows) = (mark.tally.aggregates, mark.tally.windows);
        Ok(output)
    }

    fn select(&mut self, select: &'a SelectStmt, place: Place) -> Result<Output<'a>, Refusal> {
        let start = self.mark();
        self.from_clause(&select.from_clause)?;
        self.lock(select, start.items);
        self.condition(Clause::Where, &select.where_clause)?;

        let repeated =
            self.position.repeated || !select.group_clause.is_empty() || !select.distinct_clause.is_empty();
        let (references, stars) = (self.found.references.len(), self.found.stars.len());
        let mut row = self.within(Position { repeated, ..self.position }, |resolver| {
            let row = resolver.targets(&select.target_list, place)?;
            resolver.condition(Clause::Having, &select.having_clause)?;
            resolver.expressions(&select.window_clause, Place::Other)?;
            resolver.sort_keys(&select.sort_clause, &row, place)?;
            resolver.sort_keys(&select.distinct_clause, &row, place)?;
            Ok(row)
        })?;
        let (references, stars) = (references..self.found.references.len(), stars..self.found.stars.len());
        let grouped = self.within(Position { repeated, ..self.position }, |resolver| {
            resolver.group_by(select, &row, place)
        })?;
        for item in self.level().iter().filter_map(Entry::item).collect::<Vec<_>>() {
            row.exposed.extend(&self.found.items[item].row.exposed);
            if self.has_key_among(item, &grouped) {
                self.found.groupings.push(Grouping {
                    select,
                    item,
                    references: references.clone(),
                    stars: stars.clone(),
                });
            }
        }

        let is_plain = !repeated
            && !row.open
            && select.having_clause.is_none()
            && self.tally.aggregates == start.tally.aggregates;
        // `TABLE t` has a select list with no text.
        let last_target =
            tree::targets(&select.target_list).last().filter(|target| is_plain && target.location >= 0);
        Ok(Output { row, last_target })
    }

    pub(super) fn targets(&mut self, list: &'a [Node], place: Place) -> Result<Row<'a>, Refusal> {
        let mut row = Row::default();
        for target in tree::targets(list) {
            let Some(value) = inner(&target.val) else { continue };
            let mark = self.mark();
            match value {
                NodeEnum::ColumnRef(star) if tree::ends_in_star(&star.fields) => {
                    self.star(star, &mut row)?;
                    continue;
                }
                NodeEnum::ColumnRef(reference) => self.column(reference, target.name.is_empty())?,
                value => self.expression(Child::Node(value), place)?,
            }
            let field = self.value_of(value, mark);
            row.exposed.extend(&field.exposed);
            let name = if target.name.is_empty() { column_name(value) } else { Cow::Borrowed(&*target.name) };
            if tree::is_star(value) || name == RESERVED {
                row.open = true;
            } else {
                row.fields.push(Field { name, ..field });
            }
        }
        Ok(row)
    }

    /// Describes an expression that was walked since `mark`.
    fn value_of(&self, value: &'a NodeEnum, mark: Mark) -> Field<'a> {
        let exposed = self.exposed_since(mark, self.position.floor);
        if let NodeEnum::ColumnRef(reference) = value
            && let Bound::Field(field) = self.bind(reference)
        {
            return Field { exposed, merged: false, ..field };
        }
        let class = match value {
            NodeEnum::TypeCast(cast) => {
                cast.type_name.as_ref().and_then(Class::of_cast).filter(|class| *class != Class::Text)
            }
            NodeEnum::FuncCall(call) => {
                let argument = || self.stored(call.args.first()?.node.as_ref()?)?.class;
                match built_in(&call.funcname) {
                    Some("count" | "row_number" | "rank" | "dense_rank") => Some(Class::Integer),
                    Some("min" | "max") => argument(),
                    _ => None,
                }
            }
            _ => None,
        };
        // A condition on an aggregate or a window function cannot move below it.
        if self.tally.aggregates > mark.tally.aggregates || self.tally.windows > mark.tally.windows {
            return Field { class, ..Field::default() };
        }
        let mut parameters = Vec::new();
        if self.is_steady(value, Class::Constant, &mut parameters)
            && (parameters.is_empty() || class.is_some())
        {
            return Field { class: class.or(Some(Class::Constant)), ..Field::default() };
        }
        Field {
            class,
            computed: true,
            unplaced: self.tally.unplaced > mark.tally.unplaced,
            exposed,
            ..Field::default()
        }
    }

    fn star(&mut self, star: &'a ColumnRef, row: &mut Row<'a>) -> Result<(), Refusal> {
        let qualifier = words(&star.fields);
        let entries = match self.item_named(&qualifier) {
            Some(item) => vec![Entry::Item(item)],
            None if qualifier.is_empty() => self.level().to_vec(),
            None => return self.column(star, false),
        };
        let mut parts = Some(Vec::new());
        for entry in &entries {
            let Some(columns) = self.columns_of(entry).cloned() else { continue };
            let spelled = match entry.item() {
                _ if self.can_spell_out(&columns, entry) => {
                    Some(columns.fields.iter().cloned().map(StarPart::Field).collect())
                }
                Some(item) if self.found.items[item].name.is_some() => {
                    self.found.items[item].fixed_width = true;
                    Some(vec![StarPart::Whole(item)])
                }
                _ => None,
            };
            parts = parts
                .zip(spelled)
                .map(|(before, after): (Vec<_>, Vec<_>)| before.into_iter().chain(after).collect());
            row.open |= columns.open;
            for field in columns.fields {
                self.read(&field);
                let exposed =
                    if field.item >= self.position.floor { field.exposed.clone() } else { Vec::new() };
                row.exposed.extend(&exposed);
                row.fields.push(Field { exposed, merged: false, ..field });
            }
            if let Some(item) = entry.item().filter(|_| columns.open) {
                self.read_row(item);
                row.exposed.extend(columns.exposed.iter().filter(|_| item >= self.position.floor));
            }
        }
        match parts.filter(|_| star.location >= 0) {
            Some(parts) => {
                self.found.stars.push(Star { location: star.location, qualifiers: qualifier.len(), parts })
            }
            None => {
                for item in entries.iter().filter_map(Entry::item) {
                    if self.found.items[item].is_written() {
                        return Err(tree::unsupported("this * cannot be expanded; name the columns")
                            .at(star.location));
                    }
                    self.found.items[item].fixed_width = true;
                }
            }
        }
        Ok(())
    }

    /// Whether each of the columns has a name that means it alone.
    fn can_spell_out(&self, columns: &Row<'a>, entry: &Entry<'a>) -> bool {
        let is_only = |among: &mut dyn Iterator<Item = &Field>, name: &str| {
            among.filter(|field| field.name == name).count() == 1
        };
        let is_nameable = |field: &Field| {
            let item = &self.found.items[field.item];
            if field.merged {
                let rows: Vec<&Row> =
                    self.level().iter().filter_map(|entry| self.columns_of(entry)).collect();
                return !rows.iter().any(|row| row.open)
                    && is_only(&mut rows.iter().flat_map(|row| &row.fields), &field.name);
            }
            let is_stored = item
                .table()
                .is_some_and(|(range, _)| range.alias.as_ref().is_none_or(|alias| alias.colnames.is_empty()));
            item.name.is_some() && (is_stored || is_only(&mut item.row.fields.iter(), &field.name))
        };
        let is_function =
            entry.item().is_some_and(|item| matches!(self.found.items[item].origin, Origin::Other));
        !columns.open && !is_function && !columns.fields.is_empty() && columns.fields.iter().all(is_nameable)
    }

    /// In ORDER BY and DISTINCT ON, a bare name means an output column if there is one.
    fn sort_keys(&mut self, keys: &'a [Node], output: &Row<'a>, place: Place) -> Result<(), Refusal> {
        for key in keys.iter().filter_map(|key| key.node.as_ref()) {
            let value = if let NodeEnum::SortBy(sort) = key { inner(&sort.node) } else { Some(key) };
            if value.and_then(|value| output_column(value, output)).is_none() {
                self.expression(Child::Node(key), place)?;
            }
        }
        Ok(())
    }

    /// Returns the plain columns that are grouped on. Here a bare name means an input column first.
    fn group_by(
        &mut self,
        select: &'a SelectStmt,
        output: &Row<'a>,
        place: Place,
    ) -> Result<Vec<Field<'a>>, Refusal> {
        let mut grouped = Vec::new();
        let mut pending: Vec<(&NodeEnum, bool)> =
            select.group_clause.iter().filter_map(|key| Some((key.node.as_ref()?, true))).collect();
        while let Some((key, in_every_set)) = pending.pop() {
            let is_input = bare_name(key).is_some_and(|name| self.field_in(self.level(), name).is_some());
            let field = match (key, output_column(key, output).filter(|_| !is_input)) {
                (NodeEnum::GroupingSet(_) | NodeEnum::RowExpr(_), _) => {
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
                    self.stored(key)
                }
            };
            grouped.extend(field.filter(|field| in_every_set && !field.computed));
        }
        Ok(grouped)
    }

    fn has_key_among(&self, item: ItemId, grouped: &[Field<'a>]) -> bool {
        let Some(relation) = self.found.items[item].relation() else { return false };
        let is_grouped = |key: &String| {
            grouped.iter().any(|field| field.item == item && field.column.is_some_and(|c| c.name == *key))
        };
        !relation.primary_key.is_empty() && relation.primary_key.iter().all(is_grouped)
    }

    fn values(&mut self, select: &'a SelectStmt, place: Place) -> Result<Output<'a>, Refusal> {
        let place = if place == Place::Compared { place } else { Place::Other };
        let mut merged: Option<Row> = None;
        for list in &select.values_lists {
            let mut row = Row::default();
            for (index, value) in tree::list(list).iter().filter_map(|value| value.node.as_ref()).enumerate()
            {
                let mark = self.mark();
                self.expression(Child::Node(value), place)?;
                row.open |= tree::is_star(value);
                row.fields.push(Field {
                    name: format!("column{}", index + 1).into(),
                    ..self.value_of(value, mark)
                });
                row.exposed.extend(self.exposed_since(mark, self.position.floor));
            }
            merged = Some(match merged {
                Some(before) => combine(before, row),
                None => row,
            });
        }
        let row = merged.unwrap_or_default();
        self.sort_keys(&select.sort_clause, &row, Place::Other)?;
        Ok(Output { row, last_target: None })
    }

    /// `on_left` learns the left arm's columns, which a recursive right arm reads.
    pub(super) fn set_operation(
        &mut self,
        select: &'a SelectStmt,
        left: &'a SelectStmt,
        right: &'a SelectStmt,
        on_left: Option<&dyn Fn(&mut Self, &Row<'a>)>,
    ) -> Result<Output<'a>, Refusal> {
        let left = self.query(left, Place::Other)?.row;
        on_left.inspect(|notify| notify(self, &left));
        let row = combine(left, self.query(right, Place::Other)?.row);
        self.sort_keys(&select.sort_clause, &row, Place::Other)?;
        Ok(Output { row, last_target: None })
    }

    pub(super) fn limit(&mut self, select: &'a SelectStmt, output: &mut Output<'a>) -> Result<(), Refusal> {
        let parameters = self.found.parameters.len();
        self.optional(&select.limit_count, Place::Other)?;
        self.optional(&select.limit_offset, Place::Other)?;
        self.found.limited_by_parameter |= self.found.parameters.len() > parameters;
        // No condition moves below a limit, so its columns are values by the time that one reads them.
        if select.limit_count.is_some() || select.limit_offset.is_some() {
            for field in &mut output.row.fields {
                (field.computed, field.unplaced) = (false, false);
            }
        }
        Ok(())
    }

    fn lock(&mut self, select: &'a SelectStmt, first: ItemId) {
        for clause in &select.locking_clause {
            let Some(NodeEnum::LockingClause(clause)) = &clause.node else { continue };
            let is_named = |name| {
                clause.locked_rels.iter().any(
                    |rel| matches!(&rel.node, Some(NodeEnum::RangeVar(rel)) if Some(&*rel.relname) == name),
                )
            };
            let own: Vec<ItemId> = self.level().iter().filter_map(Entry::item).collect();
            let locked = self.found.items.since(first).filter(|(id, item)| {
                clause.locked_rels.is_empty() || !own.contains(id) || is_named(item.name)
            });
            self.found.locked.extend(locked.map(|(id, _)| id).collect::<Vec<_>>());
        }
    }
}

/// The columns of two arms, or of two rows of VALUES, as one.
pub(super) fn combine<'a>(mut left: Row<'a>, right: Row<'a>) -> Row<'a> {
    let aligned = !left.open && !right.open;
    let mut rights = right.fields.into_iter();
    for field in &mut left.fields {
        let other = rights.next().filter(|_| aligned);
        let other = other.unwrap_or_else(|| Field {
            computed: true,
            unplaced: true,
            exposed: right.exposed.clone(),
            ..Field::default()
        });
        field.class = match (field.class, other.class) {
            (Some(Class::Constant), class) | (class, Some(Class::Constant)) => {
                class.filter(|class| class.compares_with(Class::Constant))
            }
            (left, right) => left.filter(|_| left == right),
        };
        // An integer that meets a constant may become numeric.
        if field.class == Some(Class::Integer) && field.column.is_some() != other.column.is_some() {
            field.class = Some(Class::Numeric);
        }
        field.computed |= other.computed || field.class.is_none();
        field.unplaced |= other.unplaced;
        field.exposed.extend(other.exposed);
        (field.base, field.column) = (None, field.column.filter(|_| field.class.is_some()).and(other.column));
    }
    left.exposed.extend(right.exposed);
    left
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
