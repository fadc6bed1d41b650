//! Headless Chromium, driven over its debugging pipe.

use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};

use crate::harness::eventually;

pub struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Option<String>,
    calls: u64,
    /// What the page has reported, such as its requests and errors.
    pub events: Vec<Value>,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub async fn open(url: &str) -> Self {
        let profile = tempfile::tempdir().unwrap();
        // The pipe is descriptors 3 and 4. No name resolves, so the browser calls nobody by itself.
        let script = "exec chromium --headless --no-sandbox --disable-gpu --disable-dev-shm-usage --no-proxy-server \
            --disable-background-networking --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' \
            --remote-debugging-pipe --user-data-dir=\"$0\" 3<&0 4>&1 >/dev/null 2>&1";
        let mut command = Command::new("sh");
        command.args(["-c", script]).arg(profile.path()).env("TMPDIR", profile.path()).kill_on_drop(true);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut browser =
            Self { child, replies, session: None, calls: 0, events: Vec::new(), _profile: profile };
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" })).await;
        let attach = json!({ "targetId": target["targetId"], "flatten": true });
        browser.session =
            browser.call("Target.attachToTarget", attach).await["sessionId"].as_str().map(Into::into);
        for domain in ["Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({})).await;
        }
        browser.call("Page.navigate", json!({ "url": url })).await;
        browser
    }

    async fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut request = json!({ "id": self.calls, "method": method, "params": params });
        if let Some(session) = &self.session {
            request["sessionId"] = session.as_str().into();
        }
        self.child.stdin.as_mut().unwrap().write_all(format!("{request}\0").as_bytes()).await.unwrap();
        loop {
            let mut bytes = Vec::new();
            tokio::time::timeout(Duration::from_secs(120), self.replies.read_until(0, &mut bytes))
                .await
                .unwrap()
                .unwrap();
            assert_eq!(bytes.pop(), Some(0), "chromium ended or is missing; `make setup` installs it");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            if message["id"] == self.calls {
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    /// The value of a JavaScript expression, or null if it throws.
    pub async fn evaluate(&mut self, expression: &str) -> Value {
        let reply =
            self.call("Runtime.evaluate", json!({ "expression": expression, "returnByValue": true })).await;
        if reply["exceptionDetails"].is_null() { reply["result"]["value"].clone() } else { Value::Null }
    }

    /// Waits until a visible element that the selector finds holds the text, and calls a method of it.
    async fn with(&mut self, selector: &str, text: &str, method: &str) {
        let (selector, text) = (json!(selector), json!(text));
        let find = format!(
            "[...document.querySelectorAll({selector})].find(it => it.checkVisibility() && it.textContent.includes({text})).{method}, true"
        );
        eventually(&format!("{selector} shows {text}"), async || self.evaluate(&find).await == true).await;
    }

    pub async fn see(&mut self, selector: &str, text: &str) {
        self.with(selector, text, "id").await;
    }

    pub async fn click(&mut self, selector: &str, text: &str) {
        self.with(selector, text, "click()").await;
    }

    pub async fn fill(&mut self, selector: &str, text: &str) {
        self.with(selector, "", "select()").await;
        self.call("Input.insertText", json!({ "text": text })).await;
    }

    /// Lets the browser end its own helpers before its folder goes.
    pub async fn close(mut self) {
        drop(self.child.stdin.take());
        self.child.wait().await.unwrap();
    }
}
