//! Routes that start and steer runs. Each writes an input, and answers once the leader has decided on it.

use anyhow::Context;
use axum::{
    Json,
    body::Bytes,
    extract::{Path, State},
    http::StatusCode,
};
use futures::{StreamExt, TryStreamExt, stream};
use muster_shared::{
    api::Submission,
    fault::Faults,
    ids::RunId,
    job::check_budget,
    report::Progress,
    wire::{Request, Restart},
};
use serde::de::DeserializeOwned;

use super::{Api, Refusal, Shared};
use crate::{intake, replay};

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Faults> {
    let body = if body.is_empty() { b"{}" } else { body };
    serde_json::from_slice(body).map_err(|error| Faults::one("", format!("the request's body is not valid: {error}")))
}

pub async fn submit(State(api): Shared, body: Bytes) -> Result<(StatusCode, Json<Progress>), Refusal> {
    let preparer = api.clone();
    let prepare = move || {
        let submission: Submission = parse(&body)?;
        drop(body);
        if !submission.models.is_empty() && !preparer.options.local {
            return Err(Faults::one(
                "models",
                "prices and limits belong to the fleet's operator; put them in the coordinator's settings",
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
    Ok((StatusCode::CREATED, Json(replay::answered(&api.bus, &run, 0).await?)))
}

pub async fn cancel(State(api): Shared, Path(run): Path<RunId>) -> Result<Json<Progress>, Refusal> {
    request(&api, &run, Request::Cancel {}).await
}

pub async fn resume(State(api): Shared, Path(run): Path<RunId>, body: Bytes) -> Result<Json<Progress>, Refusal> {
    request(&api, &run, Request::Resume(restart(&api, &run, &body).await?)).await
}

pub async fn retry(State(api): Shared, Path(run): Path<RunId>, body: Bytes) -> Result<Json<Progress>, Refusal> {
    request(&api, &run, Request::Retry(restart(&api, &run, &body).await?)).await
}

async fn restart(api: &Api, run: &RunId, body: &[u8]) -> Result<Restart, Refusal> {
    let (restart, mut faults) = (parse::<Restart>(body)?, Faults::default());
    check_budget(&mut faults, "budget", &restart.budget);
    intake::check_priced(&mut faults, "budget", &restart.budget, api.read(run).await?.setup().models.values());
    faults.into_result()?;
    Ok(restart)
}

async fn request(api: &Api, run: &RunId, request: Request) -> Result<Json<Progress>, Refusal> {
    api.bus.last_input(run).await?.ok_or_else(|| Refusal::no_run(run))?;
    Ok(Json(replay::answered(&api.bus, run, api.bus.request(run, request).await?).await?))
}
