//! The revocation list.

use rcgen::{CertificateRevocationListParams, KeyIdMethod, RevokedCertParams, SerialNumber};
use time::{Duration, OffsetDateTime};
use x509_parser::certificate::X509Certificate;

use crate::authority::{AUTHORITY_DAYS, BACKDATING, hex};
use crate::{Authority, Error, files};

impl Authority {
    /// Revokes every certificate issued so far under a name, and returns their serial numbers.
    pub fn revoke(&self, name: &str) -> Result<Vec<String>, Error> {
        self.revoke_where(name, |_| true)?.ok_or_else(|| Error::NotIssued(format!("`{name}`")))
    }

    /// Revokes one of a name's certificates. The serial is in hex, with or without colons.
    pub fn revoke_serial(&self, name: &str, serial: &str) -> Result<Vec<String>, Error> {
        let revoked = self.revoke_where(name, |found| serial.replace(':', "").eq_ignore_ascii_case(found))?;
        revoked.ok_or_else(|| Error::NotIssued(format!("`{name}` with the serial {serial}")))
    }

    fn revoke_where(
        &self,
        name: &str,
        is_meant: impl Fn(&str) -> bool,
    ) -> Result<Option<Vec<String>>, Error> {
        let _lock = self.lock()?;
        let serial_if_meant = |certificate: &X509Certificate| {
            let is_named = certificate.subject().iter_common_name().any(|found| found.as_str() == Ok(name));
            Some(certificate.raw_serial().to_vec()).filter(|serial| is_named && is_meant(&hex(serial)))
        };
        let (mut serials, copies) = (Vec::new(), self.copies());
        for entry in copies.read_dir().into_iter().flatten() {
            let path = entry.map_err(files::failed(&copies))?.path();
            if path.extension().is_some_and(|ending| ending == "crt") {
                serials.extend(files::inspect(&path, serial_if_meant)?);
            }
        }
        if serials.is_empty() {
            return Ok(None);
        }
        serials.sort();
        let (mut revoked, number) = self.listed()?;
        for serial in serials.iter().map(|serial| SerialNumber::from_slice(serial)) {
            if !revoked.iter().any(|(listed, _)| *listed == serial) {
                revoked.push((serial, OffsetDateTime::now_utc()));
            }
        }
        self.publish(revoked, number.saturating_add(1))?;
        Ok(Some(serials.iter().map(|serial| hex(serial)).collect()))
    }

    /// The list as it stands, and its number.
    fn listed(&self) -> Result<(Vec<(SerialNumber, OffsetDateTime)>, u64), Error> {
        let path = self.crl_path();
        if !path.exists() {
            return Ok((Vec::new(), 0));
        }
        let pem = files::read_pem(&path)?;
        let (_, list) = x509_parser::parse_x509_crl(&pem.contents).map_err(|_| Error::Damaged(path))?;
        let entries = list.iter_revoked_certificates();
        let entries = entries
            .map(|entry| (SerialNumber::from_slice(entry.raw_serial()), entry.revocation_date.to_datetime()));
        Ok((entries.collect(), list.crl_number().and_then(|number| number.try_into().ok()).unwrap_or(0)))
    }

    pub(crate) fn publish(
        &self,
        revoked: Vec<(SerialNumber, OffsetDateTime)>,
        number: u64,
    ) -> Result<(), Error> {
        let now = OffsetDateTime::now_utc();
        let entry = |(serial_number, revocation_time)| RevokedCertParams {
            serial_number,
            revocation_time,
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: now - BACKDATING,
            // Nothing renews the list but the next revocation.
            next_update: now + Duration::days(AUTHORITY_DAYS.into()),
            crl_number: number.into(),
            issuing_distribution_point: None,
            revoked_certs: revoked.into_iter().map(entry).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        files::write(&self.crl_path(), files::PUBLIC, list.signed_by(&self.issuer)?.pem()?)
    }
}
