//! Upstream connections, lent for one transaction at a time.

use std::sync::Arc;

use crate::upstream::Target;

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Pool")]
pub struct Settings {}

pub struct Pool;

impl Pool {
    pub fn new(_target: Arc<Target>, _size: usize, _settings: Settings) -> Arc<Self> {
        Arc::new(Self)
    }
}
