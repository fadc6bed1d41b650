//! Every TOML sample in the manual is read by the code that reads the real file, and every link leads somewhere.

use std::path::PathBuf;

use rowgate_policy::Policy;
use toml::{Table, Value};

use super::in_repository;
use crate::harness::{Database, Deployment, code_blocks};

fn pages() -> Vec<(PathBuf, String)> {
    let docs = in_repository("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.chain(["README.md", "examples/README.md"].map(in_repository));
    let pages = pages.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

#[tokio::test]
async fn every_toml_sample_is_valid() {
    let database = Database::new("").await;
    let (mut checked, mut faults) = (0, Vec::new());
    for (path, page) in pages() {
        for sample in code_blocks(&page, "toml") {
            checked += 1;
            let fault = check(&database, sample).await.err();
            faults.extend(fault.map(|fault| format!("{}:\n{sample}\n{fault}", path.display())));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
    assert!(checked > 10, "only {checked} samples were found");
}

#[tokio::test]
async fn a_wrong_sample_of_each_kind_is_caught() {
    let database = Database::new("").await;
    for sample in [
        "[roles.a.tables.'public.t']\nhidden = ['x']",
        "[roles.a.tables.'public.t']\nrows = 'owner = {{enduser}}'",
        "[sources.shop]\npool = 1",
        "[[case]]\nsql = 'SELECT 1'\nrow = []",
    ] {
        assert!(check(&database, sample).await.is_err(), "{sample}");
    }
}

#[test]
fn every_link_between_files_leads_somewhere() {
    for (path, page) in pages() {
        let prose = page.split("```").step_by(2).collect::<String>();
        let targets = prose.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.is_empty() && !target.contains(':')) {
            assert!(path.with_file_name(target).exists(), "{} links to {target}", path.display());
        }
    }
}

async fn check(database: &Database, sample: &str) -> Result<(), String> {
    let table: Table = sample.parse().map_err(|error| format!("{error}"))?;
    let has_table_rules = entries(&table, "sources").any(|(_, source)| source.get("tables").is_some());
    if has_table_rules
        || ["agents", "roles", "queries", "quarantine"].iter().any(|key| table.contains_key(*key))
    {
        let problems = Policy::parse("sample", &completed(table).to_string()).err().unwrap_or_default();
        return problems.first().map_or(Ok(()), |problem| Err(problem.to_string()));
    }
    let deployment = Deployment::new(database, "");
    if table.contains_key("case") {
        // The file is read before any case runs, and this policy has no agent to run one as.
        deployment.write("policy.test.toml", sample);
        let error = deployment.cli(&["test"]).await.failed();
        return if error.contains("no agent") { Ok(()) } else { Err(error) };
    }
    deployment.write("rowgate.toml", &with_a_database(table).to_string());
    // Of the commands that read the config, this one needs none of the files or servers that it names.
    let output = deployment.cli(&["cert", "issue", "bot", "--dir", "certs"]).await;
    if output.code == Some(0) { Ok(()) } else { Err(output.stderr) }
}

fn entries<'a>(table: &'a Table, key: &str) -> impl Iterator<Item = (&'a String, &'a Value)> {
    table.get(key).and_then(Value::as_table).into_iter().flatten()
}

fn section<'a>(table: &'a mut Table, key: &str) -> &'a mut Table {
    table.entry(key).or_insert(Table::new().into()).as_table_mut().unwrap()
}

/// Adds the roles, sources and queries that an excerpt of a policy leaves to the rest of its file.
fn completed(mut policy: Table) -> Table {
    let named = |policy: &Table, owners: &str, key: &str| -> Vec<String> {
        let lists = entries(policy, owners).filter_map(|(_, owner)| owner.get(key)?.as_array());
        lists.flatten().map(|name| name.as_str().unwrap().to_owned()).collect()
    };
    for role in named(&policy, "agents", "roles") {
        section(section(&mut policy, "roles"), &role);
    }
    for query in named(&policy, "roles", "queries") {
        section(section(&mut policy, "queries"), &query).entry("sql").or_insert("SELECT 1".into());
    }
    for (name, role) in section(&mut policy, "roles") {
        role.as_table_mut().unwrap().entry("source").or_insert(name.as_str().into());
    }
    policy
}

/// Adds the source and the URL that an excerpt of a config leaves to the rest of its file.
fn with_a_database(mut config: Table) -> Table {
    let sources = section(&mut config, "sources");
    section(sources, "shop");
    for source in sources.iter_mut().map(|(_, source)| source.as_table_mut().unwrap()) {
        if !source.keys().any(|key| key.starts_with("url")) {
            source.insert("url_env".into(), "URL".into());
        }
    }
    config
}
