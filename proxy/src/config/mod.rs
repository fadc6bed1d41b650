//! How rowgate is deployed: `rowgate.toml`.
