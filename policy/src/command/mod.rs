//! Statements that the proxy answers itself or rebuilds from their parts, and never forwards as written.

mod calls;
mod change;
mod cursor;
mod prepare;
mod set;
mod settings;
#[cfg(test)]
mod tests;

use pg_query::NodeEnum;
use pg_query::protobuf::{DiscardMode, TransactionStmt, TransactionStmtKind};

use crate::{Code, Lane, Refusal, SourceOptions};
pub use calls::{Argument, Column, Function};
pub use change::{Change, ISOLATION_LEVELS, MAX_TOKEN_BYTES, Scope, boolean};
pub use cursor::declares_binary;
pub use prepare::Execute;
pub use settings::{AUDIT_ID, RELATIONS, Setting, TOKEN, readable, readable_names, settable, shown};

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Empty,
    /// `modes` are changes to the `transaction_*` settings.
    Begin {
        tag: &'static str,
        modes: Vec<Change>,
    },
    Commit {
        chain: bool,
    },
    Rollback {
        chain: bool,
    },
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    Set {
        tag: &'static str,
        changes: Vec<Change>,
    },
    ResetAll,
    DiscardAll,
    /// Undoes something that no client can have done, such as LISTEN, so only its tag is left.
    Nothing(&'static str),
    Show(&'static str),
    ShowAll,
    /// A SELECT of nothing but housekeeping functions.
    Select(Vec<Column>),
    /// `sql` is the inner statement, in which the first `typed` parameters are cast to their declared types.
    Prepare {
        name: String,
        sql: String,
        typed: usize,
    },
    Execute(Execute),
    /// `None` is ALL.
    Deallocate(Option<String>),
    /// FETCH or MOVE; `sql` is rebuilt from the parts.
    Fetch {
        cursor: String,
        sql: String,
        moves: bool,
    },
    /// `None` is ALL.
    Close(Option<String>),
}

impl Command {
    /// Whether it may run in a transaction that has failed.
    pub fn ends_failure(&self) -> bool {
        matches!(self, Self::Commit { .. } | Self::Rollback { .. } | Self::RollbackTo(_))
    }
}

/// `None` hands the statement on to the rewriter, which refuses every kind that it does not know.
pub(crate) fn classify(
    statement: &NodeEnum,
    sql: &str,
    lane: Lane,
    options: &SourceOptions,
) -> Result<Option<Command>, Refusal> {
    let scope = Scope { lane, options };
    let named = |name: &str| Some(name.to_owned()).filter(|name| !name.is_empty());
    Ok(Some(match statement {
        NodeEnum::TransactionStmt(statement) => transaction(statement, scope)?,
        NodeEnum::VariableSetStmt(statement) => set::classify(statement, scope)?,
        NodeEnum::VariableShowStmt(show) if show.name.eq_ignore_ascii_case("all") => Command::ShowAll,
        NodeEnum::VariableShowStmt(show) => Command::Show(shown(&show.name)?),
        NodeEnum::DiscardStmt(discard) => match discard.target() {
            DiscardMode::DiscardAll => Command::DiscardAll,
            DiscardMode::DiscardPlans => Command::Nothing("DISCARD PLANS"),
            DiscardMode::DiscardSequences => Command::Nothing("DISCARD SEQUENCES"),
            DiscardMode::DiscardTemp => Command::Nothing("DISCARD TEMP"),
            DiscardMode::Undefined => return Err(unsupported("this form of DISCARD")),
        },
        NodeEnum::UnlistenStmt(_) => Command::Nothing("UNLISTEN"),
        NodeEnum::DeallocateStmt(deallocate) => Command::Deallocate(named(&deallocate.name)),
        NodeEnum::ClosePortalStmt(close) => Command::Close(named(&close.portalname)),
        NodeEnum::FetchStmt(fetch) => cursor::fetch(fetch)?,
        NodeEnum::PrepareStmt(statement) => prepare::prepare(statement, sql)?,
        NodeEnum::ExecuteStmt(execute) => prepare::execute(execute, sql)?,
        NodeEnum::ExplainStmt(explain) => {
            match explain.query.as_ref().and_then(|query| query.node.as_ref()) {
                Some(NodeEnum::ExecuteStmt(execute)) => prepare::execute(execute, sql)?,
                _ => return Ok(None),
            }
        }
        NodeEnum::SelectStmt(select) => return calls::classify(select, scope),
        _ => return Ok(None),
    }))
}

fn transaction(statement: &TransactionStmt, scope: Scope) -> Result<Command, Refusal> {
    use TransactionStmtKind as Kind;
    let (chain, savepoint) = (statement.chain, statement.savepoint_name.clone());
    let begin = |tag| {
        let mut modes = set::modes(&statement.options, false)?;
        // Pools send BEGIN READ WRITE to undo their own READ ONLY, so it is downgraded and not refused.
        modes.retain(|mode| scope.lane == Lane::Write || mode.name != "transaction_read_only");
        Ok(Command::Begin { tag, modes })
    };
    match statement.kind() {
        Kind::TransStmtBegin => begin("BEGIN"),
        Kind::TransStmtStart => begin("START TRANSACTION"),
        Kind::TransStmtCommit => Ok(Command::Commit { chain }),
        Kind::TransStmtRollback => Ok(Command::Rollback { chain }),
        Kind::TransStmtSavepoint => Ok(Command::Savepoint(savepoint)),
        Kind::TransStmtRelease => Ok(Command::Release(savepoint)),
        Kind::TransStmtRollbackTo => Ok(Command::RollbackTo(savepoint)),
        Kind::TransStmtPrepare
        | Kind::TransStmtCommitPrepared
        | Kind::TransStmtRollbackPrepared
        | Kind::Undefined => Err(Refusal::new(
            Code::STATEMENT_NOT_ALLOWED,
            "two-phase commit is not allowed; use COMMIT or ROLLBACK",
        )),
    }
}

fn unsupported(what: &str) -> Refusal {
    Refusal::new(Code::UNSUPPORTED, format!("{what} is not supported"))
}
