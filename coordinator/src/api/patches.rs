//! Routes that hand over a code job's commits.

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use bytes::Bytes;
use muster_bus::Bus;
use muster_engine::{report, state::RunState};
use muster_types::{
    api::Patches,
    code::{Landing, is_object_id},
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
    patches.branches = landing(&api.bus, &run).await?.branches;
    Ok(Json(patches))
}

/// What the join that passed found out, with each branch under its whole name.
pub(super) async fn landing(bus: &Bus, run: &RunState) -> anyhow::Result<Landing> {
    let stored = run.passed_join().and_then(|join| join.result.as_ref()?.landing.as_deref());
    let Some((stored, whole)) = stored.zip(report::branch(run)) else { return Ok(Landing::default()) };
    let mut landing: Landing = bus.get_record(run.id(), stored).await?;
    for branch in &mut landing.branches {
        branch.name.insert_str(0, &whole);
        if !is_object_id(&branch.base) {
            branch.base.insert_str(0, &whole);
        }
    }
    Ok(landing)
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
