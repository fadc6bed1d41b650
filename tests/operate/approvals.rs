//! Writes that need an operator's yes.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

pub const CREDIT: &str = "UPDATE accounts SET balance = balance + 5 WHERE id = 1";

async fn writer(proxy: &Deployment, user: &str) -> Client {
    proxy.login("helpdesk").user(user).database("shop.write").connect().await
}

pub async fn balance(proxy: &Deployment) -> String {
    proxy.database.admin().await.value("SELECT sum(balance) FROM accounts").await
}

/// How many of the clients get their write through, when all try at once.
pub async fn race(clients: &[Client]) -> usize {
    let outcomes = futures_util::future::join_all(clients.iter().map(|client| client.try_rows(CREDIT))).await;
    let refusals = outcomes.into_iter().filter_map(Result::err).map(|refusal| request_id(&refusal));
    clients.len() - refusals.count()
}

#[tokio::test]
async fn a_yes_serves_one_principal_one_statement_and_one_use() {
    let mut proxy = shop().await.serve().await;
    let alice = writer(&proxy, "alice").await;
    let id = request_id(&alice.refusal(CREDIT).await);
    assert_eq!(request_id(&alice.refusal(CREDIT).await), id, "a retry files no second request");
    proxy.database.run("BEGIN; LOCK accounts NOWAIT; COMMIT").await;
    assert!(proxy.cli(&["approval", "show", &id]).await.ok().contains(CREDIT));
    proxy.cli(&["approval", "approve", &id]).await.ok();
    assert!(proxy.cli(&["approval", "show", &id, "--json"]).await.json()["statement"].is_null());

    proxy.kill().await;
    let proxy = proxy.serve().await;
    let token = proxy.issuer.sign(serde_json::json!({ "sub": "alice", "tenant": "other" }));
    let write_lane = |login: Login| login.database("shop.write");
    for other in
        [proxy.login("helpdesk").user("bob"), proxy.login("bot"), proxy.login("helpdesk").password(&token)]
    {
        assert_ne!(request_id(&write_lane(other).connect().await.refusal(CREDIT).await), id);
    }
    let token = proxy.issuer.sign(serde_json::json!({ "sub": "alice", "jti": "a later token" }));
    let alice = write_lane(proxy.login("helpdesk").password(&token)).connect().await;
    for changed in [CREDIT.replace('5', "6"), CREDIT.replace("id = 1", "id = 2")] {
        assert_ne!(request_id(&alice.refusal(&changed).await), id);
    }
    assert_eq!(balance(&proxy).await, "0");

    alice.run(CREDIT).await;
    assert_ne!(request_id(&alice.refusal(CREDIT).await), id);
    assert!(proxy.cli(&["approval", "approve", &id]).await.failed().contains("already used"));
    assert_eq!(balance(&proxy).await, "5");
    let story = proxy.cli(&["audit", "why", &id]).await.ok();
    assert!(
        ["approval_requested", "approve ", "approval_used"].iter().all(|step| story.contains(step)),
        "{story}"
    );
}

#[tokio::test]
async fn bound_values_are_shown_and_must_be_repeated() {
    let proxy = shop().await.serve().await;
    let alice = writer(&proxy, "alice").await;
    let update = alice.prepare("UPDATE accounts SET balance = $1, note = $2 WHERE id = 1").await.unwrap();
    let run = async |amount: i32, note: Option<&str>| {
        alice.execute(&update, &[&amount, &note]).await.map_err(Failure::from)
    };
    let id = request_id(&run(70, None).await.unwrap_err());
    let shown = proxy.cli(&["approval", "show", &id]).await.ok();
    assert!(shown.contains("$1 = '70'") && shown.contains("$2 = NULL"), "{shown}");

    proxy.cli(&["approval", "approve", &id]).await.ok();
    request_id(&run(71, None).await.unwrap_err());
    request_id(&run(70, Some("")).await.unwrap_err());
    assert_eq!(run(70, None).await.unwrap(), 1);
    request_id(&run(70, None).await.unwrap_err());
}

