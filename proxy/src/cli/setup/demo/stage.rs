//! The demo's folder: a config, a policy, certificates and the key that signs end users' tokens.

use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use jsonwebtoken::{EncodingKey, Header};
use rowgate_certs::{Authority, Issue, Plane};
use serde_json::json;

use super::cluster::{Janitor, removal};
use super::database::Database;
use crate::cli::deploy::dsn;

const TOKEN_SECONDS: u64 = 7 * 24 * 3600;

pub struct Stage {
    folder: PathBuf,
    secret: String,
    _janitor: Janitor,
}

impl Stage {
    pub fn set(database: &Database, secret: String, port: u16) -> Result<Self> {
        let private = PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("rowgate-demo-").permissions(private).tempdir();
        let folder = folder.context("cannot create a temporary folder")?.keep();
        let janitor = Janitor::hire([removal(&folder)])?;
        let (url, write_url) = (database.url("reader"), database.url("writer"));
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
secret_file = "app.secret"

[log]
level = "error"
"#
        );
        let files = [
            ("rowgate.toml", &*config),
            ("policy.toml", include_str!("policy.toml")),
            ("app.secret", &secret),
        ];
        for (name, text) in files {
            std::fs::write(folder.join(name), text)?;
        }
        rowgate_certs::init(&folder.join("certs"), &[])?;
        Ok(Self { folder, secret, _janitor: janitor })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Issues the agent's certificate, and returns its DSN.
    pub fn enrol(&self, agent: &str, address: SocketAddr, database: &str) -> Result<String> {
        let issued = Authority::open(&self.path("certs"), Plane::Agent)?.issue(agent, &Issue::default())?;
        Ok(dsn(&issued, address, database))
    }

    /// The DSN with the end user's token as its password.
    pub fn acting_for(&self, dsn: &str, end_user: &str) -> Result<String> {
        let expiry = jsonwebtoken::get_current_timestamp() + TOKEN_SECONDS;
        let claims =
            json!({ "iss": "https://app.example", "aud": "rowgate", "sub": end_user, "exp": expiry });
        let token = jsonwebtoken::encode(
            &Header::default(),
            &claims,
            &EncodingKey::from_secret(self.secret.as_bytes())?,
        )?;
        Ok(dsn.replacen('@', &format!(":{token}@"), 1))
    }
}
