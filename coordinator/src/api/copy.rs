//! Copying a run's job and files for a new run, so that the job can be changed without sending the files again. The
//! copies are the new run's own, and outlive the earlier one.

use std::io::{BufWriter, Seek, Write};

use anyhow::{Context, Result};
use axum::{
    Extension, Json,
    extract::{Path, State},
    http::StatusCode,
};
use encoding_rs::Encoding;
use futures::{StreamExt, TryStreamExt, stream};
use muster_bus::Bus;
use muster_engine::{report, state::RunState};
use muster_jobfile::{
    compile::KEEP_NEEDS_EACH,
    description::Description,
    job::Job,
    submission::{Converted, Earlier, Stored, Submission, Upload, check_keepable},
};
use muster_service::compute;
use muster_types::{
    blob::{Blob, Object},
    ids::{RunId, Writer},
    spec::{Conversion, File, WrittenJob},
    status::RunStatus,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    ApiError, Shared,
    body::{Body, RunPath},
    listing::{ALL, Listing},
    uploads,
};
use crate::users::Caller;

const FILES_AT_ONCE: usize = 8;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CopyRequest {
    /// Also offer its results, as `--keep` does.
    keep: bool,
}

/// It gives a submission that can be changed and sent. Nothing starts until then.
pub async fn copy(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    Path(RunPath { run: from }): Path<RunPath>,
    body: Body<CopyRequest>,
) -> Result<Json<Submission>, ApiError> {
    let CopyRequest { keep } = body.parse()?;
    let refuse = |why: String| ApiError::new(StatusCode::CONFLICT, why);
    let _turn = api.scans.acquire().await.context("the API is stopping")?;
    let earlier = api.read(&from).await?;
    if earlier.is_code() {
        return Err(refuse(format!(
            "the run {from} edits a repository, so only `muster run` can start another like it"
        )));
    }
    let WrittenJob { job } = api.bus.get_record(&from, &earlier.start().spec.blob).await?;
    let job: Job = serde_json::from_value(job).context("this coordinator cannot read the run's job")?;
    let to = RunId::generate();
    let mut results = None;
    if keep {
        if earlier.status() == RunStatus::Running {
            return Err(refuse(format!("the run {from} is still running; wait for it, or cancel it first")));
        } else if job.first_each().is_none() {
            return Err(refuse(KEEP_NEEDS_EACH.into()));
        }
        check_keepable(&report::progress(&earlier)).map_err(|why| refuse(why.to_string()))?;
        results = Some(offer_results(&api.bus, &earlier, &to, &caller).await?);
    }
    let pool = Some(earlier.pool().clone()).filter(|pool| !pool.is_private());
    let files = earlier.spec().files.clone();
    let warnings = conversion_warnings(&earlier);
    drop(earlier);

    let copier = Copier { bus: &api.bus, from: &from, to: &to, writer: Writer::of_uploads(caller.name.as_ref()) };
    let copies: Vec<_> = files.into_iter().map(|file| copier.file(file, job.encoding())).collect();
    let files = stream::iter(copies).buffered(FILES_AT_ONCE).try_collect().await?;
    Ok(Json(Submission { run: Some(to), pool, keep: results, warnings, ..Submission::new(job, files) }))
}

/// Those that a client gave. Each starts with its file's name, and the new run finds the others for itself.
fn conversion_warnings(run: &RunState) -> Vec<String> {
    let spec = run.spec();
    let is_about_a_conversion = |warning: &&String| {
        let converted = spec.files.iter().filter(|file| file.conversion.is_some());
        warning.strip_prefix('`').is_some_and(|rest| converted.clone().any(|file| rest.starts_with(&file.name)))
    };
    spec.warnings.iter().filter(is_about_a_conversion).cloned().collect()
}

async fn offer_results(bus: &Bus, earlier: &RunState, to: &RunId, caller: &Caller) -> Result<Upload, ApiError> {
    let listing = Listing::of(earlier, None, true, ALL)?;
    let offer = async {
        let mut lines = BufWriter::new(tempfile::tempfile()?);
        let write = |record| {
            let Some(result) = Earlier::of(record) else { return Ok(()) };
            serde_json::to_writer(&mut lines, &result)?;
            Ok(lines.write_all(b"\n")?)
        };
        listing.each(bus, &listing.subjects, write).await?;
        let mut file = lines.into_inner()?;
        file.rewind()?;
        let stored = compute(true, || Stored::of(&file, encoding_rs::UTF_8))?;
        file.rewind()?;
        uploads::store_file(bus, to, caller, &stored, file).await?;
        anyhow::Ok(Upload::stored("keep.jsonl".into(), stored, false))
    };
    Ok(offer.await?)
}

struct Copier<'a> {
    bus: &'a Bus,
    from: &'a RunId,
    to: &'a RunId,
    writer: Writer,
}

impl Copier<'_> {
    async fn file(&self, file: File, encoding: &'static Encoding) -> Result<Upload> {
        let File { name, content, executable, conversion, .. } = file;
        let mut upload = self.contents(&name, &content, encoding).await?;
        upload.executable = executable;
        upload.converted = match conversion.map(|conversion| *conversion) {
            Some(Conversion::Text(text)) => {
                Some(Converted::Text(Box::new(self.contents(&name, &text, encoding_rs::UTF_8).await?)))
            }
            Some(Conversion::Attachment(attachment)) => Some(Converted::Attachment(attachment)),
            Some(Conversion::Unreadable(reason)) => Some(Converted::Unreadable(reason)),
            None => None,
        };
        Ok(upload)
    }

    /// A run does not store all that a submission says of a file, so the file is described again as it goes by.
    async fn contents(&self, name: &str, blob: &Blob, encoding: &'static Encoding) -> Result<Upload> {
        let object = match blob {
            Blob::Inline(bytes) => return Ok(Upload::new(name.into(), bytes, false)),
            Blob::Object(object) => object,
        };
        let copy = Object { writer: self.writer.clone(), ..object.clone() };
        let mut description = Description::new(encoding);
        let mut chunks = self.bus.get_chunks(self.from, object).enumerate();
        while let Some((position, chunk)) = chunks.next().await {
            let chunk = chunk?;
            description.add(&chunk);
            self.bus.store_chunks(self.to, &copy, position, chunk).await?;
        }
        Ok(Upload::stored(name.into(), description.finish(), false))
    }
}
