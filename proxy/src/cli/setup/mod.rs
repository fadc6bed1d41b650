//! Commands that get a newcomer going.

mod demo;
mod health;
mod init;

use std::io::Write;
use std::process::ExitCode;

use clap::CommandFactory;
use rowgate_policy::Policy;
use schemars::generate::SchemaSettings;

use super::{Cli, Options};
use crate::config::Config;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Put the proxy in front of a throwaway shop, and show what it does
    Demo(demo::Arguments),
    /// Read a database, and write certificates, a config and a starter policy for it
    Init(init::Arguments),
    /// Succeed if the proxy that the config describes is ready
    Health,
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema of a TOML file, for editors
    Schema { file: File },
}

#[derive(Clone, clap::ValueEnum)]
pub enum File {
    /// rowgate.toml
    Config,
    /// policy.toml
    Policy,
}

impl Command {
    pub async fn run(self, options: &Options) -> anyhow::Result<ExitCode> {
        match self {
            Self::Demo(arguments) => arguments.run(options).await?,
            Self::Init(arguments) => arguments.run(options).await?,
            Self::Health => health::run(options)?,
            Self::Completions { shell } => {
                // Given the standard output itself, the generator panics on a closed pipe.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "rowgate", &mut script);
                std::io::stdout().write_all(&script)?;
            }
            Self::Schema { file } => {
                // The newest draft that TOML editors read.
                let generator = SchemaSettings::draft07().into_generator();
                let schema = match file {
                    File::Config => generator.into_root_schema_for::<Config>(),
                    File::Policy => generator.into_root_schema_for::<Policy>(),
                };
                writeln!(std::io::stdout(), "{:#}", schema.as_value())?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
