//! Probes and metrics.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;

use super::plane::{Probe, Routes};
use crate::runtime::Runtime;

pub fn routes(runtime: &Arc<Runtime>) -> Routes {
    let alive = || Probe(get(async || "ok\n"));
    Routes::default()
        .route("/livez", alive())
        .route("/healthz", alive())
        .route("/readyz", Probe(get(ready).with_state(runtime.clone())))
        .route("/metrics", Probe(get(metrics).with_state(runtime.clone())))
}

/// A database that is down does not count: it is down for every replica, and agents should hear why.
pub fn obstacle(runtime: &Runtime) -> Option<&'static str> {
    if runtime.is_draining() {
        return Some("draining");
    }
    runtime.checkpoint.readiness().err().map(|refusal| refusal.code.name)
}

async fn ready(State(runtime): State<Arc<Runtime>>) -> impl IntoResponse {
    match obstacle(&runtime) {
        Some(obstacle) => (StatusCode::SERVICE_UNAVAILABLE, format!("{obstacle}\n")),
        None => (StatusCode::OK, "ok\n".into()),
    }
}

async fn metrics(State(runtime): State<Arc<Runtime>>) -> impl IntoResponse {
    metrics::gauge!("rowgate_ready").set(u8::from(obstacle(&runtime).is_none()));
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], crate::telemetry::render())
}
