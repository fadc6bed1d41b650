//! What the policy lets through, and what it refuses.
