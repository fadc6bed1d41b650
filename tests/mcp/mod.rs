//! MCP, through the official Python client.

mod http;
mod standalone;
mod tools;

use serde_json::{Value, json};

use crate::harness::*;

const SCHEMA: &str = "
    CREATE TABLE orders (id int PRIMARY KEY, customer text, status text, total numeric, secret_note text);
    COMMENT ON TABLE orders IS 'One row for each purchase';
    INSERT INTO orders VALUES (1, 'alice', 'paid', 10.5, 'x'), (2, 'alice', 'open', 3, 'x'), (3, 'bob', 'paid', 7, 'x');
    CREATE TABLE numbers AS SELECT generate_series(1, 500) AS n;
    CREATE TABLE memories (customer text, body text);
    CREATE TABLE secret_salaries (amount int);";

const POLICY: &str = r#"
[agents.bot]
roles = ["support"]
tier = "standard"
end_user = { token = "app" }

[agents.reader]
roles = ["reading"]
tier = "standard"

[agents.assistant]
roles = ["saved"]
tier = "standard"
end_user = { fixed = "bob" }

[roles.support]
source = "shop"
queries = ["my_orders", "by_ids", "remember"]
tables."public.orders" = { rows = "customer = {{end_user}}", hide = ["secret_note"] }
tables."public.numbers" = {}
tables."public.memories" = { rows = "customer = {{end_user}}", write = ["insert"] }

[roles.reading]
source = "shop"
tables."public.numbers" = {}

[roles.saved]
source = "shop"
sql = false
queries = ["my_orders"]
tables."public.orders" = { rows = "customer = {{end_user}}" }

[queries.my_orders]
description = "The end user's orders in one status"
sql = "SELECT id FROM orders WHERE customer = {{customer}} AND status = {{status}}"
params = { status = "text" }
pin = { customer = "end_user" }

[queries.by_ids]
sql = "SELECT id FROM orders WHERE id = ANY({{ids}}) AND total > {{least}} ORDER BY id"
params = { ids = "int[]", least = "numeric" }

[queries.remember]
sql = "INSERT INTO memories VALUES ({{customer}}, {{body}})"
params = { body = "text" }
pin = { customer = "end_user" }
"#;

async fn shop() -> Proxy {
    Deployment::new(&Database::new(SCHEMA).await, POLICY).serve().await
}

/// What a host saw: the tools, and each call's structured result or `{"error": text}`.
#[derive(Debug, serde::Deserialize)]
struct Seen {
    tools: serde_json::Map<String, Value>,
    results: Vec<Value>,
    instructions: String,
}

impl Seen {
    fn names(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.tools.keys().map(String::as_str).collect();
        names.sort_unstable();
        names
    }
}

/// `mode` is `auto` for the newest protocol, or `legacy` for the handshake that older hosts use.
async fn host(server: Value, mode: &str, calls: Value) -> Seen {
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/mcp/host.py");
    let plan = json!({ "server": server, "mode": mode, "calls": calls }).to_string();
    serde_json::from_value(run(python().args([program, &plan])).await.json()).unwrap()
}

fn stdio(arguments: &[&str], env: Value) -> Value {
    json!({ "command": rowgate(&[]).as_std().get_program().to_str(), "args": arguments, "env": env })
}

fn https(login: &Login) -> Value {
    let cert = login.certificate.as_ref().unwrap();
    let headers: Value =
        login.password.iter().map(|token| ("Authorization", format!("Bearer {token}"))).collect();
    let url = format!("https://localhost:{}/mcp", login.port);
    json!({ "url": url, "ca": login.root, "cert": cert, "key": cert.with_extension("key"), "headers": headers })
}

#[track_caller]
fn assert_error(result: &Value, text: &str) {
    assert!(
        result["error"].as_str().is_some_and(|error| error.contains(text)),
        "expected {text:?} in {result}"
    );
}
