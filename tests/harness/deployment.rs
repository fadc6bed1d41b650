//! A folder with all that `rowgate serve` needs.

use std::path::PathBuf;
use std::sync::Arc;

use rowgate_certs::{Authority, Issue, Plane};
use tempfile::TempDir;
use tokio::process::Command;
use toml::{Table, Value};

use super::{Database, Issuer, Login, Output, Proxy, free_port, rowgate, run};

/// Holds `rowgate.toml`, `policy.toml`, `certs/`, `app.pem` and `state/`, until its last clone is dropped.
/// The source is `shop`, with both lanes, and the issuer is `app`.
#[derive(Clone)]
pub struct Deployment {
    pub port: u16,
    pub database: Database,
    pub issuer: Arc<Issuer>,
    folder: Arc<TempDir>,
    environment: Vec<(String, String)>,
}

impl Deployment {
    pub fn new(database: &Database, policy: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("rowgate-test-").tempdir().unwrap();
        let deployment = Self {
            port: free_port(),
            database: database.clone(),
            issuer: Arc::new(Issuer::generate()),
            folder: Arc::new(folder),
            environment: Vec::new(),
        };
        rowgate_certs::init(&deployment.path("certs"), &[]).unwrap();
        deployment.write("app.pem", &deployment.issuer.public_key_pem());
        deployment.write("policy.toml", policy);
        let (port, url, write_url) = (deployment.port, database.url("reader"), database.url("writer"));
        let config = format!(
            r#"listen = "127.0.0.1:{port}"
policy = "policy.toml"
state = "state"

[tls]
cert = "certs/server.crt"
key = "certs/server.key"
client_ca = "certs/ca.crt"

[sources.shop]
url = "{url}"
write_url = "{write_url}"

[issuers.app]
issuer = "https://app.example"
audience = "rowgate"
public_key = "app.pem"
"#
        );
        deployment.write("rowgate.toml", &config);
        deployment
    }

    /// Merges TOML into `rowgate.toml`, such as `sources.shop.pool_size = 1`.
    pub fn config(&self, toml: &str) -> Self {
        self.edit(|config| merge(config, toml.parse().unwrap()))
    }

    /// Removes a key such as `sources.shop.write_url` from `rowgate.toml`.
    pub fn without(&self, dotted_key: &str) -> Self {
        self.edit(|config| {
            let mut keys = dotted_key.split('.');
            let last = keys.next_back().unwrap();
            keys.fold(config, |table, key| table[key].as_table_mut().unwrap()).remove(last).unwrap();
        })
    }

    /// Sets a variable for every command that the result runs.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    fn edit(&self, change: impl FnOnce(&mut Table)) -> Self {
        let mut config = self.read("rowgate.toml").parse().unwrap();
        change(&mut config);
        self.write("rowgate.toml", &config.to_string());
        self.clone()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// Replaces a file in one step, so that a reload never sees half of it.
    pub fn write(&self, name: &str, text: &str) {
        let file = tempfile::NamedTempFile::new_in(self.folder.path()).unwrap();
        std::fs::write(&file, text).unwrap();
        file.persist(self.path(name)).unwrap();
    }

    /// A `rowgate` command, set to run in this folder.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = rowgate(arguments);
        command.current_dir(self.folder.path()).envs(self.environment.clone());
        command
    }

    /// Runs a `rowgate` command in this folder, to its end.
    pub async fn cli(&self, arguments: &[&str]) -> Output {
        run(&mut self.command(arguments)).await
    }

    /// Starts `rowgate serve`, and waits until it listens.
    pub async fn serve(&self) -> Proxy {
        self.try_serve().await.unwrap_or_else(|log| panic!("rowgate serve ended:\n{log}"))
    }

    /// As `serve`, with what it printed if it ended instead.
    pub async fn try_serve(&self) -> Result<Proxy, String> {
        Proxy::start(self.clone()).await
    }

    /// Issues and revokes in `certs/`, as `rowgate cert` does.
    pub fn authority(&self, plane: Plane) -> Authority {
        Authority::open(&self.path("certs"), plane).unwrap()
    }

    /// A way in for this agent, whose certificate is issued if `certs/` has none.
    pub fn login(&self, agent: &str) -> Login {
        if !self.path(&format!("certs/{agent}.crt")).exists() {
            self.authority(Plane::Agent).issue(agent, &Issue::default()).unwrap();
        }
        Login::new(self, agent)
    }
}

fn merge(base: &mut Table, additions: Table) {
    for (key, value) in additions {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(additions)) => merge(base, additions),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

impl std::fmt::Debug for Deployment {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} on port {}", self.folder.path().display(), self.port)
    }
}
