//! The one list of settings that a client may set or read.

use crate::{Code, Refusal};

/// Carries an end user's token. It can be set, but not read.
pub const TOKEN: &str = "rowgate.token";
/// The audit id of the previous statement.
pub const AUDIT_ID: &str = "rowgate.audit_id";
/// The relations that the previous statement reached, as a JSON array.
pub const RELATIONS: &str = "rowgate.relations";

/// A setting that a client may change for itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setting {
    /// As Postgres spells it.
    pub name: &'static str,
    /// Postgres announces each change with a ParameterStatus.
    pub reported: bool,
}

const fn quiet(name: &'static str) -> Setting {
    Setting { name, reported: false }
}

const fn reported(name: &'static str) -> Setting {
    Setting { name, reported: true }
}

const SETTABLE: &[Setting] = &[
    reported("application_name"),
    reported("client_encoding"),
    reported("DateStyle"),
    reported("IntervalStyle"),
    reported("TimeZone"),
    reported("standard_conforming_strings"),
    reported("default_transaction_read_only"),
    quiet("default_transaction_isolation"),
    quiet("default_transaction_deferrable"),
    quiet("transaction_isolation"),
    quiet("transaction_read_only"),
    quiet("transaction_deferrable"),
    quiet("search_path"),
    quiet("statement_timeout"),
    quiet("lock_timeout"),
    quiet("idle_in_transaction_session_timeout"),
    quiet("bytea_output"),
    quiet("client_min_messages"),
    quiet("default_text_search_config"),
    quiet("extra_float_digits"),
    quiet("jit"),
    quiet("row_security"),
    quiet("hnsw.ef_search"),
    quiet("hnsw.iterative_scan"),
    quiet("hnsw.max_scan_tuples"),
    quiet("hnsw.scan_mem_multiplier"),
    quiet("ivfflat.iterative_scan"),
    quiet("ivfflat.max_probes"),
    quiet("ivfflat.probes"),
    quiet("pg_trgm.similarity_threshold"),
    quiet("pg_trgm.strict_word_similarity_threshold"),
    quiet("pg_trgm.word_similarity_threshold"),
    quiet("rowgate.event"),
];

/// Facts about the server that drivers ask for and that reveal nothing of its data.
const READ_ONLY: &[&str] = &[
    "block_size",
    "default_table_access_method",
    "default_tablespace",
    "in_hot_standby",
    "integer_datetimes",
    "is_superuser",
    "lc_collate",
    "lc_ctype",
    "lc_monetary",
    "lc_numeric",
    "lc_time",
    "max_function_args",
    "max_identifier_length",
    "max_index_keys",
    "server_encoding",
    "server_version",
    "server_version_num",
];

/// Finds a setting that a client may change. Names ignore case.
pub fn settable(name: &str) -> Option<Setting> {
    SETTABLE.iter().find(|setting| setting.name.eq_ignore_ascii_case(name)).copied()
}

/// Every setting that a client may read, as Postgres spells it.
pub fn readable_names() -> impl Iterator<Item = &'static str> {
    SETTABLE.iter().map(|setting| setting.name).chain(READ_ONLY.iter().copied())
}

/// Finds Postgres's spelling of a setting that a client may read. Names ignore case.
pub fn readable(name: &str) -> Option<&'static str> {
    readable_names().find(|known| known.eq_ignore_ascii_case(name))
}

/// Finds a setting for SHOW, which also knows the proxy's own.
pub fn shown(name: &str) -> Result<&'static str, Refusal> {
    let own = || [AUDIT_ID, RELATIONS].into_iter().find(|own| own.eq_ignore_ascii_case(name));
    readable(name).or_else(own).ok_or_else(|| {
        let message = format!("the setting \"{name}\" cannot be read; SHOW ALL lists those that can");
        Refusal::new(Code::SETTING_NOT_ALLOWED, message)
    })
}
