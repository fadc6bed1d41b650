//! A small shop behind a proxy, and its twin: a database that holds only what alice may see.

use crate::harness::*;

pub const SCHEMA: &str = r#"
CREATE TYPE status AS ENUM ('new', 'paid');
CREATE TABLE customers (id int PRIMARY KEY, ref text, email varchar(40), card text, ssn text, extra json);
CREATE TABLE products (id int PRIMARY KEY, name text, price numeric);
CREATE TABLE orders (
    id int PRIMARY KEY, owner text, customer_id int, product_id int, status status, total numeric,
    big bigint, note text, secret text
);
CREATE TABLE items (order_id int REFERENCES orders ON DELETE CASCADE, line int, label text, PRIMARY KEY (order_id, line));
CREATE TABLE salaries (name text, amount int);
CREATE SCHEMA archive;
CREATE TABLE archive.orders (id int, owner text, note text);
CREATE TABLE "Odd Name" ("A b" int, "select" text);
CREATE VIEW order_notes AS SELECT id, owner, note FROM orders;

INSERT INTO customers VALUES
    (1, 'alice', 'alice@example.test', '4111111111111234', '111', '{"a": 1}'),
    (2, 'bob', 'bob@example.test', '5500000000005678', '222', '{"a": 2}');
INSERT INTO products VALUES (1, '10', 1.5), (2, '20', 2.5), (3, 'only bob bought this', 9);
INSERT INTO orders VALUES
    (1, 'alice', 1, 1, 'paid', 10, 1, '1', 's1'), (3, 'alice', 1, 2, 'new', 30, 3, '0', 's3'),
    (4, 'alice', NULL, NULL, 'new', NULL, NULL, NULL, 's4'), (2, 'bob', 2, 3, 'paid', 1e400, -1, 'SECRET', 's2');
INSERT INTO orders SELECT g, 'bob', 2, 3, 'paid', 1e400, -1, 'SECRET', 's' FROM generate_series(100, 400) g;
INSERT INTO items VALUES (1, 1, '1'), (1, 2, '2'), (3, 1, '3'), (2, 1, 'SECRET');
INSERT INTO salaries VALUES ('boss', 1000000);
INSERT INTO archive.orders VALUES (1, 'alice', '7'), (2, 'bob', 'SECRET');
INSERT INTO "Odd Name" VALUES (1, 'alice'), (2, 'bob');
"#;

const ONLY_ALICE: &str = r#"
DELETE FROM orders WHERE owner <> 'alice';
DELETE FROM archive.orders WHERE owner <> 'alice';
DELETE FROM customers WHERE ref <> 'alice';
DELETE FROM "Odd Name" WHERE "select" <> 'alice';
ALTER TABLE orders DROP secret;
UPDATE customers SET email = 'a***@example.test', card = '************1234', ssn = NULL;
"#;

/// The rule on orders costs more than any probe, so that Postgres would run an unshielded probe first.
pub const POLICY: &str = r#"
[agents.bot]
roles = ["support"]
tier = "standard"
end_user = { token = "app" }

[quarantine]
strikes = 1000

[roles.support]
source = "shop"

[roles.support.tables."public.orders"]
rows = "lower(upper(lower(upper(lower(upper(lower(upper(lower(upper(lower(upper(owner)))))))))))) = {{end_user}}"
hide = ["secret"]

[roles.support.tables."public.items"]
via = "public.orders"

[roles.support.tables."public.customers"]
rows = "ref = {{end_user}}"
mask = { email = "email", card = "last4", ssn = "null" }

[roles.support.tables."public.products"]

[roles.support.tables."public.order_notes"]
rows = "lower(upper(lower(upper(owner)))) = {{end_user}}"

[roles.support.tables."archive.*"]
rows = "owner = {{end_user}}"

[roles.support.tables.'public."Odd Name"']
rows = '"select" = {{end_user}}'
"#;

pub struct Shop {
    pub database: Database,
    pub proxy: Proxy,
    pub alice: Client,
}

impl Shop {
    pub async fn open() -> Self {
        Self::with(POLICY, "").await
    }

    pub async fn with(policy: &str, more_sql: &str) -> Self {
        let database = Database::new(&format!("{SCHEMA} {more_sql}; ANALYZE")).await;
        let proxy = Deployment::new(&database, policy).serve().await;
        let alice = proxy.login("bot").user("alice").connect().await;
        Self { database, proxy, alice }
    }

    /// Asserts that each line gives alice what it gives on the twin: the same columns, types and rows.
    pub async fn assert_exact(&self, statements: &str) {
        let twin = twin().await;
        let twin = twin.connect("reader").await;
        let mut differences = Vec::new();
        for sql in statements.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (expected, found) = (answer(&twin, sql).await, answer(&self.alice, sql).await);
            assert!(expected.is_ok() || sql.ends_with("-- fails"), "{sql} fails on the twin: {expected:?}");
            if found != expected {
                differences.push(format!("{sql}\n  expected {expected:?}\n  found    {found:?}"));
            }
        }
        assert!(differences.is_empty(), "{}", differences.join("\n"));
    }
}

pub async fn twin() -> Database {
    Database::new(&format!("{SCHEMA} {ONLY_ALICE} ANALYZE")).await
}

async fn answer(client: &Client, sql: &str) -> Result<(Vec<String>, Vec<Vec<String>>), String> {
    let mut rows =
        client.try_rows(sql).await.map_err(|failure| format!("{} {}", failure.sqlstate, failure.message))?;
    if !sql.contains("ORDER BY") {
        rows.sort();
    }
    let described = client.prepare(sql).await.map_err(|error| format!("{error:?}"))?;
    let columns = described
        .columns()
        .iter()
        .map(|column| format!("{} {} {}", column.name(), column.type_().name(), column.type_modifier()));
    Ok((columns.collect(), rows))
}
