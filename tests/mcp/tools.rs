//! The tools, which must be the same over both transports.

use super::*;

async fn an_agent_reads_and_writes_within_its_policy(server: fn(&Login) -> Value, mode: &str) {
    let proxy = shop().await;
    let calls = json!([
        ["list_tables", {}],
        ["describe_table", { "table": "ORDERS" }],
        ["describe_table", { "table": "secret_salaries" }],
        ["query", { "sql": "SELECT id, total, total > 5 AS big, NULL AS id FROM orders ORDER BY 1;" }],
        ["query", { "sql": "SELECT * FROM secret_salaries" }],
        ["query", { "sql": "INSERT INTO memories VALUES ('alice', 'by query')" }],
        ["my_orders", { "status": "paid" }],
        ["my_orders", { "status": "paid' OR true --" }],
        ["my_orders", { "status": "paid", "customer": "bob" }],
        ["by_ids", { "ids": [1, 2, 3], "least": 3.5 }],
        ["write", { "sql": "INSERT INTO memories SELECT 'alice', 'many' FROM numbers RETURNING body" }],
        ["write", { "sql": "INSERT INTO memories VALUES ('bob', 'planted')" }],
        ["remember", { "body": "saved" }],
    ]);
    let seen = host(server(&proxy.login("bot").user("alice")), mode, calls).await;
    assert_eq!(
        seen.names(),
        ["by_ids", "describe_table", "list_tables", "my_orders", "query", "remember", "write"]
    );
    assert_eq!(
        seen.tools["my_orders"]["inputSchema"]["properties"],
        json!({ "status": { "type": "string" } })
    );
    assert_eq!(
        seen.tools["by_ids"]["inputSchema"]["properties"]["ids"],
        json!({ "type": "array", "items": { "type": "integer" } })
    );
    for (tool, is_read_only) in [("query", true), ("my_orders", true), ("write", false), ("remember", false)]
    {
        assert_eq!(seen.tools[tool]["annotations"]["readOnlyHint"], is_read_only, "{tool}");
    }

    let [
        tables,
        table,
        hidden,
        rows,
        refused,
        not_a_read,
        saved,
        injected,
        unpinned,
        typed,
        written,
        planted,
        remembered,
    ] = &seen.results[..]
    else {
        unreachable!()
    };
    let names: Vec<_> = tables["tables"].as_array().unwrap().iter().map(|table| &table["name"]).collect();
    assert_eq!(names, ["public.memories", "public.numbers", "public.orders"]);
    assert_eq!(table["comment"], "One row for each purchase");
    assert_eq!(table["columns"][3]["type"], "numeric");
    assert!(!format!("{tables}{table}").contains("secret"));
    assert_error(hidden, "table_not_granted");
    assert_eq!(rows["columns"], json!(["id", "total", "big", "id"]));
    assert_eq!(rows["rows"], json!([[1, 10.5, true, null], [2, 3, false, null]]));
    assert_eq!(rows["sources"], json!(["public.orders"]));
    assert!(proxy.cli(&["audit", "why", rows["audit_id"].as_str().unwrap()]).await.ok().contains("alice"));
    assert_error(refused, "rowgate[table_not_granted]");
    assert_error(refused, "audit_id: ");
    assert_error(not_a_read, "rowgate[read_only]");
    assert_eq!(
        [&saved["rows"], &injected["rows"], &typed["rows"]],
        [&json!([[1]]), &json!([]), &json!([[1]])]
    );
    assert_error(unpinned, "no argument `customer`");
    assert_eq!((&written["command"], &written["row_count"]), (&json!("INSERT 0 500"), &json!(200)));
    assert_error(planted, "row_not_allowed");
    assert!(remembered["audit_id"].is_string(), "{remembered}");
    let stored =
        proxy.database.admin().await.rows("SELECT body, count(*) FROM memories GROUP BY 1 ORDER BY 1").await;
    assert_eq!(stored, ["many|500", "saved|1"]);
}

