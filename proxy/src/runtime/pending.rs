//! The signatures of the checkpoint, the secret store and the operator plane, until they exist.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::config::Config;

pub struct Checkpoint;

impl Checkpoint {
    pub async fn open(_: &Config) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self))
    }
    pub fn policy_loaded(&self, _: &rowgate_policy::Policy) -> anyhow::Result<()> {
        Ok(())
    }
    pub fn login_failed(&self, _: Option<&str>, _: Option<SocketAddr>, _: rowgate_policy::Code) {}
    pub fn close(&self) {}
}

pub async fn lookup(_: &Config, _: &str) -> anyhow::Result<secrecy::SecretString> {
    anyhow::bail!("there is no secret store")
}

pub async fn serve(_: Arc<super::Runtime>) -> anyhow::Result<()> {
    Ok(())
}
