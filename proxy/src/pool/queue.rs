//! Who gets the next free connection: the waiting agent that holds the fewest, and among equals the
//! one that has waited longest. However many clients an agent opens, it cannot crowd out another.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::oneshot;

pub struct Queue<T> {
    held: HashMap<Arc<str>, usize>,
    /// Each waiter has its place in the order of arrival.
    waiting: HashMap<Arc<str>, VecDeque<(u64, oneshot::Sender<T>)>>,
    arrivals: u64,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { held: HashMap::default(), waiting: HashMap::default(), arrivals: 0 }
    }
}

impl<T> Queue<T> {
    pub fn take(&mut self, agent: &Arc<str>) {
        *self.held.entry(agent.clone()).or_default() += 1;
    }

    pub fn join(&mut self, agent: &Arc<str>) -> oneshot::Receiver<T> {
        self.forget_leavers();
        let (sender, receiver) = oneshot::channel();
        self.arrivals += 1;
        self.waiting.entry(agent.clone()).or_default().push_back((self.arrivals, sender));
        receiver
    }

    pub fn has_waiters(&mut self) -> bool {
        self.forget_leavers();
        !self.waiting.is_empty()
    }

    /// Moves one connection from `agent`'s count to that of the waiter whose turn it is.
    pub fn pass_on(&mut self, agent: &str) -> Option<(Arc<str>, oneshot::Sender<T>)> {
        match self.held.get_mut(agent) {
            Some(held @ 2..) => *held -= 1,
            _ => drop(self.held.remove(agent)),
        }
        self.forget_leavers();
        let (next, waiters) = (self.waiting.iter_mut())
            .min_by_key(|(agent, waiters)| (self.held.get(*agent), waiters.front().map(|waiter| waiter.0)))?;
        let (next, (_, waiter)) = (next.clone(), waiters.pop_front()?);
        self.take(&next);
        Some((next, waiter))
    }

    fn forget_leavers(&mut self) {
        self.waiting.retain(|_, waiters| {
            while waiters.pop_front_if(|(_, waiter)| waiter.is_closed()).is_some() {}
            !waiters.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newcomer_goes_before_an_agent_that_holds_more() {
        let (busy, quiet) = (Arc::from("busy"), Arc::from("quiet"));
        let mut queue = Queue::<()>::default();
        (0..3).for_each(|_| queue.take(&busy));
        let _waiters = [&busy, &busy, &quiet, &quiet].map(|agent| queue.join(agent));
        let turns = [(); 4].map(|()| queue.pass_on("busy").unwrap().0);
        assert_eq!(turns.each_ref().map(|agent| &**agent), ["quiet", "busy", "busy", "quiet"]);
    }

    #[test]
    fn a_waiter_that_left_gets_no_turn() {
        let mut queue = Queue::<()>::default();
        drop(queue.join(&Arc::from("gone")));
        assert!(!queue.has_waiters());
        assert!(queue.pass_on("other").is_none());
    }
}
