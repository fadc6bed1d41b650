//! A 256-bit key, for AES-GCM or for HMAC.

use anyhow::{Context, Result, anyhow};
use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use secrecy::zeroize::Zeroizing;

pub struct Key(Zeroizing<[u8; 32]>);

impl Key {
    pub fn generate() -> Result<Self> {
        let mut bytes = Zeroizing::new([0; 32]);
        aws_lc_rs::rand::fill(&mut *bytes).context("the system gave no random bytes")?;
        Ok(Self(bytes))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let bytes =
            Zeroizing::new(hex::decode(text).or_else(|_| BASE64_STANDARD.decode(text)).unwrap_or_default());
        Self::from_bytes(&bytes)
            .context("a key is 32 bytes in base64 or hex; make one with `openssl rand -base64 32`")
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Zeroizing::new).map(Self)
    }

    pub fn to_hex(&self) -> String {
        hex::encode(self.0.as_slice())
    }

    pub fn hmac(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, &*self.0)
    }

    /// Encrypts. The result opens only under the same label, so it cannot be moved to another row.
    pub fn seal(&self, label: &str, plain: &[u8]) -> Result<String> {
        let mut sealed = plain.to_vec();
        let nonce = self.cipher()?.seal_in_place_append_tag(Aad::from(label), &mut sealed)?;
        sealed.extend_from_slice(nonce.as_ref());
        Ok(BASE64_STANDARD.encode(sealed))
    }

    pub fn unseal(&self, label: &str, sealed: &str) -> Result<Zeroizing<Vec<u8>>> {
        let damaged = || anyhow!("`{label}` cannot be decrypted: it was altered, or the key is another");
        let mut bytes = Zeroizing::new(BASE64_STANDARD.decode(sealed).map_err(|_| damaged())?);
        let (body, nonce) = bytes.split_last_chunk_mut::<NONCE_LEN>().ok_or_else(damaged)?;
        let opened =
            self.cipher()?.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(label), body);
        let length = opened.map_err(|_| damaged())?.len();
        bytes.truncate(length);
        Ok(bytes)
    }

    pub(super) fn wrap(&self, name: &str, key: &Self) -> Result<String> {
        self.seal(name, &*key.0)
    }

    pub(super) fn unwrap_key(&self, name: &str, wrapped: &str) -> Result<Self> {
        Self::from_bytes(&self.unseal(name, wrapped)?).with_context(|| format!("`{name}` is not a key"))
    }

    fn cipher(&self) -> Result<RandomizedNonceKey> {
        Ok(RandomizedNonceKey::new(&AES_256_GCM, &*self.0)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_text_opens_only_with_its_key_and_label() {
        let key = Key::generate().unwrap();
        let sealed = key.seal("a", b"dsn").unwrap();
        assert_eq!(*key.unseal("a", &sealed).unwrap(), b"dsn");
        assert_ne!(key.seal("a", b"dsn").unwrap(), sealed);
        assert!(key.unseal("b", &sealed).is_err());
        assert!(key.unseal("a", "AAAA").is_err());
        assert!(Key::generate().unwrap().unseal("a", &sealed).is_err());
    }

    #[test]
    fn a_key_is_read_as_people_save_it() {
        let hex = "ab".repeat(32);
        let base64 = BASE64_STANDARD.encode([0xab; 32]);
        for text in [format!("{hex}\n"), hex.to_uppercase(), format!("\u{feff}{base64}\r\n\r\n")] {
            assert_eq!(Key::parse(&text).unwrap().to_hex(), hex);
        }
        assert!(Key::parse("hunter2").is_err());
    }
}
