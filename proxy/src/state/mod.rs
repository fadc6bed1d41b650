//! Tiers, strikes and approvals, as stored.
