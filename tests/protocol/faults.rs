//! Backends and clients that go away.

use super::*;

async fn kill_backends(proxy: &Proxy) {
    let sql = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
               WHERE datname = current_database() AND application_name = 'bot'";
    assert_eq!(proxy.database.admin().await.rows(sql).await, ["t"]);
}

#[tokio::test]
async fn a_killed_backend_fails_only_what_it_held() {
    let proxy = serve("").await;
    let mut client = proxy.login("bot").raw().await;
    ask(&mut client, "BEGIN; TABLE items").await;
    kill_backends(&proxy).await;
    assert_eq!(raw::rows(&ask(&mut client, "SELECT 1; COMMIT").await), ["1"]);

    client.send(&[raw::query("SELECT nap(20)")]).await;
    napping(&proxy.database, 1).await;
    kill_backends(&proxy).await;
    failure(&client.until('Z').await).assert("08006", "upstream_lost").assert_says("administrator");

    ask(&mut client, "BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE items").await;
    kill_backends(&proxy).await;
    failure(&ask(&mut client, "SELECT 1").await).assert("08006", "upstream_lost");
    assert_eq!(raw::rows(&ask(&mut client, "ROLLBACK; SELECT 1").await), ["1"]);
}

#[tokio::test]
async fn the_pool_recovers_from_a_restart() {
    let server = Postgres::dedicated("");
    let proxy = deploy(&Database::on(&server, SCHEMA).await, "").await;
    let client = proxy.login("bot").connect().await;
    let lookup = client.prepare("SELECT name FROM items WHERE id = $1").await.unwrap();
    server.stop();
    assert_eq!(client.refusal("SELECT 1").await.sqlstate, "08006");
    server.start();
    assert_eq!(client.query_one(&lookup, &[&1]).await.unwrap().get::<_, &str>(0), "item 1");
}

#[tokio::test]
async fn a_stalled_backend_is_given_up() {
    // The shared server may be in a container, where a backend's id means another process here.
    let proxy = deploy(&Database::on(&Postgres::dedicated(""), SCHEMA).await, "").await;
    let (client, other) = (proxy.login("hasty").connect().await, proxy.login("bot").connect().await);
    let backend =
        rustix::process::Pid::from_raw(other.value("SELECT backend()").await.parse().unwrap()).unwrap();
    rustix::process::kill_process(backend, rustix::process::Signal::STOP).unwrap();
    let result = client.try_rows("SELECT 1").await;
    rustix::process::kill_process(backend, rustix::process::Signal::CONT).unwrap();
    result.unwrap_err().assert("54000", "time_limit");
    assert_ne!(other.value("SELECT backend()").await, backend.as_raw_nonzero().to_string());
}

#[tokio::test]
async fn a_client_that_vanishes_leaves_nothing_behind() {
    let proxy = serve("").await;
    let next = proxy.login("rival").database("shop.write").connect().await;
    for (sql, last) in [
        ("BEGIN; INSERT INTO log VALUES (1)", 'Z'),
        ("COPY (SELECT repeat('x', 1000), generate_series(1, 900000)) TO STDOUT", 'd'),
        ("BEGIN; SELECT 1 / 0", 'Z'),
    ] {
        let mut client = proxy.login("bot").database("shop.write").raw().await;
        client.send(&[raw::query(sql)]).await;
        client.until(last).await;
        drop(client);
        assert_eq!(next.value("SELECT count(*) FROM log").await, "0");
    }
    let mut client = proxy.login("bot").raw().await;
    client.send(&[raw::query("SELECT nap(25)")]).await;
    napping(&proxy.database, 1).await;
    drop(client);
    napping(&proxy.database, 0).await;
}
