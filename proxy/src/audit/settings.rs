//! The `[audit]` section.

use std::num::{NonZeroU32, NonZeroU64};

use schemars::JsonSchema;
use serde::Deserialize;

/// Where the audit trail goes, and how it is rotated.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Audit")]
pub struct Settings {
    pub output: Output,
    /// A new file is started once the current one holds this many bytes.
    pub rotate_bytes: NonZeroU64,
    /// How many files to keep. Without it, nothing is ever deleted.
    pub keep_files: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Output {
    /// `audit/` in the state folder.
    Files,
    Stdout,
}

impl Default for Settings {
    fn default() -> Self {
        let rotate_bytes = NonZeroU64::MIN.saturating_add((64 << 20) - 1);
        Self { output: Output::Files, rotate_bytes, keep_files: None }
    }
}
