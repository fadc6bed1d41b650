//! Settings belong to one client.

use super::*;

#[tokio::test]
async fn one_clients_settings_never_reach_another() {
    let proxy = serve("").await;
    let (first, second) = (proxy.login("bot").connect().await, proxy.login("bot").connect().await);
    let probe = "SELECT name, '2020-01-02 03:00+00'::timestamptz, upstream('hnsw.ef_search') = '7' IS TRUE FROM items WHERE id = 1";
    second.run("SET TIME ZONE UTC").await;
    first.run("SET search_path = other, public; SET TIME ZONE 'Asia/Tokyo'; SET hnsw.ef_search = 7").await;
    for _ in 0..2 {
        assert_eq!(first.rows(probe).await, ["other|2020-01-02 12:00:00+09|t"]);
        assert_eq!(second.rows(probe).await, ["item 1|2020-01-02 03:00:00+00|f"]);
    }
}

#[tokio::test]
async fn a_reset_takes_effect_inside_a_transaction() {
    let proxy = serve("").await;
    let client = proxy.login("bot").connect().await;
    let probe = "SELECT upstream('lock_timeout'), upstream('statement_timeout'), upstream('hnsw.ef_search')";
    client.run("SELECT 1").await;
    client.run("BEGIN; SELECT now(); SET lock_timeout = 1500; SET statement_timeout = '9s'; SET hnsw.ef_search = 7").await;
    assert_eq!(client.rows(probe).await, ["1500ms|9s|7"]);
    client.run("RESET ALL").await;
    assert_eq!(client.rows(probe).await, ["0|30s|"]);
}

#[tokio::test]
async fn startup_settings_are_checked_announced_and_what_reset_restores() {
    let proxy = serve("").await;
    let login = proxy.login("bot");
    let mut client =
        login.try_raw(&[("TimeZone", "asia/tokyo"), ("client_encoding", "'utf-8'")]).await.unwrap();
    for announced in [&b"TimeZone\0Asia/Tokyo\0"[..], b"client_encoding\0UTF8\0", b"integer_datetimes\0on\0"]
    {
        assert!(client.greeting.iter().any(|frame| frame.body == announced), "{:?}", client.greeting);
    }
    ask(&mut client, "SET TIME ZONE UTC").await;
    assert!(
        ask(&mut client, "DISCARD ALL").await.iter().any(|frame| frame.body == b"TimeZone\0Asia/Tokyo\0")
    );

    let refusal = async |name, value| login.try_raw(&[(name, value)]).await.err().unwrap();
    assert_eq!(refusal("TimeZone", "nowhere").await.sqlstate, "22023");
    refusal("client_encoding", "LATIN1").await.assert("0A000", "unsupported_encoding");
    refusal("options", "-c app.end_user=bob").await.assert("42501", "setting_not_allowed");
}

#[tokio::test]
async fn the_timeout_can_only_be_lowered() {
    let proxy = serve("").await;
    let client = proxy.login("hasty").connect().await;
    for value in ["0", "'1h'"] {
        assert_eq!(
            client.value(&format!("SET statement_timeout = {value}; SHOW statement_timeout")).await,
            "300ms"
        );
    }
    client.refusal("SET statement_timeout = 'soon'").await.assert_says("statement_timeout");
    client.refusal("SELECT nap(20)").await.assert("54000", "time_limit");
    assert_eq!(client.refusal("SET statement_timeout = 20; SELECT nap(0.25)").await.sqlstate, "57014");
}

#[tokio::test]
async fn the_servers_log_never_comes_as_notices() {
    let database = Database::new(SCHEMA).await;
    database.run(&format!("ALTER DATABASE {} SET log_statement = 'all'", database.name)).await;
    let proxy = deploy(&database, "").await;
    let mut client = proxy.login("helper").user("alice").raw().await;
    ask(&mut client, "SET client_min_messages = debug5").await;
    assert_eq!(raw::tags(&ask(&mut client, "SELECT body FROM notes").await), "TDCZ");
}

#[tokio::test]
async fn what_pools_send_between_borrowers_is_answered() {
    let proxy = serve("").await;
    let client = proxy.login("bot").connect().await;
    client.run("SELECT pg_advisory_unlock_all();\nCLOSE ALL;\nUNLISTEN *;\nRESET ALL;").await;
    client.run("SET SESSION AUTHORIZATION DEFAULT; DISCARD TEMP; DEALLOCATE ALL").await;
    client.run("SET jit = on").await;
    assert_eq!(
        client.rows("SELECT current_setting('jit') AS cur, set_config('jit', 'off', false) AS new").await,
        ["on|off"]
    );
    let row = client.query_one("SELECT set_config('jit', $1, false)", &[&"true"]).await.unwrap();
    assert_eq!(row.get::<_, &str>(0), "on");
    assert_eq!(client.value("BEGIN READ WRITE; SELECT upstream('transaction_read_only')").await, "on");
}
