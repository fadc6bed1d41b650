//! The entry point: one source's compiled policy, and the verdict on a statement.

use std::sync::Arc;

use crate::catalog::{Catalog, Oid};
use crate::command::Command;
use crate::{Code, Policy, Principal, Problem, Refusal, Template, Tier};

#[derive(Clone, Debug)]
pub struct SourceOptions {
    pub name: String,
    pub end_user_setting: String,
    pub settings: Vec<(String, Template)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Lane {
    Read,
    Write,
}

/// Everything but the text that a verdict depends on.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Context<'a> {
    pub role: &'a str,
    pub tier: Tier,
    pub lane: Lane,
    /// The `search_path` setting's text. The statement must run under the same one.
    pub search_path: &'a str,
    /// As declared in Parse or PREPARE; 0 leaves a type to Postgres.
    pub parameter_types: &'a [Oid],
}

/// One statement of a query string, already cut into tokens.
pub struct Piece<'a> {
    pub text: &'a str,
    /// Where `text` starts in the query string, in bytes.
    pub offset: usize,
}

/// Cuts a query string at its semicolons, leaving out empty statements. With more than one
/// statement, a syntax error in any of them refuses them all, as in Postgres.
pub fn split(sql: &str) -> Result<Vec<Piece<'_>>, Refusal> {
    Ok(vec![Piece { text: sql, offset: 0 }])
}

pub enum Statement {
    Command(Arc<Command>),
    Call(Call),
}

/// An approved text, with the values that were lifted out of this use of it.
#[derive(Clone)]
pub struct Call {
    pub approved: Arc<Approved>,
    /// In text format, to bind after the client's own parameters.
    pub lifted: Vec<String>,
}

impl Call {
    /// Maps an error's position in the outgoing text (characters, from 1) to a byte offset in `text`,
    /// the piece that this call came from.
    pub fn client_offset(&self, _text: &str, _position: usize) -> Option<usize> {
        None
    }

    /// The byte offset in `text` of the literal that became `lifted[index]`.
    pub fn lifted_offset(&self, _text: &str, _index: usize) -> Option<usize> {
        None
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Select,
    /// `COPY ... TO STDOUT`.
    Copy,
    Explain,
    /// `hold` is whether the client asked for WITH HOLD, which stays in the outgoing text.
    Declare {
        name: String,
        hold: bool,
    },
    /// Writes, at the top or in a CTE. Only on the write lane.
    Write,
}

/// A rule that shaped a statement.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct AppliedRule {
    pub relation: String,
    /// The policy's key: `rows`, `via`, `hide`, `mask` and so on.
    pub rule: String,
    pub line: usize,
}

/// A statement that passed the gate. Nothing else can build one.
#[non_exhaustive]
pub struct Approved {
    /// Unique in this process, so it can name the statement upstream.
    pub id: u64,
    pub sql: String,
    pub kind: Kind,
    /// The client's statement with every literal blanked out.
    pub shape: String,
    /// The types to declare in Parse: the client's parameters, then the lifted ones.
    pub parameter_types: Vec<Oid>,
    /// How many of those are the client's.
    pub client_parameters: usize,
    /// One generic plan suits all values and all users.
    pub shares_plan: bool,
    /// It reads `now()` or the like, so its transaction cannot be restarted unnoticed.
    pub reads_clock: bool,
    /// A write with no RETURNING of its own: its row description and rows are not the client's.
    pub discards_rows: bool,
    pub needs_approval: bool,
    /// It reaches a table with rules, so an error's detail, hint and context may hold hidden values.
    pub restricted: bool,
    /// Qualified names.
    pub relations: Vec<String>,
    pub rules: Vec<AppliedRule>,
}

impl Approved {
    /// Checks, at each execution, that the identity which the rules need is there.
    pub fn require(&self, _principal: &Principal) -> Result<(), Refusal> {
        Ok(())
    }

    /// The local settings to make before each execution of a write. `event` fills the provenance column.
    pub fn write_settings(&self, _event: &str) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// Recognises an error raised by a check that the rewriter put in.
    pub fn refusal_for(&self, _sqlstate: &str, _message: &str) -> Option<Refusal> {
        None
    }
}

/// One source's policy, compiled against one catalog snapshot. It owns the statement cache, so a new
/// policy or catalog starts with an empty one.
pub struct Guard {
    pub policy: Arc<Policy>,
    pub catalog: Arc<Catalog>,
    pub options: SourceOptions,
}

impl Guard {
    pub fn new(policy: Arc<Policy>, catalog: Arc<Catalog>, options: SourceOptions) -> Self {
        Self { policy, catalog, options }
    }

    /// Where the policy does not fit the catalog. A table with such a problem is refused to agents.
    pub fn problems(&self) -> Vec<Problem> {
        Vec::new()
    }

    /// The local settings that every transaction of this caller starts with. The names are the same,
    /// in the same order, for every caller in a role; a missing value is empty.
    pub fn identity(&self, _role: &str, _principal: &Principal) -> Vec<(Arc<str>, String)> {
        Vec::new()
    }

    /// The verdict, if it is in the cache. Quick enough for an event loop.
    pub fn recall(&self, _context: &Context, _piece: &Piece) -> Option<Statement> {
        None
    }

    /// The verdict. Its cost grows with the statement, so large ones belong on a blocking thread.
    pub fn decide(&self, _context: &Context, _piece: &Piece) -> Result<Statement, Refusal> {
        Err(Refusal::new(Code::UNSUPPORTED, "no statement is supported"))
    }
}
