//! The head file. A chain cannot show that its ends were cut off, so they are noted here, signed.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::chain::{Keyed, Link};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// What comes before the oldest record that is kept.
    pub start: Link,
    /// The last record known to be on disk.
    pub end: Link,
}

pub fn path(state: &Path) -> PathBuf {
    state.join("audit.head")
}

impl Head {
    pub const EMPTY: Self = Self { start: Link::START, end: Link::START };

    /// `None` if the file is missing or was not written with this key.
    pub fn read(state: &Path, key: &Keyed) -> io::Result<Option<Self>> {
        let file = match File::open(path(state)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        file.lock_shared()?;
        let text = match io::read_to_string(&file) {
            Err(error) if error.kind() == ErrorKind::InvalidData => return Ok(None),
            text => text?,
        };
        let mut words = text.split(' ').skip(2);
        let mut link = || {
            Some(Link { seq: words.next()?.parse().ok()?, mac: words.next()?.as_bytes().try_into().ok()? })
        };
        let head = link().zip(link()).map(|(start, end)| Self { start, end });
        Ok(head.filter(|head| head.render(key) == text))
    }

    /// The text has a fixed length and is overwritten in place, which works on a full disk too.
    pub fn write(&self, state: &Path, key: &Keyed) -> io::Result<File> {
        let file =
            OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path(state))?;
        let text = self.render(key);
        file.lock()?;
        file.write_all_at(text.as_bytes(), 0)?;
        file.set_len(text.len() as u64)?;
        file.unlock()?;
        Ok(file)
    }

    fn render(&self, key: &Keyed) -> String {
        let link = |link: &Link| format!("{:020} {}", link.seq, String::from_utf8_lossy(&link.mac));
        let text = format!("rowgate-audit-head 1 {} {}", link(&self.start), link(&self.end));
        format!("{text} {}\n", String::from_utf8_lossy(&key.mac(b"head", text.as_bytes())))
    }
}
