//! Certificates, keys and revocation lists, read from files as people save them.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};

/// A text file without byte order marks. Joining files into a bundle leaves them in its middle too.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    match String::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => Ok(text.replace('\u{feff}', "")),
        _ => bail!("{} is not UTF-8 text; save it as UTF-8, or as PEM if it is DER", path.display()),
    }
}

/// A PEM file with each marker on a line of its own, even where a bundle's parts had no final newline.
pub fn read(path: &Path) -> anyhow::Result<String> {
    let text = read_text(path)?.replace("----------", "-----\n-----");
    Ok(text
        .split(['\r', '\n'])
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .flat_map(|line| [line, "\n"])
        .collect())
}

pub fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    sections(path, "CERTIFICATE")
}

pub fn revocation_lists(path: &Path) -> anyhow::Result<Vec<CertificateRevocationListDer<'static>>> {
    sections(path, "X509 CRL")
}

/// The first key in the file, in PKCS#1, SEC1 or PKCS#8 form.
pub fn private_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    let text = read(path)?;
    ensure!(
        !text.contains("BEGIN ENCRYPTED") && !text.contains("4,ENCRYPTED"),
        "the key in {} is encrypted; remove its passphrase with `openssl pkey`",
        path.display()
    );
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|error| damaged(path, "PRIVATE KEY", &error))
}

fn sections<T: PemObject>(path: &Path, label: &str) -> anyhow::Result<Vec<T>> {
    match T::pem_slice_iter(read(path)?.as_bytes()).collect::<Result<Vec<T>, _>>() {
        Ok(found) if found.is_empty() => Err(damaged(path, label, &pem::Error::NoItemsFound)),
        found => found.map_err(|error| damaged(path, label, &error)),
    }
}

/// The parser's own message can quote the file, which may hold a key.
fn damaged(path: &Path, label: &str, error: &pem::Error) -> anyhow::Error {
    let path = path.display();
    match error {
        pem::Error::NoItemsFound => anyhow::anyhow!("{path} holds no PEM block \"BEGIN {label}\""),
        pem::Error::MissingSectionEnd { .. } => {
            anyhow::anyhow!("{path} is cut short: a PEM block has no END line")
        }
        _ => anyhow::anyhow!("{path} holds a damaged PEM block"),
    }
}
