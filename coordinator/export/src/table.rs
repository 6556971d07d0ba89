//! Writing records as a table. Its columns are known only after the last record, so the records wait on the disk.

use std::{
    fs::File,
    io::{BufRead, BufReader, BufWriter, Seek, Write},
};

use anyhow::Result;
use muster_formats::typed::{Cells, Column, write_parquet, write_xlsx};
use muster_types::{report::Record, text};
use serde_json::value::to_raw_value;

use crate::{
    as_text,
    columns::{Layout, Source, Values},
    json_line,
};

/// Excel's cells hold a little more.
const MOST_INPUTS_BYTES: usize = 30_000;

#[derive(Clone, Copy, PartialEq)]
pub enum TableFormat {
    Csv,
    Xlsx,
    Parquet,
}

pub struct Table {
    /// As JSON Lines.
    records: BufWriter<File>,
    layout: Layout,
}

impl Table {
    pub fn new() -> Result<Self> {
        Ok(Self { records: BufWriter::new(tempfile::tempfile()?), layout: Layout::default() })
    }

    pub fn add(&mut self, record: &Record) -> Result<()> {
        self.layout.add(&Values::of(record)?);
        Ok(self.records.write_all(json_line(record)?.as_bytes())?)
    }

    pub fn write(mut self, format: TableFormat, out: &mut File) -> Result<()> {
        let (sources, columns): (Vec<Source>, Vec<Column>) = self.layout.columns().into_iter().unzip();
        self.records.rewind()?;
        let lines = BufReader::new(self.records.get_ref()).lines();
        let rows = lines.map(|line| cells(&serde_json::from_str(&line?)?, &sources, format));
        match format {
            TableFormat::Csv => write_csv(&columns, rows, out),
            TableFormat::Xlsx => write_xlsx(&columns, rows, out),
            TableFormat::Parquet => write_parquet(&columns, rows, out),
        }
    }
}

/// For Excel, a long list of a record's inputs is cut to fit a cell.
fn cells(record: &Record, sources: &[Source], format: TableFormat) -> Result<Cells> {
    let values = Values::of(record)?;
    let cell = |source: &Source| match (source, format) {
        (Source::Inputs, TableFormat::Xlsx) => {
            to_raw_value(&text::clip(&as_text(&values.get(source)?), MOST_INPUTS_BYTES)).ok()
        }
        _ => values.get(source),
    };
    Ok(sources.iter().map(cell).collect())
}

fn write_csv(columns: &[Column], rows: impl Iterator<Item = Result<Cells>>, out: &mut File) -> Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(columns.iter().map(|column| inert(column.name.clone())))?;
    for cells in rows {
        writer.write_record(cells?.iter().map(|cell| inert(cell.as_deref().map(as_text).unwrap_or_default())))?;
    }
    Ok(writer.flush()?)
}

/// A spreadsheet runs a cell that starts like a formula. An apostrophe keeps it text.
fn inert(cell: String) -> String {
    let is_number = cell.trim().parse::<f64>().is_ok_and(f64::is_finite);
    if !is_number && (cell.starts_with(['\t', '\r']) || cell.trim_start().starts_with(['=', '+', '-', '@'])) {
        format!("'{cell}")
    } else {
        cell
    }
}
