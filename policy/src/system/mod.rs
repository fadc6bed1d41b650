//! The system catalog as an agent may see it.

use crate::catalog::Relation;
use crate::source::TableRule;
use crate::{Lane, Refusal};

/// What becomes of an expression's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// It goes straight to the client, or groups or sorts what does.
    Result,
    /// It is compared, or taken as an oid.
    Compared,
    /// It is a function in FROM, with no alias.
    From,
    Other,
}

/// A call or a cast in the caller's statement.
pub struct Site<'a> {
    pub cast: bool,
    pub name: &'a [&'a str],
    /// The cast is to an array of the type.
    pub array: bool,
    /// One for each argument: its value, if it is a string literal.
    pub literals: &'a [Option<&'a str>],
    pub place: Place,
    /// The name that Postgres would give its column.
    pub column_name: &'a str,
}

/// The text to write in place of the site: before, between and after its arguments.
pub struct Wrap {
    pub parts: Vec<String>,
}

#[derive(Default)]
pub struct Memo;

pub fn wrap<R>(_reach: &R, _site: &Site) -> Option<Result<Wrap, Refusal>> {
    None
}

pub fn rule<R>(_reach: &R, _relation: &Relation) -> Option<TableRule> {
    None
}

pub fn virtual_table<R>(_reach: &R, _lane: Lane, _name: &str) -> Option<(&'static [&'static str], String)> {
    None
}
