//! An agent's way into the proxy, for each kind of client.

use std::path::PathBuf;
use std::sync::Arc;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::raw::{SSL_REQUEST, packet};
use super::{Client, Deployment, Failure, Issuer, Output, Postgres, Raw, run};

/// Change a field to log in wrongly: `Login { name: "other".into(), ..proxy.login("bot") }`.
#[derive(Clone)]
pub struct Login {
    pub port: u16,
    /// The user in the startup packet.
    pub name: String,
    pub database: String,
    pub password: Option<String>,
    pub root: PathBuf,
    /// Its key lies beside it, as `.key`.
    pub certificate: Option<PathBuf>,
    pub issuer: Arc<Issuer>,
}

impl Login {
    pub(super) fn new(deployment: &Deployment, agent: &str) -> Self {
        Self {
            port: deployment.port,
            name: agent.into(),
            database: "shop".into(),
            password: None,
            root: deployment.path("certs/ca.crt"),
            certificate: Some(deployment.path(&format!("certs/{agent}.crt"))),
            issuer: deployment.issuer.clone(),
        }
    }

    /// Acts for this end user, with a token as the password.
    pub fn user(self, end_user: &str) -> Self {
        let token = self.issuer.token(end_user);
        self.password(&token)
    }

    pub fn password(self, password: &str) -> Self {
        Self { password: Some(password.into()), ..self }
    }

    /// Another source, or the write lane: `shop.write`.
    pub fn database(self, database: &str) -> Self {
        Self { database: database.into(), ..self }
    }

    pub async fn connect(&self) -> Client {
        self.try_connect().await.unwrap()
    }

    pub async fn try_connect(&self) -> Result<Client, Failure> {
        let mut config = tokio_postgres::Config::new();
        config.user(&self.name).dbname(&self.database);
        if let Some(password) = &self.password {
            config.password(password);
        }
        Client::over(self.tls().await?, &mut config).await
    }

    /// A frame-level connection, ready for a query.
    pub async fn raw(&self) -> Raw {
        self.try_raw(&[]).await.unwrap()
    }

    /// As `raw`, with more startup parameters.
    pub async fn try_raw(&self, parameters: &[(&str, &str)]) -> Result<Raw, Failure> {
        let mut raw = Raw::over(self.tls().await?);
        let parameters = [&[("user", &*self.name), ("database", &*self.database)], parameters].concat();
        raw.log_in(&parameters, self.password.as_deref()).await?;
        Ok(raw)
    }

    /// A stream after SSLRequest and the handshake, and before the startup packet.
    pub async fn tls(&self) -> std::io::Result<TlsStream<TcpStream>> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).await?;
        stream.set_nodelay(true)?;
        stream.write_all(&packet(SSL_REQUEST, &[])).await?;
        if stream.read_u8().await? != b'S' {
            return Err(std::io::Error::other("the server declined TLS"));
        }
        TlsConnector::from(Arc::new(self.tls_config())).connect("localhost".try_into().unwrap(), stream).await
    }

    pub fn tls_config(&self) -> rustls::ClientConfig {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&self.root).unwrap()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = rustls::ClientConfig::builder_with_provider(provider);
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let Some(certificate) = &self.certificate else { return builder.with_no_client_auth() };
        let chain = CertificateDer::pem_file_iter(certificate).unwrap().map(Result::unwrap).collect();
        let key = PrivateKeyDer::from_pem_file(certificate.with_extension("key")).unwrap();
        builder.with_client_auth_cert(chain, key).unwrap()
    }

    /// The URL for libpq and the drivers that read its format.
    pub fn dsn(&self) -> String {
        let escape = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
        let Self { port, database, .. } = self;
        let (name, root) = (escape(&self.name), self.root.display());
        let password = self.password.as_ref().map(|text| format!(":{}", escape(text))).unwrap_or_default();
        let certificate = self.certificate.as_ref().map(|certificate| {
            format!(
                "&sslcert={}&sslkey={}",
                certificate.display(),
                certificate.with_extension("key").display()
            )
        });
        format!(
            "postgresql://{name}{password}@localhost:{port}/{database}?sslmode=verify-full&sslrootcert={root}{}",
            certificate.unwrap_or_default()
        )
    }

    /// Runs statements or backslash commands in one `psql -At`, and stops at the first error.
    pub async fn psql(&self, commands: &[&str]) -> Output {
        let mut psql = Command::new(Postgres::bin().join("psql"));
        psql.args(["-XAtw", "--set=ON_ERROR_STOP=1", &self.dsn()]);
        run(psql.args(commands.iter().flat_map(|command| ["-c", command]))).await
    }

    /// Runs a pgbench script, with options such as `-c4` and `-t100`.
    pub async fn pgbench(&self, script: &str, options: &[&str]) -> Output {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, script).unwrap();
        let mut pgbench = Command::new(Postgres::bin().join("pgbench"));
        run(pgbench.args(options).arg("-nf").arg(file.path()).arg(self.dsn())).await
    }
}