#[tokio::test]
async fn binary_values_of_any_type_are_shown_as_postgres_reads_them() {
    let proxy = shop().await.serve().await;
    let update = "UPDATE accounts SET note = $1::timestamptz::text WHERE id = ANY($2) AND note <> 'x' AND $3";
    let day = std::time::UNIX_EPOCH + std::time::Duration::from_secs(86_400);
    let alice = writer(&proxy, "alice").await;
    alice.run("SET TimeZone = 'Asia/Tokyo'").await;
    let id = request_id(&alice.execute(update, &[&day, &vec![1, 2], &true]).await.unwrap_err().into());
    let shown = proxy.cli(&["approval", "show", &id, "--json"]).await.json();
    assert_eq!(shown["statement"]["parameters"], serde_json::json!(["1970-01-02 09:00:00+09", "{1,2}", "t"]));
}

#[tokio::test]
async fn of_racing_retries_one_wins() {
    let proxy = shop().await.serve().await;
    let clients = futures_util::future::join_all((0..8).map(|_| writer(&proxy, "alice"))).await;
    assert_eq!(race(&clients).await, 0);
    for _ in 0..3 {
        let pending = command(&proxy, "approval list --json").await.json();
        assert_eq!(pending.as_array().unwrap().len(), 1);
        proxy.cli(&["approval", "approve", pending[0]["id"].as_str().unwrap()]).await.ok();
        assert_eq!(race(&clients).await, 1);
    }
    assert_eq!(balance(&proxy).await, "15");
}

#[tokio::test]
async fn a_no_is_final_and_can_take_back_a_yes() {
    let proxy = shop().await.serve().await;
    let alice = writer(&proxy, "alice").await;
    let id = request_id(&alice.refusal(CREDIT).await);
    proxy.cli(&["approval", "approve", &id]).await.ok();
    proxy.cli(&["approval", "deny", &id]).await.ok();
    alice.refusal(CREDIT).await.assert("42501", "approval_denied");
    assert!(proxy.cli(&["approval", "approve", &id]).await.failed().contains("already denied"));
    assert_eq!(balance(&proxy).await, "0");
}

#[tokio::test]
async fn a_yes_expires() {
    let mut proxy = shop().await.serve().await;
    let id = request_id(&writer(&proxy, "alice").await.refusal(CREDIT).await);
    proxy.kill().await;
    proxy.config("approvals.expire = '1ms'").cli(&["approval", "approve", &id]).await.ok();
    let proxy = proxy.config("approvals.expire = '1h'").serve().await;
    assert_ne!(request_id(&writer(&proxy, "alice").await.refusal(CREDIT).await), id);
    assert_eq!(proxy.cli(&["approval", "show", &id, "--json"]).await.json()["status"], "expired");
}

#[tokio::test]
async fn one_caller_cannot_flood_the_queue() {
    let proxy = shop().await.serve().await;
    let mallory = writer(&proxy, "mallory").await;
    let large = format!("UPDATE accounts SET note = '{}'", "x".repeat(1 << 20));
    assert_eq!(mallory.refusal(&large).await.sqlstate, "54000");
    for amount in 0..100 {
        request_id(&mallory.refusal(&format!("UPDATE accounts SET balance = {amount}")).await);
    }
    mallory.refusal(CREDIT).await.assert("54000", "approval_limit");
    request_id(&writer(&proxy, "alice").await.refusal(CREDIT).await);
}

#[tokio::test]
async fn the_webhook_hears_of_a_request_but_not_of_its_statement() {
    let receiver = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = format!("approvals.webhook = 'http://{}/hook'", receiver.local_addr().unwrap());
    let proxy = shop().await.config(&config).env("NO_PROXY", "127.0.0.1").serve().await;
    let id = request_id(&writer(&proxy, "alice").await.refusal(CREDIT).await);

    let mut request = Vec::new();
    let receive = async {
        let (mut stream, _) = receiver.accept().await.unwrap();
        while !request.ends_with(b"}}") {
            assert!(stream.read_buf(&mut request).await.unwrap() > 0);
        }
        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), receive).await.unwrap();
    let request = String::from_utf8(request).unwrap();
    assert!(request.starts_with("POST /hook ") && !request.contains("balance"), "{request}");
    let body: Value = serde_json::from_str(request.split_once("\r\n\r\n").unwrap().1).unwrap();
    assert_eq!([&body["approval"]["id"], &body["approval"]["end_user"]], [&id, "alice"]);
}
