//! Checks that fail a write from inside its own statement, so that Postgres undoes it.
//!
//! SQL cannot raise an error, so a failed check casts a marker to boolean, and the proxy knows that error.

use crate::{Code, Refusal};

const BAD_ROW: &str = "rowgate_row_not_allowed";
const TOO_MANY: &str = "rowgate_write_limit";
const INVALID_TEXT: &str = "22P02";

/// Counts the rows that a statement has written, in all of its CTEs.
pub const WRITTEN_SETTING: &str = "rowgate.value.written";
pub const EVENT_SETTING: &str = "rowgate.value.event";

fn check(condition: &str, marker: &str) -> String {
    // The subquery keeps the planner from running the cast when it can see that the condition is false.
    format!("(CASE WHEN {condition} THEN 't' ELSE (SELECT '{marker}') END)::pg_catalog.bool")
}

pub(super) fn row(rule: &str) -> String {
    check(rule, BAD_ROW)
}

pub(super) fn count(limit: u64) -> String {
    let next =
        format!("(pg_catalog.current_setting('{WRITTEN_SETTING}')::pg_catalog.int8 + 1)::pg_catalog.text");
    check(
        &format!("pg_catalog.set_config('{WRITTEN_SETTING}', {next}, true)::pg_catalog.int8 <= {limit}"),
        TOO_MANY,
    )
}

/// The refusal that an error from Postgres stands for, if it came from a check.
pub fn refusal_for(sqlstate: &str, message: &str, limit: u64) -> Option<Refusal> {
    match sqlstate {
        INVALID_TEXT if message.contains(BAD_ROW) => Some(Refusal::new(
            Code::ROW_NOT_ALLOWED,
            "a row in this write is outside what this agent may write, so nothing was written; \
             write only rows that belong to this agent and its end user, and write a parent row in an earlier statement",
        )),
        INVALID_TEXT if message.contains(TOO_MANY) => Some(Refusal::new(
            Code::WRITE_LIMIT,
            format!(
                "a statement may write at most {limit} rows, so nothing was written; narrow it, or write in batches"
            ),
        )),
        _ => None,
    }
}
