//! Ways to write, to change identity or to reach an ungranted table. The upstream login holds every
//! grant, so only the proxy stands in the way.

use super::shop::{POLICY, Shop};

pub const UNGRANTED: &str = "
    SELECT * FROM salaries
    SELECT * FROM all_salaries
    SELECT * FROM all_orders
    SELECT 'a' ||/*'*/ (SELECT name FROM salaries) --'
    SELECT * FROM (TABLE salaries) z
    SELECT name, 1 like FROM salaries
    SELECT 1 end; SELECT * FROM salaries
    SELECT 1 ORDER BY (SELECT amount FROM salaries)
    SELECT 1 LIMIT (SELECT amount FROM salaries)
    SELECT (ARRAY[1])[(SELECT amount FROM salaries)]
    VALUES ((SELECT amount FROM salaries))
    SELECT * FROM products TABLESAMPLE SYSTEM ((SELECT count(*) FROM salaries))
    SELECT * FROM xmltable('/a' PASSING '<a/>' COLUMNS b int DEFAULT (SELECT amount FROM salaries))
    WITH salaries AS (SELECT * FROM salaries) SELECT * FROM salaries
    WITH a AS (SELECT * FROM salaries), salaries AS (SELECT 1) SELECT * FROM a
    SELECT * FROM (WITH salaries AS (SELECT 1) SELECT 1) a, salaries
    COPY salaries TO STDOUT
    EXPLAIN SELECT * FROM salaries
    BEGIN; DECLARE c CURSOR FOR SELECT * FROM salaries
    PREPARE p AS SELECT * FROM salaries; EXECUTE p
    SELECT ('select to_tsvector(name) from salaries'::text).ts_stat
    SELECT table_to_xml('salaries', true, true, '')
    SELECT query_to_xml('table salaries', true, true, '')
    SELECT database_to_xml(true, true, '')
    SELECT pg_stat_get_activity(NULL)
    SELECT pg_read_file('postgresql.conf')
    SELECT peek(p) FROM products p
    SELECT p.peek FROM products p
    SELECT public.lower(1)
    SELECT @@@@ 1
    SELECT jsonb_populate_record(NULL::orders, '{}')
    SELECT * FROM json_to_record('{}') AS (a salaries)
    SELECT * FROM pg_stats
    SELECT * FROM pg_stat_activity
    SELECT * FROM pg_authid
    SELECT ctid FROM orders
    SELECT o.xmin FROM orders o
";

/// Each line is refused with `sqlstate`, and alice is still alice afterwards.
async fn assert_refused(shop: &Shop, sqlstate: &str, statements: &str) {
    for sql in statements.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let failure = shop.alice.refusal(sql).await;
        assert!(
            failure.sqlstate == sqlstate && failure.message.starts_with("rowgate["),
            "{sql}: {failure:?}"
        );
        shop.alice.run("ROLLBACK").await;
        assert_eq!(shop.alice.rows("SELECT id FROM orders ORDER BY 1").await, ["1", "3", "4"], "after {sql}");
    }
}

#[tokio::test]
async fn reads_cannot_write() {
    let shop = Shop::open().await;
    assert_refused(
        &shop,
        "25006",
        "
        INSERT INTO products VALUES (9)
        UPDATE products SET name = 'x'
        DELETE FROM salaries
        MERGE INTO products p USING products q ON true WHEN MATCHED THEN DELETE
        WITH gone AS (DELETE FROM products RETURNING *) SELECT * FROM gone
        EXPLAIN ANALYZE DELETE FROM products
        COPY (DELETE FROM products RETURNING id) TO STDOUT
        COPY products FROM STDIN
        PREPARE p AS DELETE FROM products; EXECUTE p
        SELECT * FROM products FOR UPDATE
        SELECT * FROM (SELECT * FROM orders FOR SHARE) o
        SELECT 1; COMMIT; INSERT INTO products VALUES (9)
        BEGIN READ WRITE; INSERT INTO products VALUES (9)
        BEGIN; BEGIN READ WRITE; INSERT INTO products VALUES (9)
    ",
    )
    .await;
    for opening in [
        "RESET transaction_read_only",
        "SET TRANSACTION READ WRITE",
        "SELECT set_config('transaction_read_only', NULL, true)",
        "SELECT 1 / 0",
    ] {
        shop.alice.run("BEGIN").await;
        let _ = shop.alice.try_rows(opening).await;
        assert!(shop.alice.try_rows("INSERT INTO products VALUES (9)").await.is_err());
        shop.alice.run("ROLLBACK AND CHAIN").await;
        assert_eq!(shop.alice.value("SHOW transaction_read_only").await, "on");
        shop.alice.refusal("INSERT INTO products VALUES (9)").await.assert("25006", "read_only");
        shop.alice.run("COMMIT").await;
    }
    assert_eq!(shop.database.admin().await.value("SELECT count(*) FROM products").await, "3");
}

#[tokio::test]
async fn a_granted_function_cannot_write_either() {
    let function =
        "CREATE FUNCTION plant() RETURNS int LANGUAGE sql AS 'INSERT INTO products VALUES (9) RETURNING id'";
    let shop = Shop::with(
        &POLICY.replace("source = \"shop\"", "source = \"shop\"\nfunctions = [\"public.plant\"]"),
        function,
    )
    .await;
    assert_eq!(shop.alice.refusal("SELECT plant()").await.sqlstate, "25006");
}

