//! Audit, tiers, approvals, the operator plane and fleets.
