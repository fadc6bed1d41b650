//! Stored DSNs. No route gives one back.

use std::collections::BTreeSet;

use axum::extract::State;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Reply, bad};
use crate::operator::desk::Desk;
use crate::operator::plane::Operator;
use crate::secrets::{Key, Secret, Vault};
use crate::upstream::Target;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewSecret {
    pub name: String,
    /// The name, unless given.
    pub scope: Option<String>,
    pub value: String,
}

#[derive(Serialize, Deserialize)]
pub struct Stored {
    pub name: String,
    pub master_key_is_generated: bool,
    /// Why a running server could not put it in force.
    pub reload_error: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rotation {
    /// A secret or a scope; all of them, unless given.
    pub name: Option<String>,
    /// Replaces the master key, in place of any data key.
    pub master_key: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Rotated {
    pub scopes: BTreeSet<String>,
    pub master_key: bool,
}

pub(super) async fn list(State(desk): State<Desk>) -> Reply<Vec<Secret>> {
    Ok(Json(Vault::open(&desk.config(), &desk.checkpoint().store).await?.secrets().await?))
}

pub(super) async fn set(
    State(desk): State<Desk>,
    Extension(by): Extension<Operator>,
    Json(NewSecret { name, scope, value }): Json<NewSecret>,
) -> Reply<Stored> {
    let scope = scope.unwrap_or_else(|| name.clone());
    // This also keeps a DSN that was typed in the wrong place out of the trail.
    let is_plain = |text: &str| text.chars().all(|c| c.is_alphanumeric() || "._-/".contains(c));
    if ![&name, &scope].iter().all(|text| (1..=200).contains(&text.len()) && is_plain(text)) {
        return Err(bad("a name or a scope is 1 to 200 letters, digits, `.`, `_`, `-` and `/`"));
    }
    let config = desk.config();
    Target::parse(&value, config.folder())
        .map_err(|error| bad(format!("the value is not a DSN: {error:#}")))?;
    let vault = Vault::open(&config, &desk.checkpoint().store).await?;
    let details = json!({ "secret": name, "scope": scope });
    desk.act(&by, "set_secret", details, vault.set_secret(&name, &scope, &value.into())).await?;
    let reload_error = match &desk {
        Desk::Serving(runtime) => runtime.reload().await.err().map(|error| format!("{error:#}")),
        Desk::Offline(..) => None,
    };
    Ok(Json(Stored { name, master_key_is_generated: !vault.master_is_supplied, reload_error }))
}

pub(super) async fn rotate(
    State(desk): State<Desk>,
    Extension(by): Extension<Operator>,
    Json(Rotation { name, master_key }): Json<Rotation>,
) -> Reply<Rotated> {
    let mut vault = Vault::open(&desk.config(), &desk.checkpoint().store).await?;
    if let Some(text) = master_key {
        let key = Key::parse(&text).map_err(|error| bad(error.to_string()))?;
        desk.act(&by, "rotate_master_key", json!({}), vault.replace_master(key)).await?;
        return Ok(Json(Rotated { scopes: BTreeSet::new(), master_key: true }));
    }
    let chosen =
        |secret: &Secret| name.as_ref().is_none_or(|name| *name == secret.name || *name == secret.scope);
    let scopes: BTreeSet<_> =
        vault.secrets().await?.into_iter().filter(chosen).map(|secret| secret.scope).collect();
    if name.is_some() && scopes.is_empty() {
        return Err(bad("there is no such secret or scope; `rowgate secret list` shows them"));
    }
    for scope in &scopes {
        desk.act(&by, "rotate_data_key", json!({ "scope": scope }), vault.rotate(scope)).await?;
    }
    Ok(Json(Rotated { scopes, master_key: false }))
}
