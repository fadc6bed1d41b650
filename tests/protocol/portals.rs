//! A portal lives on after its Bind, while the client changes things around it.

use super::*;

/// Opens a transaction and binds the portal `p`.
async fn bound(client: &mut Raw, sql: &str, values: &[&str]) {
    ask(client, "BEGIN").await;
    let frames = client.exchange(&[raw::parse("", sql, &[]), raw::bind("p", "", values), raw::sync()]).await;
    assert_eq!(raw::tags(&frames), "12Z");
}

async fn execute(client: &mut Raw, most_rows: u32) -> Vec<Frame> {
    client.exchange(&[raw::execute("p", most_rows), raw::sync()]).await
}

#[tokio::test]
async fn copy_cannot_find_its_functions_on_a_later_search_path() {
    let proxy = serve("").await;
    let mut client = proxy.login("bot").raw().await;
    bound(&mut client, "COPY (SELECT backend()) TO STDOUT", &[]).await;
    ask(&mut client, "SET search_path = other").await;
    failure(&execute(&mut client, 0).await).assert("42501", "function_not_allowed");
}

#[tokio::test]
async fn an_approval_is_not_asked_for_values_that_were_read_under_other_settings() {
    let proxy = serve("").await;
    let mut client = proxy.login("small").database("shop.write").raw().await;
    bound(&mut client, "UPDATE log SET id = extract(month FROM $1::date)", &["01/02/2027"]).await;
    ask(&mut client, "SET DateStyle = 'ISO, DMY'").await;
    failure(&execute(&mut client, 0).await).assert("42501", "cursor_outdated");
}

#[tokio::test]
async fn a_suspended_fetch_stays_with_its_own_cursor() {
    let proxy = serve("").await;
    let mut client = proxy.login("bot").raw().await;
    ask(&mut client, "BEGIN; DECLARE c CURSOR FOR TABLE items").await;
    bound(&mut client, "FETCH ALL FROM c", &[]).await;
    assert_eq!(raw::tags(&execute(&mut client, 1).await), "DsZ");
    ask(&mut client, "CLOSE c; DECLARE c CURSOR FOR SELECT 1").await;
    failure(&execute(&mut client, 0).await).assert("55000", "portal_done");
}

#[tokio::test]
async fn rows_before_a_limit_error_count_against_the_cursor() {
    let proxy = serve("").await;
    let mut client = proxy.login("small").raw().await;
    ask(&mut client, "DECLARE c CURSOR WITH HOLD FOR TABLE items").await;
    let frames = [ask(&mut client, "FETCH 4 FROM c").await, ask(&mut client, "FETCH 4 FROM c").await];
    assert_eq!(frames.iter().map(|frames| raw::rows(frames).len()).sum::<usize>(), 3);
}

#[tokio::test]
async fn a_held_cursor_cannot_commit_what_a_function_did() {
    let proxy = serve("").await;
    let client = proxy.login("bot").connect().await;
    let held = "BEGIN; SELECT litter(); DECLARE c CURSOR WITH HOLD FOR SELECT 1; COMMIT";
    client.refusal(held).await.assert("42501", "unsupported");
    assert_eq!(client.value("SELECT 1").await, "1");
}

#[tokio::test]
async fn a_functions_error_does_not_show_its_body() {
    let proxy = serve("").await;
    let frames = ask(&mut proxy.login("bot").raw().await, "SELECT fail()").await;
    assert_eq!(failure(&frames).sqlstate, "22012");
    assert!(!frames.iter().any(|frame| String::from_utf8_lossy(&frame.body).contains("function fail")));
}

#[tokio::test]
async fn settings_cannot_be_made_to_fill_the_memory() {
    let proxy = serve("").await;
    let client = proxy.login("bot").connect().await;
    let calls = vec!["set_config('application_name', 'a', true)"; 101].join(", ");
    client.refusal(&format!("SELECT {calls}")).await.assert("54000", "statement_too_large");
    let savepoints: String =
        (0..300).map(|n| format!("SET application_name = '{n}'; SAVEPOINT a;")).collect();
    client.refusal(&format!("BEGIN; {savepoints}")).await.assert("54000", "too_many_savepoints");
}
