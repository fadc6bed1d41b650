//! The wire protocol under transaction pooling.
