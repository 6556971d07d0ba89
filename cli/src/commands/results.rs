//! `muster result`. Every format but the page holds only a page of outputs at a time.

use std::{
    fs::File,
    io::{
        IsTerminal, Seek, Write, {self},
    },
    path::Path,
    pin::pin,
};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use muster_export::{
    html, json_line,
    table::{Table, TableFormat},
};
use muster_types::{api::Patches, ids::RunId, report::Report, status::RunStatus, text};
use tempfile::TempDir;

use super::{Link, fetch};
use crate::{
    args::{Format, ResultArgs},
    client::{Client, RecordChoice},
    exit::Exit,
    output,
    output::{
        folder::Folder,
        streamed::{
            Sink, {self},
        },
        summary,
        target::{
            Staged, {self},
        },
    },
    repo::Delivery,
};

pub async fn result(link: &mut Link, args: &ResultArgs) -> Result<Exit> {
    let client = link.client().await?;
    let run = &args.shown.run;
    let head = client.bounded_head(run).await?;
    if let Err(error) = fetch::hand_over(&client, &head).await {
        output::warn(&format!("{error:#}."));
    }
    let step = args.step.as_deref();
    let asked = args.format.or(args.shown.json.then_some(Format::Json));
    let file = match args.out.as_deref() {
        Some(path) => format_of_file(path, asked)?.map(|format| (path, format)),
        None => None,
    };
    if let Some(folder) = args.out.as_deref().filter(|_| file.is_none()) {
        write_folder(&client, run, step, folder, args.force).await?;
        if asked.is_none() {
            return Ok(Exit::Succeeded);
        }
    }
    let format = file.map(|(_, format)| format).or(asked).unwrap_or(Format::Text);
    if step.is_some() && matches!(format, Format::Json) {
        return Err(Exit::BadInput.error("the JSON report is of the whole run; with --step, use --format jsonl"));
    }
    if format == Format::Text
        && head.findings.result.is_none()
        && head.findings.omitted_bytes.is_none()
        && step.is_none()
    {
        let advice = "There is no final result. `--format jsonl` gives what its subtasks have produced.";
        output::note(&format!("{}\n{advice}", summary::ending(&head.progress)));
        return Ok(Exit::Failed);
    }
    let export = Export { client: &client, head: &head, step, format };
    match file {
        Some((path, _)) => {
            let staging = scratch_folder()?;
            let staged = Staged { path: staging.path().join("result"), target: path.into() };
            export.write(&mut File::create(&staged.path)?).await?;
            target::place(&[staged], args.force).await?;
            output::note(&format!("Wrote {}.", path.display()));
        }
        None => export.print().await?,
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
        "xlsx" => Some(Format::Xlsx),
        "parquet" => Some(Format::Parquet),
        "xls" | "tsv" | "pdf" => {
            return Err(Exit::BadInput.error(format!(
                "muster writes no .{extension} file; end the name in .csv, .xlsx, .parquet, .jsonl, .json or .html"
            )));
        }
        _ => None,
    };
    Ok(asked.filter(|_| extension.chars().all(char::is_alphabetic)).or(implied))
}

fn scratch_folder() -> Result<TempDir> {
    TempDir::with_prefix("muster-").context("cannot make a scratch folder; check TMPDIR")
}

struct Export<'a> {
    client: &'a Client,
    head: &'a Report,
    step: Option<&'a str>,
    format: Format,
}

impl Export<'_> {
    fn table_format(&self) -> Option<TableFormat> {
        match self.format {
            Format::Csv => Some(TableFormat::Csv),
            Format::Xlsx => Some(TableFormat::Xlsx),
            Format::Parquet => Some(TableFormat::Parquet),
            _ => None,
        }
    }

    async fn print(&self) -> Result<()> {
        let Some(format) = self.table_format() else { return self.write_text(&mut output::print_part).await };
        if format != TableFormat::Csv && io::stdout().is_terminal() {
            return Err(Exit::BadInput.error("that format is not text; name a file with --out"));
        }
        let mut file = tempfile::tempfile()?;
        self.write_table(format, &mut file).await?;
        file.rewind()?;
        output::print_file(file)
    }

    async fn write(&self, file: &mut File) -> Result<()> {
        match self.table_format() {
            Some(format) => self.write_table(format, file).await,
            None => self.write_text(&mut |text| Ok(file.write_all(text.as_bytes())?)).await,
        }
    }

    async fn write_text(&self, write: Sink<'_>) -> Result<()> {
        let Self { client, head, step, format } = *self;
        let run = &head.progress.run;
        let whole = match (format, &head.findings.result) {
            (Format::Json, _) => return streamed::report(client, head, write).await,
            (Format::Jsonl, _) => {
                let mut pages = pin!(client.record_pages(run, &RecordChoice::of_step(step)));
                while let Some(page) = pages.try_next().await? {
                    write(&page.iter().map(json_line).collect::<Result<String>>()?)?;
                }
                return Ok(());
            }
            (Format::Html, _) => {
                let report = client.report(run).await?;
                let records = client.record_pages(run, &RecordChoice::of_step(step)).try_concat().await?;
                html::report(&report, &records, diff(client, &report).await?.as_deref())
            }
            (_, Some(result)) if step.is_none() && head.findings.steps.is_empty() => output::result_text(result)?,
            _ => return streamed::result(client, head, step, write).await,
        };
        write(&whole)?;
        write(if whole.ends_with('\n') || whole.is_empty() { "" } else { "\n" })
    }

    async fn write_table(&self, format: TableFormat, file: &mut File) -> Result<()> {
        let mut table = Table::new()?;
        let mut pages = pin!(self.client.record_pages(&self.head.progress.run, &RecordChoice::of_step(self.step)));
        while let Some(page) = pages.try_next().await? {
            page.iter().try_for_each(|record| table.add(record))?;
        }
        table.write(format, file)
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

async fn write_folder(client: &Client, run: &RunId, step: Option<&str>, path: &Path, force: bool) -> Result<()> {
    let mut folder = Folder::new(path, scratch_folder()?);
    let mut pages = pin!(client.record_pages(run, &RecordChoice::of_step(step)));
    while let Some(page) = pages.try_next().await? {
        page.iter().try_for_each(|record| folder.add(record))?;
    }
    let (written, missing) = folder.finish(force).await?;
    let missing = match &missing[..] {
        [] => String::new(),
        names => format!(" No output for {}.", text::some_of(names.iter().map(String::as_str), 10)),
    };
    output::note(&format!("Wrote {} to {}.{missing}", text::count(written, "file"), path.display()));
    Ok(())
}
