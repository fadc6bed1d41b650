//! A machine wired to a model of a backend, with no sockets.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use bytes::BytesMut;
use fastrand::Rng;
use rowgate_policy::catalog::Catalog;
use rowgate_policy::{Guard, Lane, Policy, Refusal};

use crate::checkpoint::{self, Checkpoint};
use crate::config::Config;
use crate::identity::EndUser;
use crate::pool::{Backend, Defaults};
use crate::session::caller::{Caller, Grant};
use crate::session::machine::{Machine, Need};
use crate::wire::frontend::{Formats, Message, Object};
use crate::wire::{Frame, Notice, Severity, backend};

const CONFIG: &str = r#"
policy = "policy.toml"
state = "state"
[tls]
cert = "server.crt"
key = "server.key"
client_ca = "ca.crt"
[sources.shop]
url = "postgres://reader@localhost/shop"
"#;

const POLICY: &str = r#"
agents.bot = { roles = ["all"], tier = "standard", end_user = { fixed = "alice" } }
quarantine.strikes = 1000000
roles.all = { source = "shop", limits = { rows = 2 }, tables."public.log" = { write = ["insert"] } }
"#;

const CATALOG: &str = r#"{"schemas": ["public"], "relations": [{"oid": 20000, "schema": "public", "name": "log",
    "columns": [{"name": "id", "number": 1, "type_oid": 23, "type_sql": "integer", "base_type": 23, "base_type_sql": "integer"}]}]}"#;

pub struct Deployment {
    checkpoint: Arc<Checkpoint>,
    grant: Grant,
    _folder: tempfile::TempDir,
}

impl Deployment {
    pub async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("rowgate.toml"), CONFIG).unwrap();
        let config = Config::load(&folder.path().join("rowgate.toml")).unwrap();
        let policy = Arc::new(Policy::parse("policy.toml", POLICY).unwrap());
        let guard = Guard::new(
            policy.clone(),
            Arc::new(Catalog::from_json(CATALOG).unwrap()),
            config.sources["shop"].options("shop"),
        );
        let grant =
            Grant { agent: policy.agent_named("bot").unwrap(), role: "all".into(), guard: Arc::new(guard) };
        Self { checkpoint: Checkpoint::open(&config).await.unwrap(), grant, _folder: folder }
    }

    pub fn connect(&self, lane: Lane) -> Rig {
        let entry = checkpoint::Caller { agent: "bot", source: "shop", lane, peer: None };
        let pass = self.checkpoint.enter(entry, &self.grant.agent).unwrap();
        let user = Some(Arc::new(EndUser::fixed("alice")));
        let caller = Caller::new("bot".into(), lane, user, self.grant.clone(), self.checkpoint.clone(), pass);
        let values = [("search_path", "public"), ("default_transaction_isolation", "read committed")];
        let defaults =
            Arc::new(Defaults::new(values.into_iter().map(|(name, value)| (name, value.into())).collect()));
        let machine = Machine::new(caller, defaults.clone(), Vec::new(), vec![0; 8], Instant::now());
        let server = Server::default();
        let mut rig = Rig {
            machine,
            defaults,
            server,
            idle: None,
            faults: None,
            audit: Ok(()),
            writes: 0,
            is_durable: false,
        };
        rig.send(&[]);
        rig
    }
}

pub struct Rig {
    pub machine: Machine,
    defaults: Arc<Defaults>,
    pub server: Server,
    idle: Option<Box<Backend>>,
    /// Makes statements fail, connections drop and replies come in parts.
    pub faults: Option<Rng>,
    pub audit: Result<(), Refusal>,
    /// How many writes went upstream.
    pub writes: usize,
    pub is_durable: bool,
}

impl Rig {
    /// Returns the tags of all the replies.
    pub fn send(&mut self, bytes: &[u8]) -> String {
        self.machine.receive_from_client(bytes);
        for _ in 0..100_000 {
            match self.machine.advance(Instant::now()) {
                Some(need) => self.fetch(need),
                None if self.exchange() => {}
                None => {
                    let (replies, mut tags) = (std::mem::take(self.machine.for_client()), String::new());
                    let mut rest = &replies[..];
                    while !rest.is_empty() {
                        let frame = Frame::first(rest, usize::MAX).unwrap().unwrap();
                        tags.push(frame.tag.into());
                        rest = &rest[frame.bytes.len()..];
                    }
                    assert!(self.machine.is_closed() || self.machine.is_waiting_for_client(), "it is stuck");
                    return tags;
                }
            }
        }
        panic!("it never comes to rest");
    }

    fn fetch(&mut self, need: Need) {
        match need {
            Need::Connection => {
                let backend = self.idle.take().unwrap_or_else(|| {
                    self.server = Server::default();
                    Box::new(Backend::new(self.defaults.clone()))
                });
                self.machine.attach(backend);
            }
            Need::Release(backend) => {
                assert!(
                    backend.is_none() || self.server.is_idle(),
                    "a connection went back inside a transaction"
                );
                self.idle = backend;
            }
            Need::Audit => self.machine.audited(self.audit.clone()),
            Need::Durable => {
                self.is_durable = true;
                self.machine.made_durable();
            }
            Need::Token(token) => self.machine.vouch(token, Arc::new(EndUser::fixed("alice"))),
            Need::Approval(_) => self.machine.approve(),
            Need::Yield | Need::Abandon | Need::Cancel | Need::Refresh => {}
        }
    }

