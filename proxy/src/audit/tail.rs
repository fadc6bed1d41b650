//! The latest records.

use std::io;
use std::path::Path;

use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::chain::Link;
use super::segments;

#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// Only this agent's
    #[arg(long)]
    pub agent: Option<String>,
    /// Only those for this end user
    #[arg(long)]
    pub end_user: Option<String>,
    /// Only those with this verdict
    #[arg(long, value_parser = ["allowed", "refused", "failed", "streaming", "committed", "rolled_back", "unknown"])]
    pub verdict: Option<String>,
    /// Only this kind of record, such as statement, operator or login_failed
    #[arg(long)]
    pub event: Option<String>,
    /// Only those that hold this text, such as a table or a refusal's code
    #[arg(long)]
    pub contains: Option<String>,
    /// How many
    #[arg(short = 'n', long, default_value = "20")]
    pub lines: Option<usize>,
    /// Only those with a higher number
    #[arg(skip)]
    pub after: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Tail {
    /// Oldest first.
    pub records: Vec<Value>,
    /// The number to ask `after` next time.
    pub last_seq: u64,
}

/// Reads from the end of the files, or of `recent` if the trail goes to standard output.
pub fn tail(state: &Path, recent: Option<&[u8]>, filter: &Filter) -> io::Result<Tail> {
    let fields = [
        ("agent", &filter.agent),
        ("end_user", &filter.end_user),
        ("verdict", &filter.verdict),
        ("event", &filter.event),
    ];
    // A quote inside a value is escaped, so no value can pass for a field.
    let fields = fields
        .into_iter()
        .filter_map(|(name, value)| Some(format!(",\"{name}\":{}", json!(value.as_ref()?))));
    let contained = filter
        .contains
        .iter()
        .filter_map(|text| Some(json!(text).to_string().strip_prefix('"')?.strip_suffix('"')?.to_owned()));
    let finders: Vec<Finder> = fields.chain(contained).map(|text| Finder::new(&text).into_owned()).collect();
    let most = filter.lines.unwrap_or(20);

    let mut tail = Tail { records: Vec::new(), last_seq: filter.after };
    let mut visit = |line: &[u8]| {
        let Some((link, _)) = Link::of(line) else { return true };
        tail.last_seq = tail.last_seq.max(link.seq);
        if link.seq <= filter.after || tail.records.len() >= most {
            return false;
        }
        if finders.iter().all(|finder| finder.find(line).is_some()) {
            tail.records.extend(serde_json::from_slice(line).ok());
        }
        true
    };
    match recent {
        Some(lines) => _ = lines.split_inclusive(|byte| *byte == b'\n').rev().all(visit),
        None => {
            for segment in segments::list(state)?.iter().rev() {
                if !segment.read_backwards(&mut visit)? {
                    break;
                }
            }
        }
    }
    tail.records.reverse();
    Ok(tail)
}
