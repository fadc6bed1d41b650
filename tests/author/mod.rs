//! The tools for writing a policy.
