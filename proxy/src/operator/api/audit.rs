//! This replica's audit trail.

use axum::Json;
use axum::extract::{Path, State};
use tokio::task::spawn_blocking;

use super::{Reply, bad};
use crate::audit::{self, Account, Filter, Report, Tail};
use crate::operator::desk::Desk;

/// In one reply.
const MOST_RECORDS: usize = 100_000;

pub(super) async fn tail(State(desk): State<Desk>, Json(mut filter): Json<Filter>) -> Reply<Tail> {
    filter.lines = filter.lines.map(|lines| lines.min(MOST_RECORDS));
    let checkpoint = desk.checkpoint().clone();
    let read = move || audit::tail(&checkpoint.folder, checkpoint.trail.recent().as_deref(), &filter);
    Ok(Json(spawn_blocking(read).await??))
}

pub(super) async fn verify(State(desk): State<Desk>) -> Reply<Report> {
    let checkpoint = desk.checkpoint().clone();
    let verify = move || {
        // The head then covers the very latest records too.
        checkpoint.seal();
        audit::verify(&checkpoint.folder, &checkpoint.audit_key)
    };
    Ok(Json(spawn_blocking(verify).await??))
}

pub(super) async fn why(State(desk): State<Desk>, Path(id): Path<String>) -> Reply<Account> {
    let checkpoint = desk.checkpoint().clone();
    let found = spawn_blocking(move || audit::why(&checkpoint.folder, &checkpoint.audit_key, &id)).await?;
    found.map(Json).map_err(|error| bad(format!("{error:#}")))
}
