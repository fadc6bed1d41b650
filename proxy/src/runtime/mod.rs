//! What is in force now, and how it is replaced.
