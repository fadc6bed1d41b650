//! The settings that an upstream connection starts with, which are every client's defaults.

use std::collections::BTreeMap;

use anyhow::ensure;
use bytes::BytesMut;
use quick_cache::sync::Cache;
use rowgate_policy::command::readable_names;
use rowgate_policy::sql::literal;
use tokio::io::{AsyncWriteExt, BufReader};

use crate::upstream::Stream;
use crate::wire::{Body, frontend, read_frame};

const MAX_ROW_BYTES: usize = 1 << 20;
const MAX_SPELLINGS: usize = 1024;

pub struct Defaults {
    pub values: BTreeMap<&'static str, String>,
    /// How Postgres spells a value that it accepts, by name, old value and new value. With these, a
    /// driver's usual settings cost no round trip.
    pub spellings: Cache<(&'static str, String, String), String>,
}

impl PartialEq for Defaults {
    fn eq(&self, other: &Self) -> bool {
        self.values == other.values
    }
}

impl Defaults {
    pub fn new(values: BTreeMap<&'static str, String>) -> Self {
        Self { values, spellings: Cache::new(MAX_SPELLINGS) }
    }

    /// Not cancel safe.
    pub(super) async fn read(stream: &mut Stream) -> anyhow::Result<Self> {
        let calls: Vec<String> = readable_names()
            .map(|name| format!("pg_catalog.current_setting({}, true)", literal(name)))
            .collect();
        let mut request = BytesMut::new();
        frontend::query(&mut request, &format!("SELECT {}", calls.join(", ")));
        stream.write_all(&request).await?;
        stream.flush().await?;
        let (mut stream, mut values) = (BufReader::new(stream), BTreeMap::new());
        loop {
            let (tag, body) = read_frame(&mut stream, MAX_ROW_BYTES).await?;
            ensure!(tag != b'E', "the server will not show its settings");
            if tag == b'Z' {
                return Ok(Self::new(values));
            } else if tag == b'D' {
                let mut row = Body(&body);
                row.u16()?;
                for name in readable_names() {
                    if let Some(value) = row.value()? {
                        values.insert(name, Body::text(value)?.to_owned());
                    }
                }
            }
        }
    }
}
