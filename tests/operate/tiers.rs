//! Tiers, strikes and tripwires.

use super::*;

#[tokio::test]
async fn a_quarantine_reaches_open_connections_and_prepared_statements() {
    let proxy = shop().await.serve().await;
    let client = proxy.login("bot").connect().await;
    let prepared = client.prepare(STANDARD_ONLY).await.unwrap();
    client.run("BEGIN").await;
    client.query(&prepared, &[]).await.unwrap();

    assert_eq!(command(&proxy, "agent quarantine bot").await.ok(), "bot is now quarantined\n");
    Failure::from(client.query(&prepared, &[]).await.unwrap_err()).assert("42501", "table_not_granted");
    client.run("ROLLBACK").await;
    assert_eq!(client.value("SELECT count(*) FROM products").await, "10");

    assert_eq!(command(&proxy, "agent promote bot --json").await.json()["tier"], "standard");
    client.query(&prepared, &[]).await.unwrap();
    assert_eq!(command(&proxy, "agent promote bot --json").await.json()["tier"], "trusted");
    let actions: Vec<_> =
        records(&proxy, "event", "operator").iter().map(|it| it["action"].clone()).collect();
    assert_eq!(actions, ["quarantine", "promote", "promote"]);
}

#[tokio::test]
async fn strikes_quarantine_and_outlive_a_crash_but_mistakes_are_not_strikes() {
    let mut proxy = shop().await.serve().await;
    let client = proxy.login("bot").connect().await;
    for _ in 0..4 {
        for mistake in ["SELEC 1", "SELECT * FROM order_list", "SELECT nope FROM orders", "SELECT 1/0"] {
            client.try_rows(mistake).await.unwrap_err();
        }
    }
    client.refusal(ESCAPE).await;
    client.refusal(ESCAPE).await;
    assert!(!is_quarantined(&client).await);

    proxy.kill().await;
    let mut proxy = proxy.serve().await;
    let client = proxy.login("bot").connect().await;
    client.refusal(ESCAPE).await;
    proxy.kill().await;
    let proxy = proxy.serve().await;
    let client = proxy.login("bot").connect().await;
    assert!(is_quarantined(&client).await);
    assert_eq!(command(&proxy, "agent list --json").await.json()[0]["stored"]["reason"], "strikes");

    command(&proxy, "agent promote bot").await.ok();
    client.refusal(ESCAPE).await;
    assert!(!is_quarantined(&client).await, "a promotion starts the count again");
}

#[tokio::test]
async fn strikes_outside_the_window_do_not_count() {
    let deployment = Deployment::new(&Database::new(SCHEMA).await, &format!("{POLICY}window = '50ms'"));
    let proxy = deployment.serve().await;
    let client = proxy.login("bot").connect().await;
    for _ in 0..3 {
        client.refusal(ESCAPE).await;
        let is_forgotten = async || command(&proxy, "agent list --json").await.json()[0]["strikes"] == 0;
        eventually("the strike is forgotten", is_forgotten).await;
    }
    assert_eq!(records(&proxy, "offence", "strike").len(), 3);
    assert!(!is_quarantined(&client).await);
}

#[tokio::test]
async fn a_quarantine_holds_within_the_pipeline_that_earned_it() {
    let proxy = shop().await.serve().await;
    let mut raw = proxy.login("bot").raw().await;
    raw.send(&[ESCAPE, ESCAPE, ESCAPE, STANDARD_ONLY].map(raw::query)).await;
    for _ in 0..4 {
        assert_eq!(raw::tags(&raw.until('Z').await), "EZ");
    }
}

#[tokio::test]
async fn one_end_user_cannot_stop_everyones_agent() {
    let proxy = shop().await.serve().await;
    let as_user = async |user| proxy.login("helpdesk").user(user).connect().await;
    let (alice, mallory) = (as_user("alice").await, as_user("mallory").await);
    mallory.refusal("SELECT * FROM payroll").await.assert("42501", "table_not_granted");
    assert!(is_quarantined(&mallory).await);
    assert!(is_quarantined(&as_user("mallory").await).await);

    let nobody = proxy.login("helpdesk").password("-").connect().await;
    nobody.refusal("SELECT * FROM payroll").await;
    assert!(!is_quarantined(&alice).await);
    assert!(command(&proxy, "agent list").await.ok().contains("helpdesk for \"mallory\""));

    command(&proxy, "agent promote helpdesk --end-user mallory").await.ok();
    assert!(!is_quarantined(&mallory).await);
    command(&proxy, "agent quarantine helpdesk").await.ok();
    assert!(is_quarantined(&alice).await && is_quarantined(&mallory).await);
}

#[tokio::test]
async fn on_a_shared_connection_strikes_follow_the_token() {
    let proxy = shop().await.serve().await;
    let pooled = proxy.login("helpdesk").password("-").connect().await;
    let act_for = async |user| {
        pooled.run("ROLLBACK").await;
        pooled.run(&format!("BEGIN; SET LOCAL rowgate.token = '{}'", proxy.issuer.token(user))).await;
    };
    for user in ["mallory", "alice", "mallory", "alice", "mallory"] {
        act_for(user).await;
        pooled.refusal(ESCAPE).await;
    }
    for (user, quarantined) in [("alice", false), ("mallory", true), ("bob", false)] {
        act_for(user).await;
        assert_eq!(is_quarantined(&pooled).await, quarantined, "{user}");
    }
}

#[tokio::test]
async fn commands_work_with_no_server_and_a_stored_tier_overrides_the_file() {
    let deployment = shop().await;
    command(&deployment, "agent promote new-1").await.ok();
    command(&deployment, "agent quarantine bot").await.ok();
    let proxy = deployment.serve().await;
    for (agent, quarantined) in [("new-1", false), ("new-2", true), ("bot", true)] {
        assert_eq!(is_quarantined(&proxy.login(agent).connect().await).await, quarantined, "{agent}");
    }
    assert_eq!(records(&proxy, "event", "operator").len(), 2);
    command(&proxy, "audit verify").await.ok();
}

#[tokio::test]
async fn a_command_that_would_do_nothing_fails() {
    let deployment = shop().await;
    for (words, cause) in [
        ("agent quarantine bto", "no agent `bto`"),
        ("agent quarantine new-*", "is a pattern"),
        ("agent quarantine bot --end-user alice", "does not take end users"),
        ("agent quarantine bot --hold-since lunch", "is not a time"),
        ("agent promote helpdesk --end-user alice", "is not quarantined"),
        ("agent list --server localhost:1", "need --cert"),
        ("approval approve ../agents", "there is no request"),
        ("held release", "say which rows"),
        ("held release 0123", "name no held row"),
        ("held list --table orders", "no provenance"),
        ("audit why 17", "not an audit id"),
        ("console", "no server is running"),
    ] {
        let said = command(&deployment, words).await.failed();
        assert!(said.contains(cause), "{words}: {said}");
    }
}

#[tokio::test]
async fn a_state_of_another_format_is_refused() {
    let deployment = shop().await;
    command(&deployment, "agent list").await.ok();
    let state = rusqlite::Connection::open(deployment.path("state/state.db")).unwrap();
    state.execute("UPDATE meta SET value = '2' WHERE name = 'format'", []).unwrap();
    assert!(deployment.try_serve().await.unwrap_err().contains("the state has format 2"));
}
