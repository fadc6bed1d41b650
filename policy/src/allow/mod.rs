//! The functions, operators and types that an agent may name.
