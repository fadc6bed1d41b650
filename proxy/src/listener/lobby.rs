//! How many sockets there may be, and what happens to those that have not logged in when there are too many.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::config::Config;

const MOST_WAITING: usize = 1024;
/// A client that has had this long to log in may be turned out to make room.
const FAIR_TURN: Duration = Duration::from_secs(2);
/// Files for the audit trail, the state, listeners, reloads and operators.
const OWN_FILES: usize = 48;

pub struct Capacity {
    pub logged_in: usize,
    pub waiting: usize,
}

/// Shares out the limit on open files, so that clients cannot use up those that the pools and the audit trail need.
pub fn capacity(config: &Config) -> Capacity {
    let files = getrlimit(Resource::Nofile)
        .current
        .and_then(|limit| usize::try_from(limit).ok())
        .unwrap_or(usize::MAX);
    let lanes = |source: &crate::config::Source| 1 + usize::from(source.is_writable());
    let upstream: usize =
        config.sources.values().map(|source| 2 + lanes(source) * usize::from(source.pool_size.get())).sum();
    let sockets = files.saturating_sub(OWN_FILES + upstream).max(files / 4);
    let waiting = (sockets / 4).clamp(1, MOST_WAITING);
    Capacity {
        logged_in: sockets.saturating_sub(waiting).min(config.max_connections.get() as usize),
        waiting,
    }
}

/// The usual soft limit of 1,024 is there for programs that use `select`.
pub fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

/// The sockets that have not logged in, oldest first.
#[derive(Default)]
pub struct Lobby(Mutex<BTreeMap<(Instant, u64), oneshot::Sender<()>>>);

/// A place in the lobby, given up when dropped.
pub struct Seat {
    lobby: Arc<Lobby>,
    key: (Instant, u64),
    turned_out: oneshot::Receiver<()>,
}

impl Lobby {
    pub fn enter(self: &Arc<Self>, id: u64) -> Seat {
        let (key, (sender, turned_out)) = ((Instant::now(), id), oneshot::channel());
        self.0.lock().insert(key, sender);
        Seat { lobby: self.clone(), key, turned_out }
    }

    /// Waits until fewer than `most` are in. A burst of honest clients queues in the kernel meanwhile,
    /// and sockets that only sit there cannot keep it out for long.
    pub async fn make_room(&self, most: usize) {
        while self.0.lock().len() >= most {
            if !self.turn_out_oldest() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
    }

    pub fn turn_out_oldest(&self) -> bool {
        let mut waiting = self.0.lock();
        waiting
            .first_entry()
            .filter(|oldest| oldest.key().0.elapsed() >= FAIR_TURN)
            .map(|oldest| oldest.remove())
            .is_some()
    }
}

impl Seat {
    pub async fn turned_out(&mut self) {
        let _ = (&mut self.turned_out).await;
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.lobby.0.lock().remove(&self.key);
    }
}
