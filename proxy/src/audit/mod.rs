//! The audit trail: JSON Lines, each record chained to the one before by a keyed hash.
//!
//! In the state folder, `audit/` holds the records, `audit.head` says where they must begin and end,
//! and `policies/` keeps the text of each policy version that they name.

mod chain;
mod head;
mod id;
mod record;
mod segments;
mod settings;
mod tail;
mod trail;
mod verify;
mod why;

pub mod policies;

pub use chain::Keyed;
pub use id::{AuditId, Ids};
pub use record::Record;
pub use settings::{Output, Settings};
pub use tail::{Filter, Tail, tail};
pub use trail::Trail;
pub use verify::{Report, verify, verify_stream};
pub use why::{Account, why};

use crate::secrets::Vault;

/// The key of the chain, and of the names given to statement shapes and policy versions.
pub async fn key(vault: &Vault<'_>) -> anyhow::Result<Keyed> {
    Ok(Keyed(vault.key("audit").await?.hmac()))
}
