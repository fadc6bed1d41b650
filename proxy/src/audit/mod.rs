//! The tamper-evident record of every decision.

mod settings;

pub use settings::Settings;
