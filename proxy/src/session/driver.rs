//! The session's I/O: it feeds the machine, and fetches what the machine needs.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use rowgate_policy::{Code, Refusal};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::{Sleep, sleep, timeout};

use super::caller::{Caller, Grant};
use super::cancels::Registration;
use super::machine::{Claim, Machine, Need};
use super::pump;
use crate::checkpoint::{self, ApprovalRequest, Outcome, Parameter};
use crate::listener::Login;
use crate::pool::{self, Lease};
use crate::runtime::{Access, Ending, Runtime};
use crate::wire::{self, Severity};

const CANCELED: Code = Code::new("canceled", "57014");
const NO_RANDOMNESS: Code = Code::new("no_randomness", "58000");

/// How long a client that is leaving gets for its last answers.
const LINGER: Duration = Duration::from_secs(2);
/// A client that has closed its side may still be reading, but more likely it is gone.
const HALF_CLOSED: Duration = Duration::from_millis(200);

/// Serves a client that has logged in, from AuthenticationOk to the end of its connection.
pub async fn run<S: AsyncRead + AsyncWrite + Unpin + Send>(
    mut stream: S,
    mut login: Login,
    runtime: Arc<Runtime>,
) {
    let mut farewell = BytesMut::new();
    match Box::pin(begin(&mut login, &runtime)).await {
        Ok((machine, access, cancels)) => {
            let mut driver = Driver {
                stream: &mut stream,
                machine,
                access,
                cancels,
                runtime: &runtime,
                lease: None,
                timer: Box::pin(sleep(Duration::MAX)),
                client_left: None,
                drain: None,
            };
            driver.serve(&mut login).await;
            farewell = std::mem::take(driver.machine.for_client());
            Box::pin(driver.wind_down(&login)).await;
        }
        Err(refusal) => wire::error(&mut farewell, Severity::Fatal, &refusal),
    }
    let leave = async {
        stream.write_all(&farewell).await?;
        stream.shutdown().await?;
        // Closing with bytes unread would reset the connection, and the client might never see why.
        while !farewell.is_empty() {
            poll_fn(|context| pump::read(&mut stream, context, |_| {})).await?;
        }
        std::io::Result::Ok(())
    };
    let _ = timeout(LINGER, leave).await;
}

fn grant(access: &Access) -> Grant {
    Grant { agent: access.agent.clone(), role: access.role.as_str().into(), guard: access.guard.clone() }
}

async fn begin<'a>(
    login: &mut Login,
    runtime: &'a Runtime,
) -> Result<(Box<Machine>, Access, Registration<'a>), Refusal> {
    let (name, lane, peer) = (Arc::<str>::from(login.agent.name()), login.lane, login.peer);
    let failed = |refusal: &Refusal| runtime.checkpoint.login_failed(Some(&name), peer, refusal.code);
    let access = runtime.access(login).inspect_err(failed)?;
    let entry = checkpoint::Caller { agent: &name, source: &login.source, lane, peer };
    let pass = runtime.checkpoint.enter(entry, &access.agent).inspect_err(failed)?;
    let mut caller = Caller::new(
        name.clone(),
        lane,
        login.end_user.clone(),
        grant(&access),
        runtime.checkpoint.clone(),
        pass,
    );
    caller.check_tier();

    let parameters = std::mem::take(&mut login.parameters);
    let changes = parameters.iter().map(|(name, value)| caller.scope().change(name, Some(value), false));
    let changes = match changes.collect::<Result<Vec<_>, _>>() {
        Ok(changes) => changes,
        Err(refusal) => {
            caller.record(caller.pass.ticket(), None, Outcome::Refused(&refusal));
            caller.pass.flush().await?;
            return Err(refusal);
        }
    };
    let defaults = access.pool.defaults(&name).await?;
    let cancels = runtime.cancels.register(login.minor_version);
    let cancels = cancels.ok_or_else(|| Refusal::new(NO_RANDOMNESS, "the proxy cannot make a cancel key"))?;
    Ok((Box::new(Machine::new(caller, defaults, changes, cancels.key(), Instant::now())), access, cancels))
}

