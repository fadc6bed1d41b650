//! Checking a trail against its chain and its head file.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::chain::{Keyed, Link};
use super::head::{self, Head};
use super::segments::{self, Segment, last_link, read_lines};

/// For each file. One change can break every line after it.
const MOST_FAULTS: usize = 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub intact: bool,
    pub records: u64,
    /// The last record's number and mac. Noted elsewhere, they expose a return to an older copy.
    pub last_seq: u64,
    pub last_mac: String,
    /// The trail ends in part of a record that was never acknowledged, as a crash leaves it.
    pub torn_tail: bool,
    pub faults: Vec<Fault>,
}

#[derive(Serialize, Deserialize)]
pub struct Fault {
    pub file: PathBuf,
    pub line: Option<u64>,
    pub message: String,
}

/// The check of one file.
struct Walk<'a> {
    key: &'a Keyed,
    path: &'a Path,
    link: Link,
    /// What the head file says of the trail's end. A stream has none, and may hold several chains.
    sealed: Option<Link>,
    is_last: bool,
    report: Report,
}

/// Checks the trail in a state folder, several files at a time.
pub fn verify(state: &Path, key: &Keyed) -> Result<Report> {
    // The head is read first, so that a running server cannot move it past what is read here.
    let found = Head::read(state, key).context("cannot read the head file")?;
    let head = found.unwrap_or(Head::EMPTY);
    let all = segments::list(state)?;
    ensure!(found.is_some() || !all.is_empty(), "there is no audit trail in {}", state.display());
    // A crash while pruning leaves files from before the start.
    let spare = all.iter().skip(1).take_while(|next| next.first <= head.start.seq + 1).count();
    let kept = all.split_at(spare).1;

    let next = AtomicUsize::new(0);
    let work = || {
        let take = || Some(next.fetch_add(1, Relaxed)).and_then(|index| Some((index, kept.get(index)?)));
        let check = |(index, segment): (usize, &Segment)| {
            let link = last_link(kept.split_at(index).0)?.unwrap_or(head.start);
            let (path, is_last) = (&segment.path, index + 1 == kept.len());
            Ok((
                index,
                Walk { key, path, link, sealed: Some(head.end), is_last, report: Report::default() }.run()?,
            ))
        };
        std::iter::from_fn(take).map(check).collect::<io::Result<Vec<_>>>()
    };
    let mut parts = Vec::new();
    std::thread::scope(|scope| {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        for worker in (0..threads).map(|_| scope.spawn(work)).collect::<Vec<_>>() {
            parts.extend(worker.join().map_err(|_| io::Error::other("a check did not finish"))??);
        }
        io::Result::Ok(())
    })?;
    parts.sort_by_key(|(index, _)| *index);

    let mut report = Report { last_seq: head.start.seq, ..Report::default() };
    for (_, part) in parts {
        let (records, mut faults) = (report.records + part.records, report.faults);
        faults.extend(part.faults);
        report = Report { records, faults, ..part };
    }
    let mut fault = |file, message| report.faults.push(Fault { file, line: None, message });
    if found.is_none() {
        fault(
            head::path(state),
            "the head file is missing or altered, so the trail's end cannot be checked".into(),
        );
    }
    if report.last_seq < head.end.seq {
        fault(segments::folder(state), missing(report.last_seq + 1, head.end.seq) + " from the end");
    }
    Ok(Report { intact: report.faults.is_empty(), ..report })
}

/// Checks what a server wrote to standard output. Each run of the server starts a chain of its own.
pub fn verify_stream(path: &Path, key: &Keyed) -> Result<Report> {
    let walk = Walk { key, path, link: Link::START, sealed: None, is_last: true, report: Report::default() };
    let report = walk.run().with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(report.records > 0, "{} holds no audit records", path.display());
    Ok(Report { intact: report.faults.is_empty(), ..report })
}

impl Walk<'_> {
    fn run(mut self) -> io::Result<Report> {
        let head_lost = memmem::Finder::new(b"\"event\":\"head_lost\"");
        read_lines(self.path, |number, line| {
            let lost =
                || "the server found its head file missing or altered, so records before this may be gone";
            let fault = self.check(line).or_else(|| head_lost.find(line).map(|_| lost().into()));
            if let Some(message) = fault.filter(|_| self.report.faults.len() < MOST_FAULTS) {
                self.report.faults.push(Fault { file: self.path.into(), line: Some(number), message });
            }
            true
        })?;
        let last_mac = String::from_utf8_lossy(&self.link.mac).into();
        Ok(Report { last_seq: self.link.seq, last_mac, ..self.report })
    }

    fn check(&mut self, line: &[u8]) -> Option<String> {
        if self.is_last && !line.ends_with(b"\n") {
            self.report.torn_tail = true;
            return None;
        }
        let Some((link, covered)) = Link::of(line) else { return Some("this line is not a record".into()) };
        self.report.records += 1;
        let before = std::mem::replace(&mut self.link, link);
        let before = if self.sealed.is_none() && link.seq == 1 { Link::START } else { before };
        if link.seq <= before.seq {
            Some(format!("record {} is repeated or out of order", link.seq))
        } else if link.seq - 1 > before.seq {
            Some(missing(before.seq + 1, link.seq - 1))
        } else if !before.vouches_for(self.key, &link, covered) {
            Some(format!("record {} was altered", link.seq))
        } else if self.sealed.is_some_and(|sealed| sealed.seq == link.seq && sealed != link) {
            Some(format!("record {} is not the one that the head file names", link.seq))
        } else {
            None
        }
    }
}

fn missing(first: u64, last: u64) -> String {
    if first == last {
        format!("record {first} is missing")
    } else {
        format!("records {first} to {last} are missing")
    }
}
