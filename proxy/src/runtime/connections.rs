//! The connections that are open, and how to end them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use dashmap::DashMap;
use rowgate_policy::Refusal;
use tokio::sync::watch;

use super::Admission;

#[derive(Clone, Debug)]
pub enum Ending {
    /// Send the refusal and close, whatever is under way.
    Now(Refusal),
    /// The same, once the open transaction is over.
    Drain(Refusal),
}

#[derive(Default)]
pub struct Connections {
    open: DashMap<u64, Entry>,
    next_id: AtomicU64,
    count: watch::Sender<usize>,
}

struct Entry {
    admission: Arc<Admission>,
    ending: watch::Sender<Option<Ending>>,
}

/// A session's tie to the registry. Dropping it takes the connection off the list.
pub struct Lifeline {
    pub(super) admission: Arc<Admission>,
    id: u64,
    connections: Arc<Connections>,
    ending: watch::Receiver<Option<Ending>>,
}

impl Connections {
    pub(super) fn register(self: &Arc<Self>, admission: Admission) -> Lifeline {
        let (id, admission) = (self.next_id.fetch_add(1, Ordering::Relaxed), Arc::new(admission));
        let (sender, ending) = watch::channel(None);
        self.open.insert(id, Entry { admission: admission.clone(), ending: sender });
        self.count.send_modify(|count| *count += 1);
        Lifeline { admission, id, connections: self.clone(), ending }
    }

    pub fn count(&self) -> usize {
        *self.count.borrow()
    }

    /// Ends each connection for which `verdict` gives an ending.
    pub fn end(&self, verdict: impl Fn(&Admission) -> Option<Ending>) {
        for entry in self.open.iter().filter(|entry| !matches!(*entry.ending.borrow(), Some(Ending::Now(_))))
        {
            if let Some(ending) = verdict(&entry.admission) {
                entry.ending.send_replace(Some(ending));
            }
        }
    }

    pub(super) async fn all_closed(&self) {
        let _ = self.count.subscribe().wait_for(|count| *count == 0).await;
    }
}

impl Lifeline {
    pub fn ending(&self) -> Option<Ending> {
        self.ending.borrow().clone()
    }

    /// Waits for an ending that it has not returned yet: a `Drain` may be followed by a `Now`. Cancel safe.
    pub async fn ended(&mut self) -> Ending {
        while self.ending.changed().await.is_ok() {
            if let Some(ending) = self.ending() {
                return ending;
            }
        }
        std::future::pending().await
    }
}

impl Drop for Lifeline {
    fn drop(&mut self) {
        self.connections.open.remove(&self.id);
        self.connections.count.send_modify(|count| *count -= 1);
    }
}
