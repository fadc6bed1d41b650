//! Keys, and DSNs encrypted under them.

mod settings;

pub use settings::Settings;
