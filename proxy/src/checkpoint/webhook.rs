//! Telling another system that a request is waiting.

use std::time::Duration;

use serde_json::json;
use tokio::sync::Semaphore;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::state::Approval;

const ATTEMPTS: u32 = 3;

/// A slow receiver must not take the threads that the audit trail needs.
static SENDERS: Semaphore = Semaphore::const_new(4);

/// Posts in the background. A request stays listed whether or not this gets through.
pub fn announce(url: String, approval: &Approval) {
    let id = approval.id.clone();
    // `text` is what chat services show. It holds nothing that an agent or an end user chose.
    let text = format!("A write is waiting for approval: rowgate approval show {id}");
    let body =
        json!({ "v": 1, "event": "approval_requested", "text": text, "approval": approval }).to_string();
    tokio::spawn(async move {
        for attempt in 1..=ATTEMPTS {
            let (url, body, turn) = (url.clone(), body.clone(), SENDERS.acquire().await);
            let posted = tokio::task::spawn_blocking(move || post(&url, &body)).await;
            drop(turn);
            let Ok(Err(error)) = posted else { return };
            tracing::warn!(approval = id, attempt, error = describe(&error), "the approval webhook failed");
            tokio::time::sleep(Duration::from_secs(1 << attempt)).await;
        }
    });
}

fn post(url: &str, body: &str) -> Result<(), ureq::Error> {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots = RootCerts::from(roots.iter().map(|root| Certificate::from_der(root).to_owned()));
    let config = ureq::Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(roots).build())
        .timeout_global(Some(Duration::from_secs(10)))
        .max_redirects(0);
    config.build().new_agent().post(url).content_type("application/json").send(body).map(drop)
}

/// A webhook's URL is often its secret, and some errors quote it.
fn describe(error: &ureq::Error) -> String {
    match error {
        ureq::Error::StatusCode(_)
        | ureq::Error::Io(_)
        | ureq::Error::Timeout(_)
        | ureq::Error::HostNotFound
        | ureq::Error::Rustls(_) => error.to_string(),
        _ => "the URL or the reply is not valid HTTP".into(),
    }
}
