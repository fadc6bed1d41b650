//! Strikes and tripwires, and the quarantine that they lead to.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use rowgate_policy::source::Quarantine;
use rowgate_policy::{Offence, Tier};
use tokio::sync::oneshot;

use super::Checkpoint;
use crate::audit::AuditId;
use crate::state::Subject;

const RETRY: Duration = Duration::from_millis(500);
/// An agent is refused while any of its offences is unsaved, so more than this need not be kept.
const MOST_UNSAVED: u32 = 100;

pub struct Charge {
    /// The refused statement.
    pub id: AuditId,
    pub subject: Subject,
    pub offence: Offence,
    pub rules: Quarantine,
}

impl Charge {
    /// Stores the charge in a task of its own, so that hanging up does not escape it. The channel closes
    /// after the first attempt.
    pub fn press(self, checkpoint: Arc<Checkpoint>) -> oneshot::Receiver<()> {
        let (attempted, receiver) = oneshot::channel();
        tokio::spawn(async move {
            let Err(error) = self.store(&checkpoint).await else { return };
            tracing::error!(
                agent = self.subject.agent,
                error = format!("{error:#}"),
                "cannot store an offence"
            );
            let standing = checkpoint.standings.of(&self.subject.agent);
            let waiting = standing.unsaved.fetch_add(1, Relaxed);
            drop(attempted);
            if waiting < MOST_UNSAVED {
                while self.store(&checkpoint).await.is_err() {
                    tokio::time::sleep(RETRY).await;
                }
            }
            standing.unsaved.fetch_sub(1, Relaxed);
        });
        receiver
    }

    async fn store(&self, checkpoint: &Checkpoint) -> Result<()> {
        let Self { subject, rules, .. } = self;
        if checkpoint.standings.of(&subject.agent).is_stored_as_quarantined(subject) {
            return Ok(());
        }
        let id = self.id.to_string();
        let reason = match self.offence {
            Offence::Tripwire => "tripwire",
            Offence::Strike => {
                if checkpoint.store.strike(subject, &id, rules.window.0).await? < rules.strikes.get().into() {
                    return Ok(());
                }
                "strikes"
            }
        };
        checkpoint.set_tier(subject, Tier::Quarantined, reason, "rowgate").await?;
        metrics::counter!("rowgate_quarantines_total", "reason" => reason).increment(1);
        tracing::warn!(agent = subject.agent, reason, id, "quarantined");
        // The quarantine stands even if the trail cannot be written.
        let _ = checkpoint.event("quarantined", |record| {
            record.field("agent", &subject.agent).optional("end_user", subject.end_user.as_ref());
            record.field("reason", reason).field("cause", &id);
        });
        Ok(())
    }
}
