//! Faults under load. Whatever happens, a statement gets its own user's row or a clear error, and the
//! proxy recovers by itself.

use std::cell::{Cell, RefCell};

use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::relay::{Link, Relay};
use super::*;

const CLIENTS: usize = 6;

#[derive(Default)]
struct Load {
    answered: [Cell<usize>; CLIENTS],
    failures: RefCell<Vec<Failure>>,
}

impl Load {
    async fn until_all_are_answered(&self) {
        let before = self.answered.clone();
        eventually("every client is answered", async || {
            self.answered.iter().zip(&before).all(|(now, then)| now.get() > then.get() + 2)
        })
        .await;
    }

    async fn until_a_failure(&self) {
        let before = self.failures.borrow().len();
        eventually("a statement fails", async || self.failures.borrow().len() > before).await;
    }
}

/// Runs `fault` while clients of two users share the pool. None of them ever has to connect again.
async fn under_load(proxy: &Proxy, fault: impl AsyncFnOnce(&Load)) -> Vec<Failure> {
    let load = Load::default();
    let client = async |index: usize| {
        let user = ["alice", "bob"][index % 2];
        let client = proxy.login("app").user(user).connect().await;
        let sql = if index < CLIENTS / 2 { NOTES } else { "BEGIN; SELECT body FROM notes; COMMIT" };
        loop {
            match client.try_rows(sql).await {
                Ok(rows) => {
                    assert_eq!(rows, [[format!("from {user}")]]);
                    load.answered[index].update(|count| count + 1);
                }
                Err(failure) => {
                    assert!(
                        ["08", "57"].iter().any(|class| failure.sqlstate.starts_with(class))
                            || failure.sqlstate == "54000",
                        "{failure:?}"
                    );
                    load.failures.borrow_mut().push(failure);
                    client.run("ROLLBACK").await;
                }
            }
        }
    };
    let story = async {
        load.until_all_are_answered().await;
        fault(&load).await;
        load.until_all_are_answered().await;
    };
    tokio::select! { _ = join_all((0..CLIENTS).map(client)) => {}, () = story => {} }
    load.failures.take()
}

async fn through(deployment: &Deployment, relays: &[&Relay]) -> Proxy {
    let hosts: Vec<_> = relays.iter().map(|relay| format!("127.0.0.1:{}", relay.port)).collect();
    let url = format!("postgres://reader@{}/{}?connect_timeout=1", hosts.join(","), deployment.database.name);
    deployment.config(&format!("[sources.shop]\nurl = '{url}'\npool_size = 2")).serve().await
}

#[tokio::test]
async fn postgres_restarts() {
    let server = Postgres::dedicated("");
    let proxy = Deployment::new(&Database::on(&server, SCHEMA).await, POLICY)
        .config("sources.shop.pool_size = 2")
        .serve()
        .await;
    let failures = under_load(&proxy, async |load| {
        server.stop();
        proxy.wait_for_log("cannot connect").await;
        load.until_a_failure().await;
        server.start();
    })
    .await;
    assert!(failures.iter().any(|failure| failure.code() == "upstream_unavailable"), "{failures:?}");
    assert!(failures.iter().all(|failure| !failure.message.contains("127.0.0.1")), "{failures:?}");
    proxy.database.run("ALTER TABLE products ADD price int").await;
    proxy.wait_for_log("the catalog changed").await;
}

#[tokio::test]
async fn backends_are_killed() {
    let proxy = deployment().await.config("sources.shop.pool_size = 2").serve().await;
    let admin = proxy.database.admin().await;
    let kill = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE datname = current_database() AND usename = 'reader'";
    under_load(&proxy, async |load| {
        for _ in 0..10 {
            assert_ne!(admin.value(kill).await, "0");
            load.until_all_are_answered().await;
        }
    })
    .await;
}

