//! The verdict on a statement as if an agent had sent it. Nothing is run, and nothing counts as a strike.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Reply, bad};
use crate::operator::desk::Desk;
use crate::preview::{Caller, Claimed, explanations};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Trial {
    agent: String,
    end_user: Option<String>,
    #[serde(default)]
    claims: Map<String, Value>,
    /// As an agent names its database.
    source: Option<String>,
    sql: String,
}

pub(super) async fn run(State(desk): State<Desk>, Json(trial): Json<Trial>) -> Reply<Value> {
    let Trial { agent, end_user, claims, source, sql } = trial;
    let entry = desk.policy()?.agent_named(&agent).map_err(|refusal| bad(refusal.message))?;
    let tier = desk.checkpoint().standings.of(&agent).tier(&entry, end_user.as_deref());
    let claimed = Claimed { agent, end_user, claims, tier: Some(tier), source };
    let caller = Caller::new(claimed, &desk.config(), &desk.guards().await?)
        .map_err(|error| bad(error.to_string()))?;
    let explain =
        move || json!({ "tier": tier, "role": caller.role, "statements": explanations(&caller, &sql) });
    Ok(Json(tokio::task::spawn_blocking(explain).await?))
}
