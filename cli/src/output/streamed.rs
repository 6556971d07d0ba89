//! Writing a report or a result as its pages come, so that a run of any size takes little memory.

use std::pin::pin;

use anyhow::Result;
use futures::{Stream, TryStreamExt};
use indexmap::IndexMap;
use muster_types::report::{InputReport, Record, Report, SubtaskReport};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::client::{Client, RecordChoice};

/// Takes each piece of the text.
pub type Sink<'a> = &'a mut dyn FnMut(&str) -> Result<()>;

/// The whole report as JSON. `head` is its start, which may have left out a large result.
pub async fn report(client: &Client, head: &Report, write: Sink<'_>) -> Result<()> {
    let run = &head.progress.run;
    let json = serde_json::to_string_pretty(head)?;
    let mut text = String::from("{");
    for (name, value) in serde_json::from_str::<IndexMap<String, &RawValue>>(&json)? {
        match name.as_str() {
            "omitted_bytes" => {}
            "result" if head.findings.omitted_bytes.is_some() => {
                write(&(std::mem::take(&mut text) + "\n  \"result\": "))?;
                result(client, head, None, write).await?;
                text += "  ,";
            }
            _ => text += &format!("\n  \"{name}\": {},", value.get()),
        }
    }
    write(&(text + "\n  \"inputs\": "))?;
    array(client.pages::<InputReport>(format!("runs/{run}/inputs")), "  ", write).await?;
    write(",\n  \"subtasks\": ")?;
    array(client.subtask_pages(run), "  ", write).await?;
    write("\n}\n")
}

/// The records of `step` as an array, or collected results as `output::result` would print them.
pub async fn result(client: &Client, head: &Report, step: Option<&str>, write: Sink<'_>) -> Result<()> {
    let run = &head.progress.run;
    if step.is_some() || !head.findings.steps.is_empty() {
        let made = |page: Vec<Record>| Vec::from_iter(page.into_iter().filter_map(|record| record.output));
        array(client.record_pages(run, &RecordChoice::of_step(step)).map_ok(made), "", write).await?;
        return write("\n");
    }
    let mut pages = pin!(client.subtask_pages(run));
    let mut lead = "{";
    while let Some(page) = pages.try_next().await? {
        for SubtaskReport { id, output, per_input, .. } in &page {
            let entries: IndexMap<String, &RawValue> = match output {
                Some(answers) if *per_input => serde_json::from_str(answers.get())?,
                output => output.iter().map(|output| (id.clone(), &**output)).collect(),
            };
            let mut text = String::new();
            for (name, output) in entries {
                text += &format!("{lead}\n  {}: {}", serde_json::to_string(&name)?, output.get());
                lead = ",";
            }
            write(&text)?;
        }
    }
    write("\n}\n")
}

async fn array<T: Serialize>(pages: impl Stream<Item = Result<Vec<T>>>, indent: &str, write: Sink<'_>) -> Result<()> {
    let mut pages = pin!(pages);
    let line_start = format!("\n{indent}  ");
    let mut lead = "[";
    while let Some(page) = pages.try_next().await? {
        let mut text = String::new();
        for item in page {
            text += &format!("{lead}{line_start}{}", serde_json::to_string_pretty(&item)?.replace('\n', &line_start));
            lead = ",";
        }
        write(&text)?;
    }
    write(&if lead == "[" { "[]".into() } else { format!("\n{indent}]") })
}
