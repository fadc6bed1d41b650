//! Calling the operator API, from a command or from the console.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use axum::http::{Method, Request, StatusCode, header};
use axum::{Extension, Router};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

use super::desk::Desk;
use super::listen::{serve_http, socket_path};
use super::plane::{Operator, Plane, Routes};
use crate::audit::Output;
use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::tls::client::{Check, Settings};

pub enum Client {
    /// The server that uses this deployment's state folder, or the state itself while none is running.
    Local(Arc<Config>),
    Remote {
        address: String,
        tls: TlsConnector,
    },
}

/// How to reach an `[operator]` listener.
pub struct Remote {
    pub address: String,
    /// Who issued the server's certificate.
    pub ca: PathBuf,
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Client {
    pub fn local(config: &Path) -> Result<Self> {
        Ok(Self::Local(Arc::new(Config::load(config)?)))
    }

    pub fn remote(Remote { address, ca, cert, key }: Remote) -> Result<Self> {
        let settings =
            Settings { check: Check::IssuerAndName, roots: Some(ca), crl: None, identity: Some((cert, key)) };
        let mut tls = rustls::ClientConfig::clone(settings.connector()?.config());
        tls.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Self::Remote { address, tls: Arc::new(tls).into() })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        decode(self.send(Method::GET, path, Bytes::new()).await?)
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        decode(self.send(Method::POST, path, serde_json::to_vec(body)?.into()).await?)
    }

    /// Whether a request would reach a running server.
    pub async fn has_server(&self) -> bool {
        match self {
            Self::Local(config) => connect(&config.state).await.is_ok(),
            Self::Remote { .. } => true,
        }
    }

    pub(super) async fn send(&self, method: Method, path: &str, body: Bytes) -> Result<(StatusCode, Bytes)> {
        let request = Request::builder().method(method).uri(path).header(header::HOST, "rowgate");
        let request = request.header(header::CONTENT_TYPE, "application/json").body(Full::new(body))?;
        match self {
            Self::Local(config) => match connect(&config.state).await {
                Ok(stream) => exchange(stream, request).await,
                Err(_) => match offline(config).await {
                    Ok((checkpoint, router)) => {
                        let (near, far) = tokio::io::duplex(64 << 10);
                        let (reply, ()) = tokio::join!(exchange(near, request), serve_http(far, router));
                        checkpoint.close();
                        reply
                    }
                    // A server may have been starting up.
                    Err(error) => exchange(connect(&config.state).await.map_err(|_| error)?, request).await,
                },
            },
            Self::Remote { address, tls } => {
                let host =
                    address.rsplit_once(':').context("the server's address needs a port, as in host:6433")?.0;
                let name = host.trim_matches(['[', ']']).to_owned().try_into()?;
                let connecting = async {
                    let socket = TcpStream::connect(address).await?;
                    socket.set_nodelay(true)?;
                    tls.connect(name, socket).await
                };
                let stream = tokio::time::timeout(Duration::from_secs(10), connecting).await;
                let stream = stream.unwrap_or_else(|late| Err(late.into()));
                exchange(
                    stream.with_context(|| format!("cannot reach the operator listener at {address}"))?,
                    request,
                )
                .await
            }
        }
    }
}

async fn connect(state: &Path) -> std::io::Result<UnixStream> {
    let (path, _folder) = socket_path(state)?;
    UnixStream::connect(path).await
}

/// Opens the state for one request only, so that a server can start at any time.
async fn offline(config: &Arc<Config>) -> Result<(Arc<Checkpoint>, Router)> {
    let mut own = Config::clone(config);
    // A command's standard output is its answer, and no collector reads it.
    own.audit.output = Output::Files;
    let checkpoint = Checkpoint::open(&own).await?;
    let routes = super::api::routes(&Desk::Offline(checkpoint.clone(), config.clone()), Routes::default());
    let operator = Operator::local(rustix::process::geteuid().as_raw());
    Ok((checkpoint, routes.router(Plane::Operator).layer(Extension(operator))))
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Full<Bytes>>,
) -> Result<(StatusCode, Bytes)> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let reply = async move {
        let response = sender.send_request(request).await?;
        hyper::Result::Ok((response.status(), response.collect().await?.to_bytes()))
    };
    let (reply, _) = tokio::join!(reply, connection);
    reply.context("the server did not answer; the action may or may not have been taken")
}

fn decode<T: DeserializeOwned>((status, body): (StatusCode, Bytes)) -> Result<T> {
    if status.is_success() {
        return serde_json::from_slice(&body)
            .context("the server's answer is not understood; is it another version?");
    }
    let reply: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    Err(match reply.get("error").and_then(|error| error.as_str()) {
        Some(error) => anyhow!("{error}"),
        None => anyhow!("{status}: {}", String::from_utf8_lossy(&body)),
    })
}
