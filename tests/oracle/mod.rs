//! Generated statements, with Postgres as the oracle.
