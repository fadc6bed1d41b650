//! What a connection string means: where to connect, as whom, and how securely.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use anyhow::{Context, bail, ensure};

use super::dsn::{self, Keywords};
use crate::tls::client::{Check, Settings};

const DEFAULT_PORT: u16 = 5432;
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Keys that hosted services and other drivers add, and that change nothing here.
const IGNORED: &str = "client_encoding connection_limit fallback_application_name keepalives keepalives_count \
    keepalives_idle keepalives_interval krbsrvname load_balance_hosts pgbouncer pool_timeout schema \
    sslcompression sslsni supa tcp_user_timeout uselibpqcompat";

pub struct Target {
    pub(super) route: Route,
    /// The host that answered last, which is tried first, so that a dead one delays only one connection.
    pub(super) preferred: AtomicUsize,
}

#[derive(PartialEq)]
pub(super) struct Route {
    pub hosts: Vec<Host>,
    pub user: String,
    pub password: Option<String>,
    pub database: String,
    pub options: Option<String>,
    pub application_name: String,
    pub role: Option<String>,
    pub direct_tls: bool,
    pub binding: Binding,
    pub wanted: Wanted,
    pub connect_timeout: Duration,
}

#[derive(PartialEq)]
pub(super) struct Host {
    /// A host name, an address, or a socket's folder.
    pub name: String,
    /// From `hostaddr`: where to connect, while `name` is what the certificate must show.
    pub address: Option<IpAddr>,
    pub port: u16,
    /// Whether to use TLS, for each attempt in turn.
    pub attempts: &'static [bool],
    pub tls: Settings,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Binding {
    Disable,
    Prefer,
    Require,
}

/// `target_session_attrs`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    Any,
    Primary,
    Standby,
    PreferStandby,
}

impl Target {
    /// Reads a URL or `key=value` pairs. Relative paths in it start at `folder`.
    pub fn parse(text: &str, folder: &Path) -> anyhow::Result<Self> {
        let mut keywords = dsn::parse(text)?;
        let binding = match keywords.remove("channel_binding").as_deref() {
            Some("disable") => Binding::Disable,
            Some("prefer") | None => Binding::Prefer,
            Some("require") => Binding::Require,
            Some(_) => bail!("channel_binding must be disable, prefer or require"),
        };
        let direct_tls = match keywords.remove("sslnegotiation").as_deref() {
            Some("postgres") | None => false,
            Some("direct") => true,
            Some(_) => bail!("sslnegotiation must be postgres or direct"),
        };
        let wanted = match keywords.remove("target_session_attrs").as_deref() {
            Some("any") | None => Wanted::Any,
            Some("primary" | "read-write") => Wanted::Primary,
            Some("standby" | "read-only") => Wanted::Standby,
            Some("prefer-standby") => Wanted::PreferStandby,
            Some(_) => bail!(
                "target_session_attrs must be any, primary, standby, prefer-standby, read-write or read-only"
            ),
        };
        let connect_timeout = match keywords.remove("connect_timeout").map(|seconds| seconds.parse::<u32>()) {
            None | Some(Ok(0)) => DEFAULT_CONNECT_TIMEOUT,
            Some(seconds) => {
                Duration::from_secs(seconds.context("connect_timeout must be in seconds")?.into())
            }
        };
        ensure!(
            keywords.remove("gssencmode").as_deref() != Some("require"),
            "GSSAPI encryption is not supported"
        );
        let hosts = hosts(&mut keywords, folder, direct_tls || binding == Binding::Require)?;
        let mut take =
            |key: &str, variable: &str| keywords.remove(key).or_else(|| std::env::var(variable).ok());
        let user =
            take("user", "PGUSER").or_else(|| std::env::var("USER").ok()).context("it names no user")?;
        let route = Route {
            password: take("password", "PGPASSWORD"),
            database: take("dbname", "PGDATABASE").unwrap_or_else(|| user.clone()),
            options: keywords.remove("options"),
            application_name: keywords.remove("application_name").unwrap_or_else(|| "rowgate".into()),
            role: None,
            hosts,
            user,
            direct_tls,
            binding,
            wanted,
            connect_timeout,
        };
        if let Some(key) = keywords.keys().find(|key| !IGNORED.split(' ').any(|ignored| ignored == *key)) {
            let is_a_word = key.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
            bail!("the parameter `{}` is not supported", if is_a_word { key } else { "..." });
        }
        Ok(Self { route, preferred: AtomicUsize::new(0) })
    }

    /// Sets the role that each connection takes on after logging in.
    pub fn with_role(mut self, role: Option<String>) -> Self {
        self.route.role = role;
        self
    }

    pub fn with_database(mut self, database: String) -> Self {
        self.route.database = database;
        self
    }

    pub fn database(&self) -> &str {
        &self.route.database
    }
}

