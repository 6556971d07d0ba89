//! A run's results, its report or its job as a file to download. Each is written to the disk first, so that a failure is
//! an error and never a file that is cut short.

use std::{
    fs::File,
    io::{BufWriter, Seek, Write},
    sync::Arc,
};

use aide::{OperationOutput, generate::GenContext, openapi::Operation};
use anyhow::{Context, Result};
use axum::{
    body::Body,
    extract::{Path, Query, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use muster_export::{
    html, json_line,
    table::{Table, TableFormat},
};
use muster_formats::typed::TooLarge;
use muster_service::compute;
use muster_types::{
    api::Page,
    ids::RunId,
    limits,
    report::{Record, Report},
    spec::WrittenJob,
};
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use tokio_util::io::ReaderStream;

use super::{
    Api, ApiError, Shared,
    body::{Responses, RunPath},
    listing::{ALL, Listing},
    paging::Paging,
    patches, reading, records,
    records::Selection,
    streamed::Streamed,
};

/// The report is made in memory, from at most this much JSON.
const MOST_REPORT_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ExportFormat {
    Csv,
    Xlsx,
    Jsonl,
    /// The report as a page.
    Html,
    /// The job file.
    Yaml,
}

#[derive(Deserialize, JsonSchema)]
pub struct Wanted {
    format: ExportFormat,
    /// The step whose records are wanted, by name. Default: the last.
    step: Option<String>,
}

pub struct Download {
    /// It holds no text from a user but the run's id, which is safe in a header.
    name: String,
    file: File,
    size: u64,
}

pub async fn export(
    State(api): Shared,
    Path(RunPath { run }): Path<RunPath>,
    Query(Wanted { format, step }): Query<Wanted>,
) -> Result<Download, ApiError> {
    let _turn = api.scans.acquire().await.context("the API is stopping")?;
    let step = step.as_deref();
    let mut file = tempfile::tempfile().context("the coordinator cannot make a scratch file; check its TMPDIR")?;
    let extension = match format {
        ExportFormat::Csv => write_table(&api, &run, step, TableFormat::Csv, &mut file).await.map(|()| "csv"),
        ExportFormat::Xlsx => write_table(&api, &run, step, TableFormat::Xlsx, &mut file).await.map(|()| "xlsx"),
        ExportFormat::Jsonl => write_lines(&api, &run, step, &file).await.map(|()| "jsonl"),
        ExportFormat::Html => write_report(&api, &run, step, &file).await.map(|()| "html"),
        ExportFormat::Yaml => write_job(&api, &run, &file).await.map(|()| "yaml"),
    }?;
    let size = file.rewind().and_then(|()| file.metadata()).context("cannot read the scratch file")?.len();
    Ok(Download { name: format!("{run}.{extension}"), file, size })
}

async fn each_record(
    api: &Api,
    run: &RunId,
    step: Option<&str>,
    take: impl FnMut(Record) -> Result<()>,
) -> Result<(), ApiError> {
    let run = api.read(run).await?;
    let listing = Listing::of(&run, step, false, ALL)?;
    Ok(listing.each(&api.bus, &listing.subjects, take).await?)
}

async fn write_table(
    api: &Api,
    run: &RunId,
    step: Option<&str>,
    format: TableFormat,
    file: &mut File,
) -> Result<(), ApiError> {
    let mut table = Table::new()?;
    each_record(api, run, step, |record| table.add(&record)).await?;
    // What Excel cannot hold is no fault of the coordinator's.
    compute(true, || table.write(format, file)).map_err(|error| match error.is::<TooLarge>() {
        true => ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, error.to_string()),
        false => error.into(),
    })
}

async fn write_lines(api: &Api, run: &RunId, step: Option<&str>, file: &File) -> Result<(), ApiError> {
    let mut lines = BufWriter::new(file);
    each_record(api, run, step, |record| Ok(lines.write_all(json_line(&record)?.as_bytes())?)).await?;
    Ok(lines.flush().context("cannot write the scratch file")?)
}

async fn write_job(api: &Api, run: &RunId, mut file: &File) -> Result<(), ApiError> {
    let spec = api.read(run).await?.start().spec.blob.clone();
    let WrittenJob { job } = api.bus.get_record(run, &spec).await?;
    let yaml = serde_saphyr::to_string(&job).context("cannot write the job as YAML")?;
    let note = "# Save this beside its files, and start it with `muster run` and this file's name.";
    Ok(write!(file, "{note}\n{yaml}").context("cannot write the scratch file")?)
}

/// What is left of `MOST_REPORT_BYTES`.
struct Room<'a> {
    run: &'a RunId,
    bytes: usize,
}

impl Room<'_> {
    fn refusal(&self) -> ApiError {
        let why = format!(
            "the report would hold more than the limit of {}; download the results as a table, or use `muster result {} --out report.html`",
            limits::size(MOST_REPORT_BYTES as u64),
            self.run
        );
        ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, why)
    }

    async fn gather<T>(&mut self, answer: Streamed<T>) -> Result<Vec<u8>, ApiError> {
        let json = answer.gather(self.bytes).await?.ok_or_else(|| self.refusal())?;
        self.bytes -= json.len();
        Ok(json)
    }

    async fn gather_pages<T: DeserializeOwned, F>(&mut self, ask: impl Fn(Paging) -> F) -> Result<Vec<T>, ApiError>
    where
        F: Future<Output = Result<Streamed<Page<T>>, ApiError>>,
    {
        let mut items = vec![];
        let mut next = Some(0);
        while let Some(offset) = next {
            let json = self.gather(ask(Paging::longest_from(offset)).await?).await?;
            let page: Page<T> = serde_json::from_slice(&json).context("cannot read a page of the report")?;
            items.extend(page.items);
            next = page.next;
        }
        Ok(items)
    }
}

/// It is made of the same answers that `muster result` asks for.
async fn write_report(api: &Arc<Api>, run: &RunId, step: Option<&str>, mut file: &File) -> Result<(), ApiError> {
    let state = || State(api.clone());
    let path = || Path(RunPath { run: run.clone() });
    let mut room = Room { run, bytes: MOST_REPORT_BYTES };
    let head = room.gather(reading::report(state(), path(), Query::default()).await?).await?;
    let head = Report::from_head(&head).context("cannot read the report")?;

    let subtasks = |paging| reading::subtasks(state(), path(), Query(paging), Query::default(), Query::default());
    let subtasks = room.gather_pages(subtasks).await?;
    let records = |paging| records::list(state(), path(), Query(paging), Query(Selection::of_step(step)));
    let records = room.gather_pages(records).await?;
    let diff = match head.findings.branch {
        Some(_) => patches::patches(state(), path()).await?.0.diff,
        None => None,
    };

    let report = Report { subtasks: Some(subtasks), ..head };
    let page = compute(true, || html::report(&report, &records, diff.as_deref()));
    Ok(writeln!(file, "{page}").context("cannot write the scratch file")?)
}

impl IntoResponse for Download {
    fn into_response(self) -> Response {
        let headers = [
            (header::CONTENT_TYPE, "application/octet-stream".into()),
            (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{}\"", self.name)),
            (header::CONTENT_LENGTH, self.size.to_string()),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
        ];
        let pieces = ReaderStream::with_capacity(tokio::fs::File::from_std(self.file), limits::CHUNK_BYTES);
        (headers, Body::from_stream(pieces)).into_response()
    }
}

impl OperationOutput for Download {
    type Inner = Bytes;

    fn inferred_responses(context: &mut GenContext, operation: &mut Operation) -> Responses {
        Bytes::inferred_responses(context, operation)
    }
}
