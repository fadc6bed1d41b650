//! The policy file as written. Nothing here needs a database.

mod model;
mod problem;

pub use model::*;
pub use problem::{Document, Located, Problem};

impl Policy {
    /// Reads a policy file's text, and checks all that can be checked without a catalog.
    pub fn parse(file: &str, text: &str) -> Result<Self, Vec<Problem>> {
        let document = Document::new(file, text);
        document.parse().map_err(|problem| vec![problem])
    }

    /// The agent that a certificate names, and the name that it goes by.
    pub fn agent(
        &self,
        _common_name: Option<&str>,
        _uris: &[String],
    ) -> Result<(String, std::sync::Arc<Agent>), crate::Refusal> {
        Err(crate::Refusal::new(crate::Code::IDENTITY_MISSING, "no agent matches"))
    }

    /// The agent that goes by this name, for commands that have no certificate.
    pub fn agent_named(&self, name: &str) -> Result<std::sync::Arc<Agent>, crate::Refusal> {
        self.agent(Some(name), &[]).map(|(_, agent)| agent)
    }

    /// The agent's role on a source, with its name.
    pub fn role_on(&self, agent: &Agent, source: &str) -> Option<(&str, &Role)> {
        let mut roles = agent.roles.iter().filter_map(|name| self.roles.get_key_value(name.as_str()));
        roles.find(|(_, role)| *role.source == source).map(|(name, role)| (name.as_str(), role))
    }
}
