//! Streamable HTTP on the agents' port. It keeps no MCP sessions, so any replica can answer any request.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Extension, Path, Request};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rowgate_policy::{Code, Lane, Refusal};
use tokio::io::{AsyncRead, AsyncWrite};

use super::door::Caller;
use super::{Door, Server};
use crate::identity::VerifiedAgent;
use crate::operator::{AgentFacing, Plane, Routes};
use crate::runtime::{Ending, Runtime};
use crate::tls::Peer;

const MAX_BODY_BYTES: usize = 4 << 20;
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const SOURCE_NOT_NAMED: Code = Code::new("source_not_named", "42501");

pub fn routes() -> Routes {
    Routes::default()
        .route("/mcp", AgentFacing(post(handle)))
        .route("/mcp/{source}", AgentFacing(post(handle)))
}

/// Serves one connection. `waiting` is kept until the client is known to be an agent.
pub async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Result<Arc<Peer>, Refusal>,
    address: SocketAddr,
    runtime: Arc<Runtime>,
    waiting: impl Send,
) {
    let generation = runtime.generation();
    let agent = peer.and_then(|peer| VerifiedAgent::new(peer, &generation.policy)).map(Arc::new);
    let name = agent.as_ref().ok().map(|agent| agent.name().to_owned());
    // The connection counts as a login of its own, so limits, revocation and draining reach it.
    let admitted = async {
        let agent = agent?;
        let entry = agent.entry(&generation.policy)?;
        let source = generation.sources_of(&entry).next().unwrap_or_default().to_owned();
        let caller = Caller { runtime: runtime.clone(), agent, source, token: None, peer: Some(address) };
        Ok::<_, Refusal>((caller.log_in(Lane::Read).await?.lifeline, caller))
    };
    let admitted = admitted.await;
    drop(generation);
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    let (mut lifeline, caller) = match admitted {
        Ok(admitted) => admitted,
        Err(refusal) => {
            runtime.checkpoint.login_failed(name.as_deref(), Some(address), refusal.code);
            // Reading the body first keeps the close from resetting the connection under the answer.
            let answer = Router::new().fallback(async move |_: axum::body::Bytes| refused(&refusal));
            let connection = builder
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), TowerToHyperService::new(answer));
            let _ = tokio::time::timeout(Duration::from_secs(2), connection).await;
            return;
        }
    };
    drop(waiting);
    let service = TowerToHyperService::new(
        routes().router(Plane::Agent).layer(Extension(caller.agent.clone())).layer(Extension(caller)),
    );
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    loop {
        tokio::select! {
            _ = &mut connection => return,
            ending = lifeline.ended() => match ending {
                Ending::Drain(_) => connection.as_mut().graceful_shutdown(),
                Ending::Now(_) => return,
            },
        }
    }
}

async fn handle(
    Extension(caller): Extension<Caller>,
    source: Option<Path<String>>,
    request: Request,
) -> Response {
    let (runtime, agent, address) = (caller.runtime.clone(), caller.agent.clone(), caller.peer);
    let door = match identify(caller, source.map(|Path(source)| source), request.headers()).await {
        Ok(caller) => Door::Local(caller),
        Err(refusal) => {
            runtime.checkpoint.login_failed(Some(agent.name()), address, refusal.code);
            return refused(&refusal);
        }
    };
    // TLS already ties the request to this server's name. A page in a browser that holds an agent's
    // certificate is kept out by its Origin header.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(MAX_BODY_BYTES)
        .disable_allowed_hosts()
        .enforce_origin_validation();
    let server = Server { door, notes: String::new() };
    let service = StreamableHttpService::new(
        move || Ok(server.clone()),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    service.handle(request).await.into_response()
}

/// Adds the request's source and end user, and checks that they would be let in.
async fn identify(
    mut caller: Caller,
    source: Option<String>,
    headers: &header::HeaderMap,
) -> Result<Caller, Refusal> {
    let generation = caller.runtime.generation();
    let entry = caller.agent.entry(&generation.policy)?;
    caller.source = match (source, &generation.sources_of(&entry).collect::<Vec<_>>()[..]) {
        (Some(named), _) => named,
        (None, [only]) => (*only).to_owned(),
        (None, several) => {
            return Err(Refusal::new(
                SOURCE_NOT_NAMED,
                format!("use /mcp/SOURCE; available: {}", several.join(", ")),
            ));
        }
    };
    caller.token = headers.get(header::AUTHORIZATION).map(|value| {
        let value = String::from_utf8_lossy(value.as_bytes());
        value
            .split_once(' ')
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map_or(&*value, |(_, token)| token)
            .to_owned()
    });
    caller.log_in(Lane::Read).await?;
    Ok(caller)
}

fn refused(refusal: &Refusal) -> Response {
    let body = Json(
        serde_json::json!({ "jsonrpc": "2.0", "id": null, "error": { "code": -32000, "message": refusal.to_string() } }),
    );
    match refusal.code.sqlstate {
        _ if refusal.code.name.starts_with("token_") => {
            (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer error=\"invalid_token\"")], body)
                .into_response()
        }
        "28000" | "42501" => (StatusCode::FORBIDDEN, body).into_response(),
        _ => (StatusCode::SERVICE_UNAVAILABLE, body).into_response(),
    }
}
