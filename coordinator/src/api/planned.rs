//! A run's plan as a job that can be edited and run, with an estimate of its cost.

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use muster_shared::{
    api::{Estimate, Planned},
    ids::RunId,
    job::{Job, Role},
    money::Tokens,
    plan::{Action, Plan},
    setup::{Model, Setup},
};

use super::{Refusal, Shared};

/// Typical of prose and code. What must fit a context is judged more cautiously.
const BYTES_PER_TOKEN: u64 = 4;
/// muster's own wording in each prompt.
const FRAME_TOKENS: u64 = 250;
/// The low figure for an answer. The high one is `max_output_tokens`.
const SHORT_ANSWER: u64 = 200;

pub async fn plan(State(api): Shared, Path(run): Path<RunId>) -> Result<Json<Planned>, Refusal> {
    let run = api.read(&run).await?;
    let plan =
        run.plan().ok_or_else(|| Refusal::new(StatusCode::CONFLICT, format!("the run {} has no plan", run.id())))?;
    Ok(Json(Planned { job: written(run.setup(), plan), estimate: estimate(run.setup(), plan) }))
}

fn written(setup: &Setup, plan: &Plan) -> Job {
    let job = setup.job.clone();
    let can_change = job.replan.is_some() || job.supervisor.is_some() || job.approve;
    let is_as_given = job.each.is_some() || !job.needs_planner() && !can_change;
    if is_as_given { job } else { Job { plan: Some(plan.spec(setup)), ..job } }
}

fn estimate(setup: &Setup, plan: &Plan) -> Estimate {
    let mut estimate = Estimate { subtasks: plan.subtasks.len(), usd: Some([0.0; 2]), ..Estimate::default() };
    let longest_result = setup.models.get(&Role::Worker).map_or(SHORT_ANSWER, |worker| worker.max_output_tokens);
    let mut add_call = |model: &Model, bytes: u64, results: usize| {
        estimate.calls += 1;
        for (end, (result, output)) in
            [(SHORT_ANSWER, SHORT_ANSWER), (longest_result, model.max_output_tokens)].into_iter().enumerate()
        {
            let input = FRAME_TOKENS + bytes / BYTES_PER_TOKEN + results as u64 * result.min(longest_result);
            let tokens = Tokens { input, output: output.min(model.max_output_tokens), ..Tokens::default() };
            estimate.tokens[end] += tokens.total();
            match (&mut estimate.usd, &model.price) {
                (Some(usd), Some(price)) => usd[end] += price.usd(&tokens),
                (usd, _) => *usd = None,
            }
        }
    };
    if let Some(worker) = setup.models.get(&Role::Worker) {
        for subtask in
            plan.subtasks.iter().filter(|subtask| matches!(plan.step(subtask).action, Action::Instruction(_)))
        {
            let step = plan.step(subtask);
            let model = setup.role_for(step).map_or(worker, |role| &setup.models[&role]);
            for _ in 0..step.samples.unwrap_or(1) {
                add_call(model, setup.prompt_bytes(plan, subtask), subtask.depends_on.len());
            }
            if let Some(judge) = setup.models.get(&Role::Judge).filter(|_| step.critic) {
                add_call(judge, setup.prompt_bytes(plan, subtask), 1);
            }
        }
    }
    if let Some(synthesizer) = setup.models.get(&Role::Synthesizer) {
        add_call(synthesizer, setup.job.task.len() as u64, plan.subtasks.len());
    }
    estimate
}
