//! A run's plan as a job that can be edited and run, with an estimate of its cost.

use axum::{
    Json,
    extract::{Path, Query, State},
    http::StatusCode,
};
use muster_shared::{
    api::Planned,
    ids::RunId,
    job::Job,
    plan::Plan,
    setup::Setup,
    wire::{Ask, Demand},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Shared, problem::Refusal};
use crate::{forecast::estimate, run::Lane};

/// Those of one worker, for a pool that has none just now.
const USUAL_SLOTS: usize = 8;

#[derive(Deserialize, JsonSchema)]
pub struct Staffing {
    /// The slots that the estimate of time is to assume. Default: those of the run's pool.
    slots: Option<usize>,
}

pub async fn plan(
    State(api): Shared,
    Path(run): Path<RunId>,
    Query(Staffing { slots }): Query<Staffing>,
) -> Result<Json<Planned>, Refusal> {
    let run = api.read(&run).await?;
    let plan =
        run.plan().ok_or_else(|| Refusal::new(StatusCode::CONFLICT, format!("the run {} has no plan", run.id())))?;
    let pool = run.pool_of(&Lane::default()).clone();
    let slots = match slots {
        None if !pool.is_private() => api.bus.ask(&Ask::Demand { pool }).await.ok().map(|demand: Demand| demand.slots),
        given => given,
    };
    let estimate = estimate(run.setup(), plan, slots.filter(|slots| *slots > 0).unwrap_or(USUAL_SLOTS));
    Ok(Json(Planned { job: written(run.setup(), plan), estimate }))
}

fn written(setup: &Setup, plan: &Plan) -> Job {
    let job = setup.job.clone();
    let can_change = job.replan.is_some() || job.supervisor.is_some() || job.approve;
    let is_as_given = job.each.is_some() || !job.needs_planner() && !can_change;
    if is_as_given { job } else { Job { plan: Some(plan.spec(setup)), ..job } }
}
