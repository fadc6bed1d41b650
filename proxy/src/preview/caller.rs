//! An agent and an end user taken on the author's word, with no certificate or token.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context as _, bail};
use rowgate_policy::source::{Agent, EndUser};
use rowgate_policy::{Context, Guard, Lane, Piece, Principal, Refusal, Statement, Tier};
use serde_json::{Map, Value};

use crate::config::{Config, WRITE_SUFFIX};

/// The same on every machine, so that a case can expect a hashed value.
const MASK_KEY: &str = "726f77676174652074657374206b6579726f77676174652074657374206b6579";

/// Who to act as, as the author gave it.
#[derive(Default)]
pub struct Claimed {
    pub agent: String,
    pub end_user: Option<String>,
    pub claims: Map<String, Value>,
    pub tier: Option<Tier>,
    /// As an agent names its database: `shop` or `shop.write`.
    pub source: Option<String>,
}

pub struct Caller {
    pub name: String,
    pub role: String,
    pub tier: Tier,
    pub lane: Lane,
    pub end_user: Option<String>,
    pub guard: Arc<Guard>,
    agent: Arc<Agent>,
    claims: Option<Map<String, Value>>,
}

impl Caller {
    pub fn new(
        claimed: Claimed,
        config: &Config,
        guards: &BTreeMap<String, Arc<Guard>>,
    ) -> anyhow::Result<Self> {
        let Claimed { agent: name, end_user, mut claims, tier, source } = claimed;
        let policy = &guards.values().next().context("there is no source")?.policy;
        let agent = policy.agent_named(&name).map_err(|refusal| anyhow::anyhow!(refusal.message))?;

        let writing = source.as_deref().and_then(|source| source.strip_suffix(WRITE_SUFFIX));
        let (wanted, lane) =
            writing.map_or((source.as_deref(), Lane::Read), |source| (Some(source), Lane::Write));
        let granted = guards
            .iter()
            .filter_map(|(source, guard)| Some((source, policy.role_on(&agent, source)?.0, guard)));
        let all = granted.clone().map(|(source, ..)| source.as_str()).collect::<Vec<_>>().join(", ");
        let fitting: Vec<_> =
            granted.filter(|(source, ..)| wanted.is_none_or(|wanted| wanted == *source)).collect();
        let (source, role, guard) = match (fitting.as_slice(), wanted) {
            ([only], _) => *only,
            ([], None) => bail!("agent `{name}` has no role"),
            ([], Some(wanted)) => bail!("agent `{name}` has no role on `{wanted}`; its sources: {all}"),
            _ => bail!("agent `{name}` has several sources, so name one as `source`: {all}"),
        };
        let is_writable = config.sources.get(source.as_str()).is_some_and(|source| source.is_writable());
        anyhow::ensure!(lane == Lane::Read || is_writable, "source `{source}` has no write_url");

        let (end_user, claims) = match (agent.end_user.as_deref(), end_user) {
            (Some(EndUser::Token(issuer)), given) => {
                let subject = given.or_else(|| claims.get("sub")?.as_str().map(Into::into));
                claims.extend(subject.clone().map(|subject| ("sub".into(), subject.into())));
                for (short, long) in
                    config.issuers.get(issuer.as_str()).iter().flat_map(|issuer| &issuer.claims)
                {
                    if let Some(value) = claims.get(long).cloned() {
                        claims.insert(short.clone(), value);
                    }
                }
                anyhow::ensure!(subject.is_some() || claims.is_empty(), "claims need an end user");
                let claims = subject.as_ref().map(|_| claims);
                (subject, claims)
            }
            _ if !claims.is_empty() => bail!("agent `{name}` takes no tokens, so it has no claims"),
            (Some(EndUser::Fixed(fixed)), given) if given.as_ref().is_none_or(|given| given == fixed) => {
                (Some(fixed.clone()), None)
            }
            (Some(EndUser::Fixed(fixed)), _) => bail!("agent `{name}` acts only for the end user `{fixed}`"),
            (None, Some(_)) => bail!("agent `{name}` has no `end_user` in the policy, so it acts for none"),
            (None, None) => (None, None),
        };
        let (role, guard, tier) = (role.to_owned(), guard.clone(), tier.unwrap_or(agent.tier));
        Ok(Self { name, role, tier, lane, end_user, guard, agent, claims })
    }

    pub fn principal(&self) -> Principal<'_> {
        Principal {
            name: &self.name,
            agent: &self.agent,
            tier: self.tier,
            end_user: self.end_user.as_deref(),
            claims: self.claims.as_ref(),
            mask_key: MASK_KEY,
        }
    }

    pub fn search_path(&self) -> &str {
        &self.guard.catalog.default_search_path
    }

    pub fn decide(&self, piece: &Piece) -> Result<Statement, Refusal> {
        let (role, search_path) = (&self.role, self.search_path());
        self.guard.decide(
            &Context { role, tier: self.tier, lane: self.lane, search_path, parameter_types: &[] },
            piece,
        )
    }
}
