//! The system catalog through the proxy, the lists of what may be named, and the snapshot behind both.

mod allowed;
mod listing;
mod names;
mod snapshot;

use crate::harness::{Client, Database, Deployment, Proxy};

/// What the policy grants.
const OPEN: &str = "
CREATE TYPE status AS ENUM ('new', 'paid');
CREATE DOMAIN quantity AS int CHECK (VALUE > 0);
CREATE TYPE address AS (street text, city text);
CREATE TABLE customers (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, ref text NOT NULL UNIQUE,
  email varchar(200), home address, tags text[], joined timestamptz DEFAULT now());
CREATE TABLE orders (id serial PRIMARY KEY, customer bigint REFERENCES customers, status status DEFAULT 'new',
  total numeric(10, 2) CONSTRAINT positive CHECK (total >= 0), items quantity,
  doubled numeric GENERATED ALWAYS AS (total * 2) STORED);
CREATE INDEX ON orders (abs(total)) WHERE status = 'new';
CREATE TABLE events (at date, body jsonb) PARTITION BY RANGE (at);
CREATE TABLE events_2026 PARTITION OF events FOR VALUES FROM ('2026-01-01') TO ('2027-01-01');
CREATE TABLE products (id int PRIMARY KEY, name text);
CREATE VIEW product_names AS SELECT name FROM products;
CREATE FUNCTION shipping_days(weight numeric DEFAULT 1) RETURNS int LANGUAGE sql AS 'SELECT 3';
COMMENT ON TABLE customers IS 'People who buy';
COMMENT ON COLUMN customers.email IS 'Where receipts go';
INSERT INTO customers (ref) VALUES ('alice'), ('bob');
INSERT INTO products VALUES (1, 'lamp');";

/// What it hides. Every name here that an agent must not learn starts with `zz`.
const HIDDEN: &str = "
CREATE TYPE zz_band AS ENUM ('zz_low', 'zz_high');
CREATE TABLE zz_salaries (zz_id serial PRIMARY KEY, zz_customer bigint REFERENCES customers,
  zz_amount int DEFAULT 7 CONSTRAINT positive CHECK (zz_amount > 0), zz_grade zz_band[]);
CREATE TYPE zz_wrapper AS (zz_row zz_salaries);
CREATE TABLE zz_log (zz_at date) PARTITION BY RANGE (zz_at);
CREATE TABLE zz_log_all PARTITION OF zz_log DEFAULT;
CREATE VIEW zz_view AS SELECT * FROM zz_salaries;
CREATE MATERIALIZED VIEW zz_totals AS SELECT sum(zz_amount) AS zz_sum FROM zz_salaries;
CREATE SEQUENCE zz_sequence;
CREATE SCHEMA zz_vault;
CREATE TABLE zz_vault.zz_keys (zz_key text);
CREATE FUNCTION zz_payroll() RETURNS SETOF zz_salaries LANGUAGE sql AS 'TABLE zz_salaries';
CREATE FUNCTION zz_touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE OR REPLACE FUNCTION shipping_days(weight numeric DEFAULT 1) RETURNS int LANGUAGE sql
  AS 'SELECT 3 + 0 * count(*)::int FROM zz_salaries';
ALTER TABLE customers ADD zz_ssn text NOT NULL DEFAULT 'zz_default' CHECK (zz_ssn <> ref), ADD zz_number serial UNIQUE,
  ADD zz_salary int REFERENCES zz_salaries, ADD zz_level zz_band;
CREATE INDEX zz_expression ON customers (lower(zz_ssn));
CREATE INDEX zz_partial ON customers (ref) WHERE zz_ssn > '';
CREATE INDEX zz_covering ON customers (ref) INCLUDE (zz_ssn);
ALTER TABLE customers ADD CONSTRAINT zz_exclusion EXCLUDE (ref WITH =, lower(zz_ssn) WITH =);
ALTER TABLE orders ADD CONSTRAINT zz_foreign FOREIGN KEY (id) REFERENCES zz_salaries;
CREATE STATISTICS zz_statistics ON ref, zz_ssn FROM customers;
CREATE TRIGGER zz_trigger BEFORE UPDATE OF zz_ssn ON customers FOR EACH ROW EXECUTE FUNCTION zz_touch();
CREATE POLICY zz_policy ON customers USING (zz_ssn > '');
CREATE RULE zz_rule AS ON DELETE TO products DO ALSO DELETE FROM zz_salaries;
CREATE PUBLICATION zz_publication FOR TABLE customers (ref, zz_ssn);
COMMENT ON TABLE zz_salaries IS 'zz_comment';
COMMENT ON COLUMN customers.zz_ssn IS 'zz_comment';
COMMENT ON INDEX zz_partial IS 'zz_comment';
COMMENT ON CONSTRAINT zz_foreign ON orders IS 'zz_comment';
COMMENT ON TYPE zz_band IS 'zz_comment';
COMMENT ON SCHEMA zz_vault IS 'zz_comment';
COMMENT ON FUNCTION zz_payroll IS 'zz_comment';
ANALYZE;";

const POLICY: &str = r#"
[agents.bot]
roles = ["support"]
tier = "standard"
end_user = { fixed = "alice" }

[roles.support]
source = "shop"
functions = ["public.shipping_days"]

[roles.support.tables."public.customers"]
rows = "ref = {{end_user}}"
columns = ["id", "ref", "email", "home", "tags", "joined"]
mask = { email = "email" }

[roles.support.tables."public.orders"]
via = "public.customers"
write = ["insert"]

[roles.support.tables."public.events"]
[roles.support.tables."public.products"]
[roles.support.tables."public.product_names"]

[quarantine]
strikes = 1000000
"#;

/// The shop, with `more` SQL run in it and more rules at the end of its policy.
async fn shop(more: &str, rules: &str) -> (Proxy, Client) {
    let database = Database::new(&format!("{OPEN}{HIDDEN}{more}")).await;
    let proxy = Deployment::new(&database, &format!("{POLICY}{rules}")).serve().await;
    let client = proxy.login("bot").connect().await;
    (proxy, client)
}

/// The rows or the error, as text.
async fn outcome(client: &Client, sql: &str) -> String {
    match client.try_rows(sql).await {
        Ok(rows) => format!("{rows:?}"),
        Err(failure) => {
            format!("{} {} {:?} {:?}", failure.sqlstate, failure.message, failure.detail, failure.hint)
        }
    }
}

#[track_caller]
fn assert_hides(asked: &str, text: &str) {
    if let Some(start) = text.find("zz_") {
        panic!("{asked}\nshows {:.200}", &text[text.floor_char_boundary(start.saturating_sub(80))..]);
    }
}
