//! Routes that start and steer runs. Each writes an input, and answers once the leader has decided on it.

use anyhow::Context;
use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use futures::{StreamExt, TryStreamExt, stream};
use muster_shared::{
    api::{Submission, Sweep, Swept},
    fault::Faults,
    ids::RunId,
    job::{check_bounds, check_budget},
    report::{Progress, RunStatus},
    wire::{Request, Restart},
};

use super::{
    Api, Refusal, Shared,
    routes::{Body, Created},
};
use crate::{gc, intake, replay};

pub async fn submit(State(api): Shared, body: Body<Submission>) -> Result<Created<Progress>, Refusal> {
    let preparer = api.clone();
    let prepare = move || {
        let submission = body.parse()?;
        if (!submission.models.is_empty() || submission.breaker.is_some()) && !preparer.options.local {
            return Err(Faults::one(
                "models",
                "prices, limits and breakers belong to the fleet's operator; put them in the coordinator's settings",
            ));
        }
        let run = submission.run.clone().unwrap_or_else(RunId::generate);
        Ok((run, intake::prepare(submission, &preparer.options.settings)?))
    };
    let (run, (submitted, objects)) =
        tokio::task::spawn_blocking(prepare).await.context("reading the job failed")??;
    let stores = stream::iter(objects.0).map(|(blob, bytes)| {
        let (bus, run) = (&api.bus, &run);
        async move { bus.store(run, &blob, bytes).await }
    });
    stores.buffer_unordered(16).try_collect::<()>().await?;
    if !api.bus.submit(&run, submitted).await? {
        return Err(Refusal::new(
            StatusCode::CONFLICT,
            format!("the run {run} exists, with another job; choose another id"),
        ));
    }
    Ok(Created(answered(&api, &run, 0).await?))
}

pub async fn cancel(State(api): Shared, Path(run): Path<RunId>) -> Result<Json<Progress>, Refusal> {
    request(&api, &run, Request::Cancel {}).await
}

pub async fn resume(
    State(api): Shared,
    Path(run): Path<RunId>,
    body: Body<Restart>,
) -> Result<Json<Progress>, Refusal> {
    request(&api, &run, Request::Resume(restart(&api, &run, body).await?)).await
}

pub async fn retry(State(api): Shared, Path(run): Path<RunId>, body: Body<Restart>) -> Result<Json<Progress>, Refusal> {
    request(&api, &run, Request::Retry(restart(&api, &run, body).await?)).await
}

async fn restart(api: &Api, run: &RunId, body: Body<Restart>) -> Result<Restart, Refusal> {
    let (restart, mut faults) = (body.parse()?, Faults::default());
    check_budget(&mut faults, "budget", &restart.budget);
    check_bounds(&mut faults, restart.max_output_tokens, restart.timeout);
    let run = api.read(run).await?;
    intake::check_priced(&mut faults, "budget", &restart.budget, run.setup().models.values());
    match (restart.finish, run.check_finish()) {
        _ if restart.needs_a_stop() && run.progress().status == RunStatus::Running => {
            faults.add("", "the run is still running, so only its budget can change; cancel it first")
        }
        (true, Err(why)) => faults.add("finish", format!("{why}; resume the run without it")),
        _ => {}
    }
    faults.into_result()?;
    Ok(restart)
}

pub(super) async fn request(api: &Api, run: &RunId, request: Request) -> Result<Json<Progress>, Refusal> {
    api.bus.last_input(run).await?.ok_or_else(|| Refusal::no_run(run))?;
    answered(api, run, api.bus.request(run, request).await?).await
}

async fn answered(api: &Api, run: &RunId, sequence: u64) -> Result<Json<Progress>, Refusal> {
    replay::answered(&api.bus, run, sequence).await?.map(Json).ok_or_else(|| Refusal::no_run(run))
}

pub async fn gc(State(api): Shared, body: Body<Sweep>) -> Result<Json<Swept>, Refusal> {
    let sweep = body.parse()?;
    for run in &sweep.runs {
        api.bus.last_input(run).await?.ok_or_else(|| Refusal::no_run(run))?;
    }
    Ok(Json(gc::sweep(&api.bus, &sweep).await?))
}

pub async fn discard(State(api): Shared, Path(run): Path<RunId>) -> Result<StatusCode, Refusal> {
    api.bus.last_input(&run).await?.ok_or_else(|| Refusal::no_run(&run))?;
    gc::discard(&api.bus, &run).await?;
    Ok(StatusCode::NO_CONTENT)
}
