//! Logs and metrics.

mod logs;
mod meters;
mod traffic;

pub use logs::Settings;
pub use meters::{Meters, render};
pub use traffic::Traffic;

pub fn init(settings: &Settings) {
    logs::init(settings);
    meters::init();
}
