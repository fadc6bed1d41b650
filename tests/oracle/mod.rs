//! Generated statements, with Postgres as the judge of what the proxy should answer.
//!
//! `ROWGATE_ORACLE_SEED` picks another run; `ROWGATE_ORACLE_QUERIES` and `ROWGATE_ORACLE_WRITES` make it longer.

mod answer;
mod queries;
mod reads;
mod world;
mod writes;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

fn pick<'a>(random: &mut fastrand::Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}
