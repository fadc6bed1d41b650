//! PREPARE and EXECUTE. EXECUTE puts its arguments in the parameters' places, and the result is
//! judged like any other statement, so an argument gets no further than it would there.

use std::ops::Range;

use pg_query::NodeEnum;
use pg_query::protobuf::{ExecuteStmt, PrepareStmt, Token};

use super::set::constant;
use super::{Command, unsupported};
use crate::sql::{literal, scan};
use crate::{Code, Refusal};

/// A parameter may be used many times, so substitution could otherwise square the size of its input.
const MAX_SUBSTITUTED_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Execute {
    pub name: String,
    /// `EXPLAIN ...`, if the statement began so.
    prefix: String,
    /// Each argument as written, and its value if it is a constant.
    arguments: Vec<(String, Option<String>)>,
}

impl Execute {
    /// The statement to judge, given the prepared `sql`, whose first `typed` parameters have casts.
    pub fn substitute(&self, sql: &str, typed: usize) -> Result<String, Refusal> {
        let tokens = tokens(sql)?;
        let expected = tokens.iter().filter_map(|token| parameter(sql, token)).fold(typed, usize::max);
        // Postgres ignores the arguments of a statement that has no parameters.
        if expected > 0 && expected != self.arguments.len() {
            let (name, given) = (&self.name, self.arguments.len());
            return Err(Refusal::new(
                Code::SYNTAX,
                format!(
                    "wrong number of parameters for prepared statement \"{name}\": expected {expected}, got {given}"
                ),
            ));
        }
        let body = replace(sql, 0, &tokens, |number, _| {
            Some(match self.arguments.get(number.checked_sub(1)?)? {
                // Like a parameter with no declared type, a string takes its type from where it stands.
                (_, Some(value)) if number > typed => literal(value),
                (text, _) => format!("({text})"),
            })
        })?;
        Ok(format!("{}{body}", self.prefix))
    }
}

pub(super) fn prepare(statement: &PrepareStmt, sql: &str) -> Result<Command, Refusal> {
    let tokens = tokens(sql)?;
    // AS is reserved, so it is in neither the name nor the types.
    let mut halves = tokens.splitn(2, |(token, _)| *token == Token::As);
    let (head, body) = halves.next().zip(halves.next()).ok_or_else(|| unsupported("this form of PREPARE"))?;
    let types = list(sql, head);
    let bare_columns: Vec<usize> = match statement.query.as_ref().and_then(|query| query.node.as_ref()) {
        Some(NodeEnum::SelectStmt(select)) => select.target_list.iter().filter_map(bare_parameter).collect(),
        _ => Vec::new(),
    };
    let start = body.first().map_or(0, |(_, range)| range.start);
    let sql = replace(sql, start, body, |number, at| {
        let cast = format!("CAST(${number} AS {})", types.get(number.checked_sub(1)?)?);
        // A cast would name the column after its type.
        let named = bare_columns.binary_search(&at).is_ok();
        Some(if named { cast + " AS \"?column?\"" } else { cast })
    })?;
    Ok(Command::Prepare { name: statement.name.clone(), sql, typed: types.len() })
}

/// Where a select-list item stands that is a parameter and nothing more.
fn bare_parameter(target: &pg_query::Node) -> Option<usize> {
    let NodeEnum::ResTarget(target) = target.node.as_ref()? else { return None };
    let NodeEnum::ParamRef(parameter) = target.val.as_ref()?.node.as_ref()? else { return None };
    let bare = target.name.is_empty() && target.location == parameter.location;
    usize::try_from(target.location).ok().filter(|_| bare)
}

pub(super) fn execute(statement: &ExecuteStmt, sql: &str) -> Result<Command, Refusal> {
    let tokens = tokens(sql)?;
    let keyword = tokens.iter().position(|(token, _)| *token == Token::Execute);
    let tokens = keyword.and_then(|keyword| tokens.get(keyword..)).unwrap_or_default();
    let prefix = tokens.first().and_then(|(_, range)| sql.get(..range.start)).unwrap_or_default();
    let arguments = list(sql, tokens).into_iter().zip(&statement.params);
    Ok(Command::Execute(Execute {
        name: statement.name.clone(),
        prefix: prefix.into(),
        arguments: arguments.map(|(text, node)| (text.into(), constant(node))).collect(),
    }))
}

type Located = (Token, Range<usize>);

fn tokens(sql: &str) -> Result<Vec<Located>, Refusal> {
    Ok(scan(sql)?.iter().map(|token| (token.token(), token.start as usize..token.end as usize)).collect())
}

fn parameter(sql: &str, (token, range): &Located) -> Option<usize> {
    sql.get(range.start + 1..range.end).filter(|_| *token == Token::Param)?.parse().ok()
}

/// The items of the list in parentheses, as written.
fn list<'a>(sql: &'a str, tokens: &[Located]) -> Vec<&'a str> {
    let (mut items, mut depth, mut start) = (Vec::new(), 0_usize, 0);
    for (token, range) in tokens {
        if depth == 1 && matches!(token, Token::Ascii41 | Token::Ascii44) {
            items.extend(sql.get(start..range.start));
            start = range.end;
        }
        match token {
            Token::Ascii40 if depth == 0 => (depth, start) = (1, range.end),
            Token::Ascii40 | Token::Ascii91 => depth += 1,
            Token::Ascii41 | Token::Ascii93 => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    items
}

/// Copies `sql` from `start` on, with each parameter replaced by what `with(number, offset)` gives, if anything.
fn replace(
    sql: &str,
    mut start: usize,
    tokens: &[Located],
    with: impl Fn(usize, usize) -> Option<String>,
) -> Result<String, Refusal> {
    let mut text = String::new();
    for token in tokens {
        let Some(replacement) = parameter(sql, token).and_then(|number| with(number, token.1.start)) else {
            continue;
        };
        // The spaces keep a replacement from fusing with its neighbours.
        text.extend([sql.get(start..token.1.start).unwrap_or_default(), " ", &replacement, " "]);
        start = token.1.end;
        if text.len() > MAX_SUBSTITUTED_BYTES {
            let message = format!("with its arguments the statement is over {MAX_SUBSTITUTED_BYTES} bytes");
            return Err(Refusal::new(Code::STATEMENT_TOO_LARGE, message));
        }
    }
    Ok(text + sql.get(start..).unwrap_or_default())
}
