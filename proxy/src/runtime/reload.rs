//! Putting changed files into force.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::{Ending, Generation, Runtime};
use crate::config::{Config, Problems};

const POLL_INTERVAL: Duration = Duration::from_millis(150);
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LATER_RETRIES: Duration = Duration::from_secs(10);

/// What the files looked like at one moment. It follows symlinks, so it also shows when Kubernetes
/// swaps a mounted folder.
#[derive(PartialEq)]
pub struct Stamps(Vec<(PathBuf, Option<Stamp>)>);

/// The inode, the size, and the time of the last change.
type Stamp = (u64, u64, i64, i64);

impl Stamps {
    pub fn of(files: Vec<PathBuf>) -> Self {
        let stamp = |path: &PathBuf| {
            path.metadata().ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
        };
        Self(files.into_iter().map(|path| (path.clone(), stamp(&path))).collect())
    }

    fn again(&self) -> Self {
        Self::of(self.0.iter().map(|(path, _)| path.clone()).collect())
    }
}

impl Runtime {
    /// Reloads whenever a file has changed and then stayed the same for a moment, so that one is not read
    /// half written. `loaded` is from before the files were read. Never returns.
    pub async fn watch_files(&self, mut loaded: Stamps) {
        let (mut seen, mut retry_at) = (loaded.again(), None);
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let now = loaded.again();
            if now != loaded && now == seen {
                // A config that is not in force yet may be waiting for a file that only it names.
                let config = self.generation().config.clone();
                let named = Config::load(&config.path).map(|next| next.files()).unwrap_or_default();
                loaded = Stamps::of([config.files(), named].concat());
                retry_at = self.reload().await.is_err().then(|| Instant::now() + FIRST_RETRY);
            } else if now == loaded && retry_at.is_some_and(|due| due <= Instant::now()) {
                // The files may be right, and only ahead of a migration or a database.
                let _one_at_a_time = self.reloading.lock().await;
                let outcome = self
                    .reload_rules()
                    .await
                    .inspect(|()| tracing::info!("the config and policy are in force"));
                retry_at = outcome.is_err().then(|| Instant::now() + LATER_RETRIES);
            }
            seen = now;
        }
    }

    /// Ends connections as their certificates expire. Never returns.
    pub async fn watch_expiry(&self) {
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let generation = self.generation();
            self.connections.end(|admission| {
                admission.agent.peer().filter(|peer| peer.may_have_expired())?;
                generation.readmit(admission).err().map(Ending::Now)
            });
        }
    }

    /// Reads the files again, and logs the outcome. The certificates are one whole and the config with its
    /// policy another: either takes effect entirely or not at all, and a mistake in the policy cannot hold
    /// up a revocation.
    pub async fn reload(&self) -> anyhow::Result<()> {
        let _one_at_a_time = self.reloading.lock().await;
        let mut renewed = Generation::clone(&self.generation());
        let old_tls = renewed.config.clone();
        let certificates = renewed.load_tls().map(|()| self.install(renewed));
        let rules = self.reload_rules().await;
        // Files that the new config no longer names do not matter.
        let certificates =
            if self.generation().config.has_same_tls(&old_tls) { certificates } else { Ok(()) };
        for (part, outcome) in [("certificates", &certificates), ("config and policy", &rules)] {
            if let Err(error) = outcome {
                tracing::error!("reload failed; the previous {part} stay in force: {}", for_the_log(error));
            }
        }
        let outcome = rules.and(certificates);
        metrics::counter!("rowgate_reloads_total", "outcome" => if outcome.is_ok() { "ok" } else { "failed" }).increment(1);
        outcome.inspect(|()| tracing::info!("reloaded"))
    }

    async fn reload_rules(&self) -> anyhow::Result<()> {
        let old = self.generation();
        let path = old.config.path.clone();
        let (config, policy) = tokio::task::spawn_blocking(move || {
            let config = Config::load(&path)?;
            config.load_policy().map(|policy| (config, policy))
        })
        .await??;
        anyhow::ensure!(config.tls.is_some(), "{} has no [tls] section", config.path.display());
        let is_same = policy.document.text == old.policy.document.text
            && policy.document.file == old.policy.document.file;
        let policy = if is_same { old.policy.clone() } else { Arc::new(policy) };
        let next = Generation::load(Arc::new(config), policy, Some(&old)).await?;
        self.checkpoint.policy_loaded(&next.policy)?;
        for key in needing_restart(&old.config, &next.config) {
            tracing::warn!("the change to `{key}` takes effect at the next start");
        }
        self.install(next);
        for source in old.sources.values() {
            source.retire();
        }
        Ok(())
    }

    fn install(&self, next: Generation) {
        let next = Arc::new(next);
        self.generation.store(next.clone());
        std::sync::atomic::fence(Ordering::SeqCst);
        self.connections.end(|admission| next.readmit(admission).err().map(Ending::Now));
    }
}

/// A problem's usual form shows lines of its file, which do not belong in a log.
fn for_the_log(error: &anyhow::Error) -> String {
    let Some(Problems(problems)) = error.downcast_ref() else { return format!("{error:#}") };
    let lines =
        problems.iter().map(|problem| format!("{}:{}: {}", problem.file, problem.line, problem.message));
    lines.collect::<Vec<_>>().join("; ")
}

fn needing_restart(old: &Config, new: &Config) -> impl Iterator<Item = &'static str> {
    let operator = |config: &Config| config.operator.as_ref().map(|operator| operator.listen);
    let state = |config: &Config| {
        (
            config.state.clone(),
            [&config.state_url, &config.state_url_env, &config.state_url_file].map(Clone::clone),
        )
    };
    let changes = [
        ("listen", old.listen != new.listen),
        ("health_listen", old.health_listen != new.health_listen),
        ("operator.listen", operator(old) != operator(new)),
        ("state", state(old) != state(new)),
        ("state_timeout", old.state_timeout != new.state_timeout),
        ("audit", old.audit != new.audit),
        ("approvals", old.approvals != new.approvals),
        ("log", old.log != new.log),
    ];
    changes.into_iter().filter_map(|(key, changed)| changed.then_some(key))
}