#[tokio::test]
async fn the_network_drops_and_then_stalls() {
    let deployment = deployment().await;
    deployment.write(
        "policy.toml",
        &POLICY.replace("source = \"shop\"", "source = \"shop\"\nlimits.timeout = '1s'"),
    );
    let relay = Relay::to(deployment.database.server.port).await;
    under_load(&through(&deployment, &[&relay]).await, async |load| {
        for link in [Link::Cut, Link::Stalled] {
            relay.set(link);
            load.until_a_failure().await;
            relay.set(Link::Up);
            load.until_all_are_answered().await;
        }
    })
    .await;
}

#[tokio::test]
async fn the_first_of_several_hosts_is_down() {
    let deployment = deployment().await;
    let port = deployment.database.server.port;
    let (first, second) = (Relay::to(port).await, Relay::to(port).await);
    first.set(Link::Stalled);
    under_load(&through(&deployment, &[&first, &second]).await, async |_| {
        first.set(Link::Up);
        second.set(Link::Cut);
    })
    .await;
}

#[tokio::test]
async fn clients_vanish_at_every_point_of_the_handshake() {
    let proxy = deployment().await.serve().await;
    let app = proxy.login("app");
    let mut hello = Vec::new();
    let mut tls =
        rustls::ClientConnection::new(app.tls_config().into(), "localhost".try_into().unwrap()).unwrap();
    tls.write_tls(&mut hello).unwrap();
    let startup = raw::startup(raw::PROTOCOL_3_0, &[("user", "app"), ("database", "shop")]);
    let login = [startup, raw::message('p', b"-\0")].concat();
    let failures = under_load(&proxy, async |_| {
        for length in (0..hello.len()).step_by(hello.len() / 20) {
            TcpStream::connect(("127.0.0.1", proxy.port))
                .await
                .unwrap()
                .write_all(&hello[..length])
                .await
                .unwrap();
        }
        for length in (0..=login.len()).rev().step_by(3) {
            Raw::over(app.tls().await.unwrap()).send(&[login[..length].to_vec()]).await;
        }
    })
    .await;
    assert!(failures.is_empty(), "{failures:?}");
}

#[tokio::test]
async fn idle_sockets_cannot_use_up_the_file_descriptors() {
    let deployment = deployment().await.config("sources.shop.pool_size = 2");
    let serve = deployment.command(&["serve"]);
    let log = std::fs::File::create(deployment.path("log")).unwrap();
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -n 100 && exec \"$0\" serve"]).arg(serve.as_std().get_program());
    let _serve = limited.current_dir(deployment.path("")).stderr(log).kill_on_drop(true).spawn().unwrap();
    eventually("it listens", async || deployment.read("log").contains("listening on")).await;

    let bot = deployment.login("bot");
    let mut clients = Vec::new();
    let failure = loop {
        match bot.try_connect().await {
            Ok(client) => clients.push(client),
            Err(failure) => break failure,
        }
    };
    failure.assert("53300", "too_many_connections");
    let _idle = join_all((0..200).map(|_| Raw::tcp(deployment.port))).await;
    for rows in join_all(clients.iter().map(|client| client.rows(NOTES))).await {
        assert_eq!(rows, ["from alice"]);
    }
    clients.clear();
    assert_eq!(bot.connect().await.rows(NOTES).await, ["from alice"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_file_descriptors_run_out_all_the_same() {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
    let proxy = deployment().await.config("sources.shop.pool_size = 2").serve().await;
    let limit = |current| {
        prlimit(
            Pid::from_raw(proxy.pid() as i32),
            Resource::Nofile,
            Rlimit { current, ..getrlimit(Resource::Nofile) },
        )
    };
    under_load(&proxy, async |load| {
        let before = limit(Some(8)).unwrap();
        let bot = proxy.login("bot");
        let recover = async {
            proxy.wait_for_log("cannot accept connections").await;
            load.until_all_are_answered().await;
            limit(before.current).unwrap();
        };
        let (client, ()) = tokio::join!(bot.connect(), recover);
        assert_eq!(client.rows(NOTES).await, ["from alice"]);
    })
    .await;
}
