//! `rowgate explain`: what the proxy would do with a statement. Nothing is run.

use anyhow::Context;
use rowgate_policy::Tier;
use serde_json::{Value, json};

use crate::cli::Options;
use crate::config::Config;
use crate::preview::{Caller, Cited, Claimed, Explanation, explanations};
use crate::runtime::load_guards;

#[derive(clap::Args)]
pub struct Arguments {
    /// The agent's name, as in its certificate
    #[arg(long)]
    agent: String,
    /// The end user that it acts for
    #[arg(long)]
    end_user: Option<String>,
    /// A claim of the end user's token; a JSON list or object is read as such
    #[arg(long = "claim", value_name = "NAME=VALUE", value_parser = claim)]
    claims: Vec<(String, Value)>,
    /// A tier in place of the one that the policy starts the agent in
    #[arg(long, value_parser = |name: &str| serde_json::from_value::<Tier>(name.into()))]
    tier: Option<Tier>,
    /// The source, if the agent has several; SOURCE.write is its write lane
    #[arg(long)]
    source: Option<String>,
    /// The SQL, or - to read it from standard input
    #[arg(allow_hyphen_values = true)]
    sql: String,
}

fn claim(text: &str) -> anyhow::Result<(String, Value)> {
    let (name, value) = text.split_once('=').context("write NAME=VALUE")?;
    let value = if value.starts_with(['[', '{']) { serde_json::from_str(value)? } else { value.into() };
    Ok((name.into(), value))
}

pub async fn run(arguments: Arguments, options: &Options) -> anyhow::Result<()> {
    let Arguments { agent, end_user, claims, tier, source, sql } = arguments;
    let sql =
        if sql == "-" { std::io::read_to_string(std::io::stdin()).context("standard input")? } else { sql };
    let config = Config::load(&options.config)?;
    let claimed = Claimed { agent, end_user, claims: claims.into_iter().collect(), tier, source };
    let caller = Caller::new(claimed, &config, &load_guards(&config).await?)?;
    let explanations = explanations(&caller, sql.trim_start_matches('\u{feff}'));
    anyhow::ensure!(!explanations.is_empty(), "there is no statement to explain");

    let Caller { name, end_user, role, tier, lane, guard, .. } = &caller;
    let source = &guard.options.name;
    if options.json {
        let report = json!({
            "agent": name, "end_user": end_user, "role": role, "tier": tier, "source": source, "lane": lane,
            "statements": explanations,
        });
        println!("{report}");
        return Ok(());
    }
    let acting = end_user.as_ref().map(|end_user| format!(" for {end_user}")).unwrap_or_default();
    println!("{name}{acting}, in role {role} and tier {}, on {source}", tier.name());
    explanations.iter().for_each(print);
    Ok(())
}

fn print(explanation: &Explanation) {
    println!("\n{}\n\nVerdict: {}", explanation.statement, explanation.verdict);
    if let (Some(message), Some(sqlstate)) = (&explanation.message, explanation.sqlstate) {
        println!("  {sqlstate} {message}");
    }
    if explanation.strike {
        println!("  It would count towards a quarantine.");
    }
    if !explanation.relations.is_empty() {
        println!("Tables: {}", explanation.relations.join(", "));
    }
    if !explanation.rules.is_empty() {
        println!("Rules:");
    }
    for Cited { applied, file, text } in &explanation.rules {
        println!("  {file}:{}  {}  {text}", applied.line, applied.relation);
    }
    match (&explanation.sql, &explanation.message) {
        (Some(sql), None) => println!("SQL sent:\n{sql}"),
        (Some(sql), Some(_)) => println!("SQL sent, given the missing --end-user or --claim:\n{sql}"),
        (None, None) => println!("The proxy handles this statement itself."),
        (None, Some(_)) => {}
    }
    for (number, value) in &explanation.lifted {
        println!("  ${number} = {}", rowgate_policy::sql::literal(value));
    }
}
