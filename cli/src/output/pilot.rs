//! What a pilot shows: each output beside its input, so that a person can judge it.

use std::{io, io::IsTerminal};

use anyhow::Result;
use indexmap::IndexMap;
use muster_types::{report::Report, status::Status, template, text};
use serde_json::value::RawValue;

use super::{as_text, json, note, records};

const SHOWN_BYTES: usize = 2000;

/// A program that reads standard output gets the outputs as JSON, by subtask.
pub fn show(report: &Report) -> Result<()> {
    for record in records::of(report)? {
        let outcome = match (&record.output, record.reason) {
            (Some(output), _) => as_text(output),
            (None, Some(reason)) if record.status == Status::Failed => format!("failed: {reason}"),
            _ => continue,
        };
        let mut shown = text::line(record.input.or(record.subtask).unwrap_or_default(), 200);
        if let Some(row) = record.row {
            for (column, value) in template::row(row.get().as_bytes())? {
                shown += &format!("\n  {}: {}", text::line(&column, 60), text::line(&value, 400));
            }
        }
        let output = text::clip(outcome.trim(), SHOWN_BYTES).replace('\n', "\n     ");
        note(&format!("{shown}\n  => {output}"));
    }
    if io::stdout().is_terminal() {
        return Ok(());
    }
    let subtasks = report.subtasks.iter().flatten();
    let outputs: IndexMap<&str, &RawValue> =
        subtasks.filter_map(|subtask| Some((subtask.id.as_str(), subtask.output.as_deref()?))).collect();
    json(&outputs)
}
