//! Getting started: the demo, `init`, the examples and the manual's samples.

mod demo;
mod examples;
mod init;
mod manual;
mod tooling;

use std::path::{Path, PathBuf};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}
