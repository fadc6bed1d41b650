//! Secrets, tokens, SQL text, values and rows stay out of logs, metrics, the trail and the state.

use serde_json::json;

use super::secrets::set_secret;
use super::*;

const MARKER: &str = "zqmarker";

#[tokio::test]
async fn no_marker_is_kept_or_logged_with_embedded_state() {
    plant_and_search(false).await;
}

#[tokio::test]
async fn no_marker_is_kept_or_logged_with_shared_state() {
    plant_and_search(true).await;
}

async fn plant_and_search(shared: bool) {
    let database = Database::new(&format!("{SCHEMA} UPDATE products SET name = 'zqmarker_row'")).await;
    let (health, url) = (free_port(), |login: &str| database.url(&format!("{login}:zqmarker_password")));
    let deployment = Deployment::new(&database, POLICY).env("ROWGATE_LOG", "trace").env("RUST_LOG", "trace");
    deployment.without("sources.shop.url").config(&format!(
        "health_listen = '127.0.0.1:{health}'
         approvals.webhook = 'http://127.0.0.1:{health}/zqmarker_hook'
         sources.shop = {{ url_secret = 'shop', write_url = '{}' }}",
        url("writer")
    ));
    if shared {
        deployment.config(&format!("state_url = '{}'", url("writer")));
    }
    assert!(set_secret(&deployment, &["shop"], &url("reader")).await.status.success());
    let proxy = deployment.serve().await;

    let token = proxy.issuer.sign(json!({ "sub": "alice", "note": "zqmarker_claim" }));
    let client = proxy.login("helpdesk").password(&token).database("shop.write").connect().await;
    assert_eq!(
        client.value("SELECT name AS zqmarker_alias FROM products WHERE id = 1").await,
        "zqmarker_row"
    );
    client.query("SELECT * FROM products WHERE name = $1", &[&"zqmarker_parameter"]).await.unwrap();
    let pending = "UPDATE accounts /* zqmarker_comment */ SET note = $1 || 'zqmarker_text'";
    let id = request_id(&client.execute(pending, &[&"zqmarker_pending"]).await.unwrap_err().into());
    assert!(proxy.cli(&["approval", "show", &id]).await.ok().contains("zqmarker_pending"));
    for sql in [
        "SELECT 'zqmarker_literal' FROM orders WHERE status = 'zqmarker_lifted'",
        "SELECT name::int FROM products",
        "SELECT * FROM zqmarker_table",
        "SELECT zqmarker_column FROM orders",
        "SELECT zqmarker_function()",
        "zqmarker_syntax",
        "COPY products TO STDOUT",
        "PREPARE zqmarker_name AS SELECT 1",
        "SET application_name = 'zqmarker_application'",
        "SET zqmarker.setting = 'zqmarker_value'",
        "SET rowgate.event = 'zqmarker_event'",
        "INSERT INTO memories (id, fact) VALUES (1, 'zqmarker_fact'), (1, 'zqmarker_duplicate')",
        "INSERT INTO memories (fact) VALUES ('zqmarker_fact')",
        "BEGIN; SET LOCAL rowgate.token = 'zqmarker_token'",
        "ROLLBACK",
        "SELECT 'zqmarker_trip' FROM payroll",
    ] {
        let _ = client.try_rows(sql).await;
    }
    let mut misnamed = proxy.login("bot");
    misnamed.name = "zqmarker_user".into();
    for login in [
        proxy.login("helpdesk").password("zqmarker_token"),
        proxy.login("bot").database("zqmarker_db"),
        misnamed,
    ] {
        login.try_connect().await.err().unwrap();
    }
    command(&proxy, "agent quarantine helpdesk --hold-since 1h").await.ok();
    assert_eq!(command(&proxy, "held release --event zqmarker_event").await.ok(), "released 1 row\n");
    proxy.write("rowgate.toml", &proxy.read("rowgate.toml").replace("write_url", "write_uri"));
    for line in ["reload failed", "the approval webhook failed", "\"level\":\"DEBUG\""] {
        proxy.wait_for_log(line).await;
    }

    let metrics = http::plain(health, "GET /metrics", &[]).await.body;
    let dump = "SELECT schema_to_xml('rowgate_state', true, false, '')";
    let dump = if shared { database.admin().await.value(dump).await } else { String::new() };
    assert!(
        metrics.contains("rowgate_statements_total")
            && state_holds(&proxy, &id)
            && dump.contains(&id) == shared
    );
    // Binary values are handled in hex.
    for secret in [MARKER, &hex::encode(MARKER)].into_iter().chain(token.split('.').skip(1)) {
        for (place, text) in [("log", &proxy.log()), ("metrics", &metrics), ("shared state", &dump)] {
            assert_eq!(text.lines().find(|line| line.contains(secret)), None, "in the {place}");
        }
        assert!(!state_holds(&proxy, secret), "{secret} is in the state folder");
    }
    assert!(
        proxy.log().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()),
        "every line is JSON"
    );
}
