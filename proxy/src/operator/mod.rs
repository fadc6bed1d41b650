//! The operator plane.

mod plane;

pub use plane::{AgentFacing, Plane, Routes};

pub async fn serve(_runtime: std::sync::Arc<crate::runtime::Runtime>) -> anyhow::Result<()> {
    Ok(())
}
