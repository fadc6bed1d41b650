//! One client's statements, from its frames to Postgres and back.
