//! Converting a workbook or a Parquet file to a table in text, a row at a time.

mod parquet;
mod parquet_value;
mod sheet;
mod shown;
#[cfg(test)]
mod tests;

use std::{
    fs::File,
    io::{
        Read, Seek, {self},
    },
    path::Path,
};

pub use self::{parquet::parquet_to_json_lines, sheet::sheet_to_csv};
use crate::bad_file::BadFile;

const MOST_UNPACKED_GIB: u64 = 8;

/// Why a table cannot be converted. The text goes after the file's name.
#[derive(Debug, thiserror::Error)]
pub enum BadTable {
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("was read, but its rows cannot be written: {0}")]
    Output(#[source] io::Error),
    #[error("{0}")]
    File(#[from] BadFile),
    #[error("is not an .xlsx workbook, whatever its name says; open it and save it as one, or correct its name")]
    NotAWorkbook,
    #[error("is not a Parquet file, whatever its name says; export it again, or correct its name")]
    NotParquet,
    #[error("has no sheet named `{wanted}`; choose one of {}", listed(.sheets))]
    UnknownSheet { wanted: String, sheets: Vec<String> },
    #[error("has no rows in its first sheet, `{first}`; name the `sheet` to read, one of {}", listed(.others))]
    CoverSheet { first: String, others: Vec<String> },
    #[error("has no visible sheet of cells; unhide one")]
    NoVisibleSheet,
    #[error("spreads over {rows} rows and {columns} columns, which is too many cells; delete any far from the table")]
    TooManyCells { rows: u64, columns: u64 },
    #[error("is compressed with {0}, which muster does not read; export it with snappy or zstd")]
    UnknownCompression(&'static str),
    #[error("has two columns named `{0}`; rename one")]
    RepeatedColumn(String),
    #[error("has intervals in the column `{0}`, which muster does not read; export them as numbers or text")]
    Interval(String),
}

fn listed(sheets: &[String]) -> String {
    muster_types::text::some_of(sheets.iter().map(String::as_str), 50)
}

/// Also gives the file's first bytes, which show its format.
fn open(path: &Path) -> Result<(File, Vec<u8>), BadTable> {
    let mut file = File::open(path)?;
    let mut start = vec![];
    (&file).take(8).read_to_end(&mut start)?;
    file.rewind()?;
    if start.is_empty() { Err(BadFile::Empty.into()) } else { Ok((file, start)) }
}
