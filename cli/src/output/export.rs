//! Writing records as JSON Lines or as CSV, and writing a file without replacing another.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use indexmap::IndexSet;
use muster_types::{template, template::Row};

use super::{as_text, records::Record};
use crate::exit::Exit;

pub fn json_lines(records: &[Record<'_>]) -> Result<String> {
    records.iter().map(|record| Ok(serde_json::to_string(record)? + "\n")).collect()
}

/// A row's own columns follow the status. Outputs that are all objects get a column per field.
pub fn csv(records: &[Record<'_>]) -> Result<String> {
    let fields = |json: Option<&serde_json::value::RawValue>| {
        json.map_or(Ok(Row::new()), |json| template::row(json.get().as_bytes()))
    };
    let rows: Vec<Row> = records.iter().map(|record| fields(record.row)).collect::<Result<_, _>>()?;
    let objects: Vec<Row> =
        records.iter().map(|record| fields(record.output.as_deref())).collect::<Result<_, _>>().unwrap_or_default();
    let columns: IndexSet<&String> = rows.iter().flat_map(Row::keys).collect();
    let parts: IndexSet<&String> = objects.iter().flat_map(Row::keys).collect();
    let outputs: Vec<String> = if parts.is_empty() {
        vec!["output".into()]
    } else {
        parts.iter().map(|part| format!("output.{part}")).collect()
    };
    let before = ["input", "status", "subtask"].map(String::from);
    let any_degraded = records.iter().any(|record| record.degraded);
    let any_doubted = records.iter().any(|record| record.low_confidence);
    let marks = any_degraded.then_some("degraded").into_iter().chain(any_doubted.then_some("low_confidence"));
    let after: Vec<String> = ["cause", "reason"].into_iter().chain(marks).map(String::from).collect();
    let is_taken = |name: &String| before.iter().chain(&after).chain(&outputs).any(|ours| ours == name);
    let own = columns.iter().map(|&column| if is_taken(column) { format!("row.{column}") } else { column.clone() });

    let mut writer = csv::Writer::from_writer(vec![]);
    writer.write_record(
        before.iter().cloned().chain(own).chain(outputs.iter().cloned()).chain(after.iter().cloned()).map(inert),
    )?;
    for (index, (record, row)) in records.iter().zip(&rows).enumerate() {
        let mut cells =
            vec![record.input.map(Into::into), Some(record.status.to_string()), record.subtask.map(Into::into)];
        cells.extend(columns.iter().map(|&column| row.get(column).cloned()));
        cells.extend(parts.iter().map(|&part| objects[index].get(part).cloned()));
        cells.extend(parts.is_empty().then(|| record.output.as_deref().map(as_text)));
        cells.extend([record.cause.map(|cause| cause.to_string()), record.reason.map(Into::into)]);
        cells.extend(any_degraded.then(|| Some(record.degraded.to_string())));
        cells.extend(any_doubted.then(|| Some(record.low_confidence.to_string())));
        writer.write_record(cells.into_iter().map(Option::unwrap_or_default).map(inert))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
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

/// Writes `text` as it would be printed.
pub fn file(path: &Path, text: &str, force: bool) -> Result<()> {
    let text = if text.ends_with('\n') || text.is_empty() { text.into() } else { format!("{text}\n") };
    check_free(path, &text, force)?;
    write(path, &text)
}

/// A slip of the path could replace the job's own inputs.
pub(super) fn check_free(path: &Path, text: &str, force: bool) -> Result<()> {
    if force || path.symlink_metadata().is_err() || fs::read(path).is_ok_and(|held| held == text.as_bytes()) {
        return Ok(());
    }
    Err(Exit::BadInput.error(format!(
        "{} exists and holds something else, so nothing was written; choose another place, or pass --force",
        path.display()
    )))
}

pub(super) fn write(path: &Path, text: &str) -> Result<()> {
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text));
    written.with_context(|| format!("cannot write {}", path.display()))
}
