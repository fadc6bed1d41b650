//! `rowgate demo`.

mod cluster;
mod database;
mod stage;
mod story;

use anyhow::Result;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::cli::Options;
use crate::cli::deploy::Server;
use database::Database;
use stage::Stage;
use story::Story;

#[derive(clap::Args)]
pub struct Arguments {
    /// Exit after the tour, instead of serving until Ctrl-C
    #[arg(long)]
    once: bool,
    /// The proxy's port [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// Run Postgres from this Docker image [default: local binaries, or else postgres:18]
    #[arg(long, env = "ROWGATE_DEMO_IMAGE")]
    image: Option<String>,
}

impl Arguments {
    pub async fn run(self, options: &Options) -> Result<()> {
        let database = Database::start(random_secret()?, self.image.as_deref()).await?;
        let stage = Stage::set(&database, random_secret()?, self.port.unwrap_or(0))?;
        // The proxy's tasks write to its folder, so they get a runtime that ends before the folder is removed.
        tokio::task::block_in_place(|| Runtime::new()?.block_on(self.perform(&stage, options)))
    }

    async fn perform(&self, stage: &Stage, options: &Options) -> Result<()> {
        let (config, policy) = (stage.path("rowgate.toml"), stage.path("policy.toml"));
        let server = Server::start(&config).await?;

        let bot = stage.enrol("support-bot", server.address, "shop")?;
        let (alice, bob) = (stage.acting_for(&bot, "alice")?, stage.acting_for(&bot, "bob")?);
        let crawler = stage.enrol("crawler", server.address, "shop.write")?;
        let mut story = Story::new(&config, options.json);
        story.reading(&alice, &bob).await?;
        story.poisoning(&alice, &crawler).await?;

        if options.json {
            println!("{}", json!({ "dsn": alice, "config": config, "policy": policy, "steps": story.steps }));
        } else {
            story.heading("Your turn, as support-bot acting for alice");
            println!("psql '{alice}'\n");
            if self.once {
                println!("Without --once, the demo keeps serving that address.");
            } else {
                println!("Watch its decisions:  rowgate console -c {}", config.display());
                println!("Change the policy:    {}", policy.display());
                println!("\nServing until Ctrl-C, which removes everything.");
            }
        }
        if !self.once {
            server.run().await;
        }
        Ok(())
    }
}

fn random_secret() -> Result<String> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes)?;
    Ok(hex::encode(bytes))
}
