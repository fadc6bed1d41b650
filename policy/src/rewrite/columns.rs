//! Mends the column references, stars and GROUP BY clauses that a replaced table would break.

use std::collections::BTreeSet;

use foldhash::HashSet;
use pg_query::protobuf::Token;

use super::Rewriter;
use crate::Refusal;
use crate::resolve::{Field, Grouping, ItemId, Reference, Star, StarPart};
use crate::sql::{Range, identifier, tree};

/// References and stars, by location and column, that take their group's first value.
type Ungrouped<'a> = HashSet<(i32, &'a str)>;

impl<'a> Rewriter<'a> {
    pub(super) fn require_known_columns(&self) -> Result<(), Refusal> {
        match self.analysis.unbound.iter().find(|unbound| !unbound.missing_from.is_empty()) {
            Some(unbound) => {
                Err(self.analysis.no_such_column(unbound.name, &unbound.missing_from).at(unbound.location))
            }
            None => Ok(()),
        }
    }

    pub(super) fn columns(&mut self) -> Result<(), Refusal> {
        let mut ungrouped = Ungrouped::default();
        for grouping in &self.analysis.groupings {
            self.complete_grouping(grouping, &mut ungrouped);
        }
        for reference in &self.analysis.references {
            self.reference(reference, &ungrouped).map_err(|refusal| refusal.at(reference.location))?;
        }
        self.analysis.stars.iter().try_for_each(|star| self.star(star, &ungrouped))
    }

    /// Postgres lets a table's primary key stand for its other columns, but a subquery has no key.
    fn complete_grouping(&mut self, grouping: &Grouping<'a>, ungrouped: &mut Ungrouped<'a>) {
        let analysis = self.analysis;
        let first_key = grouping.select.group_clause.first().and_then(|key| tree::span(key, false));
        let Some((first_key, _)) = first_key.filter(|_| self.is_replaced(grouping.item)) else { return };
        let references = analysis.references.get(grouping.references.clone()).unwrap_or_default();
        let references = references.iter().filter(|found| found.item == grouping.item && !found.in_aggregate);
        let mut used: Vec<(i32, Option<&Field>)> =
            references.map(|found| (found.location, found.field.as_ref())).collect();
        for star in analysis.stars.get(grouping.stars.clone()).unwrap_or_default() {
            used.extend(star.parts.iter().filter_map(|part| match part {
                StarPart::Field(field) if field.item == grouping.item => Some((star.location, Some(field))),
                _ => None,
            }));
        }
        let mut keys = BTreeSet::new();
        for (location, field) in used {
            match field {
                Some(field)
                    if grouping
                        .in_sets
                        .iter()
                        .any(|key| key.item == field.item && key.name == field.name) => {}
                Some(field) if !has_equality(field) => drop(ungrouped.insert((location, &field.name))),
                Some(field) => drop(keys.insert(self.spelled(field))),
                None => {
                    keys.extend([format!("{}.*", self.alias(grouping.item)), self.whole_row(grouping.item)])
                }
            }
        }
        let opens = |index: &usize| {
            self.tokens.kind(*index) == Token::By && self.tokens.kind_before(*index) == Token::GroupP
        };
        if let Some(by) = (0..self.tokens.at(first_key)).rfind(opens) {
            self.append_to_list(
                self.tokens.bytes(by + 1).start as i32,
                keys.iter().map(|key| format!(", {key}")).collect(),
            );
        }
    }

    /// A column by a name that means it alone. On a write's target it is the mask, if there is one.
    pub(super) fn spelled(&self, field: &Field) -> String {
        let (alias, name) = (self.alias(field.item), identifier(&field.name));
        match self.mask_on_target(field) {
            Some(mask) => self.rule_on(mask, &alias),
            None if field.merged => name.into(),
            None => format!("{alias}.{name}"),
        }
    }

    /// A subquery's row is a record. It gets the table's own type back, if that shows no hidden column.
    /// A target's row is rebuilt from its visible columns.
    fn whole_row(&self, id: ItemId) -> String {
        let (item, alias) = (&self.analysis.items[id], self.alias(id));
        match item.relation().zip(self.grants.get(&id)) {
            Some((relation, grant)) if self.is_replaced(id) && grant.shows_whole_rows(relation) => {
                // The cast alone would turn an outer join's missing row into a row of nulls.
                format!(
                    "(CASE WHEN {alias}.* IS NOT DISTINCT FROM NULL THEN NULL ELSE {alias}.*::{} END)",
                    relation.qualified()
                )
            }
            Some((relation, grant)) if item.is_written() && !grant.shows_whole_rows(relation) => {
                let columns = item
                    .row
                    .fields
                    .iter()
                    .map(|field| format!("{} AS {}", self.spelled(field), identifier(&field.name)));
                let (columns, name) =
                    (columns.collect::<Vec<_>>().join(", "), identifier(item.name.unwrap_or_default()));
                format!(
                    "(SELECT rowgate_row.*::pg_catalog.record AS {name} FROM (SELECT {columns}) AS rowgate_row)"
                )
            }
            _ => alias,
        }
    }

    fn mask_on_target(&self, field: &Field) -> Option<&crate::compile::RowSql> {
        let item = Some(&self.analysis.items[field.item])
            .filter(|item| item.is_written() && item.is_masked(&field.name))?;
        self.grants
            .get(&field.item)?
            .visible(item.relation()?)
            .find(|(column, _)| column.name == field.name)?
            .1
    }

