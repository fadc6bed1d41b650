//! Agents and their tiers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use axum::extract::State;
use axum::{Extension, Json};
use rowgate_policy::Tier;
use rowgate_policy::source::{Agent, EndUser};
use serde::{Deserialize, Serialize};
use serde_json::json;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::{Failure, Reply, bad};
use crate::operator::desk::Desk;
use crate::operator::held::{self, Changes};
use crate::operator::plane::Operator;
use crate::state::{StoredTier, Subject};

#[derive(Serialize, Deserialize)]
pub struct Listed {
    /// A name, or a pattern from the policy.
    pub name: String,
    pub tier: Tier,
    /// What overrides the policy's tier.
    pub stored: Option<StoredTier>,
    pub roles: Vec<String>,
    /// On this replica.
    pub connections: u32,
    pub strikes: i64,
    pub quarantined_users: Vec<StoredTier>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Promotion {
    pub agent: String,
    /// Lifts this end user's quarantine, and leaves the agent's tier.
    pub end_user: Option<String>,
    /// One step up, unless given.
    pub tier: Option<Tier>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Quarantine {
    pub agent: String,
    pub end_user: Option<String>,
    pub hold_since: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Changed {
    #[serde(flatten)]
    pub subject: Subject,
    /// The tier now in force.
    pub tier: Tier,
    /// The rows that were held, and whatever could not be done.
    #[serde(flatten)]
    pub held: Changes,
}

pub(super) async fn list(State(desk): State<Desk>) -> Reply<Vec<Listed>> {
    let (checkpoint, policy) = (desk.checkpoint(), desk.policy()?);
    let strikes: BTreeMap<_, _> = checkpoint.store.strikes().await?.into_iter().collect();
    let mut stored = BTreeMap::<String, Vec<StoredTier>>::new();
    for tier in checkpoint.store.tiers_after(0).await? {
        stored.entry(tier.subject.agent.clone()).or_default().push(tier);
    }
    let declared = policy.agents.keys().map(|name| name.value.clone());
    let names: BTreeSet<String> =
        declared.chain(checkpoint.standings.names()).chain(strikes.keys().cloned()).collect();
    let describe = |name: String| {
        let agent = policy.agents.get(name.as_str()).cloned().or_else(|| policy.agent_named(&name).ok())?;
        let standing = checkpoint.standings.of(&name);
        let (users, mut own): (Vec<_>, Vec<_>) =
            stored.remove(&name).into_iter().flatten().partition(|tier| tier.subject.end_user.is_some());
        Some(Listed {
            tier: standing.agent_tier(&agent),
            stored: own.pop(),
            roles: agent.roles.iter().map(|role| role.value.clone()).collect(),
            connections: standing.connections.load(Relaxed),
            strikes: strikes.get(&name).copied().unwrap_or(0),
            quarantined_users: users.into_iter().filter(|user| user.tier == Tier::Quarantined).collect(),
            name,
        })
    };
    Ok(Json(names.into_iter().filter_map(describe).collect()))
}

pub(super) async fn promote(
    State(desk): State<Desk>,
    Extension(by): Extension<Operator>,
    Json(Promotion { agent, end_user, tier }): Json<Promotion>,
) -> Reply<Changed> {
    let subject = Subject { agent, end_user };
    let entry = find(&desk, &subject)?;
    let standing = desk.checkpoint().standings.of(&subject.agent);
    let tier = match (tier, &subject.end_user, standing.agent_tier(&entry)) {
        (Some(Tier::Quarantined), ..) => {
            return Err(bad("to quarantine an agent, use `rowgate agent quarantine`"));
        }
        (Some(_), Some(_), _) => return Err(bad("an end user has the agent's tier, so none can be given")),
        (None, Some(_), _) if !standing.is_stored_as_quarantined(&subject) => {
            return Err(bad("that end user is not quarantined; `rowgate agent list` shows who is"));
        }
        (Some(tier), ..) => tier,
        (None, Some(_), _) | (None, None, Tier::Quarantined) => Tier::Standard,
        (None, None, Tier::Standard | Tier::Trusted) => Tier::Trusted,
    };
    let details = json!({ "agent": subject.agent, "end_user": subject.end_user, "tier": tier });
    desk.act(&by, "promote", details, desk.checkpoint().set_tier(&subject, tier, "operator", &by.0)).await?;
    Ok(Json(Changed { subject, tier: standing.agent_tier(&entry), held: Changes::default() }))
}

pub(super) async fn quarantine(
    State(desk): State<Desk>,
    Extension(by): Extension<Operator>,
    Json(Quarantine { agent, end_user, hold_since }): Json<Quarantine>,
) -> Reply<Changed> {
    let subject = Subject { agent, end_user };
    find(&desk, &subject)?;
    let since =
        hold_since.as_deref().map(|text| parse_time(text, SystemTime::now())).transpose().map_err(bad)?;
    // Stopping an agent is the one action that does not wait for the trail.
    desk.checkpoint().set_tier(&subject, Tier::Quarantined, "operator", &by.0).await?;
    let recorded =
        desk.record(&by, "quarantine", json!({ "agent": subject.agent, "end_user": subject.end_user })).await;
    let mut held = match since {
        Some(since) => held::hold(&desk, &by, &subject, since).await,
        None => Changes::default(),
    };
    held.problems.extend(recorded.err().map(|error| format!("the quarantine was not recorded: {error}")));
    Ok(Json(Changed { subject, tier: Tier::Quarantined, held }))
}

/// A mistyped name must not look like a success.
fn find(desk: &Desk, Subject { agent: name, end_user }: &Subject) -> Result<Arc<Agent>, Failure> {
    let policy = desk.policy()?;
    if name.contains('*') && policy.agents.contains_key(name.as_str()) {
        return Err(bad(format!(
            "`{name}` is a pattern; name one agent, or remove the pattern from the policy"
        )));
    }
    let unknown = |_| bad(format!("the policy has no agent `{name}`; `rowgate agent list` shows them"));
    let agent = policy.agent_named(name).map_err(unknown)?;
    if end_user.is_some() && !matches!(agent.end_user.as_deref(), Some(EndUser::Token(_))) {
        return Err(bad(format!("`{name}` does not take end users from tokens, so leave the end user out")));
    }
    Ok(agent)
}

/// A length of time before now, or a time as RFC 3339 or psql writes it. With no zone it is UTC.
fn parse_time(text: &str, now: SystemTime) -> Result<SystemTime, String> {
    let text = text.trim();
    let ago = humantime::parse_duration(text.trim_end_matches("ago").trim_end()).ok();
    let ago = ago.map(|span| now.checked_sub(span).unwrap_or(SystemTime::UNIX_EPOCH));
    let stamp = text.replacen(' ', "T", 1);
    let complete = |rest: &&str| OffsetDateTime::parse(&format!("{stamp}{rest}"), &Rfc3339).ok();
    let time =
        ago.or_else(|| ["", "Z", ":00", ":00Z", "T00:00:00Z"].iter().find_map(complete).map(Into::into));
    match time {
        Some(time) if time > now => {
            Err(format!("`{text}` is in the future; a time with no zone is read as UTC"))
        }
        Some(time) => Ok(time.max(SystemTime::UNIX_EPOCH)),
        None => {
            Err(format!("`{text}` is not a time; give one such as 2h, 2026-03-01 or 2026-03-01T09:30:00Z"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_write_them() {
        let at = |text| humantime::parse_rfc3339(text).unwrap();
        let now = at("2026-03-01T02:00:00Z");
        for text in [
            "2h",
            "2 hours ago",
            "2026-03-01",
            "2026-03-01 00:00",
            "2026-03-01T00:00:00",
            "2026-03-01 01:00:00.000+01",
            "2026-02-28T19:00:00-05:00",
        ] {
            assert_eq!(parse_time(text, now), Ok(at("2026-03-01T00:00:00Z")), "{text}");
        }
        assert_eq!(parse_time("9000y", now), Ok(SystemTime::UNIX_EPOCH));
        assert!(parse_time("2026-03-02", now).unwrap_err().contains("future"));
        assert!(parse_time("lunch", now).unwrap_err().contains("not a time"));
    }
}