struct Driver<'a, S> {
    stream: &'a mut S,
    machine: Box<Machine>,
    access: Access,
    cancels: Registration<'a>,
    runtime: &'a Runtime,
    lease: Option<Lease>,
    timer: Pin<Box<Sleep>>,
    /// When to stop working for a client that has closed its side.
    client_left: Option<Instant>,
    drain: Option<Refusal>,
}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Driver<'_, S> {
    async fn serve(&mut self, login: &mut Login) {
        loop {
            self.work(login).await;
            if let Some(refusal) = self.drain.take_if(|_| self.machine.is_between_transactions()) {
                self.machine.close(&refusal);
            }
            let has_left = |due| self.machine.is_waiting_for_client() || due <= Instant::now();
            if self.machine.is_closed() || self.client_left.is_some_and(has_left) {
                return;
            }
            let mut ended = pin!(login.lifeline.ended());
            let ending = poll_fn(|context| match ended.as_mut().poll(context) {
                Poll::Ready(ending) => Poll::Ready(Some(ending)),
                Poll::Pending => self.poll_streams(context).map(|()| None),
            });
            match ending.await {
                Some(Ending::Now(refusal)) => self.machine.close(&refusal),
                Some(Ending::Drain(refusal)) => self.drain = Some(refusal),
                None => {}
            }
        }
    }

    async fn wind_down(&mut self, login: &Login) {
        while !self.machine.wind_down() {
            self.work(login).await;
            if self.lease.is_some() {
                poll_fn(|context| self.poll_server(context)).await;
            }
        }
    }

    /// Advances the machine until it waits for bytes.
    async fn work(&mut self, login: &Login) {
        loop {
            if !self.access.is_current() && !self.machine.is_closed() {
                match self.runtime.access(login) {
                    Ok(access) => {
                        self.machine.caller.regrant(grant(&access));
                        self.access = access;
                    }
                    Err(refusal) => self.machine.close(&refusal),
                }
            }
            let Some(need) = self.machine.advance(Instant::now()) else { return };
            if let Err(refusal) = self.fetch(need).await {
                self.machine.interrupt(refusal);
            }
        }
    }

    async fn fetch(&mut self, need: Need) -> Result<(), Refusal> {
        match need {
            Need::Connection => {
                let (pool, name) = (self.access.pool.clone(), self.machine.caller.name.clone());
                let mut lease = self.unless_canceled(pool.lease(&name)).await?;
                self.machine.attach(lease.backend.take().ok_or_else(pool::lost)?);
                self.lease = Some(lease);
            }
            Need::Release(backend) => self
                .lease
                .take()
                .into_iter()
                .zip([backend])
                .for_each(|(mut lease, backend)| lease.backend = backend),
            // The lease is held meanwhile, so that the pool's size bounds what runs upstream.
            Need::Abandon => {
                drop(self.lease.take().map(|lease| tokio::spawn(async move { lease.cancel().await })))
            }
            // Nothing is sent or given back until the request has landed, so it cannot hit a later statement.
            Need::Cancel => {
                if let Some(lease) = &self.lease
                    && !lease.cancel().await
                {
                    self.machine.distrust_connection();
                }
            }
            Need::Refresh => Box::pin(self.access.source.refresh_catalog()).await,
            Need::Token(token) => {
                let user = Box::pin(self.access.verify_token(&token)).await?;
                self.machine.vouch(token, user);
            }
            Need::Approval(claim) => {
                Box::pin(self.claim_approval(&claim)).await.map(|()| self.machine.approve())?
            }
            Need::Audit => {
                let result = self.machine.caller.pass.flush().await;
                self.machine.audited(result);
            }
            Need::Durable => Box::pin(self.machine.caller.pass.flush_to_disk())
                .await
                .map(|()| self.machine.made_durable())?,
        }
        Ok(())
    }

    async fn claim_approval(&mut self, claim: &Claim) -> Result<(), Refusal> {
        let (machine, arguments) = (&mut *self.machine, claim.arguments.get());
        let (principal, pass) = machine.caller.principal_and_pass();
        let call = claim.prepared.call().ok_or_else(pool::lost)?;
        let typed = arguments.values().zip(&call.approved.parameter_types).enumerate();
        let parameters: Vec<_> = typed
            .map(|(index, (value, &type_oid))| Parameter {
                type_oid,
                binary: arguments.formats.of(index) != 0,
                value,
            })
            .collect();
        let names = ["search_path", "TimeZone", "DateStyle", "IntervalStyle"];
        let settings = names.map(|name| (name, machine.settings.get(name).unwrap_or_default()));
        let request = ApprovalRequest {
            ticket: claim.ticket,
            principal: &principal,
            role: &self.access.role,
            text: claim.prepared.judged().statement(),
            call,
            parameters: &parameters,
            settings: &settings,
        };
        pass.approval(request).await
    }

    /// Waits for something while earlier answers go out, unless the client cancels or leaves.
    async fn unless_canceled<T>(
        &mut self,
        future: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        let mut future = pin!(future);
        poll_fn(|context| {
            if let Poll::Ready(result) = future.as_mut().poll(context) {
                return Poll::Ready(result);
            }
            while self.poll_client(context).is_ready() {}
            let has_left = self.client_left.is_some_and(|due| self.poll_timer(context, due).is_ready());
            if has_left || self.cancels.poll(context).is_ready() {
                return Poll::Ready(Err(Refusal::new(CANCELED, "canceling statement due to user request")));
            }
            Poll::Pending
        })
        .await
    }

    /// Ready when the machine may have something to do.
    fn poll_streams(&mut self, context: &mut Context) -> Poll<()> {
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

    fn poll_client(&mut self, context: &mut Context) -> Poll<()> {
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

    fn poll_server(&mut self, context: &mut Context) -> Poll<()> {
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
                let pool = self.access.pool.clone();
                let Some(deadline) = self.machine.deadline(&pool.settings) else { return Poll::Pending };
                std::task::ready!(self.poll_timer(context, deadline));
                self.machine.check_deadline(Instant::now(), &pool.settings, pool.is_contended());
            }
        }
        Poll::Ready(())
    }

    /// The timer is moved only when it must fire sooner or has fired too early, so most statements leave it alone.
    fn poll_timer(&mut self, context: &mut Context, deadline: Instant) -> Poll<()> {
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
