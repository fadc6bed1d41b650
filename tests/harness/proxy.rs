//! A running `rowgate serve`.

use std::ops::Deref;
use std::process::ExitStatus;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;
use tokio::net::TcpStream;
use tokio::process::Child;

use super::process::PATIENCE;
use super::{Deployment, eventually};

/// Derefs to its deployment. It is killed when dropped, and prints its log if the test is failing.
#[derive(Debug)]
pub struct Proxy {
    child: Child,
    log: NamedTempFile,
    deployment: Deployment,
}

impl Proxy {
    pub(super) async fn start(deployment: Deployment) -> Result<Self, String> {
        let log = tempfile::Builder::new().prefix("rowgate-test-log-").append(true).tempfile().unwrap();
        let sink = || log.as_file().try_clone().unwrap();
        let child = deployment.command(&["serve"]).stdout(sink()).stderr(sink()).spawn().unwrap();
        let mut proxy = Self { child, log, deployment };
        let mut ended = false;
        eventually("rowgate listens", async || {
            ended = proxy.child.try_wait().unwrap().is_some();
            ended || TcpStream::connect(("127.0.0.1", proxy.port)).await.is_ok()
        })
        .await;
        if ended { Err(proxy.log()) } else { Ok(proxy) }
    }

    pub fn pid(&self) -> u32 {
        self.child.id().expect("rowgate has ended")
    }

    /// All that it has printed, on both outputs.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap()).into()
    }

    pub async fn wait_for_log(&self, text: &str) {
        eventually(&format!("the log says {text:?}"), async || self.log().contains(text)).await;
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid() as i32).unwrap(), signal).unwrap();
    }

    /// Waits until it has ended.
    pub async fn wait(&mut self) -> ExitStatus {
        tokio::time::timeout(PATIENCE, self.child.wait()).await.expect("rowgate did not end").unwrap()
    }

    /// Ends it as `kill -9` does. `serve` starts another on the same folder and port.
    pub async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }
}

impl Deref for Proxy {
    type Target = Deployment;

    fn deref(&self) -> &Deployment {
        &self.deployment
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- the end of rowgate's log ---\n{}",
                lines[lines.len().saturating_sub(40)..].join("\n")
            );
        }
    }
}
