//! Reading and writing the folder's files.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use x509_parser::pem::Pem;

use crate::Error;

pub const PUBLIC: u32 = 0o644;
/// libpq refuses a key that others can read.
pub const PRIVATE: u32 = 0o600;

pub fn failed(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::File { path: path.to_owned(), source }
}

/// Replaces the file in one step, so that a running proxy never reads half of it.
pub fn write(path: &Path, mode: u32, contents: impl AsRef<[u8]>) -> Result<(), Error> {
    let draft = path.with_added_extension("new");
    let _ = fs::remove_file(&draft);
    let attempt = || {
        let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&draft)?;
        file.write_all(contents.as_ref())?;
        file.sync_all()?;
        fs::rename(&draft, path)
    };
    attempt().map_err(failed(path))
}

pub fn read(path: &Path) -> Result<String, Error> {
    Ok(fs::read_to_string(path).map_err(failed(path))?.replace('\u{feff}', ""))
}

/// The first block of a PEM file.
pub fn read_pem(path: &Path) -> Result<Pem, Error> {
    Pem::iter_from_buffer(read(path)?.as_bytes())
        .next()
        .and_then(Result::ok)
        .ok_or_else(|| Error::Damaged(path.to_owned()))
}

/// Takes what it needs from the certificate in a file.
pub fn inspect<T>(
    path: &Path,
    take: impl FnOnce(&x509_parser::certificate::X509Certificate) -> T,
) -> Result<T, Error> {
    let pem = read_pem(path)?;
    Ok(take(&pem.parse_x509().map_err(|_| Error::Damaged(path.to_owned()))?))
}
