//! The last few minutes of traffic, for the console's charts.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rowgate_policy::Code;
use serde::Serialize;

const KEPT: usize = 150;

#[derive(Default)]
pub struct Traffic {
    allowed: AtomicU64,
    failed: AtomicU64,
    refused: Mutex<BTreeMap<&'static str, u64>>,
    samples: Mutex<VecDeque<Sample>>,
}

/// What happened in one interval.
#[derive(Clone, Serialize)]
pub struct Sample {
    until: String,
    allowed: u64,
    failed: u64,
    /// By code.
    refused: BTreeMap<&'static str, u64>,
}

impl Traffic {
    pub const INTERVAL: Duration = Duration::from_secs(2);

    pub(super) fn count_allowed(&self) {
        self.allowed.fetch_add(1, Relaxed);
    }

    pub(super) fn count_failed(&self) {
        self.failed.fetch_add(1, Relaxed);
    }

    pub(super) fn count_refused(&self, code: Code) {
        *self.refused.lock().entry(code.name).or_default() += 1;
    }

    /// Ends an interval.
    pub fn sample(&self) {
        let sample = Sample {
            until: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            allowed: self.allowed.swap(0, Relaxed),
            failed: self.failed.swap(0, Relaxed),
            refused: std::mem::take(&mut self.refused.lock()),
        };
        let mut samples = self.samples.lock();
        if samples.len() == KEPT {
            samples.pop_front();
        }
        samples.push_back(sample);
    }

    /// Oldest first.
    pub fn samples(&self) -> Vec<Sample> {
        self.samples.lock().iter().cloned().collect()
    }
}
