//! Who may call an HTTP route. The type that it is registered with decides, never its path.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use axum::routing::MethodRouter;
use serde::Serialize;

use crate::identity::VerifiedAgent;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Plane {
    Operator,
    Agent,
    Probe,
}

/// A route for callers with an agent's certificate. Its requests carry an `Arc<VerifiedAgent>`.
pub struct AgentFacing(pub MethodRouter);

/// A route for anyone who can reach `health_listen`.
pub struct Probe(pub MethodRouter);

/// A verified operator, by the name that the audit trail gives them.
#[derive(Clone)]
pub struct Operator(pub(super) Arc<str>);

impl Operator {
    pub(super) fn local(uid: u32) -> Self {
        Self(format!("local uid {uid}").into())
    }
}

pub struct Handler(Plane, MethodRouter);

/// A handler that declares nothing is for operators only.
impl From<MethodRouter> for Handler {
    fn from(methods: MethodRouter) -> Self {
        Self(Plane::Operator, methods)
    }
}

impl From<AgentFacing> for Handler {
    fn from(AgentFacing(methods): AgentFacing) -> Self {
        Self(Plane::Agent, methods)
    }
}

impl From<Probe> for Handler {
    fn from(Probe(methods): Probe) -> Self {
        Self(Plane::Probe, methods)
    }
}

#[derive(Default)]
pub struct Routes(Vec<(&'static str, Handler)>);

impl Routes {
    pub fn route(mut self, path: &'static str, handler: impl Into<Handler>) -> Self {
        self.0.push((path, handler.into()));
        self
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub fn list(&self) -> Vec<(&'static str, Plane)> {
        self.0.iter().map(|(path, Handler(plane, _))| (*path, *plane)).collect()
    }

    /// One plane's routes. Each also asks for that plane's proof, whichever listener it ends up on.
    pub fn router(&self, plane: Plane) -> Router {
        let routes = self.0.iter().filter(|(_, Handler(its, _))| *its == plane);
        let router = routes
            .fold(Router::new(), |router, (path, Handler(_, methods))| router.route(path, methods.clone()));
        router.layer(from_fn(move |request: Request, next: Next| async move {
            let is_proven = match plane {
                Plane::Operator => request.extensions().get::<Operator>().is_some(),
                Plane::Agent => request.extensions().get::<Arc<VerifiedAgent>>().is_some(),
                Plane::Probe => true,
            };
            if is_proven { next.run(request).await } else { StatusCode::FORBIDDEN.into_response() }
        }))
    }
}
