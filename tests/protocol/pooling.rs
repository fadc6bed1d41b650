//! Who holds a connection, and for how long. The pool has just one.

use super::*;

#[tokio::test]
async fn an_idle_read_transaction_holds_no_connection() {
    let proxy = serve("pool = { wait_timeout = '2s', contended_idle_timeout = '1h' }").await;
    let (agent, other) =
        (proxy.login("helper").password("-").connect().await, proxy.login("bot").connect().await);
    let token = proxy.issuer.token("alice");
    for step in [
        "BEGIN",
        &format!("SET LOCAL rowgate.token = '{token}'"),
        "TABLE notes",
        "SAVEPOINT a",
        "TABLE notes",
    ] {
        agent.run(step).await;
        assert_eq!(other.value("SELECT upstream('app.end_user')").await, "", "after {step}");
    }
    agent.refusal("SELECT 1 / 0").await;
    other.run("SELECT 1").await;
    assert_eq!(agent.rows("ROLLBACK TO a; SELECT body FROM notes").await, ["a"]);
}

#[tokio::test]
async fn a_transaction_that_could_tell_keeps_its_connection() {
    let proxy = serve("").await;
    let client = proxy.login("bot").connect().await;
    let first = client.value("BEGIN; SELECT now()").await;
    assert_eq!(client.value("SELECT now()").await, first);
    client.run("COMMIT; BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE log").await;
    proxy.database.run("INSERT INTO log VALUES (1)").await;
    assert_eq!(client.value("SELECT count(*) FROM log").await, "0");
    assert_eq!(client.value("COMMIT; SELECT count(*) FROM log").await, "1");
}

#[tokio::test]
async fn an_idle_holder_gives_way_and_is_told() {
    let proxy = serve("pool.contended_idle_timeout = '50ms'").await;
    let (holder, other) = (proxy.login("bot").connect().await, proxy.login("rival").connect().await);
    holder.run("BEGIN; DECLARE c CURSOR FOR TABLE items; SAVEPOINT a").await;
    assert_eq!(other.value("SELECT 1").await, "1");
    holder.refusal("FETCH 1 FROM c").await.assert("25P03", "idle_transaction");
    holder.refusal("ROLLBACK TO a").await.assert("08006", "upstream_lost");
    holder.run("ROLLBACK; DECLARE c CURSOR WITH HOLD FOR TABLE items").await;
    assert_eq!(other.value("SELECT 1").await, "1");
    holder.refusal("FETCH 1 FROM c").await.assert("25P03", "idle_transaction");
    assert_eq!(holder.value("SELECT 2").await, "2");
}

#[tokio::test]
async fn waiting_for_a_connection_has_an_end() {
    let proxy = serve("pool.wait_timeout = '100ms'").await;
    let (holder, other) = (proxy.login("bot").connect().await, proxy.login("bot").connect().await);
    holder.run("BEGIN; SELECT now()").await;
    other.refusal("SELECT 1").await.assert("53300", "pool_busy");
    holder.run("COMMIT").await;
    assert_eq!(other.value("SELECT 1").await, "1");
}

#[tokio::test]
async fn nothing_that_a_function_leaves_reaches_the_next_client() {
    let proxy = serve("").await;
    for (database, sql) in
        [("shop", "SELECT litter()"), ("shop.write", "INSERT INTO log SELECT length(litter())")]
    {
        let (first, next) = (proxy.login("bot").database(database), proxy.login("rival").database(database));
        let (first, next) = (first.connect().await, next.connect().await);
        let backend = first.value("SELECT backend()").await;
        first.run(sql).await;
        let seen =
            next.rows("SELECT backend(), upstream('work_mem'), upstream('transaction_read_only')").await;
        assert_eq!(seen, [format!("{backend}|4MB|on")]);
        let locks = format!("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = {backend}");
        assert_eq!(proxy.database.admin().await.value(&locks).await, "0");
    }
}

#[tokio::test]
async fn postgres_sees_the_agents_name() {
    let proxy = serve("").await;
    let admin = proxy.database.admin().await;
    for agent in ["bot", "rival"] {
        let client = proxy.login(agent).connect().await;
        client.run("SET application_name = 'mine'").await;
        let seen = client.try_rows("SELECT backend(), upstream('application_name')").await.unwrap().remove(0);
        assert_eq!(seen[1], agent);
        let idle = format!("SELECT application_name FROM pg_stat_activity WHERE pid = {}", seen[0]);
        assert_eq!(admin.value(&idle).await, agent);
    }
}
