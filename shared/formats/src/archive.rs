//! Opening the zip archive that an Office file is, without unpacking more than a limit.

use std::io::{
    Read, Seek, {self},
};

use zip::{ZipArchive, result::ZipError};

pub const ZIP_SIGNATURE: &[u8] = b"PK\x03\x04";
/// Starts the Office files of before 2007, and the encrypted ones since.
pub const OLE_SIGNATURE: &[u8] = b"\xD0\xCF\x11\xE0\xA1\xB1\x1A\xE1";

pub enum BadArchive {
    Truncated,
    Encrypted,
    TooLarge,
    Damaged(io::Error),
}

impl From<ZipError> for BadArchive {
    fn from(error: ZipError) -> Self {
        Self::Damaged(error.into())
    }
}

/// Refuses an archive whose parts declare more than `most` bytes in all, or do not match their checksums.
pub fn open<R: Read + Seek>(file: R, most: u64) -> Result<ZipArchive<R>, BadArchive> {
    // The list of parts comes last, so a file that was cut short has none.
    let mut archive = ZipArchive::new(file).map_err(|_| BadArchive::Truncated)?;
    let mut declared: u64 = 0;
    for index in 0..archive.len() {
        let part = archive.by_index_raw(index)?;
        if part.encrypted() {
            return Err(BadArchive::Encrypted);
        }
        declared = declared.saturating_add(part.size());
    }
    if declared > most {
        return Err(BadArchive::TooLarge);
    }
    // The readers skip a part that they cannot unpack, which would lose its text in silence.
    for index in 0..archive.len() {
        let part = archive.by_index(index)?;
        let size = part.size();
        let unpacked = io::copy(&mut part.take(size + 1), &mut io::sink()).map_err(BadArchive::Damaged)?;
        if unpacked > size {
            return Err(BadArchive::Damaged(io::Error::other("a part is larger than it declares")));
        }
    }
    Ok(archive)
}
