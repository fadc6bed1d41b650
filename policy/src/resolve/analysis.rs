//! What the resolver finds.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use pg_query::protobuf::{RangeTableSample, RangeVar, ResTarget, SelectStmt};
use pg_query::{Node, NodeEnum};

use super::Class;
use crate::catalog::{Column, Relation};
pub use crate::system::Place;

#[derive(Default)]
pub struct Analysis<'a> {
    pub items: Arena<ItemId, Item<'a>>,
    pub sources: Arena<SourceId, Source>,
    pub ctes: Arena<CteId, Cte<'a>>,
    pub references: Vec<Reference<'a>>,
    /// The names that no known column or relation has, by location.
    pub unbound: Vec<(i32, &'a str)>,
    pub stars: Vec<Star<'a>>,
    pub conditions: Vec<Condition<'a>>,
    /// Columns that a leakproof comparison ties together, so the planner may apply one's condition to the other.
    pub ties: Vec<[Field<'a>; 2]>,
    pub groupings: Vec<Grouping<'a>>,
    /// Every call and cast.
    pub sites: Vec<(&'a NodeEnum, Place)>,
    /// The number of each parameter, once for each use.
    pub parameters: Vec<i32>,
    /// The locations of constants that mean the same as parameters.
    pub liftable: Vec<i32>,
    pub writes: Vec<Write<'a>>,
    /// The items under FOR UPDATE and its like.
    pub locked: Vec<ItemId>,
    /// A parameter bears on the plan from outside the conditions.
    pub limited_by_parameter: bool,
}

/// A relation as the caller may see it.
#[derive(Clone)]
pub struct Table<'a> {
    /// `None` for rowgate's own tables.
    pub relation: Option<&'a Relation>,
    pub columns: Vec<TableColumn<'a>>,
    pub hides_rows: bool,
}

#[derive(Clone, Copy)]
pub struct TableColumn<'a> {
    pub name: &'a str,
    pub column: Option<&'a Column>,
    pub masked: bool,
}

/// One entry of a FROM clause, or the target of a write.
pub struct Item<'a> {
    pub name: Option<&'a str>,
    pub origin: Origin<'a>,
    pub row: Row<'a>,
    /// An added column would show: through a whole-row reference, or a `*` that cannot be spelled out.
    pub fixed_width: bool,
    /// An outer join may replace its rows with nulls.
    pub nullable: bool,
    /// Its name would be wrong or ambiguous once the schema is gone.
    pub needs_new_name: bool,
}

pub enum Origin<'a> {
    Table {
        range: &'a RangeVar,
        table: Table<'a>,
        sample: Option<&'a RangeTableSample>,
    },
    /// The table that a statement writes.
    Target {
        range: &'a RangeVar,
        table: Table<'a>,
    },
    /// `excluded`, `old` or `new`.
    Version {
        range: &'a RangeVar,
        table: Table<'a>,
    },
    Subquery {
        query: &'a Node,
        last_target: Option<&'a ResTarget>,
    },
    Cte {
        range: &'a RangeVar,
        cte: CteId,
    },
    /// A function, or a join with an alias.
    Other,
}

/// The columns of an item or of a query's result.
#[derive(Clone, Default)]
pub struct Row<'a> {
    pub fields: Vec<Field<'a>>,
    /// It may have more columns than are known.
    pub open: bool,
    /// Every source of hidden rows that it draws on.
    pub exposed: Vec<SourceId>,
}

/// A column by the item that first gave it and its name there.
pub type Base<'a> = (ItemId, Cow<'a, str>);

#[derive(Clone, Default)]
pub struct Field<'a> {
    pub name: Cow<'a, str>,
    pub item: ItemId,
    pub base: Option<Base<'a>>,
    /// The stored column, when this is one unchanged or masked.
    pub column: Option<&'a Column>,
    pub class: Option<Class>,
    /// Reading it may run an expression, because Postgres can put that expression in its place.
    pub computed: bool,
    pub unplaced: bool,
    /// It stands for both sides of a USING join, so it has no qualified name.
    pub merged: bool,
    /// Where a condition on it could meet hidden rows.
    pub exposed: Vec<SourceId>,
}

/// A way for hidden rows to come near a caller's condition: a table, or a subquery over such ways.
pub struct Source {
    pub item: ItemId,
    pub inner: Vec<SourceId>,
}

pub struct Cte<'a> {
    pub row: Row<'a>,
    /// The end of its select list, if adding a column there changes nothing else.
    pub last_target: Option<&'a ResTarget>,
    pub uses: usize,
}

#[derive(Clone)]
pub struct Reference<'a> {
    pub location: i32,
    /// How many names come before the column's. For `t.*` and a bare `t`, how many name the item.
    pub qualifiers: usize,
    pub item: ItemId,
    /// `None` for the whole row.
    pub field: Option<Field<'a>>,
    pub in_aggregate: bool,
    /// It is a whole select-list item with no alias, so it gives the column its name.
    pub names_column: bool,
    /// A hidden or masked column of a write's target has the same name.
    pub shadowed: bool,
}

