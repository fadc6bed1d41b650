//! The keys that an issuer's tokens are checked with.

use std::path::Path;

use anyhow::{Context, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey, Header};

use crate::tls::pem;

/// RFC 7518 asks for as much. An agent holds tokens, so it could guess a shorter secret offline.
const MIN_SECRET_BYTES: usize = 32;

pub struct Key {
    pub key: DecodingKey,
    /// Tells a key from a file apart from others. Keys from a JWKS have none.
    pub fingerprint: Option<Vec<u8>>,
    id: Option<String>,
    algorithm: Option<Algorithm>,
}

impl Key {
    /// The key decides the family of algorithms, never the token.
    pub fn suits(&self, header: &Header) -> bool {
        self.key.family() == header.alg.family()
            && self.algorithm.is_none_or(|algorithm| algorithm == header.alg)
            && (self.id.is_none() || header.kid.is_none() || self.id == header.kid)
    }

    fn from_file(key: DecodingKey, bytes: &[u8]) -> Self {
        Self { key, fingerprint: Some(digest(&SHA256, bytes).as_ref().to_vec()), id: None, algorithm: None }
    }
}

pub fn public(path: &Path) -> anyhow::Result<Vec<Key>> {
    let (text, path) = (pem::read(path)?, path.display());
    ensure!(
        !text.contains("PRIVATE KEY"),
        "{path} holds a private key; `openssl pkey -pubout` gives its public one"
    );
    ensure!(text.contains("-----BEGIN"), "{path} holds no PEM block \"BEGIN PUBLIC KEY\"");
    let blocks = text.split("-----BEGIN").skip(1).map(|rest| format!("-----BEGIN{rest}").into_bytes());
    blocks
        .map(|block| {
            let key = DecodingKey::from_rsa_pem(&block)
                .or_else(|_| DecodingKey::from_ec_pem(&block))
                .or_else(|_| DecodingKey::from_ed_pem(&block));
            key.ok()
                .map(|key| Key::from_file(key, &block))
                .with_context(|| format!("{path} holds a block that is no RSA, EC or Ed25519 public key"))
        })
        .collect()
}

pub fn secret(path: &Path) -> anyhow::Result<Vec<Key>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let secret = match str::from_utf8(&bytes) {
        Ok(text) => text.trim_start_matches('\u{feff}').trim_matches(['\r', '\n']).as_bytes(),
        Err(_) => &bytes,
    };
    let path = path.display();
    ensure!(
        !secret.starts_with(b"-----BEGIN"),
        "{path} is a PEM file, not a secret; name it as `public_key`"
    );
    ensure!(
        secret.len() >= MIN_SECRET_BYTES,
        "the secret in {path} is under {MIN_SECRET_BYTES} bytes, so it could be guessed from a token"
    );
    Ok(vec![Key::from_file(DecodingKey::from_secret(secret)?, secret)])
}

/// The signing keys of a JWKS. Keys of other kinds are passed over, and so are secrets, which a
/// public document cannot keep.
pub fn from_jwks(json: &str) -> anyhow::Result<Vec<Key>> {
    #[derive(serde::Deserialize)]
    struct Set {
        keys: Vec<serde_json::Value>,
    }
    let set: Set = serde_json::from_str(json).ok().context("the answer is not a JSON Web Key Set")?;
    let keys = set.keys.into_iter().filter_map(|key| {
        let algorithm = key.get("alg").map(|name| name.as_str()?.parse().ok());
        let jwk: Jwk = serde_json::from_value(key).ok()?;
        let signs = matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature));
        if !signs || algorithm == Some(None) || matches!(jwk.algorithm, AlgorithmParameters::OctetKey(_)) {
            return None;
        }
        Some(Key {
            key: DecodingKey::from_jwk(&jwk).ok()?,
            fingerprint: None,
            id: jwk.common.key_id,
            algorithm: algorithm.flatten(),
        })
    });
    Ok(keys.collect())
}
