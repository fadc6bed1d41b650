//! Requests for approval. Each change of status is one conditional UPDATE, so races have one winner.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Row, Step, Store, Subject, now, rfc3339, span, step};

/// How long a finished request is still listed. The audit trail keeps it for good.
const KEPT: Duration = Duration::from_secs(7 * 86_400);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pending,
    Approved,
    Denied,
    Used,
    Expired,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Approved => "approved",
            Self::Denied => "denied",
            Self::Used => "used",
            Self::Expired => "expired",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    pub id: String,
    #[serde(flatten)]
    pub subject: Subject,
    pub source: String,
    pub relations: Vec<String>,
    pub status: Status,
    pub requested_at: String,
    pub expires_at: String,
    pub decided_by: Option<String>,
}

macro_rules! columns {
    () => {
        "id, agent, end_user, source, relations, status, requested_at, expires_at, decided_by"
    };
}

fn read(mut row: Row) -> Result<Approval> {
    Ok(Approval {
        id: row.text()?,
        subject: Subject::read(&mut row)?,
        source: row.text()?,
        relations: serde_json::from_str(&row.text()?)?,
        status: row.choice()?,
        requested_at: rfc3339(row.int()?),
        expires_at: rfc3339(row.int()?),
        decided_by: Some(row.text()?).filter(|name| !name.is_empty()),
    })
}

impl Store {
    /// Ends the requests that are past their time, and erases their statements.
    pub async fn expire_approvals(&self) -> Result<()> {
        let expire = "UPDATE approvals SET status = 'expired', sealed = ''
            WHERE status IN ('pending', 'approved', 'denied') AND expires_at <= $1";
        let forget = "DELETE FROM approvals WHERE status IN ('used', 'expired') AND expires_at <= $1";
        self.run([step(expire).int(now()), step(forget).int(now() - span(KEPT))]).await.map(drop)
    }

    async fn select_approvals(&self, query: Step) -> Result<Vec<Approval>> {
        self.run([query]).await?.into_iter().map(read).collect()
    }

    /// Uses up an operator's yes, and returns its id.
    pub async fn claim_approval(&self, fingerprint: &str) -> Result<Option<String>> {
        let claim = "UPDATE approvals SET status = 'used'
            WHERE fingerprint = $1 AND status IN ('pending', 'approved', 'denied') AND status = 'approved'
            AND expires_at > $2 RETURNING id";
        self.run([step(claim).bind(fingerprint).int(now())]).await?.first_mut().map(Row::text).transpose()
    }

    /// Files a request unless the same one is in force, and returns whichever is. `None` when the
    /// caller already has `most` waiting.
    pub async fn request_approval(&self, request: &NewApproval<'_>, most: i64) -> Result<Option<Approval>> {
        self.expire_approvals().await?;
        let insert = "INSERT INTO approvals SELECT $3, $4, $1, $2, $5, $6, 'pending', $7, $8, '', $9
            WHERE (SELECT count(*) FROM approvals WHERE status = 'pending' AND agent = $1 AND end_user = $2) < $10
            ON CONFLICT DO NOTHING";
        let insert = (request.subject.step(insert).bind(request.id).bind(request.fingerprint))
            .bind(request.source)
            .bind(serde_json::to_string(request.relations)?)
            .int(now())
            .int(now() + span(request.lifetime))
            .bind(request.sealed)
            .int(most);
        let select = concat!(
            "SELECT ",
            columns!(),
            " FROM approvals WHERE fingerprint = $1 AND status IN ('pending', 'approved', 'denied')"
        );
        self.run([insert, step(select).bind(request.fingerprint)]).await?.pop().map(read).transpose()
    }

    /// Decides a pending request and erases its statement, or takes back an unused yes. `None` if it is
    /// too late for either.
    pub async fn decide_approval(
        &self,
        id: &str,
        yes: bool,
        by: &str,
        lifetime: Duration,
    ) -> Result<Option<Approval>> {
        let decide = concat!(
            "UPDATE approvals SET status = $2, decided_by = $3, expires_at = $4, sealed = ''
            WHERE id = $1 AND status IN ('pending', 'approved') AND status <> $2 AND expires_at > $5 RETURNING ",
            columns!()
        );
        let decide = step(decide).bind(id).bind(if yes { "approved" } else { "denied" }).bind(by);
        Ok(self.select_approvals(decide.int(now() + span(lifetime)).int(now())).await?.pop())
    }

    /// The pending requests, or all of them, oldest first.
    pub async fn approvals(&self, all: bool) -> Result<Vec<Approval>> {
        self.expire_approvals().await?;
        let select = concat!(
            "SELECT ",
            columns!(),
            " FROM approvals WHERE status = 'pending' OR $1 = 1 ORDER BY requested_at, id"
        );
        self.select_approvals(step(select).int(all.into())).await
    }

    /// A request, with its encrypted statement while it is pending.
    pub async fn approval(&self, id: &str) -> Result<Option<(Approval, Option<String>)>> {
        self.expire_approvals().await?;
        let select = concat!("SELECT sealed, ", columns!(), " FROM approvals WHERE id = $1");
        let Some(mut row) = self.run([step(select).bind(id)]).await?.pop() else { return Ok(None) };
        let sealed = Some(row.text()?).filter(|sealed| !sealed.is_empty());
        Ok(Some((read(row)?, sealed)))
    }
}

pub struct NewApproval<'a> {
    pub id: &'a str,
    /// A keyed hash of the principal, the statement and its values.
    pub fingerprint: &'a str,
    pub subject: &'a Subject,
    pub source: &'a str,
    pub relations: &'a [String],
    pub lifetime: Duration,
    pub sealed: &'a str,
}
