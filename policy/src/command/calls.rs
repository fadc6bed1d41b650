//! The SELECTs that drivers send for housekeeping, such as `SELECT set_config('jit', 'off', false)`.

use pg_query::protobuf::{FuncCall, SelectStmt, SetOperation};
use pg_query::{Node, NodeEnum};

use super::set::constant;
use super::{Command, Scope, boolean, shown};
use crate::Refusal;

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub function: Function,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Function {
    SetConfig {
        name: Argument,
        value: Argument,
        local: Argument,
    },
    CurrentSetting {
        name: Argument,
        missing_ok: Argument,
    },
    /// `pg_advisory_unlock_all()`. No client can hold such a lock.
    UnlockAll,
}

#[derive(Clone, PartialEq)]
pub enum Argument {
    Null,
    Text(String),
    /// Counted from 0.
    Parameter(usize),
}

/// Leaves out the text, which may be a token.
impl std::fmt::Debug for Argument {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Argument")
    }
}

const MAX_CALLS: usize = 100;

/// Anything more than a list of these calls is left to the rewriter, whose gate allows neither
/// `set_config` nor advisory locks.
pub(super) fn classify(select: &SelectStmt, scope: Scope) -> Result<Option<Command>, Refusal> {
    let Some(columns) = columns(select) else { return Ok(None) };
    if columns.iter().all(|column| matches!(column.function, Function::CurrentSetting { .. })) {
        return Ok(None);
    }
    if columns.len() > MAX_CALLS {
        return Err(Refusal::new(
            crate::Code::STATEMENT_TOO_LARGE,
            format!("one statement can make at most {MAX_CALLS} settings"),
        ));
    }
    // What depends on a parameter is judged once it is bound.
    for column in &columns {
        match &column.function {
            Function::SetConfig { name: Argument::Text(name), value, local } => {
                let local = !matches!(local, Argument::Text(local) if boolean(local) == Some(false));
                match value {
                    Argument::Text(value) => drop(scope.change(name, Some(value), local)?),
                    Argument::Null => drop(scope.change(name, None, local)?),
                    Argument::Parameter(_) => drop(scope.name(name, local)?),
                }
            }
            Function::CurrentSetting { name: Argument::Text(name), .. } => drop(shown(name)?),
            _ => {}
        }
    }
    Ok(Some(Command::Select(columns)))
}

fn columns(select: &SelectStmt) -> Option<Vec<Column>> {
    let lists = [
        &select.distinct_clause,
        &select.from_clause,
        &select.group_clause,
        &select.window_clause,
        &select.values_lists,
        &select.sort_clause,
        &select.locking_clause,
    ];
    let clauses = [&select.where_clause, &select.having_clause, &select.limit_offset, &select.limit_count];
    let bare = lists.iter().all(|list| list.is_empty())
        && clauses.iter().all(|clause| clause.is_none())
        && select.into_clause.is_none()
        && select.with_clause.is_none()
        && select.op() == SetOperation::SetopNone;
    bare.then(|| select.target_list.iter().map(column).collect())?
}

fn column(target: &Node) -> Option<Column> {
    let NodeEnum::ResTarget(target) = target.node.as_ref()? else { return None };
    let NodeEnum::FuncCall(call) = target.val.as_ref()?.node.as_ref()? else { return None };
    let called = built_in(&call.funcname).filter(|_| is_plain(call))?;
    let arguments: Vec<Argument> = call.args.iter().map(argument).collect::<Option<_>>()?;
    let function = match (called, &*arguments) {
        ("set_config", [name, value, local]) => {
            Function::SetConfig { name: name.clone(), value: value.clone(), local: local.clone() }
        }
        ("current_setting", [name]) => {
            Function::CurrentSetting { name: name.clone(), missing_ok: Argument::Null }
        }
        ("current_setting", [name, missing_ok]) => {
            Function::CurrentSetting { name: name.clone(), missing_ok: missing_ok.clone() }
        }
        ("pg_advisory_unlock_all", []) => Function::UnlockAll,
        _ => return None,
    };
    Some(Column { name: if target.name.is_empty() { called } else { &target.name }.into(), function })
}

fn is_plain(call: &FuncCall) -> bool {
    call.agg_order.is_empty()
        && call.agg_filter.is_none()
        && call.over.is_none()
        && !(call.agg_star || call.agg_distinct || call.func_variadic)
}

/// A name that is bare or in `pg_catalog`.
fn built_in(parts: &[Node]) -> Option<&str> {
    fn text(part: &Node) -> Option<&str> {
        if let NodeEnum::String(part) = part.node.as_ref()? { Some(&part.sval) } else { None }
    }
    match parts {
        [name] => text(name),
        [schema, name] if text(schema)? == "pg_catalog" => text(name),
        _ => None,
    }
}

fn argument(mut node: &Node) -> Option<Argument> {
    if let Some(NodeEnum::TypeCast(cast)) = &node.node {
        let target =
            cast.type_name.as_ref().filter(|name| name.typmods.is_empty() && name.array_bounds.is_empty())?;
        node = cast
            .arg
            .as_ref()
            .filter(|_| matches!(built_in(&target.names), Some("text" | "varchar" | "bool")))?;
    }
    match node.node.as_ref()? {
        NodeEnum::ParamRef(parameter) => {
            Some(Argument::Parameter(u16::try_from(parameter.number).ok()?.checked_sub(1)?.into()))
        }
        NodeEnum::AConst(constant) if constant.isnull => Some(Argument::Null),
        _ => constant(node).map(Argument::Text),
    }
}
