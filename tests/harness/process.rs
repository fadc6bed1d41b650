//! Child processes, ports and waiting.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use tokio::process::Command;

/// How long anything may take before its test fails. Generous, since CI machines stall.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until the condition holds, and fails the test if it never does.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// A free port below the ephemeral range, where no outgoing connection can take it meanwhile.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(..20_000)));
    loop {
        let port = 10_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 20_000) as u16;
        if std::net::TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// Where `scripts/setup.sh` puts what the system's packages do not bring.
pub fn cache() -> PathBuf {
    match std::env::var_os("ROWGATE_CACHE") {
        Some(folder) => folder.into(),
        None if rustix::process::geteuid().is_root() => "/var/cache/rowgate".into(),
        None => std::env::home_dir().unwrap().join(".cache/rowgate"),
    }
}

/// A command for the binary under test: the one that cargo built, or `ROWGATE_TEST_BINARY`.
pub fn rowgate(arguments: &[&str]) -> Command {
    let binary = std::env::var_os("ROWGATE_TEST_BINARY");
    let mut command = Command::new(binary.unwrap_or(env!("CARGO_BIN_EXE_rowgate").into()));
    command.args(arguments).env_remove("ROWGATE_CONFIG").kill_on_drop(true);
    command
}

/// The Python that has the test drivers.
pub fn python() -> Command {
    Command::new(cache().join("venv/bin/python"))
}

/// What a finished command left.
#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "the command failed:\n{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Both outputs of a command that must have failed.
    #[track_caller]
    pub fn failed(self) -> String {
        assert_ne!(self.code, Some(0), "the command succeeded:\n{}{}", self.stdout, self.stderr);
        self.stdout + &self.stderr
    }

    /// The JSON that a successful command printed.
    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        let text = self.ok();
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error} in {text}"))
    }
}

/// Runs a command to its end.
pub async fn run(command: &mut Command) -> Output {
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(PATIENCE * 3, output).await;
    let program = command.as_std().get_program().display();
    let output = output
        .unwrap_or_else(|_| panic!("{program} did not end"))
        .unwrap_or_else(|error| panic!("cannot run {program} (`make setup` installs test tools): {error}"));
    Output {
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into(),
        stderr: String::from_utf8_lossy(&output.stderr).into(),
    }
}
