//! Commands that run the proxy and give it certificates.

mod cert;
mod mcp;
mod serve;

use std::process::ExitCode;

pub use cert::dsn;
pub use serve::Server;

use super::Options;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the proxy
    Serve,
    /// Issue and revoke certificates
    Cert(cert::Arguments),
    /// Serve a database to an MCP host over standard input and output
    Mcp(mcp::Arguments),
}

impl Command {
    pub async fn run(self, options: &Options) -> anyhow::Result<ExitCode> {
        match self {
            Self::Serve => Server::start(&options.config).await?.run().await,
            Self::Cert(arguments) => arguments.run(options)?,
            Self::Mcp(arguments) => arguments.run().await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
