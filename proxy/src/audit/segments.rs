//! The trail's files, each named for the number of its first record.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::chain::Link;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Segment {
    pub first: u64,
    pub path: PathBuf,
}

pub fn folder(state: &Path) -> PathBuf {
    state.join("audit")
}

/// Oldest first.
pub fn list(state: &Path) -> io::Result<Vec<Segment>> {
    let entries = match std::fs::read_dir(folder(state)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut segments = Vec::new();
    for entry in entries {
        let path = entry?.path();
        let number =
            path.file_name().and_then(|name| name.to_str()?.strip_prefix("audit-")?.strip_suffix(".jsonl"));
        if let Some(first) = number.and_then(|number| number.parse().ok()) {
            segments.push(Segment { first, path });
        }
    }
    segments.sort();
    Ok(segments)
}

/// The link that the last record in these files claims.
pub fn last_link(segments: &[Segment]) -> io::Result<Option<Link>> {
    let mut found = None;
    for segment in segments.iter().rev() {
        let searched_all = segment.read_backwards(|line| {
            found = Link::of(line).map(|(link, _)| link);
            found.is_none()
        })?;
        if !searched_all {
            break;
        }
    }
    Ok(found)
}

impl Segment {
    pub fn starting_at(state: &Path, first: u64) -> Self {
        Self { first, path: folder(state).join(format!("audit-{first:012}.jsonl")) }
    }

    pub fn append(&self) -> io::Result<File> {
        OpenOptions::new().append(true).create(true).mode(0o600).open(&self.path)
    }

    /// Calls `visit` with each line, last first, until it returns false. A line keeps its newline, so
    /// one without it is torn. Returns whether the start of the file was reached.
    pub fn read_backwards(&self, mut visit: impl FnMut(&[u8]) -> bool) -> io::Result<bool> {
        const BLOCK: u64 = 256 << 10;
        let file = File::open(&self.path)?;
        let mut offset = file.metadata()?.len();
        let mut pending = Vec::new();
        while offset > 0 {
            let length = offset.min(BLOCK.max(pending.len() as u64));
            offset -= length;
            let mut block = vec![0; length as usize];
            file.read_exact_at(&mut block, offset)?;
            block.append(&mut pending);
            let mut rest = block.as_slice();
            while let Some(newline) = rest.split_last().and_then(|(_, inner)| memchr::memrchr(b'\n', inner)) {
                let (before, line) = rest.split_at(newline + 1);
                if !visit(line) {
                    return Ok(false);
                }
                rest = before;
            }
            pending = rest.to_vec();
        }
        Ok(pending.is_empty() || visit(&pending))
    }
}

/// Calls `visit` with each line of a file and its number, until it returns false. A line keeps its newline.
pub fn read_lines(path: &Path, mut visit: impl FnMut(u64, &[u8]) -> bool) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(256 << 10, File::open(path)?);
    let mut line = Vec::new();
    for number in 1.. {
        let block = reader.fill_buf()?;
        // Only a line that straddles two blocks is copied.
        let goes_on = match memchr::memchr(b'\n', block) {
            Some(end) => {
                let goes_on = visit(number, block.split_at(end + 1).0);
                reader.consume(end + 1);
                goes_on
            }
            None => {
                line.clear();
                reader.read_until(b'\n', &mut line)? > 0 && visit(number, &line)
            }
        };
        if !goes_on {
            break;
        }
    }
    Ok(())
}
