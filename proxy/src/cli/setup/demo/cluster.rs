//! A throwaway Postgres from local binaries. The integration tests start their servers with this file too.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Postgres refuses to run as root.
const NOBODY: u32 = 65534;

/// The folder with the binaries of a supported Postgres: the first on the PATH, else a packaged one.
pub fn find_binaries() -> Option<PathBuf> {
    let packaged = (15..=18).rev().flat_map(|version| {
        [
            format!("/usr/lib/postgresql/{version}/bin"),
            format!("/usr/pgsql-{version}/bin"),
            format!("/opt/homebrew/opt/postgresql@{version}/bin"),
        ]
    });
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(packaged.map(PathBuf::from));
    // A link to `initdb` need not have the other tools beside it.
    let mut folders =
        folders.filter_map(|folder| Some(folder.join("initdb").canonicalize().ok()?.parent()?.to_owned()));
    folders.find(|folder| {
        let output = as_server(folder.join("initdb"), "/".as_ref()).arg("--version").output();
        let text = output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned());
        text.is_ok_and(|text| (15..=18).any(|version| text.contains(&format!(") {version}"))))
    })
}

/// Cleans up when this value is dropped or this process ends, even by `kill -9`.
pub struct Janitor(Vec<Child>);

impl Janitor {
    /// Each chore waits for the end of its input: the first for this process, the others for the one before.
    pub fn hire(chores: impl IntoIterator<Item = Command>) -> Result<Self> {
        let mut janitor = Self(Vec::new());
        for mut chore in chores {
            let previous = janitor.0.last_mut().and_then(|child| child.stdout.take());
            chore.stdin(previous.map_or(Stdio::piped(), Stdio::from)).stdout(Stdio::piped());
            // In a group of its own, Ctrl-C does not reach it.
            janitor.0.push(chore.stderr(Stdio::null()).process_group(0).spawn().context("cannot start sh")?);
        }
        Ok(janitor)
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        // Waiting for the first closes its input.
        self.0.iter_mut().for_each(|child| drop(child.wait()));
    }
}

/// Gives a command for `sh` one program to run, once its input has ended.
pub fn chore(mut shell: Command, program: &[&OsStr]) -> Command {
    shell.args(["-c", r#"read -r _; "$@" >/dev/null"#, "janitor"]).args(program);
    shell
}

pub fn removal(folder: &Path) -> Command {
    chore(Command::new("sh"), &["rm".as_ref(), "-rf".as_ref(), folder.as_ref()])
}

/// A data folder, and the server on it once started. Both go when it is dropped.
pub struct Cluster {
    binaries: PathBuf,
    folder: PathBuf,
    _janitor: Janitor,
}

impl Cluster {
    /// The superuser is `postgres`. Without a password, every login is trusted.
    pub fn create(binaries: &Path, port: u16, password: Option<&str>) -> Result<Self> {
        // Root's own temporary folder may be closed to the user that the server runs as.
        let parent = Some(std::env::temp_dir()).filter(|parent| as_server("true", parent).status().is_ok());
        let folder =
            tempfile::Builder::new().prefix("rowgate-postgres-").tempdir_in(parent.unwrap_or("/tmp".into()));
        let folder = folder.context("cannot create a temporary folder")?.keep();
        give_to_server(&folder, 0o700)?;
        let pg_ctl = binaries.join("pg_ctl");
        let stop = [pg_ctl.as_ref(), "stop".as_ref(), "--pgdata=data".as_ref(), "--mode=immediate".as_ref()];
        let janitor = Janitor::hire([chore(as_server("sh", &folder), &stop), removal(&folder)])?;
        let cluster = Self { binaries: binaries.into(), folder, _janitor: janitor };

        let mut options = vec!["--username=postgres", "--encoding=UTF8", "--no-locale", "--no-sync"];
        if let Some(password) = password {
            cluster.write("password", password)?;
            options.extend(["--auth=scram-sha-256", "--pwfile=password"]);
        }
        cluster.run("initdb", &options)?;
        cluster.configure(&format!(
            "port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\nfsync = off"
        ))?;
        Ok(cluster)
    }

    /// Adds lines to `postgresql.conf`.
    pub fn configure(&self, settings: &str) -> Result<()> {
        let before = std::fs::read_to_string(self.folder.join("data/postgresql.conf"))?;
        self.write("data/postgresql.conf", &format!("{before}\n{settings}\n"))
    }

    /// Writes a file that only the server can read. Its data is in `data/`.
    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.folder.join(name);
        std::fs::write(&path, text)?;
        give_to_server(&path, 0o600)
    }

    pub fn start(&self) -> Result<()> {
        self.run("pg_ctl", &["start", "--log=log"])
    }

    /// Runs one of Postgres's tools on this cluster.
    pub fn run(&self, tool: &str, arguments: &[&str]) -> Result<()> {
        let program = self.binaries.join(tool);
        let mut command = as_server(&program, &self.folder);
        command.env("PGDATA", self.folder.join("data")).env_remove("PGPORT").env("LC_ALL", "C");
        let output = command.args(arguments).output();
        let output = output.with_context(|| format!("cannot run {}", program.display()))?;
        let log = std::fs::read_to_string(self.folder.join("log")).unwrap_or_default();
        ensure!(output.status.success(), "{tool} failed: {}{log}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }
}

fn as_server(program: impl AsRef<OsStr>, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder);
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn give_to_server(path: &Path, mode: u32) -> Result<()> {
    std::fs::set_permissions(path, PermissionsExt::from_mode(mode))?;
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY))?;
    }
    Ok(())
}
