//! Encrypted DSNs and the master key.

use super::*;

pub async fn set_secret(deployment: &Deployment, arguments: &[&str], value: &str) -> std::process::Output {
    deployment.write("value", value);
    let mut command = deployment.command(&[&["secret", "set"], arguments].concat());
    command.stdin(std::fs::File::open(deployment.path("value")).unwrap()).output().await.unwrap()
}

async fn with_secret() -> Deployment {
    let deployment = shop().await.without("sources.shop.url").config("sources.shop.url_secret = 'shop'");
    assert!(deployment.try_serve().await.unwrap_err().contains("rowgate secret set shop"));
    let saved_on_windows = format!("\u{feff}{}\r\n", deployment.database.url("reader:hunter2"));
    assert!(set_secret(&deployment, &["shop", "--tenant", "acme"], &saved_on_windows).await.status.success());
    deployment
}

async fn assert_serves(deployment: &Deployment) {
    let mut proxy = deployment.serve().await;
    assert_eq!(proxy.login("bot").connect().await.value(STANDARD_ONLY).await, "2");
    command(&proxy, "audit verify").await.ok();
    proxy.kill().await;
}

fn stored(deployment: &Deployment, sql: &str) -> String {
    let state = rusqlite::Connection::open(deployment.path("state/state.db")).unwrap();
    state.query_row(sql, [], |row| row.get(0)).unwrap()
}

#[tokio::test]
async fn a_secret_is_used_and_rotated_but_never_shown() {
    let deployment = with_secret().await;
    assert!(set_secret(&deployment, &["other"], "postgres://someone@localhost/other").await.status.success());
    let keys = || {
        ["acme", "other"].map(|scope| {
            stored(&deployment, &format!("SELECT wrapped FROM data_keys WHERE name = 'scope:{scope}'"))
        })
    };
    let before = keys();
    assert_eq!(command(&deployment, "secret rotate shop").await.ok(), "replaced 1 data key\n");
    assert!(keys()[0] != before[0] && keys()[1] == before[1]);
    assert_serves(&deployment).await;

    let listed = command(&deployment, "secret list").await.ok();
    assert!(listed.contains("shop   acme") && !listed.contains("hunter2"), "{listed}");
    let misplaced =
        set_secret(&deployment, &["postgres://u:hunter2@localhost/x"], "postgres://u@localhost/x").await;
    assert!(
        !misplaced.status.success() && !set_secret(&deployment, &["x"], "hunter2").await.status.success()
    );
    assert!(!state_holds(&deployment, "hunter2"));
}

#[tokio::test]
async fn a_secret_that_was_swapped_for_another_does_not_open() {
    let deployment = with_secret().await;
    set_secret(&deployment, &["other", "--tenant", "acme"], &deployment.database.url("writer")).await;
    stored(
        &deployment,
        "UPDATE secrets SET sealed = (SELECT sealed FROM secrets WHERE name = 'other') RETURNING name",
    );
    assert!(deployment.try_serve().await.unwrap_err().contains("cannot be decrypted"));
}

#[tokio::test]
async fn a_supplied_master_key_takes_over_and_can_be_replaced() {
    let deployment = with_secret().await;
    let (first, second) = ("ab".repeat(32), "cd".repeat(32));
    let with_key = |key: &str| deployment.clone().env("ROWGATE_MASTER_KEY", key);
    assert_serves(&with_key(&first)).await;
    assert!(!deployment.path("state/master.key").exists());
    assert!(deployment.try_serve().await.unwrap_err().contains("master key is missing"));
    assert!(with_key(&second).try_serve().await.unwrap_err().contains("not the one"));
    assert!(with_key("short").try_serve().await.unwrap_err().contains("32 bytes"));

    deployment.write("next.key", &second);
    command(&with_key(&first), "secret rotate --new-master-key next.key").await.ok();
    assert!(with_key(&first).try_serve().await.unwrap_err().contains("not the one"));
    assert_serves(&deployment.config("secrets.master_key_file = 'next.key'")).await;
}

#[tokio::test]
async fn a_running_server_takes_up_a_changed_secret() {
    let proxy = with_secret().await.serve().await;
    let moved = Database::new(&format!("{SCHEMA} INSERT INTO accounts VALUES (3)")).await;
    assert!(set_secret(&proxy, &["shop"], &moved.url("reader")).await.status.success());
    assert_eq!(proxy.login("bot").connect().await.value(STANDARD_ONLY).await, "3");
}
