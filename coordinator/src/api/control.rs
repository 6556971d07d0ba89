//! Routes that start and steer runs. Each writes an input, and answers once the leader has decided on it.

use std::time::{Duration, SystemTime};

use anyhow::Context;
use axum::{
    Extension, Json,
    extract::{Path, State},
    http::StatusCode,
    response::NoContent,
};
use muster_engine::policy::requests;
use muster_jobfile::{
    compile,
    settings::Settings,
    submission::Submission,
    values::{check_bounds, check_budget, check_tolerate},
};
use muster_types::{
    api::{GcRequest, GcResult},
    fault::Faults,
    ids::RunId,
    report::Progress,
    status::RunStatus,
    users::UserRole,
    wire::{Request, Restart},
};

use super::{
    Api, ApiError, Shared,
    body::{Body, Created, RunPath},
    uploads,
};
use crate::{gc, replay, users::Caller};

/// An answer that takes longer says too little of how things stood when it was asked for.
const PROMPTLY: Duration = Duration::from_secs(5);

pub async fn submit(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    body: Body<Submission>,
) -> Result<Created<Progress>, ApiError> {
    let submission = tokio::task::spawn_blocking(|| body.parse()).await.context("reading the job failed")??;
    let has_settings =
        !submission.models.is_empty() || !submission.deliveries.is_empty() || submission.breaker.is_some();
    if has_settings && !api.options.local {
        let why = "prices, limits and breakers belong to the fleet's operator; put them in the coordinator's settings";
        return Err(Faults::one("models", why).into());
    }
    let run = submission.run.clone().unwrap_or_else(RunId::generate);
    let pool = submission.pool();
    caller.check_pools(submission.job.subtasks().filter_map(|subtask| subtask.pool.as_ref()).chain([&pool]))?;
    let taken =
        || ApiError::new(StatusCode::CONFLICT, format!("the run {run} exists, with another job; choose another id"));
    if api.bus.submitted(&run).await?.is_some_and(|earlier| earlier.user != caller.name) {
        return Err(taken());
    }
    uploads::check_complete(&api.bus, &run, &submission, &caller).await?;
    let store = uploads::RunObjects::new(&api.bus, &run);
    let settings = Settings { users: api.options.users.listed(), ..api.options.settings.clone() };
    let prepare = move || {
        let mut objects = compile::Objects::new(store, caller.name);
        let submitted = compile::prepare(submission, &settings, &mut objects)?;
        objects.finish()?;
        Ok::<_, ApiError>(submitted)
    };
    let submitted = tokio::task::spawn_blocking(prepare).await.context("reading the job failed")??;
    if !api.bus.submit(&run, submitted).await? {
        return Err(taken());
    }
    Ok(Created(answered(&api, &run, 0).await?))
}

pub async fn cancel(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    Path(RunPath { run }): Path<RunPath>,
) -> Result<Json<Progress>, ApiError> {
    request(&api, &caller, &run, Request::Cancel {}).await
}

pub async fn resume(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    Path(RunPath { run }): Path<RunPath>,
    body: Body<Restart>,
) -> Result<Json<Progress>, ApiError> {
    restart(&api, &caller, &run, body, Request::Resume).await
}

pub async fn retry(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    Path(RunPath { run }): Path<RunPath>,
    body: Body<Restart>,
) -> Result<Json<Progress>, ApiError> {
    restart(&api, &caller, &run, body, Request::Retry).await
}

