//! The worked examples pass their own `rowgate test`.

use super::in_repository;
use crate::harness::{Database, rowgate, run};

async fn passes(example: &str) {
    let folder = in_repository("examples").join(example);
    let read = |name| std::fs::read_to_string(folder.join(name)).unwrap();
    // Only the example's own grants are left.
    let revoke = "ALTER DEFAULT PRIVILEGES REVOKE ALL ON TABLES FROM reader, writer;";
    let database = Database::new(&format!("{revoke}{}", read("schema.sql"))).await;
    let mut command = rowgate(&["test", "--json"]);
    command.env("DATABASE_URL", database.url("reader")).env("WRITE_URL", database.url("writer"));
    let report = run(command.current_dir(&folder)).await.json();
    assert_eq!(report["passed"], read("policy.test.toml").matches("[[case]]").count());
}

#[tokio::test]
async fn support_bot() {
    passes("support-bot").await;
}

#[tokio::test]
async fn agent_memory() {
    passes("agent-memory").await;
}

#[tokio::test]
async fn saved_queries() {
    passes("saved-queries").await;
}
