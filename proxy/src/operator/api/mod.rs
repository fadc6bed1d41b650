//! The operator's routes. Requests and replies are JSON, in the types that these modules declare.

pub mod agents;
pub mod approvals;
mod audit;
pub mod held;
pub mod secrets;
mod trial;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use serde_json::{Value, json};

use super::desk::Desk;
use super::health;
use super::plane::Routes;

type Reply<T> = Result<Json<T>, Failure>;

/// An error on its way to the operator.
struct Failure(StatusCode, anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": format!("{:#}", self.1) }))).into_response()
    }
}

/// The request is at fault, not the server.
fn bad(message: impl Into<String>) -> Failure {
    Failure(StatusCode::BAD_REQUEST, anyhow::Error::msg(message.into()))
}

/// The operator's routes, together with those of other planes, and one that lists them all.
pub(super) fn routes(desk: &Desk, others: Routes) -> Routes {
    let table: [(&str, MethodRouter<Desk>); 17] = [
        ("/v1/status", get(status)),
        ("/v1/agents", get(agents::list)),
        ("/v1/agents/promote", post(agents::promote)),
        ("/v1/agents/quarantine", post(agents::quarantine)),
        ("/v1/held/list", post(held::list)),
        ("/v1/held/release", post(held::release)),
        ("/v1/held/reject", post(held::reject)),
        ("/v1/approvals", get(approvals::list)),
        ("/v1/approvals/{id}", get(approvals::show)),
        ("/v1/approvals/{id}/approve", post(approvals::approve)),
        ("/v1/approvals/{id}/deny", post(approvals::deny)),
        ("/v1/audit/tail", post(audit::tail)),
        ("/v1/audit/verify", post(audit::verify)),
        ("/v1/audit/records/{id}", get(audit::why)),
        ("/v1/secrets", get(secrets::list).post(secrets::set)),
        ("/v1/secrets/rotate", post(secrets::rotate)),
        ("/v1/try", post(trial::run)),
    ];
    let routes = table
        .into_iter()
        .fold(others, |routes, (path, methods)| routes.route(path, methods.with_state(desk.clone())));
    let listed = routes.list().into_iter().chain([("/v1/routes", super::Plane::Operator)]);
    let listed: Value = listed.map(|(path, plane)| json!({ "path": path, "plane": plane })).collect();
    routes.route("/v1/routes", get(async move || Json(listed.clone())))
}

async fn status(State(desk): State<Desk>) -> Reply<Value> {
    let checkpoint = desk.checkpoint();
    let (obstacle, connections) = match &desk {
        Desk::Serving(runtime) => (health::obstacle(runtime), runtime.connections.count()),
        Desk::Offline(..) => (Some("not_running"), 0),
    };
    Ok(Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "obstacle": obstacle,
        "policy": checkpoint.policy_version(&*desk.policy()?),
        "sources": desk.config().sources.keys().map(|name| &name.value).collect::<Vec<_>>(),
        "connections": connections,
        "sample_seconds": crate::telemetry::Traffic::INTERVAL.as_secs(),
        "traffic": checkpoint.traffic.samples(),
    })))
}