fn hosts(keywords: &mut Keywords, folder: &Path, needs_tls: bool) -> anyhow::Result<Vec<Host>> {
    let mut list = |key: &str| -> Vec<String> {
        keywords
            .remove(key)
            .iter()
            .flat_map(|list| list.split(','))
            .map(|item| item.trim().to_owned())
            .collect()
    };
    let (names, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
    let count = names.len().max(addresses.len()).max(1);
    ensure!(ports.len() <= 1 || ports.len() == count, "give one port, or one for each host");

    let mode = keywords.remove("sslmode");
    let mode = mode.or(keywords.remove("ssl").filter(|on| on == "true").map(|_| "require".into()));
    let roots = keywords.remove("sslrootcert");
    let identity = match (keywords.remove("sslcert"), keywords.remove("sslkey")) {
        (Some(cert), key) => Some((folder.join(&cert), folder.join(key.unwrap_or(cert)))),
        (None, Some(_)) => bail!("sslkey needs sslcert"),
        (None, None) => None,
    };
    let tls = Settings {
        check: if roots.is_some() { Check::Issuer } else { Check::Nothing },
        roots: roots.as_ref().filter(|roots| *roots != "system").map(|roots| folder.join(roots)),
        crl: keywords.remove("sslcrl").map(|crl| folder.join(crl)),
        identity,
    };

    let mut hosts = Vec::new();
    for index in 0..count {
        let given = |list: &[String], index: usize| list.get(index).filter(|item| !item.is_empty()).cloned();
        let port = given(&ports, if ports.len() == 1 { 0 } else { index }).map(|port| port.parse());
        let port =
            port.transpose().ok().context("a port must be a number up to 65535")?.unwrap_or(DEFAULT_PORT);
        let address = given(&addresses, index).map(|address| address.parse::<IpAddr>()).transpose();
        let address = address.context("hostaddr must be an IP address")?;
        let name = given(&names, index).or(address.map(|address| address.to_string()));
        let name = name.unwrap_or_else(|| default_socket_folder(port));
        let mut host = Host { name, address, port, attempts: &[false], tls: tls.clone() };
        let default = match host.is_local() && roots.is_none() {
            true if needs_tls || tls.identity.is_some() => "require",
            true => "allow",
            false => "verify-full",
        };
        (host.attempts, host.tls.check) = match mode.as_deref().unwrap_or(default) {
            "disable" => (&[false][..], tls.check),
            "allow" => (&[false, true][..], tls.check),
            "prefer" => (&[true, false][..], tls.check),
            "require" => (&[true][..], tls.check),
            "verify-ca" => (&[true][..], Check::Issuer),
            "verify-full" => (&[true][..], Check::IssuerAndName),
            _ => bail!("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"),
        };
        ensure!(
            host.tls.check != Check::Issuer || host.tls.roots.is_some(),
            "anyone can get a certificate from the system's authorities, so use sslmode=verify-full with \
             them, or set sslrootcert to a file"
        );
        if host.socket().is_some() {
            host.attempts = &[false];
        }
        hosts.push(host);
    }
    Ok(hosts)
}

/// Whether a host name or address, as written in a URL, is this machine.
pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn default_socket_folder(port: u16) -> String {
    const DISTRIBUTIONS: &str = "/var/run/postgresql";
    let is_there = Path::new(&format!("{DISTRIBUTIONS}/.s.PGSQL.{port}")).exists();
    if is_there { DISTRIBUTIONS } else { "/tmp" }.into()
}

impl Host {
    pub fn socket(&self) -> Option<PathBuf> {
        let is_folder = self.address.is_none() && self.name.starts_with('/');
        is_folder.then(|| Path::new(&self.name).join(format!(".s.PGSQL.{}", self.port)))
    }

    fn is_local(&self) -> bool {
        match self.address {
            Some(address) => address.is_loopback(),
            None => self.socket().is_some() || is_loopback(&self.name),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.name, self.port)
    }
}

impl PartialEq for Target {
    fn eq(&self, other: &Self) -> bool {
        self.route == other.route
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_host(text: &str) -> Host {
        Target::parse(text, Path::new("/etc/rowgate")).unwrap().route.hosts.remove(0)
    }

    #[test]
    fn only_a_local_host_goes_unverified_by_default() {
        for host in ["db.internal", "10.0.0.1", "localhost.example", "localhost?hostaddr=10.0.0.1"] {
            let host = first_host(&format!("postgres://u@{host}"));
            assert_eq!((host.attempts, host.tls.check), (&[true][..], Check::IssuerAndName));
        }
        for host in ["localhost", "127.0.0.1", "[::1]", "%2Ftmp"] {
            assert_eq!(first_host(&format!("postgres://u@{host}")).attempts.first(), Some(&false));
        }
    }

    #[test]
    fn hosted_services_strings_are_understood() {
        let neon =
            first_host("postgresql://o:npg_x@ep-1.aws.neon.tech/db?sslmode=require&channel_binding=require");
        assert_eq!((neon.attempts, neon.tls.check, neon.port), (&[true][..], Check::Nothing, 5432));
        let supabase = "postgres://postgres.ref:pw@aws-0.pooler.supabase.com:6543/postgres?pgbouncer=true&supa=base-pooler.x";
        assert_eq!(first_host(supabase).port, 6543);
        let rds = first_host(
            "host=a.rds.amazonaws.com port=5432 user=u sslmode=verify-full sslrootcert=global-bundle.pem",
        );
        assert_eq!(rds.tls.roots.unwrap(), Path::new("/etc/rowgate/global-bundle.pem"));
    }

    #[test]
    fn a_mistyped_parameter_is_an_error() {
        let error = Target::parse("postgres://u@h/d?sslmod=require", Path::new(".")).err().unwrap();
        assert_eq!(error.to_string(), "the parameter `sslmod` is not supported");
    }
}
