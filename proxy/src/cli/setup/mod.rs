//! Commands that get a newcomer going.

use std::process::ExitCode;

use super::Options;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub async fn run(self, _options: &Options) -> anyhow::Result<ExitCode> {
        match self {}
    }
}
