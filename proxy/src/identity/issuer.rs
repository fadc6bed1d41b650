//! Verifying an end user's JWT.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use arc_swap::ArcSwap;
use aws_lc_rs::digest::{SHA256, digest};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Header, Validation};
use quick_cache::sync::Cache;
use rowgate_policy::command::MAX_TOKEN_BYTES;
use rowgate_policy::{Code, Refusal, claim};
use serde_json::{Map, Value};

use super::keys::{self, Key};
use super::{EndUser, TOKEN_INVALID, jwks};
use crate::config;

const ISSUER_UNAVAILABLE: Code = Code::new("issuer_unavailable", "28000");
/// The end user goes into every audit record, and into an index of the shared state.
const MAX_SUBJECT_BYTES: usize = 1024;
const CACHED_TOKENS: usize = 8192;
/// How far ahead of ours the issuer's clock may be, for `nbf`. Expiry gets no allowance.
const CLOCK_SKEW_SECONDS: u64 = 30;

type Claims = Map<String, Value>;

pub struct Issuer {
    name: String,
    settings: config::Issuer,
    /// A digest of the files that the settings name.
    files: Vec<u8>,
    endpoint: Option<jwks::Endpoint>,
    keyring: ArcSwap<Keyring>,
}

/// The cache goes with the keys, so a key that is withdrawn takes its tokens along.
struct Keyring {
    keys: Vec<Key>,
    verified: Cache<Box<[u8]>, Arc<EndUser>>,
}

impl Keyring {
    fn new(keys: Vec<Key>) -> Arc<Self> {
        Arc::new(Self { keys, verified: Cache::new(CACHED_TOKENS) })
    }
}

impl Issuer {
    /// Returns `previous` itself if nothing about it changed. An unreachable JWKS is no error here.
    pub fn load(
        name: &str,
        settings: &config::Issuer,
        previous: Option<&Arc<Self>>,
    ) -> anyhow::Result<Arc<Self>> {
        let paths = [&settings.public_key, &settings.secret_file, &settings.jwks_ca].into_iter().flatten();
        let contents: Vec<u8> = paths.flat_map(std::fs::read).flatten().collect();
        let files = digest(&SHA256, &contents).as_ref().to_vec();
        if let Some(same) =
            previous.filter(|previous| previous.settings == *settings && previous.files == files)
        {
            return Ok(same.clone());
        }
        let keys = match (&settings.public_key, &settings.secret_file) {
            (Some(path), _) => keys::public(path)?,
            (_, Some(path)) => keys::secret(path)?,
            (None, None) => Vec::new(),
        };
        let endpoint =
            settings.jwks_url.as_ref().map(|url| jwks::Endpoint::new(url, settings.jwks_ca.as_deref()));
        let issuer = Arc::new(Self {
            name: name.into(),
            settings: settings.clone(),
            files,
            endpoint: endpoint.transpose()?,
            keyring: Keyring::new(keys).into(),
        });
        if issuer.endpoint.is_some() {
            let (weak, interval) = (Arc::downgrade(&issuer), settings.jwks_refresh.0);
            tokio::spawn(async move {
                while let Some(issuer) = weak.upgrade() {
                    issuer.fetch_keys().await;
                    drop(issuer);
                    tokio::time::sleep(interval).await;
                }
            });
        }
        Ok(issuer)
    }

    /// No refusal quotes the token.
    pub async fn verify(&self, token: &str) -> Result<Arc<EndUser>, Refusal> {
        if token.len() > MAX_TOKEN_BYTES {
            return Err(invalid("is longer than 64 KB"));
        }
        let token = token.trim();
        let fingerprint = digest(&SHA256, token.as_bytes());
        let mut keyring = self.keyring.load_full();
        if let Some(end_user) = keyring.verified.get(fingerprint.as_ref()) {
            return end_user.check_expiry().map(|()| end_user);
        }
        let header = jsonwebtoken::decode_header(token).map_err(|_| invalid("is not a signed JWT"))?;
        let mut claims = self.decode(token, &header, &keyring)?;
        let is_key_known = header.kid.is_some() && keyring.keys.iter().any(|key| key.suits(&header));
        if claims.is_none() && self.endpoint.is_some() && !is_key_known {
            let is_reachable = Box::pin(self.fetch_keys()).await;
            keyring = self.keyring.load_full();
            claims = self.decode(token, &header, &keyring)?;
            if claims.is_none() && !is_reachable {
                let message = "the issuer's keys cannot be fetched, so the end user's token cannot be checked; try again shortly";
                return Err(Refusal::new(ISSUER_UNAVAILABLE, message));
            }
        }
        let (claims, signer) =
            claims.ok_or_else(|| invalid("has a signature that no key of the issuer made"))?;
        let end_user = Arc::new(self.end_user(claims, signer)?);
        end_user.check_expiry()?;
        keyring.verified.insert(fingerprint.as_ref().into(), end_user.clone());
        Ok(end_user)
    }

