//! What a subtask of one of a job's `steps` is told of the steps around it.

use muster_types::{
    ids::NodeId,
    plan::Subtask,
    spec::Split,
    steps::{JobStep, RecordOptions, ReduceContext, StepKind},
    template, text,
};

use crate::state::RunState;

/// How many of the missing inputs a `reduce` is told the names of.
const MOST_NAMED: usize = 10;

pub(super) fn record_options(state: &RunState, node: NodeId) -> Option<RecordOptions> {
    let plan = state.plan().filter(|_| state.job().split == Split::Steps)?;
    let subtask = state.subtask(node)?;
    let is_partial = plan.job_step(subtask)?.is_reduce() && subtask.is_batched();
    let taker = subtask.job_step() + usize::from(!is_partial);
    Some(match plan.job_steps.get(taker).map(|step| &step.kind) {
        Some(StepKind::Reduce { by }) => RecordOptions { group_by: by.clone(), shown: vec![] },
        Some(StepKind::Each {}) => {
            let instruction = plan.steps[JobStep::single(taker) as usize].action.text();
            RecordOptions { group_by: None, shown: template::names(instruction).map(Into::into).collect() }
        }
        Some(StepKind::Jq {}) | None => RecordOptions::default(),
    })
}

pub(super) fn reduce_context(state: &RunState, node: NodeId) -> Option<ReduceContext> {
    let StepKind::Reduce { by } = &state.job_step(node)?.kind else { return None };
    let subtask = state.subtask(node)?;
    Some(ReduceContext {
        by: by.clone(),
        is_partial: subtask.is_batched(),
        combines: state.records().is_partial(subtask.files[0]),
        missing: missing_inputs(state, subtask),
    })
}

fn missing_inputs(state: &RunState, reduce: &Subtask) -> String {
    let missing = state.missing_for(reduce);
    if missing.is_empty() {
        return String::new();
    }
    let names = text::line(&state.spec().some_names(&missing, MOST_NAMED), 600);
    format!("{} failed before this step, so some records may be missing: {names}", text::count(missing.len(), "input"))
}
