use super::{assert_has, deployment};

#[tokio::test]
async fn explain_gives_the_verdict_the_rules_and_sql_that_runs() {
    let deployment = deployment("", "").await;
    let explain =
        async |more: &[&str]| deployment.cli(&[&["explain", "--agent", "bot"], more].concat()).await;
    let sql = "SELECT count(*) FROM orders";
    let printed = explain(&["--end-user", "alice", sql]).await.ok();
    assert_has(
        &printed,
        &["Verdict: allowed", "policy.toml:10", "rows = \"owner = {{end_user}}\"", "policy.toml:11"],
    );

    let report = explain(&["--end-user", "alice", "--json", sql]).await.json();
    let sent = report["statements"][0]["sql"].as_str().unwrap();
    let direct = deployment.database.connect("reader").await;
    let end_user = report["statements"][0]["lifted"][0][1].as_str().unwrap();
    assert_eq!(direct.query_one(sent, &[&end_user]).await.unwrap().get::<_, i64>(0), 2);

    assert_has(&explain(&[sql]).await.ok(), &["Verdict: refused", "identity_missing"]);
    assert_has(&explain(&["TABLE salaries; SELEC"]).await.ok(), &["rowgate[syntax]"]);
    assert_has(
        &explain(&["-- why\nTABLE salaries; BEGIN"]).await.ok(),
        &["table_not_granted", "handles this statement itself"],
    );
    assert_has(&explain(&["--tier", "quarantined", "TABLE products"]).await.ok(), &["table_not_granted"]);
    let write = ["--end-user", "alice", "UPDATE orders SET total = 0"];
    assert_has(&explain(&write).await.ok(), &["25006"]);
    assert_has(
        &explain(&[&["--source", "shop.write"], &write[..]].concat()).await.ok(),
        &["Verdict: allowed"],
    );
    assert_eq!(direct.value("SELECT count(*) FROM orders WHERE total = 0").await, "0");

    assert_has(&explain(&["--source", "crm", sql]).await.failed(), &["no role on `crm`"]);
    assert_has(&deployment.cli(&["explain", "--agent", "nobody", sql]).await.failed(), &["nobody"]);
}
