//! One decision, with the policy as it stood then.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use memchr::memmem::Finder;
use rowgate_policy::{AppliedRule, Policy};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::chain::{Keyed, Link};
use super::head::Head;
use super::segments::{self, Segment, last_link, read_lines};
use super::{AuditId, policies};

/// Records are written a moment after they are timed, so neighbours can be out of order by a little.
const DISORDER: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub struct Account {
    /// The last record with this id.
    pub record: Value,
    /// Other records that have or mention it, such as the quarantine that it caused.
    pub related: Vec<Value>,
    /// Each of them matches its place in the chain.
    pub authentic: bool,
    pub rules: Vec<QuotedRule>,
    /// The agent's attributes and its role's tables, in that version of the policy.
    pub attrs: Map<String, Value>,
    pub granted: Vec<String>,
    /// Why that version cannot be shown.
    pub policy_error: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct QuotedRule {
    #[serde(flatten)]
    pub applied: AppliedRule,
    pub text: String,
}

impl QuotedRule {
    /// Quotes the TOML that starts at the rule's line, however many lines it takes.
    pub fn new(applied: AppliedRule, policy: &str) -> Self {
        let lines: Vec<&str> = policy.lines().skip(applied.line.saturating_sub(1)).take(100).collect();
        let mut texts = (1..=lines.len()).map(|count| lines.split_at(count).0.join("\n"));
        let text = texts.find(|text| text.parse::<toml::Table>().is_ok());
        Self { applied, text: text.as_deref().or(lines.first().copied()).unwrap_or_default().trim().into() }
    }
}

pub fn why(state: &Path, key: &Keyed, id: &str) -> Result<Account> {
    let id = AuditId::parse(id)
        .with_context(|| format!("`{id}` is not an audit id; `rowgate audit tail` shows them"))?;
    let (mut related, authentic) = find(state, key, id)?;
    let own = related.iter().rposition(|record| text(record, "id") == id.to_string());
    let own = own.or(related.len().checked_sub(1));
    let record =
        related.remove(own.with_context(|| format!("the trail in {} has no record {id}", state.display()))?);

    let mut account = Account {
        record,
        related,
        authentic,
        rules: Vec::new(),
        attrs: Map::new(),
        granted: Vec::new(),
        policy_error: None,
    };
    let version = text(&account.record, "policy");
    if version.is_empty() {
        return Ok(account);
    }
    let source = policies::read(state, key, version).unwrap_or_else(|error| {
        account.policy_error = Some(format!("{error:#}"));
        String::new()
    });
    let applied = account.record.get("rules").and_then(|rules| Vec::<AppliedRule>::deserialize(rules).ok());
    account.rules = applied.into_iter().flatten().map(|rule| QuotedRule::new(rule, &source)).collect();
    if let Ok(policy) = Policy::parse(version, &source) {
        let agent = policy.agent_named(text(&account.record, "agent"));
        account.attrs = agent.map(|agent| agent.attrs.clone()).unwrap_or_default();
        let tables =
            policy.roles.get(text(&account.record, "role")).into_iter().flat_map(|role| role.tables.keys());
        account.granted = tables.map(|name| name.value.clone()).collect();
    }
    Ok(account)
}

fn text<'a>(record: &'a Value, field: &str) -> &'a str {
    record.get(field).and_then(Value::as_str).unwrap_or_default()
}

/// An id carries its time, so the search starts at the file of that time, and usually ends there.
fn find(state: &Path, key: &Keyed, id: AuditId) -> Result<(Vec<Value>, bool)> {
    let segments = segments::list(state)?;
    let start = Head::read(state, key)?.unwrap_or(Head::EMPTY).start;
    let likely =
        segments.partition_point(|segment| began(segment).is_some_and(|time| time + DISORDER < id.time()));
    let likely = likely.saturating_sub(1);
    let finder = Finder::new(&id.ascii()).into_owned();
    let (mut found, mut authentic) = (Vec::<Value>::new(), true);
    // Earlier files hold it only if the clock was set back.
    let files = segments.iter().enumerate();
    for (index, segment) in files.clone().skip(likely).chain(files.take(likely)) {
        let is_near = began(segment).is_none_or(|time| index >= likely && time <= id.time() + DISORDER);
        if !is_near && !found.is_empty() && !awaits_more(&found) {
            break;
        }
        let mut before = last_link(segments.split_at(index).0)?.unwrap_or(start);
        read_lines(&segment.path, |_, line| {
            let Some((link, covered)) = Link::of(line) else { return true };
            if finder.find(line).is_some() {
                authentic &= before.vouches_for(key, &link, covered);
                found.extend(serde_json::from_slice(line).ok());
            }
            before = link;
            true
        })?;
    }
    Ok((found, authentic))
}

/// A result that is still leaving, or a request for approval, has its end in a later record.
fn awaits_more(found: &[Value]) -> bool {
    let has = |field, value| found.iter().any(|record| text(record, field) == value);
    found.last().is_some_and(|last| text(last, "verdict") == "streaming")
        || has("event", "approval_requested") && !has("event", "approval_used") && !has("action", "deny")
}

fn began(segment: &Segment) -> Option<SystemTime> {
    let mut time = None;
    let first_line = read_lines(&segment.path, |_, line| {
        let record = serde_json::from_slice(line).unwrap_or_default();
        time = humantime::parse_rfc3339(text(&record, "time")).ok();
        false
    });
    first_line.ok().and(time)
}
