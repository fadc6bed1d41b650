//! Use within a sliding window of time.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;

/// Use is counted in this many slots, and forgotten a slot late, so no window ever holds too much.
const SLOTS: u32 = 60;

pub struct Window {
    length: Duration,
    used: Mutex<Used>,
}

#[derive(Default)]
struct Used {
    total: u64,
    /// When each amount is forgotten, soonest first.
    slots: VecDeque<(Duration, u64)>,
}

impl Window {
    pub fn new(length: Duration) -> Self {
        Self { length, used: Mutex::default() }
    }

    /// What is left of the limit, or else how long until some is.
    pub fn left(&self, now: Duration, limit: u64) -> Result<u64, Duration> {
        self.used.lock().left(now, limit, self.length)
    }

    /// Uses one, if one is left.
    pub fn take(&self, now: Duration, limit: u64) -> Result<(), Duration> {
        let mut used = self.used.lock();
        used.left(now, limit, self.length)?;
        used.add(now, 1, self.length);
        Ok(())
    }

    pub fn add(&self, now: Duration, amount: u64) {
        self.used.lock().add(now, amount, self.length);
    }
}

impl Used {
    fn left(&mut self, now: Duration, limit: u64, length: Duration) -> Result<u64, Duration> {
        while let Some((_, amount)) = self.slots.pop_front_if(|(end, _)| *end <= now) {
            self.total -= amount;
        }
        if self.total < limit {
            return Ok(limit - self.total);
        }
        let mut total = self.total;
        let freeing = self.slots.iter().find(|(_, amount)| {
            total -= amount;
            total < limit
        });
        Err(freeing.map_or(length, |(end, _)| *end - now))
    }

    fn add(&mut self, now: Duration, amount: u64, length: Duration) {
        self.total += amount;
        match self.slots.back_mut() {
            Some((end, slot)) if now + length <= *end => *slot += amount,
            _ => self.slots.push_back((now + length + length / SLOTS, amount)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_minute_holds_more_than_the_limit_and_little_is_wasted() {
        let window = Window::new(Duration::from_secs(60));
        let tries = (0..6100).map(|tenth| Duration::from_millis(tenth * 100));
        let taken: Vec<Duration> = tries.filter(|now| window.take(*now, 25).is_ok()).collect();
        assert!(taken.windows(26).all(|run| run[25] - run[0] >= Duration::from_secs(60)));
        assert_eq!(taken.len(), 250);
    }

    #[test]
    fn the_wait_lasts_until_use_is_below_the_limit() {
        let (window, at) = (Window::new(Duration::from_secs(60)), Duration::from_secs);
        window.add(at(0), 5);
        assert_eq!(window.left(at(1), 10), Ok(5));
        window.add(at(20), 50);
        assert_eq!(window.left(at(30), 10), Err(at(51)));
        assert_eq!(window.left(at(81), 10), Ok(10));
    }
}
