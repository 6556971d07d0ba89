//! The columns that records make: a row's own follow the status, and outputs that are all objects get one for each field.

use std::{fmt, str::FromStr};

use anyhow::Result;
use indexmap::IndexMap;
use muster_formats::typed::{Column, ColumnType};
use muster_types::report::Record;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

/// Where in a record a column's values are.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Input,
    Inputs,
    Status,
    Subtask,
    Row(String),
    Output,
    Field(String),
    Cause,
    Reason,
    Model,
    Degraded,
    LowConfidence,
}

/// The sources that every run may have, by name.
const OURS: [(&str, Source); 10] = [
    ("input", Source::Input),
    ("inputs", Source::Inputs),
    ("status", Source::Status),
    ("subtask", Source::Subtask),
    ("output", Source::Output),
    ("cause", Source::Cause),
    ("reason", Source::Reason),
    ("model", Source::Model),
    ("degraded", Source::Degraded),
    ("low_confidence", Source::LowConfidence),
];

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Row(column) => write!(f, "row.{column}"),
            Self::Field(field) => write!(f, "output.{field}"),
            ours => f.write_str(OURS.iter().find(|(_, source)| source == ours).map_or("", |(name, _)| name)),
        }
    }
}

impl FromStr for Source {
    type Err = anyhow::Error;

    fn from_str(key: &str) -> Result<Self> {
        match key.split_once('.') {
            Some(("row", column)) => Ok(Self::Row(column.into())),
            Some(("output", field)) => Ok(Self::Field(field.into())),
            _ => OURS.into_iter().find(|(name, _)| *name == key).map(|(_, source)| source).ok_or_else(|| {
                anyhow::anyhow!(
                    "`{key}` is not a column; give a column's `key`, such as status, row.NAME or output.NAME"
                )
            }),
        }
    }
}

type Fields<'a> = IndexMap<String, &'a RawValue>;

/// A record, with its row and its output taken apart.
pub struct Values<'a> {
    record: &'a Record,
    row: Fields<'a>,
    /// `None` for an output that is no object.
    fields: Option<Fields<'a>>,
}

impl<'a> Values<'a> {
    pub fn of(record: &'a Record) -> Result<Self> {
        let fields_of =
            |json: Option<&'a RawValue>| json.map_or(Ok(Fields::new()), |it| serde_json::from_str(it.get()));
        Ok(Self { record, row: fields_of(record.row.as_deref())?, fields: fields_of(record.output.as_deref()).ok() })
    }

    pub fn get(&self, source: &Source) -> Option<Box<RawValue>> {
        fn cell(value: impl Serialize) -> Option<Box<RawValue>> {
            to_raw_value(&value).ok().filter(|json| json.get() != "null")
        }
        let record = self.record;
        match source {
            Source::Input => cell(&record.input),
            Source::Inputs => cell(serde_json::to_string(&record.inputs).ok()),
            Source::Status => cell(record.status),
            Source::Subtask => cell(&record.subtask),
            Source::Row(column) => cell(self.row.get(column)),
            Source::Output => record.output.clone(),
            Source::Field(field) => cell(self.fields.as_ref()?.get(field)),
            Source::Cause => cell(record.cause),
            Source::Reason => cell(&record.reason),
            Source::Model => cell(&record.model),
            Source::Degraded => cell(record.degraded),
            Source::LowConfidence => cell(record.low_confidence),
        }
    }

    /// The row's values and the output's, without their names.
    pub fn contents(&self) -> impl Iterator<Item = &'a RawValue> {
        let whole = self.record.output.as_deref().filter(|_| self.fields.is_none());
        self.row.values().chain(self.fields.iter().flat_map(Fields::values)).copied().chain(whole)
    }
}

/// The columns of the records so far.
#[derive(Default)]
pub struct Layout {
    row: IndexMap<String, ColumnType>,
    fields: IndexMap<String, ColumnType>,
    /// Set once an output is no object.
    is_whole: bool,
    output: ColumnType,
    has_lineage: bool,
    has_models: bool,
    any_degraded: bool,
    any_doubted: bool,
}

fn widen(columns: &mut IndexMap<String, ColumnType>, values: &Fields<'_>) {
    for (name, value) in values {
        let kind = columns.entry(name.clone()).or_default();
        *kind = kind.with(value);
    }
}

impl Layout {
    /// With a column for each of these fields, even if no output has it yet.
    pub fn expecting(fields: impl Iterator<Item = String>) -> Self {
        Self { fields: fields.map(|field| (field, ColumnType::Empty)).collect(), ..Self::default() }
    }

    pub fn add(&mut self, Values { record, row, fields }: &Values<'_>) {
        widen(&mut self.row, row);
        match fields {
            Some(fields) if !self.is_whole => widen(&mut self.fields, fields),
            _ => self.is_whole = true,
        }
        self.output = record.output.iter().fold(self.output, |kind, output| kind.with(output));
        self.has_lineage |= record.inputs.is_some();
        self.has_models |= record.model.is_some();
        self.any_degraded |= record.degraded;
        self.any_doubted |= record.low_confidence;
    }

    pub fn columns(&self) -> Vec<(Source, Column)> {
        let ours = |source: Source, kind: ColumnType| (source.clone(), Column { name: source.to_string(), kind });
        let text = |source: Source| ours(source, ColumnType::Text);
        let mut columns = vec![text(Source::Input)];
        columns.extend(self.has_lineage.then(|| text(Source::Inputs)));
        columns.extend([Source::Status, Source::Subtask].map(text));
        let row_starts = columns.len();
        if self.is_whole || self.fields.is_empty() {
            columns.push(ours(Source::Output, self.output));
        } else {
            columns.extend(self.fields.iter().map(|(name, kind)| ours(Source::Field(name.clone()), *kind)));
        }
        columns.extend([Source::Cause, Source::Reason].map(text));
        columns.extend(self.has_models.then(|| text(Source::Model)));
        columns.extend(self.any_degraded.then(|| ours(Source::Degraded, ColumnType::Boolean)));
        columns.extend(self.any_doubted.then(|| ours(Source::LowConfidence, ColumnType::Boolean)));
        let own = self.row.iter().map(|(name, &kind)| match columns.iter().any(|(_, ours)| ours.name == *name) {
            true => ours(Source::Row(name.clone()), kind),
            false => (Source::Row(name.clone()), Column { name: name.clone(), kind }),
        });
        let own: Vec<_> = own.collect();
        columns.splice(row_starts..row_starts, own);
        columns
    }
}
