//! The end user of a transaction.

use serde_json::json;

use super::*;

fn set_token(token: &str) -> String {
    format!("SET LOCAL rowgate.token = '{token}'")
}

#[tokio::test]
async fn a_token_lasts_for_its_transaction() {
    let proxy = serve("").await;
    let client = proxy.login("helper").password("-").connect().await;
    let notes = client.prepare("SELECT body FROM notes").await.unwrap();
    for (user, body, end) in
        [("alice", "a", "COMMIT"), ("bob", "b", "ROLLBACK"), ("alice", "a", "COMMIT AND CHAIN")]
    {
        client.run("BEGIN").await;
        client
            .execute("SELECT set_config('rowgate.token', $1, true)", &[&proxy.issuer.token(user)])
            .await
            .unwrap();
        assert_eq!(client.query_one(&notes, &[]).await.unwrap().get::<_, &str>(0), body);
        client.run(end).await;
        Failure::from(client.query(&notes, &[]).await.unwrap_err()).assert("28000", "identity_missing");
        client.run("ROLLBACK").await;
    }
    let alice = set_token(&proxy.issuer.token("alice"));
    assert_eq!(client.value(&format!("{alice}; SELECT body FROM notes")).await, "a");
    client.refusal("SELECT body FROM notes").await.assert("28000", "identity_missing");
    assert_eq!(client.refusal(&format!("{}; SELECT 1", set_token("forged"))).await.sqlstate, "28000");
}

#[tokio::test]
async fn the_end_user_is_frozen_by_the_first_statement() {
    let proxy = serve("").await;
    let (alice, bob) = (set_token(&proxy.issuer.token("alice")), set_token(&proxy.issuer.token("bob")));
    let client = proxy.login("helper").password("-").connect().await;
    client.run(&format!("BEGIN; SAVEPOINT a; {alice}; SELECT now() FROM notes")).await;
    client.refusal(&bob).await.assert("28000", "identity_frozen");
    assert_eq!(client.value("ROLLBACK TO a; RESET ALL; SELECT body FROM notes").await, "a");
    client.run("COMMIT").await;

    let own = proxy.login("helper").user("alice").connect().await;
    own.refusal(&format!("{bob}; SELECT 1")).await.assert("28000", "identity_frozen");
}

#[tokio::test]
async fn a_held_cursor_is_not_the_next_end_users() {
    let proxy = serve("").await;
    let (alice, bob) = (set_token(&proxy.issuer.token("alice")), set_token(&proxy.issuer.token("bob")));
    let client = proxy.login("helper").password("-").connect().await;
    client.run(&format!("{alice}; DECLARE c CURSOR WITH HOLD FOR SELECT body FROM notes")).await;
    client.refusal(&format!("{bob}; FETCH ALL FROM c")).await.assert("42501", "cursor_outdated");
    client.refusal("FETCH ALL FROM c").await.assert("42501", "cursor_outdated");
    assert_eq!(client.value(&format!("{alice}; FETCH ALL FROM c")).await, "a");
}

#[tokio::test]
async fn expiry_is_checked_at_each_transaction() {
    let proxy = serve("").await;
    let expires = jsonwebtoken::get_current_timestamp() + 3;
    let claims = json!({ "sub": "alice", "iss": "https://app.example", "aud": "rowgate", "exp": expires });
    let login = proxy.login("helper").password(&proxy.issuer.sign(claims));
    let (idle, open) = (login.connect().await, login.connect().await);
    open.run("BEGIN; TABLE notes").await;
    eventually("the token expires", async || idle.try_rows("TABLE notes").await.is_err()).await;
    idle.refusal("TABLE notes").await.assert("28000", "token_expired");
    assert_eq!(open.value("SELECT body FROM notes").await, "a");
    open.refusal("COMMIT; TABLE notes").await.assert("28000", "token_expired");
}

#[tokio::test]
async fn a_quarantine_stops_open_cursors_prepared_statements_and_commits() {
    let proxy = serve("").await;
    let (reader, idle) = (proxy.login("bot").connect().await, proxy.login("bot").connect().await);
    let writer = proxy.login("bot").database("shop.write").connect().await;
    let prepared = idle.prepare("TABLE items").await.unwrap();
    reader.run("BEGIN; DECLARE c CURSOR FOR TABLE items; FETCH 1 FROM c").await;
    writer.run("BEGIN; INSERT INTO log VALUES (1)").await;
    proxy.cli(&["agent", "quarantine", "bot"]).await.ok();

    reader.refusal("FETCH 1 FROM c").await.assert("42501", "cursor_outdated");
    assert_eq!(Failure::from(idle.query(&prepared, &[]).await.unwrap_err()).sqlstate, "42501");
    writer.refusal("COMMIT").await.assert("42501", "tier_lowered");
    assert_eq!(proxy.database.admin().await.value("SELECT count(*) FROM log").await, "0");
}
