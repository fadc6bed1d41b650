//! ErrorResponse and NoticeResponse, which share a layout.

use std::borrow::Cow;

use bytes::{BufMut, BytesMut};
use rowgate_policy::Refusal;

use super::{Body, put, put_str};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Warning,
    Error,
    /// The connection closes after it.
    Fatal,
}

/// Appends a refusal as Postgres would send an error.
pub fn error(out: &mut BytesMut, severity: Severity, refusal: &Refusal) {
    Notice::new(severity, refusal.code.sqlstate, refusal.to_string()).put(out);
}

/// Fields by their protocol letters, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    tag: u8,
    fields: Vec<(u8, Cow<'static, str>)>,
}

impl Notice {
    pub fn new(severity: Severity, sqlstate: &'static str, message: impl Into<Cow<'static, str>>) -> Self {
        let (tag, severity) = match severity {
            Severity::Warning => (b'N', "WARNING"),
            Severity::Error => (b'E', "ERROR"),
            Severity::Fatal => (b'E', "FATAL"),
        };
        let fields = vec![
            (b'S', severity.into()),
            (b'V', severity.into()),
            (b'C', sqlstate.into()),
            (b'M', message.into()),
        ];
        Self { tag, fields }
    }

    /// Before a login, Postgres may write in its own locale's encoding, so bad bytes are replaced.
    pub fn decode(tag: u8, body: &[u8]) -> Result<Self, Refusal> {
        let mut body = Body(body);
        let mut fields = Vec::new();
        while let letter @ 1.. = body.u8()? {
            fields.push((letter, String::from_utf8_lossy(body.raw_str()?).into_owned().into()));
        }
        body.finish().map(|()| Self { tag, fields })
    }

    pub fn field(&self, letter: u8) -> Option<&str> {
        self.fields.iter().find(|field| field.0 == letter).map(|field| &*field.1)
    }

    pub fn sqlstate(&self) -> &str {
        self.field(b'C').unwrap_or_default()
    }

    pub fn message(&self) -> &str {
        self.field(b'M').unwrap_or_default()
    }

    pub fn is_fatal(&self) -> bool {
        matches!(self.field(b'V'), Some("FATAL" | "PANIC"))
    }

    pub fn remove(&mut self, letters: &[u8]) {
        self.fields.retain(|(letter, _)| !letters.contains(letter));
    }

    pub fn set(&mut self, letter: u8, value: impl Into<Cow<'static, str>>) {
        self.remove(&[letter]);
        self.fields.push((letter, value.into()));
    }

    pub fn put(&self, out: &mut BytesMut) {
        put(out, self.tag, |out| {
            for (letter, value) in &self.fields {
                out.put_u8(*letter);
                put_str(out, value);
            }
            out.put_u8(0);
        });
    }
}
