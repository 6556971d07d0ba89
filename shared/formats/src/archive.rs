//! Opening the zip archive that an Office file is, without unpacking more than a limit.

use std::io::{self, Read, Seek};

use zip::ZipArchive;

use crate::bad_file::BadFile;

pub const ZIP_SIGNATURE: &[u8] = b"PK\x03\x04";
/// Starts the Office files of before 2007, and the encrypted ones since.
pub const OLE_SIGNATURE: &[u8] = b"\xD0\xCF\x11\xE0\xA1\xB1\x1A\xE1";

/// Refuses an archive whose parts declare more than `most_gib` in all, or do not match their checksums.
pub fn open<R: Read + Seek>(file: R, most_gib: u64) -> Result<ZipArchive<R>, BadFile> {
    // The list of parts comes last, so a file that was cut short has none.
    let mut archive = ZipArchive::new(file).map_err(|_| BadFile::Truncated)?;
    let mut declared: u64 = 0;
    for index in 0..archive.len() {
        let part = archive.by_index_raw(index).map_err(BadFile::damaged)?;
        if part.encrypted() {
            return Err(BadFile::Encrypted);
        }
        declared = declared.saturating_add(part.size());
    }
    if declared > most_gib << 30 {
        return Err(BadFile::UnpacksTooLarge { most_gib });
    }
    // The readers skip a part that they cannot unpack, which would lose its text in silence.
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(BadFile::damaged)?;
        let size = part.size();
        let unpacked = io::copy(&mut part.take(size + 1), &mut io::sink()).map_err(BadFile::damaged)?;
        if unpacked > size {
            return Err(BadFile::damaged("a part is larger than it declares"));
        }
    }
    Ok(archive)
}
