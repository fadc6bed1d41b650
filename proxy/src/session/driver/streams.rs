//! Waiting on both streams, the timer and a cancel at once.

use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncWrite};

use super::{Driver, pump};
use crate::pool;

/// A client that has closed its side may still be reading, but more likely it is gone.
const HALF_CLOSED: Duration = Duration::from_millis(200);

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Driver<'_, S> {
    /// Ready when the machine may have something to do.
    pub(super) fn poll_streams(&mut self, context: &mut Context) -> Poll<()> {
        if self.cancels.poll(context).is_ready() {
            self.machine.stop_running();
        }
        let has_left = self.client_left.is_some_and(|due| self.poll_timer(context, due).is_ready());
        let (server, client) = (self.poll_server(context), self.poll_client(context));
        if has_left || server.is_ready() || client.is_ready() || self.machine.is_urgent() {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    pub(super) fn poll_client(&mut self, context: &mut Context) -> Poll<()> {
        let was_full = !self.machine.wants_server_bytes();
        if let Poll::Ready(Err(_)) = pump::write(self.stream, context, self.machine.for_client()) {
            self.machine.for_client().clear();
            return self.note_client_left(Duration::ZERO);
        }
        if was_full && self.machine.wants_server_bytes() {
            return Poll::Ready(());
        }
        if self.client_left.is_some() || !self.machine.wants_client_bytes() {
            return Poll::Pending;
        }
        match std::task::ready!(pump::read(self.stream, context, |bytes| self
            .machine
            .receive_from_client(bytes)))
        {
            Ok(()) => Poll::Ready(()),
            Err(_) => self.note_client_left(HALF_CLOSED),
        }
    }

    fn note_client_left(&mut self, grace: Duration) -> Poll<()> {
        if self.client_left.is_some() {
            return Poll::Pending;
        }
        self.client_left = Some(Instant::now() + grace);
        Poll::Ready(())
    }

    pub(super) fn poll_server(&mut self, context: &mut Context) -> Poll<()> {
        let socket = self.lease.as_mut().and_then(|lease| lease.socket.as_mut());
        let Some((socket, out)) = socket.zip(self.machine.for_server()) else { return Poll::Pending };
        let written = pump::write(&mut socket.stream, context, out);
        let machine = &mut self.machine;
        // A backend that was ended has said why, so reading comes before a failed write is heeded.
        let read = match machine.wants_server_bytes() {
            true => pump::read(&mut socket.stream, context, |bytes| {
                machine.receive_from_server(bytes, Instant::now())
            }),
            false => Poll::Pending,
        };
        match (read, written) {
            (Poll::Ready(Ok(())), _) => {}
            (Poll::Ready(Err(_)), _) | (_, Poll::Ready(Err(_))) => machine.lose_connection(pool::lost()),
            _ => {
                let settings = self.access.pool.settings;
                let Some(deadline) = self.machine.deadline(&settings) else { return Poll::Pending };
                std::task::ready!(self.poll_timer(context, deadline));
                self.machine.check_deadline(Instant::now(), &settings, self.access.pool.is_contended());
            }
        }
        Poll::Ready(())
    }

    /// The timer is moved only when it must fire sooner or has fired too early, so most statements leave it alone.
    pub(super) fn poll_timer(&mut self, context: &mut Context, deadline: Instant) -> Poll<()> {
        let deadline = tokio::time::Instant::from_std(deadline);
        if deadline < self.timer.deadline() {
            self.timer.as_mut().reset(deadline);
        }
        while self.timer.as_mut().poll(context).is_ready() {
            if self.timer.deadline() >= deadline {
                return Poll::Ready(());
            }
            self.timer.as_mut().reset(deadline);
        }
        Poll::Pending
    }
}
