//! What one agent may use.

use super::*;

async fn with_budget(budget: &str) -> Proxy {
    let policy = POLICY.replace("[agents.bot]", &format!("[agents.bot]\nbudget = {{ {budget} }}"));
    Deployment::new(&Database::new(SCHEMA).await, &policy).serve().await
}

#[tokio::test]
async fn connections_are_counted_until_they_close() {
    let proxy = with_budget("connections = 2").await;
    let bot = proxy.login("bot");
    let (first, _second) = (bot.connect().await, bot.connect().await);
    bot.try_connect().await.err().unwrap().assert("54000", "connection_budget");
    assert_eq!(records(&proxy, "code", "connection_budget")[0]["agent"], "bot");
    proxy.login("new-1").connect().await;
    drop(first);
    eventually("the connection is given back", async || bot.try_connect().await.is_ok()).await;
}

#[tokio::test]
async fn statements_are_counted_across_connections() {
    let proxy = with_budget("statements_per_minute = 3").await;
    for _ in 0..3 {
        proxy.login("bot").connect().await.run(STANDARD_ONLY).await;
    }
    let client = proxy.login("bot").connect().await;
    for _ in 0..5 {
        client.refusal(STANDARD_ONLY).await.assert("54000", "statement_budget").assert_says("try again in");
    }
    proxy.login("new-1").connect().await.run("SELECT 1").await;
    assert_eq!(command(&proxy, "agent list --json").await.json()[0]["strikes"], 0);
}

#[tokio::test]
async fn no_more_rows_leave_than_the_budget_holds() {
    let proxy = with_budget("rows_per_hour = 25").await;
    let mut raw = proxy.login("bot").raw().await;
    let mut replies = Vec::new();
    for _ in 0..6 {
        replies.extend(raw.exchange(&[raw::query("SELECT * FROM products")]).await);
    }
    let tags = raw::tags(&replies);
    assert_eq!(tags.matches('C').count(), 2, "{tags}");
    assert!(tags.matches('D').count() <= 25, "{tags}");
    assert_eq!(replies[replies.len() - 2].failure().sqlstate, "54000");
}

#[tokio::test]
async fn a_pipeline_does_not_multiply_the_row_budget() {
    let proxy = with_budget("rows_per_hour = 25").await;
    let mut raw = proxy.login("bot").raw().await;
    let mut pipeline = vec![raw::parse("", "SELECT * FROM products", &[])];
    pipeline.extend((0..10).flat_map(|_| [raw::bind("", "", &[]), raw::execute("", 0)]));
    pipeline.push(raw::sync());
    let tags = raw::tags(&raw.exchange(&pipeline).await);
    assert!((20..=25).contains(&tags.matches('D').count()), "{tags}");
}
