//! Writing records as a table. Its columns are known only after the last record, so the records wait on the disk.

use std::{
    fs::File,
    io::{BufRead, BufReader, BufWriter, Seek, Write},
};

use anyhow::Result;
use indexmap::IndexMap;
use muster_formats::typed::{Cells, Column, ColumnType};
use muster_types::{report::Record, template, text};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::as_text;

/// Excel's cells hold a little more.
const MOST_INPUTS_BYTES: usize = 30_000;

type Fields<'a> = IndexMap<String, &'a RawValue>;

/// A row's own columns follow the status. Outputs that are all objects get a column per field.
pub struct Table {
    /// As JSON Lines.
    records: BufWriter<File>,
    row: IndexMap<String, ColumnType>,
    /// `None` once an output is no object.
    fields: Option<IndexMap<String, ColumnType>>,
    output: ColumnType,
    has_lineage: bool,
    has_models: bool,
    any_degraded: bool,
    any_doubted: bool,
}

fn fields_of(json: Option<&RawValue>) -> serde_json::Result<Fields<'_>> {
    json.map_or(Ok(Fields::new()), |json| serde_json::from_str(json.get()))
}

fn widen(columns: &mut IndexMap<String, ColumnType>, values: Fields<'_>) {
    for (name, value) in values {
        let kind = columns.entry(name).or_default();
        *kind = kind.with(value);
    }
}

impl Table {
    pub fn new() -> Result<Self> {
        Ok(Self {
            records: BufWriter::new(tempfile::tempfile()?),
            row: IndexMap::new(),
            fields: Some(IndexMap::new()),
            output: ColumnType::Empty,
            has_lineage: false,
            has_models: false,
            any_degraded: false,
            any_doubted: false,
        })
    }

    pub fn add(&mut self, record: &Record) -> Result<()> {
        widen(&mut self.row, fields_of(record.row.as_deref())?);
        match (&mut self.fields, fields_of(record.output.as_deref())) {
            (Some(columns), Ok(values)) => widen(columns, values),
            _ => self.fields = None,
        }
        self.output = record.output.iter().fold(self.output, |kind, output| kind.with(output));
        self.has_lineage |= record.inputs.is_some();
        self.has_models |= record.model.is_some();
        self.any_degraded |= record.degraded;
        self.any_doubted |= record.low_confidence;
        Ok(self.records.write_all(json_line(record)?.as_bytes())?)
    }

    fn output_fields(&self) -> Option<&IndexMap<String, ColumnType>> {
        self.fields.as_ref().filter(|fields| !fields.is_empty())
    }

    pub fn columns(&self) -> Vec<Column> {
        let column = |name: &str, kind: ColumnType| Column { name: name.into(), kind };
        let before = ["input"].into_iter().chain(self.has_lineage.then_some("inputs")).chain(["status", "subtask"]);
        let mut columns: Vec<Column> = before.map(|name| column(name, ColumnType::Text)).collect();
        let row_starts = columns.len();
        match self.output_fields() {
            Some(fields) => columns.extend(fields.iter().map(|(name, kind)| column(&format!("output.{name}"), *kind))),
            None => columns.push(column("output", self.output)),
        }
        columns.extend(["cause", "reason"].map(|name| column(name, ColumnType::Text)));
        columns.extend(self.has_models.then(|| column("model", ColumnType::Text)));
        let marks =
            self.any_degraded.then_some("degraded").into_iter().chain(self.any_doubted.then_some("low_confidence"));
        columns.extend(marks.map(|name| column(name, ColumnType::Boolean)));
        let own = self.row.iter().map(|(name, kind)| match columns.iter().any(|ours| ours.name == *name) {
            true => column(&format!("row.{name}"), *kind),
            false => column(name, *kind),
        });
        let own: Vec<Column> = own.collect();
        columns.splice(row_starts..row_starts, own);
        columns
    }

    /// With `is_for_excel`, a long list of a record's inputs is cut to fit a cell.
    pub fn rows(mut self, is_for_excel: bool) -> Result<impl Iterator<Item = Result<Cells>>> {
        self.records.rewind()?;
        let lines = BufReader::new(self.records.get_ref().try_clone()?).lines();
        Ok(lines.map(move |line| self.cells(serde_json::from_str(&line?)?, is_for_excel)))
    }

    fn cells(&self, record: Record, is_for_excel: bool) -> Result<Cells> {
        fn cell(value: impl Serialize) -> Option<Box<RawValue>> {
            to_raw_value(&value).ok().filter(|json| json.get() != "null")
        }
        let picked = |columns: &IndexMap<String, ColumnType>, values: Fields<'_>| -> Cells {
            columns.keys().map(|name| cell(values.get(name))).collect()
        };
        let mut cells = vec![cell(&record.input)];
        if self.has_lineage {
            let names = serde_json::to_string(&record.inputs)?;
            cells.push(cell(text::clip(&names, if is_for_excel { MOST_INPUTS_BYTES } else { usize::MAX })));
        }
        cells.extend([cell(record.status), cell(&record.subtask)]);
        cells.extend(picked(&self.row, fields_of(record.row.as_deref())?));
        match self.output_fields() {
            Some(fields) => cells.extend(picked(fields, fields_of(record.output.as_deref())?)),
            None => cells.push(record.output),
        }
        cells.extend([cell(record.cause), cell(&record.reason)]);
        cells.extend(self.has_models.then(|| cell(&record.model)));
        cells.extend(self.any_degraded.then(|| cell(record.degraded)));
        cells.extend(self.any_doubted.then(|| cell(record.low_confidence)));
        Ok(cells)
    }
}

pub fn json_line(record: &Record) -> Result<String> {
    Ok(template::one_line(&serde_json::to_string(record)?) + "\n")
}

pub fn write_csv(columns: &[Column], rows: impl Iterator<Item = Result<Cells>>, out: &mut File) -> Result<()> {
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
