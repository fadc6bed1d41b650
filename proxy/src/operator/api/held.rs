//! Held rows.

use axum::extract::State;
use axum::{Extension, Json};

use super::{Reply, bad};
use crate::operator::desk::Desk;
use crate::operator::held::{self, Verdict};
pub use crate::operator::held::{Changes, Listing, Selection};
use crate::operator::plane::Operator;

pub(super) async fn list(State(desk): State<Desk>, Json(selection): Json<Selection>) -> Reply<Listing> {
    Ok(Json(held::list(&desk, &selection).await?))
}

pub(super) async fn release(
    State(desk): State<Desk>,
    Extension(by): Extension<Operator>,
    Json(selection): Json<Selection>,
) -> Reply<Changes> {
    decide(&desk, &by, &selection, Verdict::Release).await
}

pub(super) async fn reject(
    State(desk): State<Desk>,
    Extension(by): Extension<Operator>,
    Json(selection): Json<Selection>,
) -> Reply<Changes> {
    decide(&desk, &by, &selection, Verdict::Reject).await
}

async fn decide(desk: &Desk, by: &Operator, selection: &Selection, verdict: Verdict) -> Reply<Changes> {
    if !selection.names_rows() {
        return Err(bad(
            "say which rows: ids from `rowgate held list`, --agent, --end-user, --event, or --all",
        ));
    }
    Ok(Json(held::decide(desk, by, selection, verdict).await?))
}
