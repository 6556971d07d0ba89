//! What a pilot shows: each output beside its input, so that a person can judge it.

use std::{io, io::IsTerminal};

use anyhow::Result;
use futures::TryStreamExt;
use indexmap::IndexMap;
use muster_types::{
    report::{Report, SubtaskReport},
    status::Status,
    template, text,
};

use super::{as_text, json, note};
use crate::client::{Client, RecordChoice};

const SHOWN_BYTES: usize = 2000;

/// A program that reads standard output gets the outputs as JSON, by subtask.
pub async fn show(client: &Client, head: &Report) -> Result<()> {
    let run = &head.progress.run;
    // A `reduce` waits for all the inputs, so the pilot ends with the last step that has made anything.
    let step = head.findings.steps.iter().rfind(|step| step.records > 0).or(head.findings.steps.first());
    let records = client.record_pages(
        run,
        &RecordChoice { step: step.map(|step| step.name.as_str()), finished: true, ..RecordChoice::default() },
    );
    for record in records.try_concat().await? {
        let outcome = match (&record.output, &record.reason) {
            (Some(output), _) => as_text(output),
            (None, Some(reason)) if record.status == Status::Failed => format!("failed: {reason}"),
            _ => continue,
        };
        let mut shown = text::line(&record.input.or(record.subtask).unwrap_or_default(), 200);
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
    let has_output = |page: Vec<SubtaskReport>| {
        Vec::from_iter(page.into_iter().filter_map(|subtask| Some((subtask.id, subtask.output?))))
    };
    json(&IndexMap::<_, _>::from_iter(client.subtask_pages(run).map_ok(has_output).try_concat().await?))
}
