//! A record's fields, written straight into a buffer. The chain adds the braces, `seq` and `mac`.

use std::io::Write;
use std::time::SystemTime;

use serde::Serialize;

use super::AuditId;

pub struct Record<'a>(&'a mut Vec<u8>);

impl<'a> Record<'a> {
    /// Starts a record at the end of the buffer.
    pub fn start(buffer: &'a mut Vec<u8>, time: SystemTime, id: AuditId, event: &'static str) -> Self {
        let time = time.max(SystemTime::UNIX_EPOCH);
        // Writing to a vector cannot fail, here or below.
        let _ = write!(buffer, "\"time\":\"{}\",\"id\":\"", humantime::format_rfc3339_micros(time));
        buffer.extend_from_slice(&id.ascii());
        buffer.push(b'"');
        let mut record = Self(buffer);
        record.field("event", event);
        record
    }

    /// Renders fields once, for use in many records.
    pub fn fields(write: impl FnOnce(&mut Record)) -> Vec<u8> {
        let mut buffer = Vec::new();
        write(&mut Record(&mut buffer));
        buffer
    }

    pub fn field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> &mut Self {
        self.0.extend_from_slice(b",\"");
        self.0.extend_from_slice(name.as_bytes());
        self.0.extend_from_slice(b"\":");
        let _ = serde_json::to_writer(&mut *self.0, value);
        self
    }

    pub fn optional<T: Serialize>(&mut self, name: &'static str, value: Option<T>) -> &mut Self {
        match value {
            Some(value) => self.field(name, &value),
            None => self,
        }
    }

    /// Adds the members of a JSON object, but for null ones.
    pub fn members(&mut self, object: &serde_json::Value) -> &mut Self {
        for (name, value) in object.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            let _ = write!(self.0, ",{}:{value}", serde_json::json!(name));
        }
        self
    }

    /// Adds what [`Record::fields`] rendered.
    pub fn extend(&mut self, fields: &[u8]) -> &mut Self {
        self.0.extend_from_slice(fields);
        self
    }

    pub fn end(&mut self) {
        self.0.push(b'\n');
    }
}
