//! A run's plan as a job that can be edited and run, with an estimate of its cost.

use axum::{
    Json,
    extract::{Path, Query, State},
    http::StatusCode,
};
use muster_engine::forecast::estimate;
use muster_jobfile::{plan::to_draft, submission::Planned};
use muster_types::{
    spec::{CompiledJob, Split, WrittenJob},
    wire::{Demand, LeaderRequest},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Shared, body::RunPath, problem::ApiError};

/// Those of one worker, for a pool that has none just now.
const USUAL_SLOTS: usize = 8;

#[derive(Deserialize, JsonSchema)]
pub struct Staffing {
    /// The slots that the estimate of time is to assume. Default: those of the run's pool.
    slots: Option<usize>,
}

pub async fn plan(
    State(api): Shared,
    Path(RunPath { run }): Path<RunPath>,
    Query(Staffing { slots }): Query<Staffing>,
) -> Result<Json<Planned<Value>>, ApiError> {
    let run = api.read(&run).await?;
    let plan =
        run.plan().ok_or_else(|| ApiError::new(StatusCode::CONFLICT, format!("the run {} has no plan", run.id())))?;
    let pool = run.pool().clone();
    let slots = match slots {
        None if !pool.is_private() => {
            api.bus.ask(&LeaderRequest::Demand { pool }).await.ok().map(|demand: Demand| demand.slots)
        }
        given => given,
    };
    let estimate = estimate(run.spec(), plan, slots.filter(|slots| *slots > 0).unwrap_or(USUAL_SLOTS));
    let WrittenJob { mut job } = api.bus.get_record(run.id(), &run.start().spec.blob).await?;
    if shows_plan(run.job()) {
        job["plan"] = json!(to_draft(plan, run.spec()));
    }
    Ok(Json(Planned { job, estimate }))
}

/// Whether the run's plan may differ from anything that the job says.
fn shows_plan(job: &CompiledJob) -> bool {
    let can_change = job.replan_rounds > 0 || job.supervisor.is_some() || job.needs_approval;
    job.split == Split::Planner || can_change && !job.split.is_each()
}
