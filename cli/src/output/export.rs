//! Writing records as JSON Lines, as CSV, or as a file each.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use indexmap::IndexSet;
use muster_shared::{
    template::{self, Row},
    text,
};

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
    let (columns, parts): (IndexSet<&String>, IndexSet<&String>) =
        (rows.iter().flat_map(Row::keys).collect(), objects.iter().flat_map(Row::keys).collect());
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

/// Writes a file per input, or per subtask in a run with no inputs. Returns how many, and the names that have no output.
pub fn files<'a>(records: &[Record<'a>], folder: &Path, force: bool) -> Result<(usize, Vec<&'a str>)> {
    let has_inputs = records.iter().any(|record| record.input.is_some());
    let (mut files, mut missing, mut taken) = (vec![], vec![], HashSet::new());
    for record in records.iter().filter(|record| record.input.is_some() == has_inputs) {
        let name = record.input.or(record.subtask).unwrap_or_default();
        let Some(output) = &record.output else {
            missing.push(name);
            continue;
        };
        let extension = match output.get().starts_with('"') {
            true if has_inputs && record.row.is_none() => "",
            true => ".txt",
            false if name.ends_with(".json") => "",
            false => ".json",
        };
        let name = if has_inputs { name.to_owned() } else { name.replace('/', "_") };
        let candidates = (1..).map(|nth: u32| {
            inside(folder, &name, &if nth == 1 { extension.into() } else { format!("~{nth}{extension}") })
        });
        files
            .extend(candidates.into_iter().find(|path| taken.insert(path.clone())).map(|path| (path, as_text(output))));
    }
    // Outputs bear their inputs' names, so a slip of the folder would replace the inputs themselves.
    let holds_other = |(path, text): &&(PathBuf, String)| {
        path.symlink_metadata().is_ok() && fs::read(path).ok().as_deref() != Some(text.as_bytes())
    };
    if let Some((path, _)) = files.iter().find(|file| !force && holds_other(file)) {
        return Err(Exit::BadInput.error(format!(
            "{} exists and holds something else, so nothing was written; choose another folder, or pass --force",
            path.display()
        )));
    }
    for (path, text) in &files {
        path.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::write(path, text))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok((files.len(), missing))
}

/// The path for `name` that cannot leave `folder`, and whose last part fits a file system.
fn inside(folder: &Path, name: &str, suffix: &str) -> PathBuf {
    let name = name.replace('\0', "_");
    let mut parts: Vec<String> =
        name.split('/').map(|part| if matches!(part, "" | "." | "..") { "__".into() } else { part.into() }).collect();
    if let Some(last) = parts.last_mut() {
        last.truncate(text::floor_boundary(last, 255 - suffix.len()));
        *last += suffix;
    }
    parts.iter().fold(folder.to_owned(), |path, part| path.join(part))
}
