//! What every statement passes besides the policy: tier, budget, approval and audit.

mod settings;

pub use settings::ApprovalSettings;