    /// A column's text in a select list, and whether it has lost its name.
    fn selected(&mut self, field: &Field, location: i32, ungrouped: &Ungrouped) -> (String, bool) {
        let column = self.spelled(field);
        match self.returning_checks.remove(&location) {
            // Both arms are the same, so that the column keeps its type modifier.
            Some(check) => (format!("CASE WHEN {check} THEN {column} ELSE {column} END"), true),
            None if ungrouped.contains(&(location, &*field.name)) => {
                let type_sql = field.column.map_or("pg_catalog.text", |found| &found.type_sql);
                (format!("(pg_catalog.min({column}::pg_catalog.text)::{type_sql})"), true)
            }
            None => (column, self.mask_on_target(field).is_some()),
        }
    }

    fn reference(&mut self, reference: &Reference, ungrouped: &Ungrouped) -> Result<(), Refusal> {
        let item = &self.analysis.items[reference.item];
        let is_renamed = reference.qualifiers > 1
            || (reference.qualifiers == 1 && (item.is_written() || item.needs_new_name));
        if reference.doubtful && !reference.shadowed {
            return reference
                .field
                .as_ref()
                .map_or_else(|| self.require_whole_rows(reference.item), |_| Ok(()));
        }
        let Some(field) = &reference.field else {
            let is_star = self.tokens.kind(self.tokens.name(reference.location, reference.qualifiers).end)
                == Token::Ascii46;
            if is_star {
                self.require_whole_rows(reference.item)?;
            }
            let check = if is_star { None } else { self.returning_checks.remove(&reference.location) };
            let row = if is_star { self.alias(reference.item) } else { self.whole_row(reference.item) };
            if is_renamed || check.is_some() || row != self.alias(reference.item) {
                let row = check.map_or(row.clone(), |check| format!("CASE WHEN {check} THEN {row} END"));
                let tokens = self.tokens.name(reference.location, reference.qualifiers);
                let name = item.name.filter(|_| reference.names_column).unwrap_or_default();
                self.replace_reference(tokens, row, name);
            }
            return Ok(());
        };
        if reference.shadowed && (reference.doubtful || field.merged || item.name.is_none()) {
            return Err(tree::unsupported(format!(
                "qualify the column \"{}\" with its table's name",
                field.name
            )));
        }
        let is_special = self.returning_checks.contains_key(&reference.location)
            || ungrouped.contains(&(reference.location, &*field.name));
        if is_renamed || reference.shadowed || is_special {
            let carries_check = self.returning_checks.contains_key(&reference.location);
            let (mut text, lost_name) = self.selected(field, reference.location, ungrouped);
            // A cast or a subscript around the column takes its name from it.
            if lost_name && !reference.names_column && !carries_check {
                text = format!("(SELECT {text} AS {})", identifier(&field.name));
            }
            let name = if lost_name && reference.names_column { &field.name } else { "" };
            self.replace_reference(
                self.tokens.name(reference.location, reference.qualifiers + 1),
                text,
                name,
            );
        }
        Ok(())
    }

    fn replace_reference(&mut self, tokens: Range, text: String, name: &str) {
        self.splice.replace(tokens.clone(), text);
        if !name.is_empty() {
            self.splice.wrap(self.tokens.with_parentheses(tokens), "", format!("AS {}", identifier(name)));
        }
    }

    /// A write's target is the real table, so its whole row holds the hidden columns too.
    fn require_whole_rows(&self, id: ItemId) -> Result<(), Refusal> {
        let item = &self.analysis.items[id];
        match item.relation().zip(self.grants.get(&id)) {
            Some((relation, grant)) if item.is_written() && !grant.shows_whole_rows(relation) => {
                Err(tree::unsupported("a write cannot use this table's whole row here; name its columns"))
            }
            _ => Ok(()),
        }
    }

    fn star(&mut self, star: &Star, ungrouped: &Ungrouped) -> Result<(), Refusal> {
        let item_of = |part: &StarPart| match part {
            StarPart::Field(field) => field.item,
            StarPart::Whole(item) => *item,
        };
        let mut items: Vec<ItemId> = star.parts.iter().map(item_of).collect();
        items.dedup();
        let would_change = |id: &ItemId| {
            let item = &self.analysis.items[*id];
            item.is_written()
                || item.needs_new_name
                || self.shield.flags.contains_key(id)
                || self.system_column(*id).is_some()
        };
        let has_merged = star.parts.iter().any(|part| matches!(part, StarPart::Field(field) if field.merged));
        let is_special = self.returning_checks.contains_key(&star.location)
            || ungrouped.iter().any(|(location, _)| *location == star.location);
        if !(star.qualifiers > 1
            || is_special
            || items.iter().any(would_change)
            || (has_merged && !self.shield.flags.is_empty()))
        {
            return Ok(());
        }
        let mut list = Vec::with_capacity(star.parts.len());
        for part in &star.parts {
            list.push(match part {
                StarPart::Field(field) => match self.selected(field, star.location, ungrouped) {
                    (text, true) => format!("{text} AS {}", identifier(&field.name)),
                    (text, false) => text,
                },
                StarPart::Whole(item) => {
                    self.require_whole_rows(*item)?;
                    format!("{}.*", self.alias(*item))
                }
            });
        }
        // Postgres ignores an alias after `t.*`.
        let start = self.tokens.with_parentheses(self.tokens.name(star.location, star.qualifiers + 1)).start;
        let tokens = start..self.tokens.item(start).end.min(self.tokens.list_end(start));
        self.splice.replace(tokens, list.join(", "));
        Ok(())
    }
}

/// json, xml, jsonpath and the geometric types cannot be grouped on.
fn has_equality(field: &Field) -> bool {
    field.column.is_none_or(|column| {
        column.category != 'G' && ![114, 142, 143, 199, 4072].contains(&column.base_type)
    })
}
