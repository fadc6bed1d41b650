//! The name that Postgres gives a select-list item with no alias.

use std::borrow::Cow;

use pg_query::NodeEnum;
use pg_query::protobuf::{AExprKind, JsonExprOp, MinMaxOp, SubLinkType, XmlExprOp};

use crate::sql::RESERVED;
use crate::sql::tree::{self, inner, words};

/// It is [`RESERVED`] when the name comes from a `*`, and so cannot be told from the text.
pub fn column_name(node: &NodeEnum) -> Cow<'_, str> {
    figure(node).map_or("?column?".into(), |(name, _)| name)
}

/// The name, and whether it is firm. A cast's or a CASE's own name gives way to a firm one inside it.
fn figure(node: &NodeEnum) -> Option<(Cow<'_, str>, bool)> {
    use NodeEnum as N;
    let firm = |name| Some((Cow::Borrowed(name), true));
    let inside = |node| inner(node).and_then(figure);
    match node {
        N::ColumnRef(n) if n.fields.len() == 1 && tree::ends_in_star(&n.fields) => None,
        N::ColumnRef(n) => firm(words(&n.fields).pop()?),
        N::AIndirection(n) => words(&n.indirection).pop().map_or_else(|| inside(&n.arg), firm),
        N::FuncCall(n) => firm(words(&n.funcname).pop()?),
        N::AExpr(n) if n.kind() == AExprKind::AexprNullif => firm("nullif"),
        N::TypeCast(n) => {
            let type_name = words(&n.type_name.as_ref()?.names).pop()?;
            inside(&n.arg).filter(|(_, firm)| *firm).or(Some((type_name.into(), false)))
        }
        N::CollateClause(n) => inside(&n.arg),
        N::CaseExpr(n) => inside(&n.defresult).filter(|(_, firm)| *firm).or(Some(("case".into(), false))),
        N::SubLink(n) => match n.sub_link_type() {
            SubLinkType::ExistsSublink => firm("exists"),
            SubLinkType::ArraySublink => firm("array"),
            SubLinkType::ExprSublink => {
                let mut select = tree::select(n.subselect.as_ref()?)?;
                while let Some(left) = &select.larg {
                    select = left;
                }
                match tree::targets(&select.target_list).next() {
                    Some(target) if inner(&target.val).is_some_and(tree::is_star) => firm(RESERVED),
                    Some(target) if target.name.is_empty() => Some((column_name(inner(&target.val)?), true)),
                    Some(target) => firm(&target.name),
                    None => firm("column1"),
                }
            }
            _ => None,
        },
        N::AArrayExpr(_) => firm("array"),
        N::RowExpr(_) => firm("row"),
        N::CoalesceExpr(_) => firm("coalesce"),
        N::GroupingFunc(_) => firm("grouping"),
        N::MinMaxExpr(n) => firm(if n.op() == MinMaxOp::IsGreatest { "greatest" } else { "least" }),
        N::SqlvalueFunction(n) => {
            let name = n.op().as_str_name().trim_start_matches("SVFOP_").trim_end_matches("_N");
            Some((name.to_lowercase().into(), true))
        }
        N::XmlExpr(n) if n.op() != XmlExprOp::IsDocument => {
            Some((n.op().as_str_name().trim_start_matches("IS_").to_lowercase().into(), true))
        }
        N::XmlSerialize(_) => firm("xmlserialize"),
        N::JsonParseExpr(_) => firm("json"),
        N::JsonScalarExpr(_) => firm("json_scalar"),
        N::JsonSerializeExpr(_) => firm("json_serialize"),
        N::JsonObjectConstructor(_) => firm("json_object"),
        N::JsonArrayConstructor(_) | N::JsonArrayQueryConstructor(_) => firm("json_array"),
        N::JsonObjectAgg(_) => firm("json_objectagg"),
        N::JsonArrayAgg(_) => firm("json_arrayagg"),
        N::JsonFuncExpr(n) => match n.op() {
            JsonExprOp::JsonExistsOp => firm("json_exists"),
            JsonExprOp::JsonQueryOp => firm("json_query"),
            _ => firm("json_value"),
        },
        _ => None,
    }
}
