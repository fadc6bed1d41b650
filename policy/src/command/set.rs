//! SET and RESET in all their spellings.

use pg_query::protobuf::a_const::Val;
use pg_query::protobuf::{VariableSetKind, VariableSetStmt};
use pg_query::{Node, NodeEnum};

use super::change::read_only;
use super::{Change, Command, Scope, unsupported};
use crate::sql::identifier;
use crate::{Lane, Refusal};

pub(super) fn classify(statement: &VariableSetStmt, scope: Scope) -> Result<Command, Refusal> {
    use VariableSetKind as Kind;
    let name = &*statement.name.to_ascii_lowercase();
    let tag = if statement.kind() == Kind::VarReset { "RESET" } else { "SET" };
    let value = match statement.kind() {
        Kind::VarResetAll => return Ok(Command::ResetAll),
        Kind::VarSetMulti => return characteristics(statement, scope),
        // Pools send these between borrowers, and no client can have changed its role.
        Kind::VarSetDefault | Kind::VarReset if matches!(name, "role" | "session_authorization") => {
            return Ok(Command::Nothing(tag));
        }
        Kind::VarSetDefault | Kind::VarReset => None,
        Kind::VarSetValue => Some(value(name, &statement.args)?),
        Kind::VarSetCurrent | Kind::Undefined => {
            scope.change(name, None, statement.is_local)?;
            return Err(unsupported("SET ... FROM CURRENT"));
        }
    };
    Ok(Command::Set { tag, changes: vec![scope.change(name, value.as_deref(), statement.is_local)?] })
}

/// Joins SET's arguments into one value, as Postgres does.
fn value(name: &str, arguments: &[Node]) -> Result<String, Refusal> {
    let texts = arguments.iter().map(|argument| match &argument.node {
        Some(NodeEnum::TypeCast(cast)) if name == "timezone" => {
            cast.arg.as_deref().and_then(constant).map(|text| format!("INTERVAL '{text}'"))
        }
        _ if name == "search_path" => constant(argument).map(|text| identifier(&text).into_owned()),
        _ => constant(argument),
    });
    let texts: Vec<String> = texts.collect::<Option<_>>().ok_or_else(|| unsupported("this value in SET"))?;
    Ok(texts.join(", "))
}

/// A constant other than NULL, as text.
pub(super) fn constant(node: &Node) -> Option<String> {
    let NodeEnum::AConst(constant) = node.node.as_ref()? else { return None };
    match constant.val.as_ref()? {
        Val::Sval(text) => Some(text.sval.clone()),
        Val::Ival(number) => Some(number.ival.to_string()),
        Val::Fval(number) => Some(number.fval.clone()),
        Val::Boolval(switch) => Some(switch.boolval.to_string()),
        Val::Bsval(_) => None,
    }
}

fn characteristics(statement: &VariableSetStmt, scope: Scope) -> Result<Command, Refusal> {
    let defaults = match &*statement.name {
        "TRANSACTION" => false,
        "SESSION CHARACTERISTICS" => true,
        other => return Err(unsupported(&format!("SET {other}"))),
    };
    let changes = modes(&statement.args, defaults)?.into_iter().map(|mode| {
        // Some frameworks begin each transaction this way, so it is no strike.
        if scope.lane == Lane::Read
            && mode.name == "transaction_read_only"
            && mode.value.as_deref() == Some("off")
        {
            return Err(read_only());
        }
        scope.change(mode.name, mode.value.as_deref(), mode.local || statement.is_local)
    });
    Ok(Command::Set { tag: "SET", changes: changes.collect::<Result<_, _>>()? })
}

/// Reads `ISOLATION LEVEL ..., READ ONLY` as changes to this transaction's settings, or to their defaults.
pub(super) fn modes(options: &[Node], defaults: bool) -> Result<Vec<Change>, Refusal> {
    let mode = |option: &Node| {
        let NodeEnum::DefElem(option) = option.node.as_ref()? else { return None };
        let names = [
            "default_transaction_isolation",
            "default_transaction_read_only",
            "default_transaction_deferrable",
        ];
        let default = names.into_iter().find(|name| name.ends_with(&option.defname))?;
        let name = if defaults { default } else { default.strip_prefix("default_")? };
        let value = match constant(option.arg.as_ref()?)? {
            value if value == "1" => "on".into(),
            value if value == "0" => "off".into(),
            level => level,
        };
        Some(Change { name, value: Some(value), local: !defaults })
    };
    options.iter().map(mode).collect::<Option<_>>().ok_or_else(|| unsupported("this transaction mode"))
}
