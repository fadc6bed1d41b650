//! Audit ids: version 7 UUIDs, so they fit a `uuid` column and tell when to look for their record.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AuditId(u128);

/// Counts up from a random start, which keeps replicas and restarts apart.
pub struct Ids(AtomicU64);

impl Ids {
    pub fn new() -> Result<Self> {
        let mut start = [0; 8];
        aws_lc_rs::rand::fill(&mut start).context("the system gave no random bytes")?;
        Ok(Self(AtomicU64::new(u64::from_le_bytes(start))))
    }

    pub fn next(&self, now: SystemTime) -> AuditId {
        let since = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let millis = since.as_secs() * 1000 + u64::from(since.subsec_millis());
        let high = millis << 16 | 0x7000 | u64::from(since.subsec_micros() % 1000);
        let low = 1 << 63 | self.0.fetch_add(1, Ordering::Relaxed) & u64::MAX >> 2;
        AuditId(u128::from(high) << 64 | u128::from(low))
    }
}

impl AuditId {
    pub fn parse(text: &str) -> Option<Self> {
        let mut bytes = [0; 16];
        hex::decode_to_slice(text.trim().replace('-', ""), &mut bytes).ok()?;
        Some(Self(u128::from_be_bytes(bytes)))
    }

    pub(super) fn time(self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis((self.0 >> 80) as u64)
    }

    pub(super) fn ascii(self) -> [u8; 36] {
        let mut text = [b'-'; 36];
        let mut rest = self.0;
        for (index, digit) in text.iter_mut().enumerate().rev() {
            if !matches!(index, 8 | 13 | 18 | 23) {
                let nibble = (rest & 15) as u8;
                *digit = nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
                rest >>= 4;
            }
        }
        text
    }
}

impl fmt::Display for AuditId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(std::str::from_utf8(&self.ascii()).map_err(|_| fmt::Error)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_a_version_7_uuid_that_carries_its_time() {
        // The time is that of the example in RFC 9562.
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(1_645_557_742_000);
        let ids = Ids(AtomicU64::new(u64::MAX));
        let id = ids.next(time);
        assert_eq!(id.to_string(), "017f22e2-79b0-7000-bfff-ffffffffffff");
        assert_eq!(ids.next(time).to_string(), "017f22e2-79b0-7000-8000-000000000000");
        assert_eq!(AuditId::parse(&id.to_string().to_uppercase()), Some(id));
        assert_eq!(id.time(), time);
    }
}
