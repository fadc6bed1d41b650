//! A placeholder takes the type of what it is compared with, or written into.

use pg_query::NodeEnum;
use pg_query::protobuf::AExprKind;

use super::embed::Embedded;
use crate::Placeholder;
use crate::catalog::Relation;
use crate::resolve::{built_in, compared};
use crate::source::Fragment;
use crate::sql::tree::{self, Child, inner, words};
use crate::sql::{self};

impl<'a> Embedded<'a> {
    /// The location and binding of each hole that `meaning` knows.
    pub fn bindings(
        &self,
        fragment: &Fragment,
        meaning: impl Fn(&str) -> Option<Placeholder>,
    ) -> Result<Vec<(i32, Binding)>, String> {
        let nodes: Vec<&NodeEnum> =
            Child::Node(self.statement).descendants(true).filter_map(Child::node).collect();
        let mut bindings = Vec::new();
        for node in &nodes {
            let NodeEnum::ParamRef(parameter) = node else { continue };
            let Some(hole) = fragment.holes.get((parameter.number - 1) as usize) else { continue };
            let Some(placeholder) = meaning(&hole.name) else { continue };
            let fallback =
                if placeholder == Placeholder::Claims { "pg_catalog.jsonb" } else { "pg_catalog.text" };
            let type_sql =
                nodes.iter().find_map(|parent| self.type_from(parent, node)).unwrap_or(fallback.into());
            if type_sql.ends_with(']') && !hole.may_be_list {
                return Err(format!("to use a list here, cast it: {{{{{}}}}}::{type_sql}", hole.name));
            }
            bindings.push((parameter.location, Binding { placeholder, type_sql }));
        }
        Ok(bindings)
    }

    /// The type that `parent` gives a placeholder directly inside it.
    fn type_from(&self, parent: &NodeEnum, parameter: &NodeEnum) -> Option<String> {
        let is_it = |node: &NodeEnum| std::ptr::eq(node, parameter);
        let text_array = || "pg_catalog.text[]".to_owned();
        match parent {
            NodeEnum::TypeCast(cast) if is_it(inner(&cast.arg)?) => {
                (!cast.type_name.as_ref()?.array_bounds.is_empty()).then(text_array)
            }
            NodeEnum::FuncCall(call) if built_in(&call.funcname) == Some("unnest") => {
                is_it(call.args.first()?.node.as_ref()?).then(text_array)
            }
            NodeEnum::ResTarget(target) if is_it(inner(&target.val)?) => {
                Some(self.written()?.column(&target.name)?.base_type_sql.clone())
            }
            NodeEnum::InsertStmt(insert) => {
                let rows = &tree::select(insert.select_stmt.as_ref()?)?.values_lists;
                let position = rows.iter().find_map(|row| {
                    tree::list(row).iter().position(|value| value.node.as_ref().is_some_and(is_it))
                })?;
                Some(
                    self.written()?
                        .column(&tree::targets(&insert.cols).nth(position)?.name)?
                        .base_type_sql
                        .clone(),
                )
            }
            NodeEnum::AExpr(operation) => {
                let pairs = compared(operation)
                    .or_else(|| Some(vec![(inner(&operation.lexpr)?, inner(&operation.rexpr)?)]))?;
                let (left, right) = pairs.into_iter().find(|(left, right)| is_it(left) || is_it(right))?;
                let other = self.type_of(if is_it(left) { right } else { left });
                match (operation.kind(), built_in(&operation.name)?) {
                    (AExprKind::AexprOpAny | AExprKind::AexprOpAll, _) if is_it(right) => {
                        Some(other.map_or_else(text_array, |element| element + "[]"))
                    }
                    (AExprKind::AexprOpAny | AExprKind::AexprOpAll, _) => {
                        Some(other?.strip_suffix("[]")?.into())
                    }
                    (_, "?|" | "?&") => Some(text_array()),
                    (_, "&&" | "@>" | "<@" | "&" | "|") => other,
                    _ => other.filter(|_| compared(operation).is_some()),
                }
            }
            NodeEnum::SubLink(link) if is_it(inner(&link.testexpr)?) => self.type_of(inner(
                &tree::targets(&tree::select(link.subselect.as_ref()?)?.target_list).next()?.val,
            )?),
            _ => None,
        }
    }

    fn written(&self) -> Option<&'a Relation> {
        self.analysis.items[self.analysis.writes.first()?.target].relation()
    }

    fn type_of(&self, node: &NodeEnum) -> Option<String> {
        use pg_query::protobuf::a_const::Val;
        match (node, tree::constant(node)) {
            (_, Some(Val::Ival(_) | Val::Fval(_))) => Some("pg_catalog.numeric".into()),
            (_, Some(Val::Boolval(_))) => Some("pg_catalog.bool".into()),
            (NodeEnum::TypeCast(cast), _) => {
                let name = cast.type_name.as_ref()?;
                let parts: Vec<String> = words(&name.names).into_iter().map(sql::quoted).collect();
                Some(parts.join(".") + if name.array_bounds.is_empty() { "" } else { "[]" })
            }
            _ => self.column_of(node).map(|column| column.base_type_sql.clone()),
        }
    }
}

/// A placeholder, and the type that it takes in one place.
#[derive(Clone, Debug)]
pub struct Binding {
    pub placeholder: Placeholder,
    pub type_sql: String,
}

impl Binding {
    /// A subquery, so that Postgres reads the setting once, and never builds one user's value into a plan.
    pub fn sql(&self, end_user_setting: &str) -> String {
        let (type_sql, is_array) = (&self.type_sql, self.type_sql.ends_with(']'));
        let setting = sql::literal(&self.placeholder.setting(is_array, end_user_setting));
        let value = format!("(SELECT NULLIF(pg_catalog.current_setting({setting}, true), '')::{type_sql})");
        // ANY would take a bare subquery for a set of rows.
        if is_array { format!("{value}::{type_sql}") } else { value }
    }
}
