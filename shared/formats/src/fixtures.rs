//! The files that the tests read.

use std::{
    io::{Cursor, Write},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;
use zip::{ZipWriter, write::SimpleFileOptions};

pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/documents").join(name)
}

pub fn bytes(name: &str) -> Vec<u8> {
    std::fs::read(path(name)).unwrap()
}

pub fn first_half(name: &str) -> Vec<u8> {
    let whole = bytes(name);
    whole[..whole.len() / 2].to_vec()
}

/// The archive `name`, with some of the packed bytes of `part` overwritten.
pub fn with_damaged_part(name: &str, part: &str) -> Vec<u8> {
    let mut bytes = bytes(name);
    let start = zip::ZipArchive::new(Cursor::new(&bytes)).unwrap().by_name(part).unwrap().data_start().unwrap();
    bytes[start as usize + 100..][..40].fill(0x55);
    bytes
}

/// A small archive that declares `gibibytes` parts of 1 GiB each.
pub fn zip_bomb(gibibytes: usize) -> Vec<u8> {
    const DIRECTORY_ENTRY: &[u8] = b"PK\x01\x02";
    const SIZE_OFFSET: usize = 24;
    let mut zip = ZipWriter::new(Cursor::new(vec![]));
    for part in 0..gibibytes {
        zip.start_file(format!("{part}.xml"), SimpleFileOptions::default()).unwrap();
        zip.write_all(&[0; 1000]).unwrap();
    }
    let mut bytes = zip.finish().unwrap().into_inner();
    for at in 0..bytes.len() {
        if bytes[at..].starts_with(DIRECTORY_ENTRY) {
            bytes[at + SIZE_OFFSET..][..4].copy_from_slice(&(1u32 << 30).to_le_bytes());
        }
    }
    bytes
}

pub fn saved(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}
