//! The hash chain. A line is `{"v":1,"seq":N,FIELDS,"mac":"HEX"}`, where the mac covers the mac
//! before it and all of the line up to `,"mac"`.

use aws_lc_rs::hmac;

const OPENING: &[u8] = b"{\"v\":1,\"seq\":";
const BEFORE_MAC: &[u8] = b",\"mac\":\"";
const CLOSING: &[u8] = b"\"}\n";

/// The first half of an HMAC-SHA256, in hex.
pub type Mac = [u8; 32];

#[derive(Clone)]
pub struct Keyed(pub hmac::Key);

impl Keyed {
    pub fn mac(&self, first: &[u8], second: &[u8]) -> Mac {
        let mut context = hmac::Context::with_key(&self.0);
        context.update(first);
        context.update(second);
        let mut mac = [0; 32];
        // The lengths match, so it cannot fail.
        let _ = hex::encode_to_slice(context.sign().as_ref().split_at(16).0, &mut mac);
        mac
    }

    /// A short name for a text, which only the key's holder can match to a guess.
    pub fn name(&self, kind: &str, text: &str) -> String {
        self.mac(kind.as_bytes(), text.as_bytes()).into_iter().take(16).map(char::from).collect()
    }
}

/// A place in the chain: just after the record with this number and mac.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub seq: u64,
    pub mac: Mac,
}

impl Link {
    pub const START: Self = Self { seq: 0, mac: [b'0'; 32] };

    /// Appends the next line to `out`, and moves past it.
    pub fn extend(&mut self, key: &Keyed, fields: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        self.seq = self.seq.wrapping_add(1);
        out.extend_from_slice(OPENING);
        let _ = serde_json::to_writer(&mut *out, &self.seq);
        out.push(b',');
        out.extend_from_slice(fields);
        self.mac = key.mac(&self.mac, out.split_at(start).1);
        for part in [BEFORE_MAC, &self.mac, CLOSING] {
            out.extend_from_slice(part);
        }
    }

    /// Whether a line's mac is the one that follows from this link.
    pub fn vouches_for(&self, key: &Keyed, next: &Self, covered: &[u8]) -> bool {
        key.mac(&self.mac, covered) == next.mac
    }

    /// The link that a line claims, and the bytes that its mac covers.
    pub fn of(line: &[u8]) -> Option<(Self, &[u8])> {
        let (rest, mac) = line.strip_suffix(CLOSING)?.split_last_chunk()?;
        let covered = rest.strip_suffix(BEFORE_MAC)?;
        let digits = covered.strip_prefix(OPENING)?.split(|byte| *byte == b',').next()?;
        Some((Self { seq: std::str::from_utf8(digits).ok()?.parse().ok()?, mac: *mac }, covered))
    }
}
