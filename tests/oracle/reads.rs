use fastrand::Rng;
use serde_json::json;

use super::answer::Answer;
use super::world::World;
use super::{queries, setting};
use crate::harness::Client;

const QUERIES_PER_WORLD: u64 = 200;

#[derive(Default)]
struct Tally {
    with_rows: u64,
    errors: u64,
    /// Each with its query's length, since the shortest explain the most.
    disagreements: Vec<(usize, String)>,
}

#[tokio::test]
async fn the_proxy_answers_as_a_database_of_only_the_permitted_data_would() {
    let worlds = setting("ROWGATE_ORACLE_QUERIES", 2_000).div_ceil(QUERIES_PER_WORLD);
    let first = setting("ROWGATE_ORACLE_SEED", 1);
    let mut tally = Tally::default();
    for seed in first..first + worlds {
        visit(seed, &mut tally).await;
    }
    let (total, wrong) = (worlds * QUERIES_PER_WORLD, tally.disagreements.len());
    println!("{total} queries: {} gave rows, {} failed, {wrong} disagreed", tally.with_rows, tally.errors);
    tally.disagreements.sort();
    let shortest: Vec<_> = tally.disagreements.into_iter().take(10).map(|(_, report)| report).collect();
    assert!(wrong == 0, "{wrong} of {total} queries disagree; the shortest:\n\n{}", shortest.join("\n\n"));
    assert!(tally.with_rows > total / 2 && tally.errors < total / 10, "the queries test too little");
}

async fn visit(seed: u64, tally: &mut Tally) {
    let world = World::new(seed).await;
    let proxy = world.deployment.serve().await;
    let connect = async |source: &str, user: &str, org: u32| {
        let token = proxy.issuer.sign(json!({ "sub": user, "org": org }));
        proxy.login("bot").database(source).password(&token).connect().await
    };
    let sides = [connect("shop", "alice", 1).await, connect("twin", "alice", 1).await];
    let (stranger, judge) = (connect("shop", "bob", 2).await, world.permitted.connect("reader").await);
    judge.run("SET jit = off").await;

    let mut random = Rng::with_seed(seed);
    let before = tally.disagreements.len();
    for _ in 0..QUERIES_PER_WORLD {
        let extended = random.u8(..4) == 0;
        let sql = queries::query(&mut random, extended);
        // Whatever another end user leaves in a cache must not show.
        if random.u8(..8) == 0 {
            ask(&stranger, &sql, extended).await;
        }
        let (expected, shop, twin) = tokio::join!(
            ask(&judge, &sql, extended),
            ask(&sides[0], &sql, extended),
            ask(&sides[1], &sql, extended)
        );
        tally.with_rows += u64::from(expected.count() > 0);
        tally.errors += u64::from(expected.sqlstate().is_some());
        if shop != expected || twin != expected {
            // Where the last two differ, hidden data shows.
            let [expected, shop, twin] = [expected, shop, twin].map(|answer| format!("{answer:?}"));
            let report = format!(
                "seed {seed}: {sql}\nexpected {expected:.400}\nshop     {shop:.400}\ntwin     {twin:.400}"
            );
            tally.disagreements.push((sql.len(), report));
        }
    }
    if tally.disagreements.len() > before {
        println!("--- seed {seed}\n{}", world.summary);
    }
}

async fn ask(client: &Client, sql: &str, extended: bool) -> Answer {
    let answer =
        if extended { Answer::extended(client, sql).await } else { Answer::simple(client, sql).await };
    if sql.contains("/* ordered */") { answer } else { answer.unordered() }
}
