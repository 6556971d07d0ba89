//! Routes that hand over a code job's commits.

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use bytes::Bytes;
use muster_engine::report;
use muster_types::{
    api::Patches,
    ids::{AttemptId, RunId},
};

use super::{ApiError, Shared, body::RunPath};

pub async fn patches(State(api): Shared, Path(RunPath { run }): Path<RunPath>) -> Result<Json<Patches>, ApiError> {
    let none = || ApiError::new(StatusCode::NOT_FOUND, format!("the run {run} has no `repo`, and so no patches"));
    let run = api.read(&run).await?;
    let mut patches = report::patches(&run).ok_or_else(none)?;
    if let Some(diff) = run.joined_diff() {
        patches.diff = Some(String::from_utf8_lossy(&api.bus.get(run.id(), diff).await?).into_owned());
    }
    Ok(Json(patches))
}

pub async fn bundle(State(api): Shared, Path(PatchPath { run, attempt }): Path<PatchPath>) -> Result<Bytes, ApiError> {
    let patch = api.read(&run).await?.attempt(attempt).and_then(|attempt| attempt.patch.clone());
    let none = || ApiError::new(StatusCode::NOT_FOUND, format!("attempt {attempt} of the run {run} has no patch"));
    Ok(api.bus.get(&run, &patch.ok_or_else(none)?.bundle).await?)
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct PatchPath {
    run: RunId,
    attempt: AttemptId,
}
