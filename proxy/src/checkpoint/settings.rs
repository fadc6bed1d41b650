//! The `[approvals]` section.

use std::time::Duration;

use rowgate_policy::source::Span;
use schemars::JsonSchema;
use serde::Deserialize;

/// Writes that need an operator's yes.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalSettings {
    /// How long a request waits for a decision, and then how long the decision holds.
    pub expire: Span,
    /// A URL that gets a POST for each new request. It is sent no SQL and no values.
    pub webhook: Option<String>,
}

impl Default for ApprovalSettings {
    fn default() -> Self {
        Self { expire: Span(Duration::from_secs(3600)), webhook: None }
    }
}
