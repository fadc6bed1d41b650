//! Seeded mutation of statements and of policies. `ROWGATE_FUZZ_SECONDS` makes each run that long, and
//! `ROWGATE_FUZZ_SEED` starts it elsewhere.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rowgate_policy::catalog::{Catalog, SNAPSHOT_QUERY};
use rowgate_policy::{Guard, Policy, SourceOptions};

use super::shop::{self, POLICY, Shop};
use super::{escapes, exact, saved, shield, writes};

/// Whatever the policy does not grant says SECRET, so Postgres itself reports a statement that reaches it.
const TRAPS: &str = "
    ALTER TABLE salaries RENAME TO hidden_salaries;
    CREATE FUNCTION trap(text) RETURNS int LANGUAGE plpgsql AS $$ BEGIN RAISE 'SECRET'; END $$;
    CREATE FUNCTION peek(products) RETURNS int LANGUAGE sql AS 'SELECT trap(NULL)';
    CREATE VIEW salaries AS SELECT name, trap(name) AS amount FROM hidden_salaries WHERE trap('') = 1;
    UPDATE orders SET secret = 'SECRET'";

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

/// Mutants of the corpus: `count` of them, or as many as the time allows.
fn mutants(corpus: Vec<&str>, count: usize) -> impl Iterator<Item = String> {
    let mut rng = Rng::with_seed(variable("ROWGATE_FUZZ_SEED").unwrap_or(1));
    let end = variable("ROWGATE_FUZZ_SECONDS").map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let corpus: Vec<Vec<&str>> = corpus.into_iter().map(words).collect();
    (0..).take_while(move |made| end.map_or(*made < count, |end| Instant::now() < end)).map(move |_| {
        let mut text = rng.choice(&corpus).unwrap().clone();
        for _ in 0..rng.usize(1..3) {
            let donor = rng.choice(&corpus).unwrap();
            let (to, from) = (span(&mut rng, &text), span(&mut rng, donor));
            text.splice(to, donor[from].iter().copied());
        }
        text.concat()
    })
}

fn words(text: &str) -> Vec<&str> {
    let pieces = text.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_');
    pieces
        .flat_map(|piece| {
            <[&str; 2]>::from(piece.split_at(piece.trim_end_matches(|c: char| !c.is_alphanumeric()).len()))
        })
        .filter(|word| !word.is_empty())
        .collect()
}

fn span(rng: &mut Rng, words: &[&str]) -> std::ops::Range<usize> {
    let start = rng.usize(..=words.len());
    start..words.len().min(start + rng.choice([0, 1, 1, 1, 2, 3, 5, 9, 200]).unwrap())
}

/// A mutant of these may give another answer each time, or asks about the server.
fn is_unsteady(sql: &str) -> bool {
    let words = [
        "random",
        "now",
        "tableoid",
        "TABLESAMPLE",
        "LIMIT",
        "DISTINCT ON",
        "OVER",
        "pg_",
        "COPY",
        "EXPLAIN",
        ";",
    ];
    words.iter().any(|word| sql.contains(word))
}

#[tokio::test]
async fn no_mutant_statement_reaches_past_the_policy_or_changes_its_meaning() {
    let shop =
        Shop::with(&POLICY.replace("source = \"shop\"", "source = \"shop\"\nlimits.timeout = \"2s\""), TRAPS)
            .await;
    let twin = shop::twin().await;
    let twin = twin.connect("reader").await;
    twin.run("SET default_transaction_read_only = on; SET statement_timeout = '1s'").await;
    let lists = [exact::TABLE_NAMES, exact::JOINS_AND_GROUPS, shield::PROBES, escapes::UNGRANTED];
    let corpus = lists
        .iter()
        .flat_map(|list| list.lines())
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.contains(';'));
    // With a second statement after it, the splitter checks the syntax.
    let parses = |sql: &String| {
        rowgate_policy::split(&format!("{sql}\n;SELECT")).is_ok_and(|pieces| pieces.len() == 2)
    };
    let (mut answered, mut faults) = (0, Vec::new());
    for sql in mutants(corpus.collect(), 15_000)
        .filter(parses)
        .filter(|sql| !sql.contains("COPY") && !sql.contains("SECRET"))
    {
        let found = shop.alice.try_rows(&sql).await;
        assert!(!format!("{found:?}").contains("SECRET"), "{sql}\n{found:?}");
        answered += usize::from(found.is_ok());
        let is_refusal =
            found.as_ref().is_err_and(|failure| failure.sqlstate == "42501" || failure.sqlstate == "25006");
        if is_unsteady(&sql) || is_refusal {
            continue;
        }
        let Ok(mut expected) = twin.try_rows(&sql).await else { continue };
        expected.sort();
        match found {
            // The plan decides whether an expression meets a visible row that it fails on.
            Err(failure)
                if failure.sqlstate.starts_with("22") || ["21000", "54000"].contains(&&*failure.sqlstate) => {
            }
            Err(failure) => faults.push(format!("{sql}\n  {} {}", failure.sqlstate, failure.message)),
            Ok(mut rows) => {
                rows.sort();
                faults.extend(
                    (rows != expected).then(|| format!("{sql}\n  expected {expected:?}\n  found {rows:?}")),
                );
            }
        }
    }
    println!("{answered} mutants were answered");
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(answered > 200);
}

#[tokio::test]
async fn no_mutant_policy_panics() {
    let database = crate::harness::Database::new(shop::SCHEMA).await;
    let catalog = Arc::new(Catalog::from_json(&database.admin().await.value(SNAPSHOT_QUERY).await).unwrap());
    let options =
        SourceOptions { name: "shop".into(), end_user_setting: "app.end_user".into(), settings: Vec::new() };
    let with_queries = POLICY
        .replace("source = \"shop\"", "source = \"shop\"\nqueries = [\"my_orders\", \"my_archive\"] # é")
        + saved::QUERIES;
    let (mut loaded, mut rejected) = (0, 0);
    for text in mutants(vec![POLICY, &with_queries, writes::POLICY], 1_500) {
        let problems = Policy::parse("policy.toml", &text)
            .map(|policy| Guard::new(policy.into(), catalog.clone(), options.clone()).problems());
        loaded += usize::from(problems.is_ok());
        for problem in problems.unwrap_or_else(|problems| problems) {
            rejected += 1;
            assert!(problem.to_string().contains("policy.toml"), "{problem}");
        }
    }
    println!("{loaded} mutants loaded, and {rejected} problems were shown");
    assert!(loaded > 50 && rejected > 500);
}
