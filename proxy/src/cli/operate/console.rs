//! `rowgate console`.

use std::io::IsTerminal;
use std::process::{ExitCode, Stdio};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Reach, print};
use crate::cli::Options;
use crate::operator::console;

#[derive(clap::Args)]
pub struct Command {
    /// The loopback port to serve on [default: a free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Only print the link
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    reach: Reach,
}

impl Command {
    pub async fn run(self, options: &Options) -> Result<ExitCode> {
        let client = self.reach.client(options)?;
        ensure!(
            client.has_server().await,
            "no server is running for this config; start one with `rowgate serve`"
        );
        client.get::<Value>("/v1/status").await?;
        let link = console::serve(client, self.port)?;
        print::reply(options.json, &json!({ "url": link }), |_| {
            format!("Open this link, which works once. Ctrl-C closes the console.\n\n  {link}\n")
        })?;
        if !self.no_open && !options.json && std::io::stdout().is_terminal() {
            open_browser(&link);
        }
        tokio::signal::ctrl_c().await?;
        Ok(ExitCode::SUCCESS)
    }
}

fn open_browser(link: &str) {
    // With no display, xdg-open would spend the link on a text browser.
    let has_display = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some());
    let opener = if cfg!(target_os = "macos") { Some("open") } else { has_display.then_some("xdg-open") };
    if let Some(opener) = opener {
        // If it fails, the link is printed anyway.
        let _ = tokio::process::Command::new(opener)
            .arg(link)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
    }
}
