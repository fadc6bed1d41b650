//! Turns a policy, a catalog, a caller and its SQL into an approved statement or a refusal.
//!
//! There is no I/O and no async here. A policy goes through `source` and `compile`; a statement goes
//! through `guard`, then `resolve`, `rewrite` and `gate`.

pub mod allow;
pub mod catalog;
pub mod command;
mod guard;
mod principal;
mod refusal;
pub mod source;
pub mod sql;
mod system;

pub use guard::{
    AppliedRule, Approved, Call, Context, Guard, Kind, Lane, Piece, SourceOptions, Statement, split,
};
pub use principal::{Placeholder, Principal, Template};
pub use refusal::{Code, Offence, Refusal};
pub use source::{Policy, Problem, Tier};
