//! Who gets in over HTTPS.

use std::sync::Arc;

use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use rustix::process::Signal;
use tokio::net::TcpStream;

use super::*;

struct Connection(SendRequest<Full<bytes::Bytes>>);

impl Connection {
    async fn open(login: &Login) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", login.port)).await.unwrap();
        let tls = tokio_rustls::TlsConnector::from(Arc::new(login.tls_config()));
        let stream = tls.connect("localhost".try_into().unwrap(), socket).await.unwrap();
        let (sender, connection) = handshake(TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    /// Calls the `query` tool, and returns the status and the body.
    async fn query(&mut self, path: &str, headers: &[(&str, &str)], sql: &str) -> (u16, String) {
        let usual = [
            ("Host", "localhost"),
            ("Content-Type", "application/json"),
            ("Accept", "application/json, text/event-stream"),
        ];
        let request = usual
            .iter()
            .chain(headers)
            .fold(hyper::Request::post(path), |request, (name, value)| request.header(*name, *value));
        let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "query", "arguments": { "sql": sql } } });
        self.0.ready().await.unwrap();
        let response = self.0.send_request(request.body(call.to_string().into()).unwrap()).await.unwrap();
        let status = response.status().as_u16();
        (status, String::from_utf8_lossy(&response.collect().await.unwrap().to_bytes()).into())
    }
}

#[track_caller]
fn assert_answer((status, body): (u16, String), expected: u16, text: &str) {
    assert!(
        status == expected && body.contains(text),
        "expected {expected} with {text:?}, got {status}: {body}"
    );
}

#[tokio::test]
async fn a_request_needs_an_agent_s_certificate() {
    let proxy = shop().await;
    proxy.cli(&["cert", "issue", "admin", "--operator"]).await.ok();
    let anonymous = Login { certificate: None, ..proxy.login("reader") };
    for (login, code) in [
        (anonymous, "certificate_missing"),
        (proxy.login("admin"), "certificate_invalid"),
        (proxy.login("stranger"), "rowgate["),
    ] {
        assert_answer(Connection::open(&login).await.query("/mcp", &[], "SELECT 1").await, 403, code);
    }
    let mut reader = Connection::open(&proxy.login("reader")).await;
    assert_answer(reader.query("/mcp/shop", &[], "SELECT 6 * 7").await, 200, "[[42]]");
    assert_answer(reader.query("/mcp/other", &[], "SELECT 1").await, 403, "source_not_granted");
    assert_answer(reader.query("/mcp", &[("Origin", "https://page.example")], "SELECT 1").await, 403, "");
    proxy.cli(&["cert", "revoke", "reader"]).await.ok();
    eventually("the connection is closed", async || reader.0.is_closed()).await;
}

#[tokio::test]
async fn each_request_on_one_connection_has_its_own_end_user_and_settings() {
    let proxy = shop().await;
    let mut bot = Connection::open(&proxy.login("bot")).await;
    let sql = "SELECT DISTINCT customer FROM orders";
    for user in ["alice", "bob"] {
        let token = format!("Bearer {}", proxy.issuer.token(user));
        assert_answer(
            bot.query("/mcp", &[("Authorization", &token)], sql).await,
            200,
            &format!("[[\"{user}\"]]"),
        );
        assert_answer(bot.query("/mcp", &[], "SET search_path = nowhere").await, 200, "SET");
        assert_answer(bot.query("/mcp", &[], sql).await, 200, "identity_missing");
    }
    assert_answer(bot.query("/mcp", &[("Authorization", "Bearer forged")], sql).await, 401, "token_invalid");
}

#[tokio::test]
async fn a_budget_of_one_connection_is_enough() {
    let policy = POLICY.replace("[agents.reader]", "[agents.reader]\nbudget.connections = 1");
    let proxy = Deployment::new(&Database::new(SCHEMA).await, &policy).serve().await;
    let mut reader = Connection::open(&proxy.login("reader")).await;
    for _ in 0..50 {
        assert_answer(reader.query("/mcp", &[], "SELECT 6 * 7").await, 200, "[[42]]");
    }
}

#[tokio::test]
async fn a_call_ends_with_its_client_but_outlasts_sigterm() {
    let mut proxy = shop().await;
    let (lock, admin) = (proxy.database.admin().await, proxy.database.admin().await);
    lock.run("BEGIN; LOCK numbers").await;
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    let until_waiting = async |count| {
        eventually("so many wait for the lock", async || admin.value(waiting).await == count).await
    };
    let login = proxy.login("reader");
    let call = async || Connection::open(&login).await.query("/mcp", &[], "SELECT max(n) FROM numbers").await;
    tokio::select! { answer = call() => panic!("{answer:?}"), () = until_waiting("1") => {} }
    until_waiting("0").await;
    assert!(!proxy.cli(&["audit", "tail"]).await.ok().contains("timeout"));

    let stop = async {
        until_waiting("1").await;
        proxy.signal(Signal::TERM);
        proxy.wait_for_log("draining").await;
        lock.run("COMMIT").await;
    };
    assert_answer(tokio::join!(call(), stop).0, 200, "[[500]]");
    assert!(proxy.wait().await.success());
}
