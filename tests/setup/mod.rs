//! The demo, `init`, packaging and the docs.
