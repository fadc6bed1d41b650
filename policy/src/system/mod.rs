//! The system catalog as an agent may see it.
