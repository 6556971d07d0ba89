//! A run's plan as a job that can be edited and run, with an estimate of its cost.

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use muster_shared::{
    api::{Estimate, Planned},
    ids::RunId,
    job::{Job, LeftAloneSpec, PlanSpec, Role, SubtaskSpec},
    money::Tokens,
    pattern::Pattern,
    plan::{Action, Plan, Subtask},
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
    if !setup.job.needs_planner() {
        return setup.job.clone();
    }
    let names = |files: &[u32]| -> Vec<String> { files.iter().map(|&file| setup.file(file).name.clone()).collect() };
    let spec = |subtask: &Subtask| {
        let step = plan.step(subtask);
        SubtaskSpec {
            id: subtask.id.clone(),
            instruction: Some(step.action.text().to_owned()),
            run: None,
            files: owned(names(&subtask.files), &step.writes),
            conventions: step.conventions.clone(),
            max_iterations: step.max_iterations,
            split: false,
            reads: names(&subtask.reads),
            depends_on: subtask.depends_on.iter().map(|&other| plan.subtasks[other as usize].id.clone()).collect(),
            done_when: step.done_when.clone(),
            check: step.check.clone(),
            schema: step.schema.clone(),
            required: step.required,
            timeout: step.timeout,
            budget: step.budget,
            pool: step.pool.clone(),
        }
    };
    Job {
        plan: Some(PlanSpec {
            conventions: plan.conventions.clone(),
            subtasks: plan.subtasks.iter().map(spec).collect(),
            left_alone: plan
                .left_alone
                .iter()
                .map(|left| LeftAloneSpec { files: names(&left.files), reason: left.reason.clone() })
                .collect(),
        }),
        ..setup.job.clone()
    }
}

/// The patterns, and the files that none of them matches.
fn owned(mut files: Vec<String>, writes: &[String]) -> Vec<String> {
    let patterns: Vec<Pattern> = writes.iter().map(|pattern| Pattern::new(pattern)).collect();
    files.retain(|name| !patterns.iter().any(|pattern| pattern.matches(name)));
    [writes.to_vec(), files].concat()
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
            add_call(worker, setup.prompt_bytes(plan, subtask), subtask.depends_on.len());
        }
    }
    if let Some(synthesizer) = setup.models.get(&Role::Synthesizer) {
        add_call(synthesizer, setup.job.task.len() as u64, plan.subtasks.len());
    }
    estimate
}