/// A `*` or `t.*` in a select list, and what it stands for.
pub struct Star<'a> {
    pub location: i32,
    pub qualifiers: usize,
    pub parts: Vec<StarPart<'a>>,
}

pub enum StarPart<'a> {
    Field(Field<'a>),
    Whole(ItemId),
}

/// A WHERE, ON, HAVING or USING.
pub struct Condition<'a> {
    pub clause: Clause,
    /// `None` for USING, which has no text to wrap.
    pub node: Option<&'a Node>,
    pub terms: Vec<Term<'a>>,
    /// The items of its own query, whose rows it filters.
    pub level: Vec<ItemId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clause {
    Where,
    InnerOn,
    OuterOn,
    Having,
}

/// One of a condition's ANDed terms.
#[derive(Default)]
pub struct Term<'a> {
    pub node: Option<&'a Node>,
    /// `None` when it could fail on some value.
    pub leakproof: Option<Leakproof<'a>>,
    pub exposed: Vec<SourceId>,
    pub bases: Vec<Base<'a>>,
    /// It equates two sides of a join. Wrapping it would leave only a nested loop.
    pub is_join_key: bool,
    pub volatile: bool,
    /// Its subquery gives values from hidden rows, which a join would bring to its operator.
    pub must_stay_subquery: bool,
}

#[derive(Default)]
pub struct Leakproof<'a> {
    /// It is leakproof only while each of these has a type that suits the class that it is compared with.
    pub parameters: Vec<(i32, Class)>,
    /// The column, operator and value, if it is one plain comparison.
    pub comparison: Option<(Field<'a>, &'a str, &'a Node)>,
}

/// A GROUP BY that names a table's primary key, and the other columns that the query then uses.
pub struct Grouping<'a> {
    pub select: &'a SelectStmt,
    pub item: ItemId,
    /// The references and the stars that come after grouping.
    pub references: std::ops::Range<usize>,
    pub stars: std::ops::Range<usize>,
}

pub struct Write<'a> {
    pub statement: &'a NodeEnum,
    pub target: ItemId,
    /// How many columns an INSERT's source has, if that is known.
    pub width: Option<usize>,
}

impl<'a> Item<'a> {
    pub fn table(&self) -> Option<(&'a RangeVar, &Table<'a>)> {
        match &self.origin {
            Origin::Table { range, table, .. }
            | Origin::Target { range, table }
            | Origin::Version { range, table } => Some((range, table)),
            Origin::Subquery { .. } | Origin::Cte { .. } | Origin::Other => None,
        }
    }

    pub fn relation(&self) -> Option<&'a Relation> {
        self.table()?.1.relation
    }

    /// Postgres sees all of its columns, so every reference to it must be checked.
    pub fn is_written(&self) -> bool {
        matches!(self.origin, Origin::Target { .. } | Origin::Version { .. })
    }
}

/// A position in an [`Arena`]. `KIND` keeps one arena's ids out of another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id<const KIND: char>(pub usize);

pub type ItemId = Id<'i'>;
pub type SourceId = Id<'s'>;
pub type CteId = Id<'c'>;

/// A list that only grows, so its ids stay valid.
pub struct Arena<I, T>(Vec<T>, PhantomData<I>);

impl<I, T> Default for Arena<I, T> {
    fn default() -> Self {
        Self(Vec::new(), PhantomData)
    }
}

impl<const KIND: char, T> Arena<Id<KIND>, T> {
    pub fn next_id(&self) -> Id<KIND> {
        Id(self.0.len())
    }

    pub fn add(&mut self, value: T) -> Id<KIND> {
        self.0.push(value);
        Id(self.0.len() - 1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id<KIND>, &T)> {
        self.since(Id(0))
    }

    pub fn since(&self, first: Id<KIND>) -> impl Iterator<Item = (Id<KIND>, &T)> {
        self.0.iter().enumerate().skip(first.0).map(|(index, value)| (Id(index), value))
    }
}

#[expect(clippy::indexing_slicing, reason = "ids come from `add`, and nothing is removed")]
impl<const KIND: char, T> Index<Id<KIND>> for Arena<Id<KIND>, T> {
    type Output = T;

    fn index(&self, id: Id<KIND>) -> &T {
        &self.0[id.0]
    }
}

#[expect(clippy::indexing_slicing, reason = "ids come from `add`, and nothing is removed")]
impl<const KIND: char, T> IndexMut<Id<KIND>> for Arena<Id<KIND>, T> {
    fn index_mut(&mut self, id: Id<KIND>) -> &mut T {
        &mut self.0[id.0]
    }
}
