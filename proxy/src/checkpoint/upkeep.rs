//! Background work: following the fleet's tiers, sealing the trail, expiring approvals and sampling traffic.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::Checkpoint;
use crate::state::Store;
use crate::telemetry::Traffic;

/// Tiers are also asked for this often, which covers a lost notification and proves the connection.
const POLL: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(100);
/// A trail that never pauses for a tick is sealed this often.
const SEAL: Duration = Duration::from_secs(1);
const SWEEP: Duration = Duration::from_secs(10);

pub fn millis(span: Duration) -> u64 {
    span.as_secs().saturating_mul(1000).saturating_add(span.subsec_millis().into())
}

pub fn start(checkpoint: &Arc<Checkpoint>, state_timeout: Duration) {
    if let Some(follower) = checkpoint.store.follower() {
        checkpoint
            .fresh_until
            .store(millis(checkpoint.opened.elapsed().saturating_add(state_timeout)), Relaxed);
        tokio::spawn(follow(Arc::downgrade(checkpoint), follower, state_timeout));
    }
    tokio::spawn(seal(Arc::downgrade(checkpoint)));
    tokio::spawn(sweep(Arc::downgrade(checkpoint)));
    tokio::spawn(sample(Arc::downgrade(checkpoint)));
}

fn while_open(checkpoint: &Weak<Checkpoint>) -> Option<Arc<Checkpoint>> {
    checkpoint.upgrade().filter(|checkpoint| !checkpoint.closed.load(Relaxed))
}

async fn follow(checkpoint: Weak<Checkpoint>, follower: Store, state_timeout: Duration) {
    let poll = POLL.min(state_timeout / 3);
    let mut reachable = true;
    while let Some(checkpoint) = while_open(&checkpoint) {
        let asked = checkpoint.opened.elapsed();
        let refreshed = checkpoint.standings.refresh(&follower).await;
        match &refreshed {
            Ok(()) if !reachable => tracing::info!("the shared state can be reached again"),
            Err(error) if reachable => {
                tracing::error!(error = format!("{error:#}"), "cannot reach the shared state")
            }
            _ => {}
        }
        reachable = refreshed.is_ok();
        if reachable {
            checkpoint.fresh_until.store(millis(asked.saturating_add(state_timeout)), Relaxed);
            drop(checkpoint);
            let _ = timeout(poll, follower.changed()).await;
        } else {
            drop(checkpoint);
            sleep(poll).await;
        }
    }
}

async fn seal(checkpoint: Weak<Checkpoint>) {
    let (mut seen, mut sealed, mut sealed_at) = (0, 0, Instant::now());
    loop {
        sleep(TICK).await;
        let Some(checkpoint) = while_open(&checkpoint) else { return };
        let last = checkpoint.trail.last();
        let has_paused = std::mem::replace(&mut seen, last) == last && last != sealed;
        if !has_paused && sealed_at.elapsed() < SEAL {
            continue;
        }
        (sealed, sealed_at) = (last, Instant::now());
        // A replica that is not ready gets no statements, so it must find out by itself that it is again.
        if checkpoint.audit_failing.load(Relaxed) {
            let _ = checkpoint.event("resumed", |_| ());
        }
        let _ = tokio::task::spawn_blocking(move || checkpoint.seal()).await;
    }
}

async fn sweep(checkpoint: Weak<Checkpoint>) {
    loop {
        sleep(SWEEP).await;
        let Some(checkpoint) = while_open(&checkpoint) else { return };
        if let Err(error) = checkpoint.store.expire_approvals().await {
            tracing::debug!(error = format!("{error:#}"), "cannot expire approvals");
        }
    }
}

async fn sample(checkpoint: Weak<Checkpoint>) {
    loop {
        sleep(Traffic::INTERVAL).await;
        let Some(checkpoint) = while_open(&checkpoint) else { return };
        checkpoint.traffic.sample();
    }
}
