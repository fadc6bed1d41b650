//! Statements that the proxy answers itself or rebuilds from their parts, and never forwards as written.

mod settings;

use pg_query::NodeEnum;

use crate::Refusal;
pub use settings::{Setting, readable, readable_names, settable};

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Empty,
}

/// `None` hands the statement on to the rewriter, which refuses every kind that it does not know.
pub(crate) fn classify(_statement: &NodeEnum, _sql: &str) -> Result<Option<Command>, Refusal> {
    Ok(None)
}
