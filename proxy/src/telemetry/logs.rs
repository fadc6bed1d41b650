//! Structured logs on standard error.

use std::io::{IsTerminal, stderr};

use schemars::JsonSchema;
use serde::Deserialize;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// What is logged, and in what form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Log")]
pub struct Settings {
    /// ROWGATE_LOG overrides it.
    pub level: Level,
    /// Text on a terminal and JSON elsewhere, unless given.
    pub format: Option<Format>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Text,
    Json,
}

pub(super) fn init(settings: &Settings) {
    let configured = match settings.level {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
        Level::Trace => LevelFilter::TRACE,
    };
    let asked =
        std::env::var("ROWGATE_LOG").ok().filter(|level| !level.is_empty()).map(|level| level.parse());
    let level = asked.clone().and_then(Result::ok).unwrap_or(configured);
    // Libraries log SQL, parameters and headers at their lower levels, so none of them is heard.
    let ours = Targets::new().with_target("rowgate", level);
    let layer =
        tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false).log_internal_errors(false);
    let layer =
        match settings.format.unwrap_or(if stderr().is_terminal() { Format::Text } else { Format::Json }) {
            Format::Text => layer.boxed(),
            Format::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
        };
    // Only the first call in a process takes effect.
    let _ = tracing_subscriber::registry().with(layer).with(ours).try_init();
    if let Some(Err(error)) = asked {
        tracing::warn!(%error, "ROWGATE_LOG is ignored");
    }
}
