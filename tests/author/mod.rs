//! The commands for the person who writes the policy.

mod cases;
mod check;
mod compile;
mod doctor;
mod explain;

use crate::harness::{Database, Deployment};

const SCHEMA: &str = "
CREATE TABLE orders (id serial PRIMARY KEY, owner text, tenant text, total numeric(10, 2), paid bool, note text);
CREATE TABLE items (id int PRIMARY KEY, order_id int REFERENCES orders, sku text);
CREATE TABLE products (id int PRIMARY KEY, name text, cost int);
CREATE TABLE salaries (amount int);
INSERT INTO orders (owner, tenant, total, paid, note)
  VALUES ('alice', 'acme', 10.5, true, 'a'), ('alice', 'acme', 20, NULL, 'b'), ('bob', 'acme', 30, false, 'c');
INSERT INTO items VALUES (1, 1, 'lamp'), (2, 3, 'desk');
INSERT INTO products VALUES (1, 'lamp', 4);";

const POLICY: &str = r#"[agents.bot]
roles = ["support"]
tier = "standard"
end_user = { token = "app" }

[roles.support]
source = "shop"

[roles.support.tables."public.orders"]
rows = "owner = {{end_user}}"
hide = ["note"]
write = ["insert", "update"]

[roles.support.tables."public.items"]
via = "public.orders"

[roles.support.tables."public.products"]
columns = ["id", "name"]
"#;

async fn deployment(more_sql: &str, more_policy: &str) -> Deployment {
    Deployment::new(&Database::new(&format!("{SCHEMA}{more_sql}")).await, &format!("{POLICY}{more_policy}"))
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
