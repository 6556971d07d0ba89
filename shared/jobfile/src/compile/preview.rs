//! What a table holds, for a person who has yet to write its job.

use std::io::Read;

use indexmap::IndexSet;
use muster_types::{
    api::TablePreview,
    fault::Faults,
    spec::encoding,
    template::{self, Row},
};

use super::{
    blocks::Blocks,
    rows::{Format, TableError},
};
use crate::job::{Job, TableChoice};

const SHOWN_ROWS: usize = 5;
const SHOWN_COLUMNS: usize = 1000;
const SHOWN_BYTES: usize = 300;

/// Whether a file of this name is more likely a table than a text.
pub fn is_table(name: &str) -> bool {
    Format::of(name, true).is_ok() && !name.to_ascii_lowercase().ends_with(".txt")
}

/// Reads all of `text` as a run would, and gives any warnings too.
pub fn preview(
    job: &Job,
    table: &TableChoice<'_>,
    text: impl Read + 'static,
    is_converted: bool,
) -> Result<(TablePreview, Vec<String>), Faults> {
    let name = table.name;
    let named = |error: TableError| Faults::one(table.key, format!("`{name}` {error}"));
    let mut text = Blocks::new(Box::new(text), if is_converted { encoding(None) } else { job.encoding() });
    let mut columns = IndexSet::new();
    let mut first: Vec<Row> = vec![];
    let mut count = 0;
    let read = Format::of(name, is_converted).map_err(named)?.read(name, &mut text, &[], |row| {
        let row = template::row(row.as_bytes()).unwrap_or_default();
        columns.extend(row.keys().cloned());
        columns.truncate(SHOWN_COLUMNS);
        first.extend((count < SHOWN_ROWS).then_some(row));
        count += 1;
    });
    let warnings = read.map_err(named)?;
    let cell = |row: &Row, column: &String| muster_types::text::line(row.get(column).map_or("", |it| it), SHOWN_BYTES);
    let rows = first.iter().map(|row| columns.iter().map(|column| cell(row, column)).collect()).collect();
    Ok((TablePreview { columns: columns.into_iter().collect(), rows, count }, warnings))
}
