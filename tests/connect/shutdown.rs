//! SIGTERM.

use rustix::process::Signal;

use super::*;
use crate::harness::raw::query;

#[tokio::test]
async fn work_under_way_finishes_and_idle_clients_are_told() {
    let mut proxy = deployment().await.serve().await;
    let bot = proxy.login("bot");
    let (mut idle, mut running, mut in_transaction) = (bot.raw().await, bot.raw().await, bot.raw().await);
    let lock = lock_products(&proxy.database).await;
    running.send(&[query("SELECT name FROM products")]).await;
    until_one_waits(&proxy.database).await;
    in_transaction.exchange(&[query("BEGIN; SELECT * FROM notes")]).await;

    proxy.signal(Signal::TERM);
    last_words(&mut idle).await.assert("57P01", "shutting_down");
    refusal(&bot).await.assert("57P01", "shutting_down");
    lock.run("COMMIT").await;
    assert_eq!(raw::rows(&running.until('Z').await), ["anvil"]);
    assert_eq!(raw::rows(&in_transaction.exchange(&[query(NOTES)]).await), ["from alice"]);
    assert_eq!(raw::tags(&in_transaction.exchange(&[query("COMMIT")]).await), "CZ");
    last_words(&mut in_transaction).await.assert("57P01", "shutting_down");
    assert!(proxy.wait().await.success());
}

#[tokio::test]
async fn a_transaction_that_never_ends_is_cut_off() {
    for (settings, signals) in [
        ("drain_timeout = '100ms'", &[Signal::TERM][..]),
        ("drain_timeout = '1h'", &[Signal::TERM, Signal::INT]),
    ] {
        let mut proxy = deployment().await.config(settings).serve().await;
        let mut stuck = proxy.login("bot").raw().await;
        stuck.exchange(&[query("BEGIN; SELECT * FROM notes")]).await;
        for signal in signals {
            proxy.signal(*signal);
            proxy.wait_for_log("draining").await;
        }
        last_words(&mut stuck).await.assert("57P01", "shutting_down");
        assert!(proxy.wait().await.success());
    }
}
