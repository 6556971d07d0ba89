//! `muster result`. Printing the result, and writing a file per input, hold only a page of outputs at a time.

use std::{collections::HashMap, path::Path, pin::pin};

use anyhow::Result;
use futures::TryStreamExt;
use indexmap::IndexMap;
use muster_types::{
    api::Patches,
    ids::RunId,
    report::{InputReport, Report, SubtaskReport},
    status::RunStatus,
    text,
};
use serde_json::value::RawValue;

use super::{Link, fetch};
use crate::{
    args::{Format, ResultArgs},
    client::Client,
    exit::Exit,
    output,
    output::{export, folder::Folder, html, records, summary},
    repo::Delivery,
};

pub async fn result(link: &mut Link, args: &ResultArgs) -> Result<Exit> {
    let client = link.client().await?;
    let run = &args.shown.run;
    let head = client.bounded_head(run).await?;
    if let Err(error) = fetch::hand_over(&client, &head).await {
        output::note(&format!("Warning: {error:#}."));
    }
    let asked = args.format.or(args.shown.json.then_some(Format::Json));
    let file = match args.out.as_deref() {
        Some(path) => format_of_file(path, asked)?.map(|format| (path, format)),
        None => None,
    };
    if let Some(folder) = args.out.as_deref().filter(|_| file.is_none()) {
        write_folder(&client, run, folder, args.force).await?;
        if asked.is_none() {
            return Ok(Exit::Succeeded);
        }
    }
    let format = file.map(|(_, format)| format).or(asked).unwrap_or(Format::Text);
    let is_omitted = head.findings.omitted_bytes.is_some();
    if format == Format::Text && head.findings.result.is_none() && !is_omitted {
        let advice = "There is no final result. `--format jsonl` gives what its subtasks have produced.";
        output::note(&format!("{}\n{advice}", summary::ending(&head.progress)));
        return Ok(Exit::Failed);
    }
    match file {
        Some((path, _)) => {
            export::file(path, &render(&client, &head, format).await?, args.force)?;
            output::note(&format!("Wrote {}.", path.display()));
        }
        None if format == Format::Text && is_omitted => print_collected(&client, run).await?,
        None => output::print(&render(&client, &head, format).await?)?,
    }
    if format == Format::Text && head.progress.status != RunStatus::Succeeded {
        output::note(&summary::ending(&head.progress));
    }
    Ok(Exit::Succeeded)
}

/// `None` if `path` is, or reads as, a folder.
fn format_of_file(path: &Path, asked: Option<Format>) -> Result<Option<Format>> {
    let is_folder = path.is_dir() || path.to_string_lossy().ends_with('/');
    let Some(extension) = path.extension().filter(|_| !is_folder) else { return Ok(None) };
    let extension = extension.to_string_lossy().to_ascii_lowercase();
    let implied = match extension.as_str() {
        "csv" => Some(Format::Csv),
        "jsonl" | "ndjson" => Some(Format::Jsonl),
        "json" => Some(Format::Json),
        "html" | "htm" => Some(Format::Html),
        "txt" | "md" => Some(Format::Text),
        "xlsx" | "xls" | "tsv" | "parquet" | "pdf" => {
            return Err(Exit::BadInput
                .error(format!("muster writes no .{extension} file; end the name in .csv, .jsonl, .json or .html")));
        }
        _ => None,
    };
    Ok(asked.filter(|_| extension.chars().all(char::is_alphabetic)).or(implied))
}

async fn render(client: &Client, head: &Report, format: Format) -> Result<String> {
    if let Some(result) = head.findings.result.as_ref().filter(|_| format == Format::Text) {
        return output::result_text(result);
    }
    let report = client.report(&head.progress.run).await?;
    match format {
        Format::Text => report.findings.result.as_deref().map_or(Ok(String::new()), output::result_text),
        Format::Json => Ok(serde_json::to_string_pretty(&report)?),
        Format::Jsonl => export::json_lines(&records::of(&report)?),
        Format::Csv => export::csv(&records::of(&report)?),
        Format::Html => html::report(&report, diff(client, &report).await?.as_deref()),
    }
}

/// What a code job's branch changes: whole where a repository here has it, and otherwise as the run keeps it.
async fn diff(client: &Client, Report { progress, findings, .. }: &Report) -> Result<Option<String>> {
    if findings.branch.is_none() {
        return Ok(None);
    } else if let Ok(delivery) = Delivery::prepare(client, &progress.run, None).await
        && let Ok(diff) = delivery.diff().await
    {
        return Ok(Some(diff));
    }
    Ok(client.get::<Patches>(&format!("runs/{}/patches", progress.run), &[]).await?.diff)
}

/// Prints collected results as `output::result` would.
pub async fn print_collected(client: &Client, run: &RunId) -> Result<()> {
    let mut pages = pin!(client.subtask_pages(run));
    let mut lead = "{";
    while let Some(page) = pages.try_next().await? {
        for SubtaskReport { id, output, per_input, .. } in &page {
            let entries: IndexMap<String, &RawValue> = match output {
                Some(answers) if *per_input => serde_json::from_str(answers.get())?,
                output => output.iter().map(|output| (id.clone(), &**output)).collect(),
            };
            for (name, output) in entries {
                output::print_part(&format!("{lead}\n  {}: ", serde_json::to_string(&name)?))?;
                output::print_part(output.get())?;
                lead = ",";
            }
        }
    }
    output::print("\n}")
}

async fn write_folder(client: &Client, run: &RunId, path: &Path, force: bool) -> Result<()> {
    let mut report = client.brief(run).await?;
    let inputs: Vec<InputReport> = client.all(&format!("runs/{run}/inputs")).await?;
    let mut folder = Folder::open(path, !inputs.is_empty(), force)?;
    // An input is written once the last subtask that answers for it has come, and a subtask is held until then.
    let mut last_subtask: HashMap<String, usize> = HashMap::new();
    for (position, subtask) in report.subtasks.take().into_iter().flatten().enumerate() {
        last_subtask.extend(subtask.files.into_iter().map(|file| (file, position)));
    }
    let mut waiting = inputs;
    let mut received = 0;
    let mut pages = pin!(client.subtask_pages(run));
    while let Some(page) = pages.try_next().await? {
        received += page.len();
        let is_complete = |name: &String| last_subtask.get(name).is_none_or(|last| *last < received);
        report.inputs = Some(waiting.extract_if(.., |input| is_complete(&input.name)).collect());
        report.subtasks.get_or_insert_default().extend(page);
        folder.add(&records::of(&report)?)?;
        let is_needed = |subtask: &SubtaskReport| folder.has_inputs() && !subtask.files.iter().all(is_complete);
        report.subtasks.get_or_insert_default().retain(is_needed);
    }
    let (written, missing) = folder.finish()?;
    let missing = match &missing[..] {
        [] => String::new(),
        names => format!(" No output for {}.", text::some_of(names.iter().map(String::as_str), 10)),
    };
    output::note(&format!("Wrote {} to {}.{missing}", text::count(written, "file"), path.display()));
    Ok(())
}
