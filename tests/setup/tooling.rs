//! Completions, JSON Schemas and the health check.

use tokio::process::Command;

use super::in_repository;
use crate::harness::{Database, Deployment, Output, free_port, python, rowgate, run};

#[tokio::test]
async fn bash_completes_a_command() {
    let script = run(&mut rowgate(&["completions", "bash"])).await.ok();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script).unwrap();
    let ask = r#"source "$0"; COMP_WORDS=(rowgate cert re) COMP_CWORD=2; _rowgate rowgate re cert; echo $COMPREPLY"#;
    assert_eq!(run(Command::new("bash").args(["-c", ask]).arg(file.path())).await.ok(), "revoke\n");
}

async fn validate(kind: &str, texts: &[String]) -> Output {
    const PROGRAM: &str = "
import json, jsonschema, sys, tomllib
for text in sys.argv[2:]:
    jsonschema.validate(tomllib.loads(text), json.loads(sys.argv[1]))";
    let schema = run(&mut rowgate(&["schema", kind])).await.ok();
    run(python().args(["-c", PROGRAM, &schema]).args(texts)).await
}

#[tokio::test]
async fn the_schemas_accept_the_shipped_files_and_reject_a_typo() {
    let folders = "examples/support-bot examples/agent-memory examples/saved-queries docker/compose/config docker/kubernetes";
    for (kind, name, typo) in [
        ("config", "rowgate.toml", "sources.shop.misspelt = 1"),
        ("policy", "policy.toml", "agents.bot.tier = 'misspelt'"),
    ] {
        let read = |folder| std::fs::read_to_string(in_repository(folder).join(name)).unwrap();
        validate(kind, &folders.split(' ').map(read).collect::<Vec<_>>()).await.ok();
        assert!(validate(kind, &[typo.into()]).await.failed().contains("misspelt"));
    }
}

#[tokio::test]
async fn health_succeeds_only_while_the_proxy_serves() {
    let database = Database::new("").await;
    for config in [String::new(), format!("health_listen = '127.0.0.1:{}'", free_port())] {
        let mut proxy = Deployment::new(&database, "").config(&config).serve().await;
        assert_eq!(proxy.cli(&["health"]).await.ok(), "ready\n");
        proxy.kill().await;
        assert!(proxy.cli(&["health"]).await.failed().contains("not ready"));
    }
}
