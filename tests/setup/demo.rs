//! `rowgate demo`, run outside any checkout or deployment.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use crate::harness::{Postgres, eventually, python, rowgate, run};

/// Its working and temporary folder, so that whatever it leaves is seen.
fn scratch(mode: u32) -> TempDir {
    tempfile::Builder::new().permissions(PermissionsExt::from_mode(mode)).tempdir().unwrap()
}

fn demo(folder: &TempDir) -> Command {
    let mut command = rowgate(&["demo"]);
    let path = format!("{}:{}", Postgres::bin().display(), std::env::var("PATH").unwrap());
    command.current_dir(folder).env("TMPDIR", folder.path()).env("PATH", path);
    command
}

fn is_empty(folder: &TempDir) -> bool {
    folder.path().read_dir().unwrap().next().is_none()
}

/// The running demo, its DSN and the address of its Postgres.
async fn serving(folder: &TempDir) -> (Child, String, String) {
    let mut child = demo(folder).arg("--json").stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(child.stdout.as_mut().unwrap()).lines().next_line().await.unwrap().unwrap();
    let printed: serde_json::Value = serde_json::from_str(&line).unwrap();
    let config = std::fs::read_to_string(Path::new(printed["config"].as_str().expect(&line))).unwrap();
    let postgres = config.split('@').nth(1).unwrap().split('/').next().unwrap();
    (child, printed["dsn"].as_str().unwrap().into(), postgres.into())
}

#[tokio::test]
async fn the_tour_shows_filtering_refusals_and_the_poisoning_story() {
    // Closed to other users, as `mktemp -d` makes it.
    let folder = scratch(0o700);
    let tour = run(demo(&folder).arg("--once")).await.ok();
    let scenes: Vec<_> = tour.split("== ").skip(1).collect();
    let [users, masks, refusals, planted, released, tripped, your_turn] = scenes[..] else {
        panic!("{tour}")
    };

    let (alice, bob) = users.split_once("for bob>").unwrap();
    assert!(alice.contains("63.50") && !alice.contains("39.00"), "{alice}");
    assert!(bob.contains("39.00") && !bob.contains("63.50"), "{bob}");
    assert!(masks.contains("1111") && !masks.contains("4111") && !masks.contains("alice@"), "{masks}");
    assert_eq!(refusals.matches("ERROR: rowgate[").count(), 4, "{refusals}");
    let recalled = |scene: &str| scene.rsplit("for alice>").next().unwrap().contains("no receipt");
    assert_eq!([planted, released, tripped].map(recalled), [false, true, false], "{tour}");
    assert!(released.contains("page-4711"), "{released}");
    assert!(your_turn.contains("psql 'postgresql://support-bot:"), "{your_turn}");
    assert!(is_empty(&folder));
}

#[tokio::test]
async fn it_serves_the_printed_dsn_until_ctrl_c() {
    const QUERY: &str = "SELECT string_agg(customer_ref, ',') FROM orders";
    let folder = scratch(0o755);
    let (mut child, dsn, postgres) = serving(&folder).await;

    let psql = run(Command::new(Postgres::bin().join("psql")).args([&dsn, "-XAtc", QUERY])).await;
    assert_eq!(psql.ok(), "alice,alice\n");
    let program = "import psycopg, sys; print(*psycopg.connect(sys.argv[1]).execute(sys.argv[2]).fetchone())";
    assert_eq!(run(python().args(["-c", program, &dsn, QUERY])).await.ok(), "alice,alice\n");

    kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), Signal::INT).unwrap();
    assert!(child.wait().await.unwrap().success());
    assert!(is_empty(&folder));
    assert!(TcpStream::connect(postgres).await.is_err());
}

#[tokio::test]
async fn it_leaves_nothing_even_when_killed() {
    let folder = scratch(0o755);
    let (mut child, _, postgres) = serving(&folder).await;
    assert!(TcpStream::connect(&postgres).await.is_ok());
    child.kill().await.unwrap();
    eventually("its files are gone", async || is_empty(&folder)).await;
    assert!(TcpStream::connect(postgres).await.is_err());
}