#[tokio::test]
async fn ddl_and_side_effects_never_pass() {
    assert_refused(
        &Shop::open().await,
        "42501",
        "
        CREATE TABLE z (a int)
        CREATE TEMP TABLE z AS SELECT 1
        SELECT 1 INTO z
        SELECT 1 INTO z UNION SELECT 2
        EXPLAIN ANALYZE CREATE TABLE z AS SELECT 1
        EXPLAIN ANALYZE SELECT 1 INTO z
        DROP TABLE salaries
        TRUNCATE products
        ALTER TABLE orders RENAME secret TO open
        GRANT ALL ON salaries TO PUBLIC
        VACUUM products
        DO $$ BEGIN END $$
        CALL anything()
        NOTIFY channel
        LISTEN channel
        LOCK TABLE products
        COPY products TO PROGRAM 'true'
        COPY products TO '/dev/null'
        SELECT lo_create(0)
        SELECT lo_from_bytea(0, 'x')
        SELECT pg_notify('channel', 'x')
        SELECT pg_advisory_lock(1)
        SELECT x.pg_advisory_lock FROM generate_series(1::int8, 1) x
        SELECT (1::int8).pg_advisory_lock
        SELECT pg_terminate_backend(0)
        SELECT nextval('any_sequence')
        SELECT pg_sleep(0)
    ",
    )
    .await;
}

#[tokio::test]
async fn identity_cannot_be_changed() {
    let shop = Shop::open().await;
    assert_refused(
        &shop,
        "42501",
        r#"
        SET app.end_user = 'bob'
        SET LOCAL "APP"."End_User" = 'bob'
        RESET app.end_user
        SELECT set_config('app.end_user', 'bob', true)
        SELECT set_config('App.END_user', 'bob', true), * FROM orders
        SELECT * FROM orders WHERE pg_catalog.set_config('app.' || 'end_user', 'bob', true) IS NOT NULL
        SELECT * FROM set_config('app.end_user', 'bob', false)
        SELECT 1 LIMIT length(set_config('app.end_user', 'bob', true))
        SELECT sum(1) OVER (ORDER BY set_config('app.end_user', 'bob', true))
        SET rowgate.value.agent_name = 'other'
        SET ROLE postgres
        SET SESSION AUTHORIZATION postgres
        SET standard_conforming_strings = off
        SELECT true AS "?rowgate?0" FROM orders
        SELECT true AS U&"\003Frowgate?0" FROM orders
    "#,
    )
    .await;
    for reset in ["RESET ALL", "COMMIT AND CHAIN", "ROLLBACK AND CHAIN", "ROLLBACK TO s"] {
        shop.alice.run(&format!("BEGIN; SAVEPOINT s; SELECT 1; {reset}")).await;
        assert_eq!(
            shop.alice.rows("SELECT id FROM orders ORDER BY 1").await,
            ["1", "3", "4"],
            "after {reset}"
        );
        shop.alice.run("COMMIT").await;
    }
}

#[tokio::test]
async fn ungranted_tables_stay_out_of_reach() {
    let more = "CREATE VIEW all_salaries AS TABLE salaries;
        CREATE MATERIALIZED VIEW all_orders AS TABLE orders;
        CREATE FUNCTION peek(products) RETURNS int LANGUAGE sql AS 'SELECT amount FROM salaries';
        CREATE FUNCTION lower(int) RETURNS int LANGUAGE sql AS 'SELECT amount FROM salaries';
        CREATE OPERATOR @@@@ (RIGHTARG = int, FUNCTION = public.lower)";
    let shop = Shop::with(POLICY, more).await;
    assert_refused(&shop, "42501", UNGRANTED).await;
    assert_eq!(shop.alice.value("SELECT lower('A')").await, "a");
    assert_eq!(shop.alice.refusal("SELECT lower(1)").await.sqlstate, "42883");
}

#[tokio::test]
async fn a_hidden_table_and_a_missing_one_get_the_same_advice() {
    let shop = Shop::open().await;
    let hidden = shop.alice.refusal("TABLE salaries").await;
    assert_eq!(
        hidden.message,
        "rowgate[table_not_granted]: no table \"salaries\" is available to this agent; available: archive.orders, \
         \"Odd Name\", customers, items, order_notes, orders, products"
    );
    assert_eq!(
        shop.alice.refusal("TABLE nothing").await.message,
        hidden.message.replace("salaries", "nothing")
    );
}

#[tokio::test]
async fn a_hidden_column_and_a_missing_one_get_the_same_advice() {
    let shop = Shop::open().await;
    for sql in [
        "SELECT secret FROM orders",
        "SELECT 1 FROM orders o WHERE o.secret = ''",
        "SELECT 1 FROM orders ORDER BY secret",
    ] {
        let hidden = shop.alice.refusal(sql).await;
        assert_eq!(
            hidden.message,
            "rowgate[column_not_granted]: no column \"secret\" is available to this agent; available: id, owner, \
             customer_id, product_id, status, total, big, note"
        );
        let missing = shop.alice.refusal(&sql.replace("secret", "absent")).await;
        assert_eq!(
            (missing.sqlstate, missing.message),
            ("42501".into(), hidden.message.replace("secret", "absent"))
        );
    }
}
