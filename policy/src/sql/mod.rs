//! Reading and writing SQL text with Postgres's own lexer and grammar.

mod quote;

pub use quote::{identifier, literal, names, quoted};
