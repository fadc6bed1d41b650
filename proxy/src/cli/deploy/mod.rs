//! Commands that run the proxy and give it certificates.

use std::process::ExitCode;

use super::Options;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub async fn run(self, _options: &Options) -> anyhow::Result<ExitCode> {
        match self {}
    }
}
