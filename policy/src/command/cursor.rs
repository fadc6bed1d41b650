//! FETCH and MOVE.

use pg_query::protobuf::{FetchDirection, FetchStmt, Token};

use super::{Command, unsupported};
use crate::Refusal;
use crate::sql::{quoted, scan};

pub(super) fn fetch(fetch: &FetchStmt) -> Result<Command, Refusal> {
    let direction = match fetch.direction() {
        FetchDirection::FetchForward => "FORWARD",
        FetchDirection::FetchBackward => "BACKWARD",
        FetchDirection::FetchAbsolute => "ABSOLUTE",
        FetchDirection::FetchRelative => "RELATIVE",
        FetchDirection::Undefined => return Err(unsupported("this direction")),
    };
    let verb = if fetch.ismove { "MOVE" } else { "FETCH" };
    let count = if fetch.how_many == i64::MAX { "ALL".into() } else { fetch.how_many.to_string() };
    let sql = format!("{verb} {direction} {count} FROM {}", quoted(&fetch.portalname));
    Ok(Command::Fetch { cursor: fetch.portalname.clone(), sql, moves: fetch.ismove })
}

/// Whether a DECLARE asks for a BINARY cursor.
pub fn declares_binary(sql: &str) -> bool {
    let tokens = scan(sql).unwrap_or_default();
    tokens
        .iter()
        .map(|token| token.token())
        .take_while(|&token| token != Token::For)
        .any(|token| token == Token::Binary)
}
