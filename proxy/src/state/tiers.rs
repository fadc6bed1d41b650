//! Tiers set at run time, and the strikes that lead to a quarantine.

use std::time::Duration;

use anyhow::Result;
use rowgate_policy::Tier;
use serde::{Deserialize, Serialize};

use super::{Row, Step, Store, now, rfc3339, span, step};

/// Whom a tier or a strike is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    pub agent: String,
    /// `None` is the whole agent. An empty name is the agent while it has given no token.
    pub end_user: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredTier {
    #[serde(flatten)]
    pub subject: Subject,
    pub tier: Tier,
    pub reason: String,
    pub changed_by: String,
    pub changed_at: String,
    #[serde(skip)]
    pub revision: i64,
}

impl Subject {
    /// Binds `$1` and `$2`. The end user goes as JSON, which can tell none from empty and hold a NUL.
    pub(super) fn step(&self, sql: &'static str) -> Step {
        step(sql).bind(&self.agent).bind(serde_json::json!(self.end_user).to_string())
    }

    pub(super) fn read(row: &mut Row) -> Result<Self> {
        Ok(Self { agent: row.text()?, end_user: serde_json::from_str(&row.text()?)? })
    }
}

impl Store {
    /// Stores a tier. The subject's strikes are spent by it.
    pub async fn set_tier(&self, subject: &Subject, tier: Tier, reason: &str, by: &str) -> Result<()> {
        let upsert = "INSERT INTO tiers VALUES ($1, $2, $3, $4, $5, $6, (SELECT number FROM revision))
            ON CONFLICT (agent, end_user) DO UPDATE SET tier = $3, reason = $4, changed_by = $5,
                changed_at = $6, revision = excluded.revision";
        let steps = [
            // Keeping up with the clock puts it past what replicas know, even after a restore from backup.
            step("UPDATE revision SET number = CASE WHEN number < $1 THEN $1 ELSE number + 1 END")
                .int(now())
                .announced(),
            subject.step(upsert).bind(tier.name()).bind(reason).bind(by).int(now()),
            subject.step("DELETE FROM strikes WHERE agent = $1 AND end_user = $2"),
        ];
        self.run(steps).await.map(drop)
    }

    /// The tiers changed after a revision, oldest first.
    pub async fn tiers_after(&self, revision: i64) -> Result<Vec<StoredTier>> {
        let select = "SELECT agent, end_user, tier, reason, changed_by, changed_at, revision FROM tiers
            WHERE revision > $1 ORDER BY revision";
        let read = |mut row: Row| {
            Ok(StoredTier {
                subject: Subject::read(&mut row)?,
                tier: row.choice()?,
                reason: row.text()?,
                changed_by: row.text()?,
                changed_at: rfc3339(row.int()?),
                revision: row.int()?,
            })
        };
        self.run([step(select).int(revision)]).await?.into_iter().map(read).collect()
    }

    /// Adds a strike, once for each id, and returns how many the subject has within the window.
    pub async fn strike(&self, subject: &Subject, id: &str, window: Duration) -> Result<i64> {
        let insert = "INSERT INTO strikes VALUES ($3, $1, $2, $4) ON CONFLICT DO NOTHING";
        let expire = step("DELETE FROM strikes WHERE expires_at <= $1").int(now());
        self.run([expire, subject.step(insert).bind(id).int(now() + span(window))]).await?;
        // Counted after the commit, so that of two replicas striking at once, one sees both strikes.
        let count = subject.step("SELECT count(*) FROM strikes WHERE agent = $1 AND end_user = $2");
        self.run([count]).await?.first_mut().map_or(Ok(0), Row::int)
    }

    /// Each agent's strikes within the window.
    pub async fn strikes(&self) -> Result<Vec<(String, i64)>> {
        let count =
            step("SELECT agent, count(*) FROM strikes WHERE expires_at > $1 GROUP BY agent").int(now());
        self.run([count]).await?.into_iter().map(|mut row| Ok((row.text()?, row.int()?))).collect()
    }
}
