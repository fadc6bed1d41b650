//! The system catalog as an agent sees it.
