//! Routes that hand over a code job's commits.

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use bytes::Bytes;
use muster_shared::{
    api::Patches,
    ids::{AttemptId, RunId},
};

use super::{Refusal, Shared};

pub async fn patches(State(api): Shared, Path(run): Path<RunId>) -> Result<Json<Patches>, Refusal> {
    let none = || Refusal::new(StatusCode::NOT_FOUND, format!("the run {run} has no `repo`, and so no patches"));
    api.read(&run).await?.patches().map(Json).ok_or_else(none)
}

pub async fn bundle(State(api): Shared, Path((run, attempt)): Path<(RunId, AttemptId)>) -> Result<Bytes, Refusal> {
    let patch = api.read(&run).await?.attempt(attempt).and_then(|attempt| attempt.patch.clone());
    let none = || Refusal::new(StatusCode::NOT_FOUND, format!("attempt {attempt} of the run {run} has no patch"));
    Ok(api.bus.get(&run, &patch.ok_or_else(none)?.bundle).await?)
}
