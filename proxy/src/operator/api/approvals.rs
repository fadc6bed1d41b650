//! Requests for approval.

use anyhow::Context;
use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Failure, Reply, bad};
use crate::checkpoint::PendingStatement;
use crate::operator::desk::Desk;
use crate::operator::plane::Operator;
use crate::operator::values;
use crate::state::{Approval, Status};

#[derive(Deserialize)]
pub(super) struct Which {
    #[serde(default)]
    all: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Shown {
    #[serde(flatten)]
    pub approval: Approval,
    /// Erased once the request is decided.
    pub statement: Option<Statement>,
}

#[derive(Serialize, Deserialize)]
pub struct Statement {
    pub sql: String,
    pub parameters: Vec<Option<String>>,
    pub settings: Vec<(String, String)>,
}

pub(super) async fn list(State(desk): State<Desk>, Query(which): Query<Which>) -> Reply<Vec<Approval>> {
    Ok(Json(desk.checkpoint().store.approvals(which.all).await?))
}

pub(super) async fn show(State(desk): State<Desk>, Path(id): Path<String>) -> Reply<Shown> {
    let (approval, pending) = find(&desk, &id).await?;
    let Some(pending) = pending else { return Ok(Json(Shown { approval, statement: None })) };
    let parameters = values::readable(&desk, &approval.source, &pending).await;
    let statement = Some(Statement { sql: pending.sql, parameters, settings: pending.settings });
    Ok(Json(Shown { approval, statement }))
}

pub(super) async fn approve(
    State(desk): State<Desk>,
    Extension(by): Extension<Operator>,
    Path(id): Path<String>,
) -> Reply<Approval> {
    decide(&desk, &by, &id, true).await
}

pub(super) async fn deny(
    State(desk): State<Desk>,
    Extension(by): Extension<Operator>,
    Path(id): Path<String>,
) -> Reply<Approval> {
    decide(&desk, &by, &id, false).await
}

async fn find(desk: &Desk, id: &str) -> Result<(Approval, Option<PendingStatement>), Failure> {
    let found = desk.checkpoint().approval(&id.to_ascii_lowercase()).await?;
    found.ok_or_else(|| bad(format!("there is no request `{id}`; `rowgate approval list` shows them")))
}

async fn decide(desk: &Desk, by: &Operator, id: &str, yes: bool) -> Reply<Approval> {
    let Approval { id, subject, status, .. } = find(desk, id).await?.0;
    // A yes that is not used yet can be taken back.
    if !(status == Status::Pending || status == Status::Approved && !yes) {
        return Err(bad(format!("request {id} is already {}", status.name())));
    }
    let details = json!({ "approval": id, "agent": subject.agent, "end_user": subject.end_user });
    let decided = async {
        let decided = desk.checkpoint().decide_approval(&id, yes, &by.0).await?;
        decided.with_context(|| format!("request {id} was decided, was used or expired meanwhile"))
    };
    Ok(Json(desk.act(by, if yes { "approve" } else { "deny" }, details, decided).await?))
}
