//! The client side of TLS, with libpq's rules for what to trust.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use aws_lc_rs::digest;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;
use x509_parser::oid_registry as oids;
use x509_parser::signature_algorithm::SignatureAlgorithm;
use x509_parser::x509::X509Version;

use super::{POSTGRES_ALPN, PROVIDER, pem};

/// How much of the server's certificate is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Nothing,
    Issuer,
    IssuerAndName,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub check: Check,
    /// `None` trusts the system's authorities.
    pub roots: Option<PathBuf>,
    pub crl: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Settings {
    /// Reads the files anew, so that each connection uses a renewed certificate.
    pub fn connector(&self) -> anyhow::Result<TlsConnector> {
        let trust = match self.check {
            Check::Nothing => None,
            _ => Some(Trust::load(self.roots.as_deref(), self.crl.as_deref())?),
        };
        let builder = rustls::ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { trust, check: self.check }));
        let mut config = match &self.identity {
            Some((cert, key)) => builder
                .with_client_auth_cert(pem::certificates(cert)?, pem::private_key(key)?)
                .with_context(|| format!("cannot use {} with {}", cert.display(), key.display()))?,
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![POSTGRES_ALPN.to_vec()];
        config.resumption = Resumption::disabled();
        Ok(Arc::new(config).into())
    }
}

/// The `tls-server-end-point` channel binding of RFC 5929: the certificate, hashed as its signature was.
pub fn end_point(certificate: &CertificateDer) -> Option<Vec<u8>> {
    let parsed = super::parse(certificate).ok()?;
    let oid = match SignatureAlgorithm::try_from(&parsed.signature_algorithm) {
        Ok(SignatureAlgorithm::RSASSA_PSS(parameters)) => parameters.hash_algorithm_oid().to_owned(),
        Ok(SignatureAlgorithm::ED25519) => return None,
        _ => parsed.signature_algorithm.algorithm.to_owned(),
    };
    let sha384 = [oids::OID_PKCS1_SHA384WITHRSA, oids::OID_SIG_ECDSA_WITH_SHA384, oids::OID_NIST_HASH_SHA384];
    let sha512 = [oids::OID_PKCS1_SHA512WITHRSA, oids::OID_SIG_ECDSA_WITH_SHA512, oids::OID_NIST_HASH_SHA512];
    let algorithm = match oid {
        oid if sha384.contains(&oid) => &digest::SHA384,
        oid if sha512.contains(&oid) => &digest::SHA512,
        _ => &digest::SHA256,
    };
    Some(digest::digest(algorithm, certificate).as_ref().to_vec())
}

#[derive(Debug)]
struct Trust {
    webpki: Arc<WebPkiServerVerifier>,
    /// The `sslrootcert` file, unless a revocation list must be consulted.
    pinned: Vec<CertificateDer<'static>>,
}

impl Trust {
    fn load(file: Option<&Path>, crl: Option<&Path>) -> anyhow::Result<Self> {
        let certificates = match file {
            Some(path) => pem::certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        ensure!(!roots.is_empty(), "there is no authority to verify the server with; set sslrootcert");
        let webpki = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), PROVIDER.clone())
            .with_crls(crl.map(pem::revocation_lists).transpose()?.unwrap_or_default())
            .build()?;
        Ok(Self { webpki, pinned: if file.is_some() && crl.is_none() { certificates } else { Vec::new() } })
    }

    /// The two kinds of certificate that the Postgres manual's recipes make, which webpki turns down:
    /// one that is its own authority, and a version 1 certificate signed by a root.
    fn vouches_directly(&self, der: &CertificateDer, certificate: &X509Certificate) -> bool {
        let signed_by = |root: X509Certificate| {
            root.is_ca()
                && root.validity().is_valid()
                && certificate.verify_signature(Some(root.public_key())).is_ok()
        };
        let mut roots = self.pinned.iter().filter_map(|root| super::parse(root).ok());
        certificate.validity().is_valid()
            && (self.pinned.contains(der) || certificate.version() == X509Version::V1 && roots.any(signed_by))
    }
}

/// libpq's rule: the alternative names, or the common name when there is none of the host's kind.
fn is_named(certificate: &X509Certificate, host: &ServerName) -> bool {
    let text = host.to_str();
    let address = text.parse::<std::net::IpAddr>().ok().map(|address| match address {
        std::net::IpAddr::V4(address) => address.octets().to_vec(),
        std::net::IpAddr::V6(address) => address.octets().to_vec(),
    });
    let matches = |name: &str| match (name.strip_prefix("*."), text.split_once('.')) {
        (Some(domain), Some((_, rest))) => address.is_none() && domain.eq_ignore_ascii_case(rest),
        _ => name.eq_ignore_ascii_case(&text),
    };
    let mut has_its_kind = false;
    let names = certificate.subject_alternative_name().ok().flatten();
    for name in names.iter().flat_map(|names| &names.value.general_names) {
        match name {
            GeneralName::DNSName(name) if matches(name) => return true,
            GeneralName::IPAddress(bytes) if address.as_deref() == Some(bytes) => return true,
            GeneralName::DNSName(_) => has_its_kind |= address.is_none(),
            GeneralName::IPAddress(_) => has_its_kind |= address.is_some(),
            _ => {}
        }
    }
    !has_its_kind && super::common_name(certificate).is_some_and(matches)
}

#[derive(Debug)]
struct Verifier {
    trust: Option<Trust>,
    check: Check,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let certificate = super::parse(leaf)?;
        match trust.webpki.verify_server_cert(leaf, intermediates, host, ocsp, now) {
            // webpki comes to the name only when the chain holds.
            Ok(_)
            | Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => {}
            Err(_) if trust.vouches_directly(leaf, &certificate) => {}
            Err(error) => return Err(error),
        }
        if self.check == Check::IssuerAndName && !is_named(&certificate, host) {
            return Err(CertificateError::NotValidForName.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        rustls::crypto::verify_tls12_signature(message, certificate, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        super::verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
