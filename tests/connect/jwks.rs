//! Issuers that publish their keys.

use std::sync::Arc;

use axum::http::StatusCode;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::*;

struct Key(&'static str, EncodingKey);

impl Key {
    fn new(id: &'static str) -> Self {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        Self(id, EncodingKey::from_ec_der(pair.serialized_der()))
    }

    fn public(&self) -> Value {
        let mut jwk = Jwk::from_encoding_key(&self.1, Algorithm::ES256).unwrap();
        jwk.common.key_id = Some(self.0.into());
        json!(jwk)
    }

    fn login(&self, proxy: &Proxy) -> Login {
        let header = Header { kid: Some(self.0.into()), ..Header::new(Algorithm::ES256) };
        proxy.login("app").password(&jsonwebtoken::encode(&header, &tokens::claims("bob"), &self.1).unwrap())
    }
}

/// With no keys, it is down.
#[derive(Default)]
struct Endpoint {
    keys: Vec<Value>,
    requests: usize,
}

async fn serve(settings: &str, keys: Vec<Value>) -> (Proxy, Arc<Mutex<Endpoint>>) {
    let endpoint = Arc::new(Mutex::new(Endpoint { keys, requests: 0 }));
    let shared = endpoint.clone();
    let router = axum::Router::new().fallback(async move || {
        let mut endpoint = shared.lock();
        endpoint.requests += 1;
        let status = if endpoint.keys.is_empty() { StatusCode::BAD_GATEWAY } else { StatusCode::OK };
        (status, axum::Json(json!({ "keys": endpoint.keys })))
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let settings =
        format!("[issuers.app]\njwks_url = 'http://{}/jwks'\n{settings}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    (deployment().await.without("issuers.app.public_key").config(&settings).serve().await, endpoint)
}

#[tokio::test]
async fn a_new_key_works_at_once_and_takes_the_old_one_s_place() {
    let (old, new) = (Key::new("old"), Key::new("new"));
    let (proxy, endpoint) = serve("", vec![json!({ "kty": "future" }), old.public()]).await;
    let cached = old.login(&proxy);
    assert_eq!(cached.connect().await.rows(NOTES).await, ["from bob"]);
    endpoint.lock().keys = vec![new.public()];
    assert_eq!(new.login(&proxy).connect().await.rows(NOTES).await, ["from bob"]);
    refusal(&cached).await.assert("28000", "token_invalid");
}

#[tokio::test]
async fn a_withdrawn_key_stops_working_by_itself() {
    let (old, new) = (Key::new("old"), Key::new("new"));
    let (proxy, endpoint) = serve("jwks_refresh = '100ms'", vec![old.public(), new.public()]).await;
    let login = old.login(&proxy);
    login.connect().await;
    endpoint.lock().keys = vec![new.public()];
    eventually("the key is dropped", async || login.try_connect().await.is_err()).await;
}

#[tokio::test]
async fn an_outage_stops_only_tokens_of_unknown_keys() {
    let key = Key::new("key");
    let (proxy, endpoint) = serve("", Vec::new()).await;
    refusal(&key.login(&proxy)).await.assert("28000", "issuer_unavailable");
    assert_eq!(proxy.login("bot").connect().await.rows(NOTES).await, ["from alice"]);
    endpoint.lock().keys = vec![key.public()];
    key.login(&proxy).connect().await;

    *endpoint.lock() = Endpoint::default();
    let unknown = Key::new("unknown").login(&proxy);
    for failure in futures_util::future::join_all((0..40).map(|_| refusal(&unknown))).await {
        failure.assert("28000", "issuer_unavailable");
    }
    assert!(endpoint.lock().requests < 10, "each token made a request of its own");
    assert_eq!(key.login(&proxy).connect().await.rows(NOTES).await, ["from bob"]);
}

#[tokio::test]
async fn keys_come_over_https_only_from_a_trusted_server() {
    use rustls::pki_types::pem::PemObject;
    let (key, deployment) = (Key::new("key"), deployment().await.without("issuers.app.public_key"));
    let chain = vec![PemObject::from_pem_file(deployment.path("certs/server.crt")).unwrap()];
    let config =
        rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, PemObject::from_pem_file(deployment.path("certs/server.key")).unwrap());
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    deployment.config(&format!("issuers.app.jwks_url = 'https://{}/'", listener.local_addr().unwrap()));
    let keys = axum::Json(json!({ "keys": [key.public()] }));
    let service = TowerToHyperService::new(axum::Router::new().fallback(async move || keys));
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let Ok(stream) = acceptor.accept(socket).await else { continue };
            tokio::spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(TokioIo::new(stream), service.clone()),
            );
        }
    });
    let proxy = deployment.serve().await;
    refusal(&key.login(&proxy)).await.assert("28000", "issuer_unavailable");
    proxy.config("issuers.app.jwks_ca = 'certs/ca.crt'");
    proxy.wait_for_log("reloaded").await;
    assert_eq!(key.login(&proxy).connect().await.rows(NOTES).await, ["from bob"]);
}
