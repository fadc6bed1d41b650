//! `rowgate mcp`.

use std::path::PathBuf;

use anyhow::Context;
use serde_json::json;

use super::serve::Stop;
use crate::mcp::{self, Door, Grant, Standalone};
use crate::telemetry;

const DSN_VARIABLE: &str = "ROWGATE_DSN";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("database").required(true).multiple(true))]
pub struct Arguments {
    /// Serve, read-only, the database whose URL is in this environment variable; it needs no files
    #[arg(long, value_name = "VARIABLE", group = "database")]
    url_env: Option<String>,
    #[command(flatten)]
    grant: Grant,
    /// Keep the audit trail in this folder [default: a temporary one]
    #[arg(long, value_name = "FOLDER", requires = "url_env")]
    state: Option<PathBuf>,
    /// Serve what an agent's DSN reaches through a running proxy
    #[arg(long, env = DSN_VARIABLE, hide_env_values = true, group = "database")]
    dsn: Option<String>,
    /// Print the settings that make an MCP host run this command, and exit
    #[arg(long, value_name = "HOST", num_args = 0..=1, default_missing_value = "claude")]
    print_config: Option<Host>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Host {
    Claude,
    Cursor,
    Vscode,
    Codex,
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        if let Some(variable) = &self.url_env {
            let is_a_name = variable.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            anyhow::ensure!(
                is_a_name,
                "--url-env takes the name of a variable, such as DATABASE_URL, not its value"
            );
            let is_dsn_given = self.dsn.is_some() && self.dsn != std::env::var(DSN_VARIABLE).ok();
            anyhow::ensure!(!is_dsn_given, "give either --url-env or --dsn");
        }
        if let Some(host) = self.print_config {
            return self.print_config(host);
        }
        telemetry::init(&telemetry::Settings::default());
        let mut stop = Stop::listen()?;
        let Some(variable) = self.url_env else {
            return mcp::serve_stdio(
                Door::remote(&self.dsn.unwrap_or_default()).context("bad DSN")?,
                "",
                stop.requested(),
            )
            .await;
        };
        let url = std::env::var(&variable)
            .ok()
            .with_context(|| format!("the environment variable {variable} is not set"))?;
        let proxy = Standalone::start(&url, &self.grant, self.state).await?;
        proxy.notes.iter().for_each(|note| tracing::warn!("{note}"));
        let outcome = mcp::serve_stdio(proxy.door.clone(), &proxy.notes.join(" "), stop.requested()).await;
        proxy.runtime.drain(async {}).await;
        outcome
    }

    /// The snippet alone goes to standard output. It holds no password.
    fn print_config(self, host: Host) -> anyhow::Result<()> {
        let mut args = vec!["mcp".to_owned()];
        let mut pass = |flag: &str, value: &str| args.extend([flag.to_owned(), value.to_owned()]);
        let env = match (&self.url_env, self.dsn.unwrap_or_default()) {
            (Some(variable), _) => {
                pass("--url-env", variable);
                json!({ variable: "postgres://USER:PASSWORD@HOST/DATABASE" })
            }
            (None, dsn) => json!({ DSN_VARIABLE: crate::config::without_passwords(&dsn) }),
        };
        self.grant.hide.iter().for_each(|column| pass("--hide", column));
        self.grant.schema.iter().for_each(|schema| pass("--schema", schema));
        if let Some(state) = &self.state {
            pass("--state", &std::path::absolute(state)?.to_string_lossy());
        }
        // Hosts often start servers with a PATH that lacks ~/.cargo/bin.
        let server = json!({ "rowgate": { "command": std::env::current_exe()?, "args": args, "env": env } });
        let (snippet, place) = match host {
            Host::Claude => (
                format!("{:#}", json!({ "mcpServers": server })),
                "claude_desktop_config.json, or a project's .mcp.json",
            ),
            Host::Cursor => (format!("{:#}", json!({ "mcpServers": server })), ".cursor/mcp.json"),
            Host::Vscode => (format!("{:#}", json!({ "servers": server })), ".vscode/mcp.json"),
            Host::Codex => (toml::to_string(&json!({ "mcp_servers": server }))?, "~/.codex/config.toml"),
        };
        println!("{}", snippet.trim_end());
        eprintln!(
            "\nAdd this to {place}, and complete the URL under `env`.\nHosts: --print-config claude | cursor | vscode | codex"
        );
        Ok(())
    }
}
