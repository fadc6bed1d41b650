//! Getting started: the demo, `init`, the examples and the manual's samples.

mod demo;
mod init;
