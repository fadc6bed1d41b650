//! `rowgate check`: whatever would stop `serve`, or make it refuse a granted table.

use std::collections::BTreeSet;

use anyhow::Context;
use rowgate_policy::{Guard, Lane, Policy};
use serde_json::json;

use super::counted;
use crate::cli::Options;
use crate::config::{Config, Problems};
use crate::identity::Issuer;

#[derive(clap::Args)]
pub struct Arguments {
    /// Check only the config and the policy as text, with no database, certificates or keys
    #[arg(long)]
    offline: bool,
}

pub async fn run(arguments: &Arguments, options: &Options) -> anyhow::Result<bool> {
    let mut warnings = Vec::new();
    let outcome = examine(arguments, options, &mut warnings).await;
    if options.json {
        let problems = outcome.as_ref().err().and_then(|error| error.downcast_ref::<Problems>());
        let report = json!({
            "ok": outcome.is_ok(),
            "error": outcome.as_ref().err().map(|error| format!("{error:#}")),
            "problems": problems.map_or(&[][..], |problems| &problems.0),
            "warnings": warnings,
        });
        println!("{report}");
        return Ok(outcome.is_ok());
    }
    for warning in warnings {
        eprintln!("warning: {warning}");
    }
    println!("ok: {}", outcome?);
    Ok(true)
}

async fn examine(
    arguments: &Arguments,
    options: &Options,
    warnings: &mut Vec<String>,
) -> anyhow::Result<String> {
    let config = Config::load(&options.config)?;
    let policy = config.load_policy()?;
    warnings.extend(lanes_without_url(&config, &policy));
    let summary = format!(
        "{} has {}, {} and {}",
        config.policy.display(),
        counted(policy.agents.len(), "agent"),
        counted(policy.roles.len(), "role"),
        counted(policy.roles.values().map(|role| role.tables.len()).sum(), "table rule"),
    );
    if arguments.offline {
        return Ok(format!("{summary}; its tables and columns were not checked"));
    }

    let guards = super::sound_guards(&config).await?;
    warnings.extend(guards.values().flat_map(|guard| spoiled_operators(guard)));
    for (source, lane) in guards.keys().flat_map(|source| [(source, Lane::Read), (source, Lane::Write)]) {
        if let Some(target) = config.target(source, lane).await? {
            target.check().await.with_context(|| format!("source `{source}`"))?;
        }
    }
    config.load_tls()?;
    for (name, settings) in &config.issuers {
        Issuer::load(name, settings, None)?;
    }
    Ok(format!("{summary}, and fits {}", counted(guards.len(), "source")))
}

fn lanes_without_url<'a>(config: &'a Config, policy: &'a Policy) -> impl Iterator<Item = String> + 'a {
    let unusable = policy.roles.iter().filter(|(_, role)| {
        role.tables.values().any(|rule| !rule.write.is_empty())
            && config.sources.get(role.source.as_str()).is_some_and(|source| !source.is_writable())
    });
    unusable.map(|(name, role)| {
        format!("role `{}` grants writes, but source `{}` has no write_url", name.value, role.source.value)
    })
}

/// A standard operator that the database overloads with a function of its own.
fn spoiled_operators(guard: &Guard) -> BTreeSet<String> {
    let catalog = &guard.catalog;
    let mut warnings = BTreeSet::new();
    for reach in guard.reaches() {
        let scope = reach.scope(&[]);
        for operator in catalog.operators().filter(|operator| !scope.allows_operator(operator)) {
            let is_standard = catalog.operators_named(&operator.name).any(|other| other.built_in);
            let Some(function) = catalog.function_by_oid(operator.function).filter(|_| is_standard) else {
                continue;
            };
            warnings.insert(format!(
                "schema {} overloads the operator {} with {}.{}, so role `{}` may be refused that operator while the \
                 schema is on its search path; if the function is harmless, add it to the role's `functions`",
                operator.schema, operator.name, function.schema, function.name, reach.role_name
            ));
        }
    }
    warnings
}
