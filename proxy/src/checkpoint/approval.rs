//! Writes that wait for an operator's yes.

use anyhow::Result;
use rowgate_policy::{Call, Code, Principal, Refusal};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Checkpoint, Pass, Ticket, state_unavailable, webhook};
use crate::state::{Approval, NewApproval, Status, Subject};

pub const APPROVAL_REQUIRED: Code = Code::new("approval_required", "42501");
const APPROVAL_DENIED: Code = Code::new("approval_denied", "42501");
const APPROVAL_LIMIT: Code = Code::new("approval_limit", "54000");

/// For one agent and end user.
const MOST_PENDING: i64 = 100;
/// The statement and its values together.
const MOST_BYTES: usize = 1 << 20;

/// These differ between two tokens for the same person.
const PASSING_CLAIMS: [&str; 7] = ["exp", "iat", "nbf", "jti", "nonce", "auth_time", "at_hash"];

pub struct ApprovalRequest<'a> {
    pub ticket: Ticket,
    pub principal: &'a Principal<'a>,
    pub role: &'a str,
    /// As the client wrote it.
    pub text: &'a str,
    pub call: &'a Call,
    pub parameters: &'a [Parameter<'a>],
    /// The client's settings that change how a value is read, such as TimeZone.
    pub settings: &'a [(&'a str, &'a str)],
}

pub struct Parameter<'a> {
    /// 0 leaves the type to Postgres.
    pub type_oid: u32,
    pub binary: bool,
    pub value: Option<&'a [u8]>,
}

/// What an operator is asked to agree to. It is stored encrypted, and only until then.
#[derive(Serialize, Deserialize)]
pub struct PendingStatement {
    pub sql: String,
    pub values: Vec<PendingValue>,
    pub settings: Vec<(String, String)>,
    /// What Postgres would get, and the types that it would be told.
    pub outgoing: String,
    pub types: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
pub enum PendingValue {
    Null,
    Text(String),
    /// In hex.
    Binary(String),
}

impl ApprovalRequest<'_> {
    /// Everything that a retry must repeat.
    fn identity(&self, source: &str) -> String {
        let Principal { name, end_user, claims, .. } = self.principal;
        let mut claims = serde_json::Value::Object(claims.cloned().unwrap_or_default());
        if let Some(claims) = claims.as_object_mut() {
            claims.retain(|claim, _| !PASSING_CLAIMS.contains(&claim.as_str()));
        }
        claims.sort_all_objects();
        let values = self.parameters.iter().map(|it| (it.type_oid, it.binary, it.value.map(hex::encode)));
        let principal = json!([name, end_user, claims, source, self.role]);
        let statement = json!([self.text, self.call.approved.sql, self.call.lifted]);
        json!([principal, statement, values.collect::<Vec<_>>(), self.settings]).to_string()
    }

    fn statement(&self) -> PendingStatement {
        let value = |parameter: &Parameter| match parameter.value {
            None => PendingValue::Null,
            Some(bytes) if parameter.binary => PendingValue::Binary(hex::encode(bytes)),
            // Postgres refuses text that is not UTF-8, so nothing that is lost here could be written.
            Some(bytes) => PendingValue::Text(String::from_utf8_lossy(bytes).into()),
        };
        PendingStatement {
            sql: self.text.into(),
            values: self.parameters.iter().map(value).collect(),
            outgoing: self.call.approved.sql.clone(),
            types: self.call.approved.parameter_types.clone(),
            settings: self.settings.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        }
    }
}

impl Pass {
    /// Uses up the yes for this very statement, or else asks for one and refuses.
    ///
    /// If the future is dropped, the yes may be spent; it is never used twice.
    pub async fn approval(&mut self, request: ApprovalRequest<'_>) -> Result<(), Refusal> {
        let values = request.parameters.iter().filter_map(|parameter| parameter.value).map(<[u8]>::len);
        if request.text.len() + values.sum::<usize>() > MOST_BYTES {
            let message = "a statement that needs approval may be 1 MiB with its values; split it";
            return Err(Refusal::new(APPROVAL_LIMIT, message));
        }
        self.claim_or_ask(&request).await.unwrap_or_else(|error| {
            tracing::error!(error = format!("{error:#}"), "cannot look up an approval");
            Err(state_unavailable())
        })
    }

    async fn claim_or_ask(&self, request: &ApprovalRequest<'_>) -> Result<Result<(), Refusal>> {
        let checkpoint = &self.checkpoint;
        let mac = checkpoint.fingerprint_key.mac(b"approval", request.identity(&self.source).as_bytes());
        let fingerprint = std::str::from_utf8(&mac)?;
        let id = request.ticket.id.to_string();
        let subject =
            Subject { agent: self.agent.clone(), end_user: request.principal.end_user.map(Into::into) };
        let note = |event, approval: &str| {
            let noted = checkpoint.event(event, |record| {
                record.field("agent", &subject.agent).optional("end_user", subject.end_user.as_ref());
                record.field("approval", approval).field("cause", &id);
            });
            noted.map(drop)
        };
        if let Some(claimed) = checkpoint.store.claim_approval(fingerprint).await? {
            return Ok(note("approval_used", &claimed));
        }
        let settings = &checkpoint.approvals;
        let new = NewApproval {
            id: &id,
            fingerprint,
            subject: &subject,
            source: &self.source,
            relations: &request.call.approved.relations,
            lifetime: settings.expire.0,
            sealed: &checkpoint.approval_key.seal(&id, &serde_json::to_vec(&request.statement())?)?,
        };
        let Some(approval) = checkpoint.store.request_approval(&new, MOST_PENDING).await? else {
            let message =
                format!("{MOST_PENDING} of your requests are waiting for an operator; wait for those first");
            return Ok(Err(Refusal::new(APPROVAL_LIMIT, message)));
        };
        if approval.id == id {
            metrics::counter!("rowgate_approval_requests_total").increment(1);
            // The refusal's own record follows, and fails the same way.
            let _ = note("approval_requested", &id);
            if let Some(url) = &settings.webhook {
                webhook::announce(url.clone(), &approval);
            }
        }
        Ok(Err(refusal(&approval)))
    }
}

fn refusal(Approval { id, status, expires_at, .. }: &Approval) -> Refusal {
    if *status == Status::Denied {
        return Refusal::new(
            APPROVAL_DENIED,
            format!("an operator denied request {id}; do not retry this statement"),
        );
    }
    let message = format!(
        "this write needs an operator's approval, and request {id} is waiting until {expires_at}; once it is \
         approved, run the same statement with the same values again"
    );
    Refusal::new(APPROVAL_REQUIRED, message)
}

impl Checkpoint {
    /// A request, with its statement while it is pending.
    pub async fn approval(&self, id: &str) -> Result<Option<(Approval, Option<PendingStatement>)>> {
        let Some((approval, sealed)) = self.store.approval(id).await? else { return Ok(None) };
        let plain = sealed.map(|sealed| self.approval_key.unseal(id, &sealed)).transpose()?;
        Ok(Some((approval, plain.map(|plain| serde_json::from_slice(&plain)).transpose()?)))
    }

    /// `None` if it is too late.
    pub async fn decide_approval(&self, id: &str, yes: bool, by: &str) -> Result<Option<Approval>> {
        self.store.decide_approval(id, yes, by, self.approvals.expire.0).await
    }
}
