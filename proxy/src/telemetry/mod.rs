//! Logs and metrics.

mod logs;

pub use logs::Settings;

pub fn init(settings: &Settings) {
    logs::init(settings);
}