    fn exchange(&mut self) -> bool {
        let Some(request) = self.machine.for_server().map(std::mem::take).filter(|out| !out.is_empty())
        else {
            return false;
        };
        self.writes += 1;
        let replies = self.server.answer(&request, &mut self.faults);
        assert!(
            self.is_durable || !self.server.committed_write,
            "a write was committed before its record was on disk"
        );
        let size = self.faults.as_mut().map_or(usize::MAX, |rng| rng.usize(1..200));
        for part in replies.chunks(size) {
            if self.faults.as_mut().is_some_and(|rng| rng.u16(..300) == 0) {
                self.machine.lose_connection(crate::pool::lost());
            }
            self.machine.receive_from_server(part, Instant::now());
        }
        true
    }
}

/// Follows the protocol's rules for errors, transactions and buffering, and understands no SQL.
#[derive(Default)]
pub struct Server {
    statements: HashMap<String, String>,
    portals: HashMap<String, String>,
    pub executed: Vec<String>,
    buffered: BytesMut,
    in_block: bool,
    in_transaction: bool,
    failed: bool,
    skipping: bool,
    wrote: bool,
    pub committed_write: bool,
}

impl Server {
    fn is_idle(&self) -> bool {
        !self.in_block && !self.in_transaction && self.buffered.is_empty()
    }

    fn answer(&mut self, mut request: &[u8], faults: &mut Option<Rng>) -> BytesMut {
        let mut sent = BytesMut::new();
        while let Some(frame) = Frame::first(request, usize::MAX).unwrap() {
            request = &request[frame.bytes.len()..];
            match Message::decode(frame).unwrap().unwrap() {
                Message::Sync => {
                    assert!(self.in_block || !self.wrote, "a Sync committed a write");
                    (self.skipping, self.in_transaction, self.failed) =
                        (false, false, self.failed && self.in_block);
                    backend::ready(
                        &mut self.buffered,
                        if self.failed {
                            b'E'
                        } else if self.in_block {
                            b'T'
                        } else {
                            b'I'
                        },
                    );
                }
                _ if self.skipping => continue,
                Message::Flush => {}
                message => {
                    self.in_transaction = true;
                    let fault =
                        faults.as_mut().and_then(|rng| ["57014", "42703"].get(rng.usize(..80)).copied());
                    let Some(sqlstate) = fault.or_else(|| self.run(message).is_none().then_some("25P02"))
                    else {
                        continue;
                    };
                    (self.skipping, self.failed) = (true, true);
                    Notice::new(Severity::Error, sqlstate, "failed").put(&mut self.buffered);
                }
            }
            sent.extend_from_slice(&self.buffered.split());
        }
        sent
    }

    fn run(&mut self, message: Message) -> Option<()> {
        let out = &mut self.buffered;
        match message {
            Message::Parse { name, sql, .. } => {
                let old = self.statements.insert(name.into(), sql.into());
                assert!(name.is_empty() || old.is_none(), "a statement's name was used twice");
                out.extend_from_slice(backend::PARSE_COMPLETE);
            }
            Message::Bind { portal, statement, .. } => {
                self.portals.insert(portal.into(), self.statements[statement].clone());
                out.extend_from_slice(backend::BIND_COMPLETE);
            }
            Message::Describe(object, name) => {
                if object == Object::Statement {
                    backend::parameter_description(out, &[25; 4]);
                }
                match object == Object::Portal && self.portals.get(name)?.starts_with("INSERT") {
                    true => out.extend_from_slice(backend::NO_DATA),
                    false => backend::row_description(out, &[("id", 23)], Formats::default()),
                }
            }
            Message::Close(..) => out.extend_from_slice(backend::CLOSE_COMPLETE),
            Message::Execute { portal, limit } => {
                let sql = self.portals.get(portal)?.clone();
                let verb = sql.split(' ').next()?;
                match verb {
                    "ROLLBACK" if sql.contains(" TO ") => self.failed = false,
                    "ROLLBACK" => (self.in_block, self.failed, self.wrote) = (false, false, false),
                    _ if self.failed => return None,
                    "BEGIN" => self.in_block = true,
                    "COMMIT" => {
                        (self.in_block, self.committed_write) = (false, std::mem::take(&mut self.wrote))
                    }
                    "INSERT" => self.wrote = true,
                    _ => {}
                }
                let rows =
                    usize::from(matches!(verb, "SELECT" | "FETCH")) + 2 * usize::from(sql.contains("many"));
                (0..rows).for_each(|_| backend::data_row(out, &[Some("1".into())]));
                if limit == 1 {
                    out.extend_from_slice(backend::PORTAL_SUSPENDED)
                } else {
                    backend::complete(out, verb)
                }
                self.executed.push(sql);
            }
            other => panic!("the proxy sent {other:?}"),
        }
        Some(())
    }
}