fn by_dsn(login: &Login) -> Value {
    stdio(&["mcp", "--dsn", &login.dsn()], json!({}))
}

#[tokio::test]
async fn over_https() {
    an_agent_reads_and_writes_within_its_policy(https, "auto").await;
}

#[tokio::test]
async fn over_stdio() {
    an_agent_reads_and_writes_within_its_policy(by_dsn, "legacy").await;
}

#[tokio::test]
async fn a_result_that_is_cut_says_so() {
    let proxy = shop().await;
    let calls = json!([
        ["query", { "sql": "SELECT n FROM numbers" }],
        ["query", { "sql": "SELECT n FROM numbers WHERE n <= 200" }],
        ["query", { "sql": "SELECT n FROM numbers", "max_rows": 500 }],
        ["query", { "sql": "SELECT repeat('é', 20000) FROM numbers LIMIT 50" }],
        ["query", { "sql": "COPY numbers TO STDOUT" }],
        ["query", { "sql": "SELECT 1", "max_rows": 0 }],
    ]);
    let seen = host(https(&proxy.login("reader")), "legacy", calls).await;
    assert_eq!(seen.names(), ["describe_table", "list_tables", "query"]);
    for (result, (count, is_cut)) in
        seen.results.iter().zip([(200, true), (200, false), (500, false), (8, true), (200, true)])
    {
        assert_eq!(result["rows"].as_array().map(Vec::len), Some(count), "{result}");
        assert_eq!((&result["truncated"], result["note"].is_string()), (&json!(is_cut), is_cut));
        assert_eq!(result["sources"], json!(["public.numbers"]));
    }
    assert!(seen.results[3]["rows"][0][0].as_str().unwrap().ends_with("40000 bytes in all]"));
    assert_error(&seen.results[5], "max_rows");
}

#[tokio::test]
async fn tools_that_may_not_be_called_are_neither_offered_nor_run() {
    let proxy = shop().await;
    let calls = json!([["my_orders", { "status": "paid" }], ["query", { "sql": "SELECT * FROM orders" }], ["by_ids", {}]]);
    let seen = host(by_dsn(&proxy.login("assistant")), "auto", calls).await;
    assert_eq!(seen.names(), ["my_orders"]);
    assert_eq!(seen.results[0]["rows"], json!([[3]]));
    assert_error(&seen.results[1], "saved_queries_only");
    assert_error(&seen.results[2], "no tool");

    proxy.without("sources.shop.write_url");
    proxy.wait_for_log("reloaded").await;
    let seen =
        host(https(&proxy.login("bot").user("alice")), "auto", json!([["write", { "sql": "SELECT 1" }]]))
            .await;
    assert_eq!(seen.names(), ["by_ids", "describe_table", "list_tables", "my_orders", "query"]);
    assert_error(&seen.results[0], "no_write_lane");
}

#[tokio::test]
async fn a_dsn_that_is_wrong_or_bypasses_rowgate_is_reported_at_the_start() {
    let proxy = shop().await;
    let direct = proxy.cli(&["mcp", "--dsn", &proxy.database.url("reader")]).await.failed();
    assert!(direct.contains("--url-env"), "{direct}");
    let refused = proxy.cli(&["mcp", "--dsn", &proxy.login("bot").password("sesame").dsn()]).await.failed();
    assert!(refused.contains("token_invalid") && !refused.contains("sesame"), "{refused}");
}

#[tokio::test]
async fn the_manual_s_client_reads_the_end_user_s_rows() {
    let proxy = shop().await;
    let sample =
        code_blocks(include_str!("../../docs/mcp.md"), "python")[0].replace("6432", &proxy.port.to_string());
    let token = proxy.login("bot").user("bob").password.unwrap();
    let output = run(python()
        .args(["-c", &sample])
        .env("TOKEN", token)
        .env("NO_PROXY", "*")
        .current_dir(proxy.path("")))
    .await
    .ok();
    assert!(output.contains("[[3, 7]]"), "{output}");
}
