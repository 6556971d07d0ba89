//! Writing a Parquet file as JSON Lines.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{BufWriter, Read, Seek, SeekFrom, Write},
    path::Path,
};

use parquet::{
    basic::{Compression, ConvertedType},
    errors::ParquetError,
    file::{
        metadata::ParquetMetaData,
        reader::{FileReader, SerializedFileReader},
    },
};

use super::{BadTable, MOST_UNPACKED_GIB, parquet_value};
use crate::bad_file::BadFile;

/// Starts and ends the file.
const SIGNATURE: &[u8] = b"PAR1";
const ENCRYPTED_SIGNATURE: &[u8] = b"PARE";

impl From<ParquetError> for BadTable {
    fn from(error: ParquetError) -> Self {
        BadFile::damaged(error).into()
    }
}

/// Writes one object a line, with its keys in the order of the columns.
pub fn parquet_to_json_lines(path: &Path, out: impl Write) -> Result<(), BadTable> {
    let reader = SerializedFileReader::new(open(path)?)?;
    check(reader.metadata())?;
    let schema = reader.metadata().file_metadata().schema();
    let mut out = BufWriter::new(out);
    for row in reader.get_row_iter(None)? {
        let line = parquet_value::object(&row?, schema).to_string() + "\n";
        out.write_all(line.as_bytes()).map_err(BadTable::Output)?;
    }
    out.flush().map_err(BadTable::Output)
}

fn open(path: &Path) -> Result<File, BadTable> {
    let (mut file, start) = super::open(path)?;
    if start.starts_with(ENCRYPTED_SIGNATURE) {
        return Err(BadFile::Encrypted.into());
    }
    if !start.starts_with(SIGNATURE) {
        return Err(BadTable::NotParquet);
    }
    let mut end = [0; 4];
    file.seek(SeekFrom::End(-4))?;
    file.read_exact(&mut end)?;
    if end == SIGNATURE { Ok(file) } else { Err(BadFile::Truncated.into()) }
}

fn check(metadata: &ParquetMetaData) -> Result<(), BadTable> {
    let mut declared: u64 = 0;
    for chunk in metadata.row_groups().iter().flat_map(|group| group.columns()) {
        match chunk.compression() {
            Compression::BROTLI(_) => return Err(BadTable::UnknownCompression("Brotli")),
            Compression::LZO => return Err(BadTable::UnknownCompression("LZO")),
            _ => declared = declared.saturating_add(chunk.uncompressed_size().unsigned_abs()),
        }
    }
    if declared > MOST_UNPACKED_GIB << 30 {
        return Err(BadFile::UnpacksTooLarge { most_gib: MOST_UNPACKED_GIB }.into());
    }
    let schema = metadata.file_metadata().schema_descr();
    // The library panics on these.
    if let Some(column) = schema.columns().iter().find(|column| column.converted_type() == ConvertedType::INTERVAL) {
        return Err(BadTable::Interval(column.path().string()));
    }
    let mut names = BTreeSet::new();
    match schema.root_schema().get_fields().iter().find(|column| !names.insert(column.name())) {
        Some(twice) => Err(BadTable::RepeatedColumn(twice.name().to_owned())),
        None => Ok(()),
    }
}
