//! The `[secrets]` section.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

/// Where the master key comes from.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Secrets")]
pub struct Settings {
    /// A file of 32 random bytes in base64 or hex. Without it, ROWGATE_MASTER_KEY is read; without
    /// either, a key is generated and kept with the state.
    pub master_key_file: Option<PathBuf>,
}
