//! Refusals: errors that a model can act on, each with a stable code.

use std::borrow::Cow;
use std::fmt;

/// The stable part of a refusal. Safe to use in logs and as a metric label.
///
/// Codes for decisions about SQL are here; the proxy defines its own with [`Code::new`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Code {
    pub name: &'static str,
    pub sqlstate: &'static str,
}

impl Code {
    pub const SYNTAX: Self = Self::new("syntax", "42601");
    pub const UNSUPPORTED: Self = Self::new("unsupported", "42501");
    pub const STATEMENT_NOT_ALLOWED: Self = Self::new("statement_not_allowed", "42501");
    pub const DDL: Self = Self::new("ddl", "42501");
    pub const READ_ONLY: Self = Self::new("read_only", "25006");
    pub const TABLE_NOT_GRANTED: Self = Self::new("table_not_granted", "42501");
    pub const COLUMN_NOT_GRANTED: Self = Self::new("column_not_granted", "42501");
    pub const FUNCTION_NOT_ALLOWED: Self = Self::new("function_not_allowed", "42501");
    pub const OPERATOR_NOT_ALLOWED: Self = Self::new("operator_not_allowed", "42501");
    pub const TYPE_NOT_ALLOWED: Self = Self::new("type_not_allowed", "42501");
    pub const SETTING_NOT_ALLOWED: Self = Self::new("setting_not_allowed", "42501");
    pub const SAVED_QUERIES_ONLY: Self = Self::new("saved_queries_only", "42501");
    pub const BAD_ARGUMENT: Self = Self::new("bad_argument", "42501");
    pub const POLICY_BROKEN: Self = Self::new("policy_broken", "42501");
    pub const WRITE_NOT_GRANTED: Self = Self::new("write_not_granted", "42501");
    pub const ROW_NOT_ALLOWED: Self = Self::new("row_not_allowed", "42501");
    pub const AGENT_UNKNOWN: Self = Self::new("agent_unknown", "28000");
    pub const IDENTITY_MISSING: Self = Self::new("identity_missing", "28000");
    pub const STATEMENT_TOO_LARGE: Self = Self::new("statement_too_large", "54000");
    pub const WRITE_LIMIT: Self = Self::new("write_limit", "54000");

    pub const fn new(name: &'static str, sqlstate: &'static str) -> Self {
        Self { name, sqlstate }
    }
}

/// Why a statement will not run. The message may quote the statement, so it goes only to the client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub code: Code,
    pub message: String,
    /// Byte offset of the cause in the statement's text.
    pub offset: Option<usize>,
    pub offence: Option<Offence>,
    /// The refused statement with every literal blanked out.
    pub shape: Option<Box<str>>,
}

/// A refusal that counts against the caller. Honest mistakes have none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offence {
    /// An attempt to change identity or to escape the guard.
    Strike,
    /// The statement named a tripwire table, which quarantines at once.
    Tripwire,
}

impl Refusal {
    pub fn new(code: Code, message: impl Into<Cow<'static, str>>) -> Self {
        Self { code, message: message.into().into_owned(), offset: None, offence: None, shape: None }
    }

    /// Points at a parse-tree location, where -1 means unknown.
    pub fn at(mut self, location: i32) -> Self {
        self.offset = self.offset.or(usize::try_from(location).ok());
        self
    }

    pub fn strike(mut self) -> Self {
        self.offence = Some(Offence::Strike);
        self
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rowgate[{}]: {}", self.code.name, self.message)
    }
}

impl std::error::Error for Refusal {}
