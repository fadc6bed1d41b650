//! Commands for the person who runs the proxy.

mod agent;
mod approval;
mod audit;
mod console;
mod held;
mod print;
mod reach;
mod secret;

use std::process::ExitCode;

use super::Options;
use reach::Reach;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List agents, and change their tiers
    Agent(Group<agent::Command>),
    /// Review the rows that quarantined agents wrote
    Held(Group<held::Command>),
    /// Decide writes that wait for an operator
    Approval(Group<approval::Command>),
    /// Read and check the audit trail
    Audit(Group<audit::Command>),
    /// Keep DSNs encrypted, for `url_secret`
    Secret(Group<secret::Command>),
    /// Open the operator's web page
    Console(console::Command),
}

#[derive(clap::Args)]
pub struct Group<C: clap::Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    reach: Reach,
}

impl Command {
    pub async fn run(self, options: &Options) -> anyhow::Result<ExitCode> {
        let json = options.json;
        match self {
            Self::Agent(Group { command, reach }) => command.run(&reach.client(options)?, json).await,
            Self::Held(Group { command, reach }) => command.run(&reach.client(options)?, json).await,
            Self::Approval(Group { command, reach }) => command.run(&reach.client(options)?, json).await,
            Self::Audit(Group { command, reach }) => command.run(&reach.client(options)?, json).await,
            Self::Secret(Group { command, reach }) => command.run(&reach.client(options)?, json).await,
            Self::Console(command) => command.run(options).await,
        }
    }
}
