//! Envelope encryption: a master key wraps data keys, and they encrypt DSNs and pending statements.

mod key;
mod master;
mod settings;
mod vault;

use anyhow::Result;
use secrecy::SecretString;

pub use key::Key;
pub use settings::Settings;
pub use vault::{Secret, Vault};

use crate::config::Config;
use crate::state::Store;

/// The value of a source's `url_secret`.
pub async fn lookup(config: &Config, name: &str) -> Result<SecretString> {
    let store = Store::open(config).await?;
    Vault::open(config, &store).await?.secret(name).await
}
