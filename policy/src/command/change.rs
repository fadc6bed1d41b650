//! Whether a client may make one change of setting.

use super::settings::{TOKEN, settable};
use crate::{Code, Lane, Refusal, SourceOptions};

const UNSUPPORTED_ENCODING: Code = Code::new("unsupported_encoding", "0A000");
const INVALID_SETTING: Code = Code::new("invalid_setting", "22023");

/// No driver changes these, and each could only serve to get around the guard.
const ESCAPES: &[&str] = &["role", "session_authorization", "session_replication_role"];

/// A change of setting that a client may make.
#[derive(Clone, PartialEq, Eq)]
pub struct Change {
    /// As Postgres spells it.
    pub name: &'static str,
    /// `None` is the default.
    pub value: Option<String>,
    /// It lasts until the end of the transaction.
    pub local: bool,
}

/// Leaves out the value, which may be a token.
impl std::fmt::Debug for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Change").field("name", &self.name).field("local", &self.local).finish_non_exhaustive()
    }
}

/// Where a change is asked for.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub lane: Lane,
    pub options: &'a SourceOptions,
}

impl Scope<'_> {
    /// Judges a change, whether it came by SET, `set_config` or a startup parameter. The values that
    /// the proxy acts on itself come back in Postgres's spelling.
    pub fn change(self, name: &str, value: Option<&str>, local: bool) -> Result<Change, Refusal> {
        let name = self.name(name, local)?;
        let reads_only = self.lane == Lane::Read;
        let most_bytes = if name == TOKEN { MAX_TOKEN_BYTES } else { MAX_VALUE_BYTES };
        let value = match (name, value) {
            ("transaction_read_only", _) if reads_only && value.and_then(boolean) != Some(true) => {
                return Err(read_only().strike());
            }
            (_, None) => None,
            (_, Some(value)) if value.len() > most_bytes => {
                let message = format!("the value of {name} is over the limit of {most_bytes} bytes");
                return Err(Refusal::new(Code::STATEMENT_TOO_LARGE, message));
            }
            // Pools send this to undo their own READ ONLY, so it is downgraded and not refused.
            ("default_transaction_read_only", Some(value)) if reads_only => {
                switch(name, value).and(Ok(Some("on")))?
            }
            ("standard_conforming_strings" | "row_security", Some(value)) => match switch(name, value)? {
                "on" => Some("on"),
                _ => return Err(Refusal::new(Code::SETTING_NOT_ALLOWED, format!("{name} is always on"))),
            },
            ("client_encoding", Some(value)) => Some(encoding(value)?),
            ("transaction_isolation" | "default_transaction_isolation", Some(value)) => {
                let level = ISOLATION_LEVELS.into_iter().find(|level| level.eq_ignore_ascii_case(value));
                Some(level.ok_or_else(|| invalid(name, value))?)
            }
            (_, Some(value)) if name.contains("transaction_") && !name.ends_with("timeout") => {
                Some(switch(name, value)?)
            }
            ("TimeZone", Some(value)) if has_own_daylight_saving(value) => {
                let message =
                    "a time zone with its own daylight-saving rule is not allowed; use a name or an offset";
                return Err(Refusal::new(Code::SETTING_NOT_ALLOWED, message));
            }
            ("search_path", Some(value)) if crate::sql::names(value, ',').is_none() => {
                return Err(invalid(name, value));
            }
            (_, Some(value)) => Some(value),
        };
        Ok(Change { name, value: value.map(str::to_owned), local })
    }

    pub(super) fn name(self, name: &str, local: bool) -> Result<&'static str, Refusal> {
        let is = |other: &str| other.eq_ignore_ascii_case(name);
        let refuse = |message: String| Refusal::new(Code::SETTING_NOT_ALLOWED, message);
        if is(TOKEN) {
            let message =
                format!("{TOKEN} lasts for one transaction: use SET LOCAL, or set_config(..., true)");
            return if local { Ok(TOKEN) } else { Err(refuse(message)) };
        }
        let folded = name.to_ascii_lowercase();
        let carries_identity = is(&self.options.end_user_setting)
            || self.options.settings.iter().any(|(setting, _)| is(setting))
            || ESCAPES.iter().any(|escape| is(escape))
            || folded.strip_prefix("rowgate.").is_some_and(|rest| rest.contains('.'));
        match settable(name) {
            _ if carries_identity => Err(refuse(format!(
                "\"{name}\" cannot be changed: identity comes from the certificate and the token"
            ))
            .strike()),
            Some(setting) => Ok(setting.name),
            None => {
                Err(refuse(format!("the setting \"{name}\" cannot be changed; run the statement without it")))
            }
        }
    }
}

pub const ISOLATION_LEVELS: [&str; 4] =
    ["read uncommitted", "read committed", "repeatable read", "serializable"];

const MAX_VALUE_BYTES: usize = 8192;
pub const MAX_TOKEN_BYTES: usize = 64 << 10;

pub(super) fn read_only() -> Refusal {
    Refusal::new(Code::READ_ONLY, "this connection only reads; writes go to the database SOURCE.write")
}

/// Reads a boolean as Postgres does, which takes any prefix that leaves no doubt.
pub fn boolean(text: &str) -> Option<bool> {
    let text = text.trim().to_ascii_lowercase();
    let abbreviates =
        |words: [&str; 4]| !matches!(&*text, "" | "o") && words.iter().any(|word| word.starts_with(&text));
    [(["true", "yes", "on", "1"], true), (["false", "no", "off", "0"], false)]
        .into_iter()
        .find_map(|(words, value)| abbreviates(words).then_some(value))
}

fn switch(name: &str, value: &str) -> Result<&'static str, Refusal> {
    boolean(value).map(|on| if on { "on" } else { "off" }).ok_or_else(|| invalid(name, value))
}

/// Postgres ignores punctuation in an encoding's name. To SQL_ASCII it converts nothing.
fn encoding(value: &str) -> Result<&'static str, Refusal> {
    let letters: String = value.chars().filter(char::is_ascii_alphanumeric).collect();
    match &*letters.to_ascii_lowercase() {
        "utf8" | "unicode" => Ok("UTF8"),
        "sqlascii" => Ok("SQL_ASCII"),
        _ => Err(Refusal::new(
            UNSUPPORTED_ENCODING,
            format!("the client encoding \"{value}\" is not supported; set client_encoding to UTF8"),
        )),
    }
}

/// A POSIX zone such as `A0B-100,J1,J9` can make a day any length, and so stretch a rule's `interval '30 days'`.
fn has_own_daylight_saving(zone: &str) -> bool {
    let unquoted =
        zone.strip_prefix('<').and_then(|rest| rest.split_once('>')).map_or(zone, |(_, rest)| rest);
    let offset = unquoted.trim_start_matches(|c: char| !c.is_ascii_digit());
    let rest = offset.trim_start_matches(|c: char| c.is_ascii_digit() || matches!(c, ':' | '.'));
    let is_interval = zone
        .to_ascii_lowercase()
        .strip_prefix("interval")
        .is_some_and(|rest| rest.trim_start().starts_with('\''));
    !is_interval && rest.contains(|c: char| c.is_ascii_digit())
}

fn invalid(name: &str, value: &str) -> Refusal {
    Refusal::new(INVALID_SETTING, format!("invalid value for parameter \"{name}\": \"{value}\""))
}
