//! Files that are sent whole, by a client that can neither hash nor convert them. The coordinator does for each what
//! the CLI does before it submits a job.

use std::{fs::File, path::Path};

use anyhow::Context;
use axum::{
    Extension, Json,
    body::Body,
    extract::{Query, State},
    http::StatusCode,
};
use futures::TryStreamExt;
use muster_formats::convert::Original;
use muster_jobfile::{
    compile,
    job::{Each, Job},
    submission::{Converted, Stored, Upload},
};
use muster_service::compute;
use muster_types::{api::TablePreview, fault::Faults, ids::RunId, limits, spec::NotText};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

use super::{Api, ApiError, Shared, body::Contents, uploads};
use crate::users::Caller;

/// For one conversion. Two at once leave room for the coordinator in the chart's 2 GiB.
const MOST_MEMORY: u64 = 768 << 20;

#[derive(Deserialize, JsonSchema)]
pub struct Described {
    name: String,
    /// The run that is to have it. Default: a new one.
    run: Option<RunId>,
    /// Take it as the job's `rows`, if its name is that of a table.
    #[serde(default)]
    rows: bool,
    /// The job's `each.sheet`.
    sheet: Option<String>,
    /// The job's `encoding`.
    encoding: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct ReceivedFile {
    /// This, `file` and `warnings` go in the submission.
    run: RunId,
    file: Upload,
    warnings: Vec<String>,
    /// Why a run could not give it to a model.
    unreadable: Option<String>,
    /// If it was taken as `rows`.
    table: Option<TablePreview>,
    /// What a run will doubt of that table.
    table_warnings: Vec<String>,
}

impl Described {
    /// A job of this one file, so that it is checked and read as any job's is.
    fn job(&self) -> Job {
        let rows = (self.rows && compile::is_table(&self.name)).then(|| self.name.clone());
        Job {
            task: "Read it".into(),
            files: Vec::from_iter(rows.is_none().then(|| self.name.clone())),
            encoding: self.encoding.clone(),
            each: Some(Each { sheet: self.sheet.clone().filter(|_| rows.is_some()), rows, ..Each::default() }),
            ..Job::default()
        }
    }
}

pub async fn receive(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    Query(described): Query<Described>,
    Contents(body): Contents,
) -> Result<Json<ReceivedFile>, ApiError> {
    let name = &described.name;
    let scratch =
        TempDir::with_prefix("muster-").context("the coordinator cannot make a scratch folder; check its TMPDIR")?;
    let [path, text_path] = ["file", "text"].map(|name| scratch.path().join(name));
    // A browser that is refused while it sends never reads why.
    save(&api, name, body, &path).await?;
    let job = described.job();
    job.validate()?;
    let run = described.run.clone().unwrap_or_else(RunId::generate);
    uploads::check_not_started(&api.bus, &run).await?;

    let turn = api.conversions.acquire().await.context("the API is stopping")?;
    let original = Original { job: &job, name, path: &path, is_for_a_model: true };
    let outcome =
        original.convert(&text_path, MOST_MEMORY).await.map_err(|error| match error.downcast::<Faults>() {
            Ok(faults) => ApiError::from(faults),
            Err(error) => error.into(),
        })?;
    let describe = |path: &Path, encoding| {
        let stored = compute(true, || Stored::of(File::open(path)?, encoding));
        stored.map(|stored| Upload::stored(name.clone(), stored, false))
    };
    let mut file = describe(&path, job.encoding()).context("cannot read the scratch file")?;
    let converted = outcome.map(|it| it.into_converted(name, || describe(&text_path, encoding_rs::UTF_8)));
    let (converted, warnings) = converted.transpose()?.unzip();
    let text = if let Some(Converted::Text(text)) = &converted { Some(text) } else { None };
    let (table, table_warnings) = match job.table() {
        Some(table) => {
            let source = File::open(if text.is_some() { &text_path } else { &path });
            let source = source.context("cannot read the scratch file")?;
            Some(compute(true, || compile::preview(&job, &table, source, text.is_some()))?)
        }
        None => None,
    }
    .unzip();
    drop(turn);

    for (upload, path) in [(&file, &path)].into_iter().chain(text.map(|text| (&**text, &text_path))) {
        let stored = upload.stored.as_ref().context("the file has no description")?;
        uploads::store_file(&api.bus, &run, &caller, stored, File::open(path).context("cannot read the scratch file")?)
            .await?;
    }
    let is_text = file.stored.as_ref().is_some_and(|stored| stored.text_bytes.is_some());
    let unreadable = match &converted {
        Some(Converted::Unreadable(reason)) => Some(NotText::Unreadable { name: name.clone(), reason: reason.clone() }),
        None if !is_text => Some(NotText::Encoding { name: name.clone(), encoding: job.encoding().name() }),
        _ => None,
    };
    file.converted = converted;
    Ok(Json(ReceivedFile {
        run,
        file,
        warnings: warnings.unwrap_or_default(),
        unreadable: unreadable.map(|why| why.to_string()),
        table,
        table_warnings: table_warnings.unwrap_or_default(),
    }))
}

async fn save(api: &Api, name: &str, body: Body, path: &Path) -> Result<(), ApiError> {
    let unwritable = "the coordinator cannot write a scratch file; check its TMPDIR";
    let mut file = tokio::fs::File::create(path).await.context(unwritable)?;
    let mut pieces = body.into_data_stream();
    let mut size = 0;
    while let Some(piece) = pieces.try_next().await.context("the file did not arrive whole; send it again")? {
        size += piece.len() as u64;
        if size > api.file_bytes() {
            let most = limits::size(api.file_bytes());
            let why = format!(
                "`{name}` passes the limit of {most} for a file that is sent whole; split it, or use `muster run`"
            );
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, why));
        }
        file.write_all(&piece).await.context(unwritable)?;
    }
    Ok(file.flush().await.context(unwritable)?)
}
