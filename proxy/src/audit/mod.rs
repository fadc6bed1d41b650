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
mod trail;

pub mod policies;

pub use chain::Keyed;
pub use id::{AuditId, Ids};
pub use record::Record;
pub use settings::{Output, Settings};
pub use trail::Trail;
