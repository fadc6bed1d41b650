//! Commands for the person who writes the policy.

mod cases;
mod check;
mod explain;
#[path = "../../preview/mod.rs"]
mod preview;
mod test;
mod trial;

use std::process::ExitCode;

use super::Options;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check the config and the policy against the database
    Check(check::Arguments),
    /// Show the verdict on a statement, the rules behind it and the SQL that would be sent
    Explain(explain::Arguments),
    /// Run a file of cases against the database, and report leaks and wrong refusals
    Test(test::Arguments),
}

impl Command {
    pub async fn run(self, options: &Options) -> anyhow::Result<ExitCode> {
        let passed = match self {
            Self::Check(arguments) => check::run(&arguments, options).await?,
            Self::Explain(arguments) => explain::run(arguments, options).await.map(|()| true)?,
            Self::Test(arguments) => test::run(arguments, options).await?,
        };
        Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// "1 table", "2 tables".
fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