/// A request to spend must not outlive a later one to stop, as it could while this replica's link to NATS is stalled.
/// So it is written only right after the request that the run last had when it came.
async fn restart(
    api: &Api,
    caller: &Caller,
    run: &RunId,
    body: Body<Restart>,
    wrap: fn(Restart) -> Request,
) -> Result<Json<Progress>, ApiError> {
    // Local mode has no link that could stall, and its commands may resume a run together.
    if api.options.local {
        return request(api, caller, run, wrap(read_restart(api, caller, run, body).await?)).await;
    }
    let came_at = SystemTime::now();
    let last = tokio::time::timeout(PROMPTLY, api.bus.last_request(run)).await;
    let last = last.context("NATS does not answer, so nothing was done; try again")??;
    let overtaken = || {
        let why = format!("another request for the run {run} overtook this one; see where it stands, and ask again");
        ApiError::new(StatusCode::CONFLICT, why)
    };
    if last.as_ref().is_some_and(|last| (came_at..SystemTime::now()).contains(&last.stored_at)) {
        return Err(overtaken());
    }
    let request = wrap(read_restart(api, caller, run, body).await?);
    let sequence =
        api.bus.request_after(run, last.map_or(0, |last| last.sequence), request, caller.name.clone()).await?;
    answered(api, run, sequence.ok_or_else(overtaken)?).await
}

async fn read_restart(api: &Api, caller: &Caller, run: &RunId, body: Body<Restart>) -> Result<Restart, ApiError> {
    let restart = body.parse()?;
    let mut faults = Faults::default();
    check_budget(&mut faults, "budget", &restart.budget);
    check_bounds(&mut faults, restart.max_output_tokens, restart.timeout);
    check_tolerate(&mut faults, restart.tolerate);
    let run = api.read(run).await?;
    caller.check_pools([restart.pool.as_ref().unwrap_or(run.pool())])?;
    compile::check_priced(&mut faults, "budget", &restart.budget, run.spec().models.values());
    match (restart.finish, requests::check_can_finish(&run)) {
        _ if restart.needs_a_stop() && run.status() == RunStatus::Running => {
            faults.add("", "the run is still running, so only its budget can change; cancel it first")
        }
        (true, Err(why)) => faults.add("finish", format!("{why}; resume the run without it")),
        _ => {}
    }
    faults.into_result()?;
    Ok(restart)
}

pub(super) async fn request(
    api: &Api,
    caller: &Caller,
    run: &RunId,
    request: Request,
) -> Result<Json<Progress>, ApiError> {
    api.bus.last_input(run).await?.ok_or_else(|| ApiError::no_run(run))?;
    answered(api, run, api.bus.request(run, request, caller.name.clone()).await?).await
}

async fn answered(api: &Api, run: &RunId, sequence: u64) -> Result<Json<Progress>, ApiError> {
    replay::answered(&api.bus, run, sequence).await?.map(Json).ok_or_else(|| ApiError::no_run(run))
}

pub async fn gc(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    body: Body<GcRequest>,
) -> Result<Json<GcResult>, ApiError> {
    let mut sweep = body.parse()?;
    for run in &sweep.runs {
        api.bus.last_input(run).await?.ok_or_else(|| ApiError::no_run(run))?;
        caller.check_sees(&api, run).await?;
    }
    if caller.role == UserRole::Run && sweep.cache {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "the cache holds every user's results, so only an admin may empty it",
        ));
    } else if caller.role == UserRole::Run && sweep.runs.is_empty() {
        sweep.runs = api.runs_seen_by(&caller).await?.into_iter().map(|progress| progress.run).collect();
        if sweep.runs.is_empty() {
            return Ok(Json(GcResult::default()));
        }
    }
    let swept = gc::sweep(&api.bus, &sweep).await?;
    swept.deleted.iter().filter(|_| !sweep.dry_run).for_each(|run| log_deletion(&caller, run));
    Ok(Json(swept))
}

pub async fn discard(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    Path(RunPath { run }): Path<RunPath>,
) -> Result<NoContent, ApiError> {
    api.bus.last_input(&run).await?.ok_or_else(|| ApiError::no_run(&run))?;
    gc::discard(&api.bus, &run).await?;
    log_deletion(&caller, &run);
    Ok(NoContent)
}

/// The run that would record it has gone.
fn log_deletion(caller: &Caller, run: &RunId) {
    if let Some(user) = &caller.name {
        tracing::info!(%run, %user, action = "delete", "user acted");
    }
}
