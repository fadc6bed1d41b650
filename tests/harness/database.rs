//! A fresh database for each test.

use std::sync::Arc;

use super::{Client, Postgres, Raw};

/// The logins are shared by a server's databases, and two tests may race to create them.
const LOGINS: &str = "
DO $$ BEGIN
  CREATE ROLE reader LOGIN;
  CREATE ROLE writer LOGIN;
EXCEPTION WHEN duplicate_object OR unique_violation THEN NULL;
END $$";

/// Every grant, so that only the proxy stands between an agent and the data.
const GRANTS: &str = "
GRANT ALL ON SCHEMA public TO reader, writer;
ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO reader, writer;
ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO reader, writer;
ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO reader, writer;";

/// A database whose objects belong to `postgres`, and on which `reader` and `writer` hold every grant.
/// It is dropped with its last clone.
#[derive(Clone)]
pub struct Database {
    pub name: String,
    pub server: Arc<Postgres>,
    _cleanup: Arc<Cleanup>,
}

impl Database {
    /// Creates a database on the shared server, and runs the SQL in it.
    pub async fn new(sql: &str) -> Self {
        Self::on(&Postgres::shared(), sql).await
    }

    pub async fn on(server: &Arc<Postgres>, sql: &str) -> Self {
        let name = format!("test_{:08x}", fastrand::u32(..));
        let cluster = Client::direct(server.port, "postgres", "postgres").await.unwrap();
        cluster.run(LOGINS).await;
        cluster.run(&format!("CREATE DATABASE {name}")).await;
        cluster.run(&format!("GRANT ALL ON DATABASE {name} TO reader, writer")).await;
        let cleanup = Arc::new(Cleanup { name: name.clone(), port: server.port });
        let database = Self { name, server: server.clone(), _cleanup: cleanup };
        let admin = database.admin().await;
        admin.run(GRANTS).await;
        admin.run(sql).await;
        database
    }

    /// Creates a login of this test's own, with no grants and options such as `BYPASSRLS`.
    pub async fn create_login(&self, options: &str) -> String {
        let login = format!("login_{:08x}", fastrand::u32(..));
        self.run(&format!("CREATE ROLE {login} LOGIN {options}")).await;
        login
    }

    pub fn url(&self, login: &str) -> String {
        format!("postgres://{login}@127.0.0.1:{}/{}", self.server.port, self.name)
    }

    /// Runs statements as the superuser.
    pub async fn run(&self, sql: &str) {
        self.admin().await.run(sql).await;
    }

    pub async fn admin(&self) -> Client {
        self.connect("postgres").await
    }

    /// Connects past the proxy.
    pub async fn connect(&self, login: &str) -> Client {
        Client::direct(self.server.port, login, &self.name).await.unwrap()
    }

    /// A frame-level connection past the proxy, as `reader`, ready for a query.
    pub async fn raw(&self) -> Raw {
        let mut raw = Raw::tcp(self.server.port).await;
        raw.log_in(&[("user", "reader"), ("database", &self.name)], None).await.unwrap();
        raw
    }
}

struct Cleanup {
    name: String,
    port: u16,
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        let (port, sql) = (self.port, format!("DROP DATABASE {} WITH (FORCE)", self.name));
        // The test's own runtime is about to end. This only frees disk, so the server may be gone.
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async {
                Client::direct(port, "postgres", "postgres").await.ok()?.batch_execute(&sql).await.ok()
            })
        });
    }
}