    /// Whether a token that was verified before a reload would be verified alike now.
    pub fn vouches_for(&self, end_user: &EndUser) -> bool {
        let is_signer = |fingerprint: Option<&[u8]>| end_user.signer == Some(self.signer(fingerprint));
        is_signer(None) || self.keyring.load().keys.iter().any(|key| is_signer(key.fingerprint.as_deref()))
    }

    /// Stands for a key together with the rules by which its tokens are read.
    fn signer(&self, fingerprint: Option<&[u8]>) -> u64 {
        let config::Issuer { issuer, audience, claims, jwks_url, .. } = &self.settings;
        BuildHasherDefault::<DefaultHasher>::new().hash_one((issuer, audience, claims, jwks_url, fingerprint))
    }

    async fn fetch_keys(&self) -> bool {
        let Some(endpoint) = &self.endpoint else { return true };
        let install = |json: &str| keys::from_jwks(json).map(|keys| self.keyring.store(Keyring::new(keys)));
        endpoint.refresh(&self.name, install).await
    }

    /// The claims and their [`Self::signer`]; `None` when no key signed them.
    fn decode(
        &self,
        token: &str,
        header: &Header,
        keyring: &Keyring,
    ) -> Result<Option<(Claims, u64)>, Refusal> {
        if header.crit.is_some() {
            return Err(invalid("has a critical header that is not supported"));
        }
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "sub", "iss", "aud"]);
        validation.set_issuer(&[&self.settings.issuer]);
        validation.set_audience(&[&self.settings.audience]);
        (validation.validate_exp, validation.validate_nbf, validation.leeway) =
            (false, true, CLOCK_SKEW_SECONDS);
        for key in keyring.keys.iter().filter(|key| key.suits(header)) {
            let cause =
                match jsonwebtoken::decode(token, &key.key, &validation).map_err(|error| error.into_kind()) {
                    Ok(data) => return Ok(Some((data.claims, self.signer(key.fingerprint.as_deref())))),
                    Err(ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name)) => {
                        format!("lacks a valid `{name}` claim")
                    }
                    Err(ErrorKind::InvalidIssuer) => {
                        format!("is from another issuer; `iss` must be {}", self.settings.issuer)
                    }
                    Err(ErrorKind::InvalidAudience) => {
                        format!("is for another audience; `aud` must hold {}", self.settings.audience)
                    }
                    Err(ErrorKind::ImmatureSignature) => "is not valid yet".into(),
                    Err(ErrorKind::InvalidToken | ErrorKind::Base64(_) | ErrorKind::Json(_)) => {
                        "is not a signed JWT".into()
                    }
                    Err(_) => continue,
                };
            return Err(invalid(&cause));
        }
        Ok(None)
    }

    fn end_user(&self, mut claims: Claims, signer: u64) -> Result<EndUser, Refusal> {
        let id = claims.get("sub").and_then(Value::as_str).filter(|id| !id.is_empty());
        let id = id.ok_or_else(|| invalid("has an empty `sub` claim"))?.to_owned();
        if id.len() > MAX_SUBJECT_BYTES {
            return Err(invalid("has a `sub` claim of more than 1,024 bytes"));
        }
        let expires = claims.get("exp").and_then(Value::as_f64).map_or(0, |seconds| seconds as u64);
        let renamed: Vec<_> =
            self.settings.claims.iter().map(|(short, long)| (short, claim(&claims, long).cloned())).collect();
        for (short, value) in renamed {
            match value {
                Some(value) => claims.insert(short.clone(), value),
                // A claim that happens to have the short name must not stand in for the missing one.
                None => claims.remove(short),
            };
        }
        if id.contains('\0') || claims.values().any(holds_nul) {
            return Err(invalid("has a NUL character in a claim, which Postgres cannot hold"));
        }
        Ok(EndUser { id, claims: Some(claims), expires: Some(expires), signer: Some(signer) })
    }
}

fn holds_nul(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains('\0'),
        Value::Array(items) => items.iter().any(holds_nul),
        Value::Object(fields) => fields.values().any(holds_nul),
        _ => false,
    }
}

fn invalid(cause: &str) -> Refusal {
    Refusal::new(TOKEN_INVALID, format!("the end user's token {cause}"))
}
