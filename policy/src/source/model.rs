//! The keys of `policy.toml`. The doc comments become the file's JSON Schema.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Document, Located};

/// A name or an SQL fragment, with its place in the file.
pub type Text = Located<String>;

/// Who may do what. Whatever is not granted is refused.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// By the certificate's common name; `*` matches any characters.
    pub agents: BTreeMap<Text, Arc<Agent>>,
    pub roles: BTreeMap<Text, Role>,
    /// Rules that hold for every role, by source.
    pub sources: BTreeMap<Text, SourceRules>,
    /// Saved queries, which agents call as functions.
    pub queries: BTreeMap<Text, SavedQuery>,
    pub quarantine: Quarantine,
    #[serde(skip)]
    pub document: Document,
}

#[derive(Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    /// A URI in the certificate, such as a SPIFFE id, to match in place of its common name.
    pub identity: Option<Text>,
    /// At most one for each source.
    pub roles: Vec<Text>,
    /// The tier that it starts in.
    pub tier: Tier,
    pub end_user: Option<Located<EndUser>>,
    /// Values for `{{agent.NAME}}`.
    pub attrs: serde_json::Map<String, serde_json::Value>,
    pub budget: Budget,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    #[default]
    Quarantined,
    Standard,
    Trusted,
}

impl Tier {
    pub fn name(self) -> &'static str {
        match self {
            Self::Quarantined => "quarantined",
            Self::Standard => "standard",
            Self::Trusted => "trusted",
        }
    }
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EndUser {
    /// The issuer whose tokens name the end user.
    Token(String),
    /// The one end user that this agent acts for.
    Fixed(String),
}

/// What one agent may use of one replica. An absent key sets no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    pub connections: Option<u32>,
    pub statements_per_minute: Option<u64>,
    pub rows_per_hour: Option<u64>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Role {
    pub source: Text,
    /// When false, the saved queries are all that the role can run.
    #[serde(default = "yes")]
    pub sql: bool,
    #[serde(default)]
    pub queries: Vec<Text>,
    /// Functions allowed beyond the built-in list, as `schema.name`.
    #[serde(default)]
    pub functions: Vec<Text>,
    #[serde(default)]
    pub limits: Limits,
    /// By `schema.table` or `schema.*`.
    #[serde(default)]
    pub tables: BTreeMap<Text, TableRule>,
}

fn yes() -> bool {
    true
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The most rows that one statement may return.
    pub rows: u64,
    /// The most rows that one statement may insert, update or delete.
    pub written_rows: u64,
    pub timeout: Span,
}

impl Default for Limits {
    fn default() -> Self {
        Self { rows: 100_000, written_rows: 1_000, timeout: Span(Duration::from_secs(30)) }
    }
}

/// A length of time with its unit, such as "30s" or "10m".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Span(pub Duration);

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match humantime::parse_duration(&text) {
            Ok(span) if span >= Duration::from_millis(1) => Ok(Self(span)),
            Ok(_) => Err("a length of time must be at least 1ms".into()),
            Err(error) => Err(format!("`{text}` is not a length of time such as \"30s\": {error}")),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TableRule {
    /// A condition that a row must meet to be visible.
    pub rows: Option<Text>,
    /// A row is visible only if its parent is: the parent table, or the foreign key columns.
    pub via: Option<Located<Via>>,
    pub hide: Vec<Text>,
    /// The only visible columns. Unlike `hide`, it also keeps future columns hidden.
    pub columns: Option<Vec<Text>>,
    pub mask: BTreeMap<Text, Located<Mask>>,
    /// The lowest tier that may use the table; standard unless given.
    pub min_tier: Option<Tier>,
    /// Tables that a `schema.*` pattern leaves out.
    pub except: Vec<Text>,
    pub write: Vec<Verb>,
    /// Narrows `rows` for the old and the new row of a write.
    pub write_rows: Option<Text>,
    /// Writes that need an operator's yes.
    pub approve: Vec<Located<Verb>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a parent table's name, or a list of key columns")]
pub enum Via {
    Parent(String),
    Columns(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mask {
    Email,
    Last4,
    Null,
    Redact,
    Hash,
    Sql(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Insert,
    Update,
    Delete,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SourceRules {
    /// By `schema.table` or `schema.*`.
    pub tables: BTreeMap<Text, SharedRule>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SharedRule {
    /// A condition that holds for every role, reading or writing.
    pub require: Option<Text>,
    pub provenance: Option<Provenance>,
    /// Naming the table in a statement quarantines the caller.
    pub tripwire: bool,
    /// Tables that a `schema.*` pattern leaves out.
    pub except: Vec<Text>,
}

/// Columns that the proxy fills and no agent can write.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Provenance {
    pub agent: Option<Text>,
    /// The end user that the agent acted for.
    pub end_user: Option<Text>,
    pub at: Option<Text>,
    pub event: Option<Text>,
    /// A boolean column. A held row is visible to its author alone.
    pub held: Option<Text>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SavedQuery {
    #[serde(default)]
    pub description: String,
    pub sql: Text,
    /// The parameters that the agent gives, and their SQL types.
    #[serde(default)]
    pub params: BTreeMap<Text, Text>,
    /// Parameters filled from the verified identity.
    #[serde(default)]
    pub pin: BTreeMap<Text, Text>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Quarantine {
    /// This many attempts to change identity or escape the guard, within the window, quarantine a caller.
    pub strikes: std::num::NonZeroU32,
    pub window: Span,
}

impl Default for Quarantine {
    fn default() -> Self {
        Self { strikes: std::num::NonZeroU32::MIN.saturating_add(4), window: Span(Duration::from_secs(600)) }
    }
}
