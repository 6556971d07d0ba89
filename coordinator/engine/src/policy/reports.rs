//! Answering workers: their claims, checkpoints and reports. Any may come twice, or late.

use std::sync::Arc;

use muster_types::{
    ids::AttemptId,
    plan::Plan,
    result::AttemptResult,
    time::Millis,
    wire::{AttemptReport, Checkpoint, Claim, Outcome},
};

use super::{
    Decisions, FollowUp, Moment, batches, budget, cascade, children, critic, planning, provider_batches, retry,
};
use crate::{
    decision::{AttemptEnd, ChildRole, Decision, GraphChange, Loaded},
    state::{NodeKind, RunState},
};

pub fn claim(state: &RunState, &Claim { attempt, ref worker, nonce, .. }: &Claim) -> Decisions {
    match state.attempt(attempt) {
        Some(open) if open.worker.is_none() && open.end.is_none() => {
            Decisions::of(Decision::Claimed { attempt, worker: worker.clone(), nonce })
        }
        _ => Decisions::none(),
    }
}

pub fn save(state: &RunState, id: AttemptId, checkpoint: Checkpoint) -> Decisions {
    let Some(attempt) = state.attempt(id) else { return Decisions::none() };
    let node = &state[attempt.node];
    // One that was called off is still the best place to go on from, until another starts.
    let current = node.attempts.last() == Some(&id)
        && matches!(attempt.end, None | Some(AttemptEnd::Suspended {} | AttemptEnd::Cancelled {}));
    let has_new_progress = current && node.checkpoint.as_deref() != Some(&checkpoint);
    let has_new_patch = checkpoint.patch.is_some() && attempt.patch.as_deref() != checkpoint.patch.as_ref();
    let has_new_sources = !state.sources().knows(&checkpoint.readings);
    Decisions::of(Decision::Saved { attempt: id, checkpoint, current })
        .only_if(has_new_progress || has_new_patch || has_new_sources)
}

/// A worker that we gave up on may still answer. Its cost counts and its patch is kept, but it gives no result.
pub fn receive(state: &RunState, report: AttemptReport, plan: Option<Arc<Plan>>) -> Decisions {
    let AttemptReport { attempt, outcome, calls, checkpoint, .. } = report;
    let saving = checkpoint.map(|checkpoint| save(state, attempt, *checkpoint)).unwrap_or_default();
    let judging = Decisions::of(FollowUp::Outcome { attempt, outcome: Box::new(outcome), plan });
    budget::settle_all(state, attempt, &calls)
        .then_all(saving)
        .then_all(judging.only_if(state.live().contains(&attempt)))
}

pub(super) fn judge_outcome(
    state: &RunState,
    attempt: AttemptId,
    outcome: Outcome,
    plan: Option<Arc<Plan>>,
    moment: Moment,
) -> Decisions {
    let node = state[attempt].node;
    let suspended = || retry::suspend(attempt, moment.now);
    match outcome {
        outcome if state[node].kind == NodeKind::ProviderBatch => {
            provider_batches::after_visit(state, attempt, outcome, moment.now)
        }
        Outcome::Batch(_) => suspended(),
        Outcome::Deferred(call) => provider_batches::defer(state, attempt, call, moment.now),
        Outcome::Succeeded(result) if !batches::fits(state, node, &result) || !cascade::fits(state, node, &result) => {
            suspended()
        }
        Outcome::Succeeded(result) => match plan {
            Some(plan) if state.is_planning(attempt) => planning::accept(state, attempt, result, plan, moment),
            revised_plan => accept(state, attempt, result, revised_plan, moment.now),
        },
        Outcome::Failed { failure, feedback } => retry::after_failure(state, attempt, failure, feedback, moment),
        Outcome::Suspended {} => suspended(),
        Outcome::Delegated { tasks } => {
            let roles = tasks.into_iter().map(ChildRole::Subagent).collect();
            suspended().then(GraphChange::Children { node, roles }).then(FollowUp::ChildEnded { parent: node })
        }
        Outcome::Blamed { rejections } => {
            suspended().then_all(rejections.into_iter().map(Box::new).map(FollowUp::RejectPatch).collect())
        }
    }
}

fn accept(
    state: &RunState,
    attempt: AttemptId,
    mut result: AttemptResult,
    revised_plan: Option<Arc<Plan>>,
    at: Millis,
) -> Decisions {
    let node = state[attempt].node;
    let sorted = cascade::sort(state, attempt, result.cascade.take(), at);
    if !sorted.has_result {
        return sorted.decisions;
    }
    let files = state.subtask(node).map_or(&[][..], |subtask| &subtask.files);
    result.place_records(files);
    let is_kept = result.kept > 0 && result.kept as usize == files.len();
    if result.review_flag.as_ref().is_some_and(|flag| flag.is_conflict()) {
        return Decisions::of(Decision::Proposed { attempt, result, at });
    }
    if state.step(node).is_some_and(|step| step.critic) && !is_kept {
        return Decisions::of(Decision::Proposed { attempt, result, at }).then(critic::add_to(node));
    }
    let plan = Loaded { blob: result.output.blob.clone(), value: revised_plan };
    let (split, failed_inputs) = batches::split_off_failed(state, node, std::mem::take(&mut result.failed_inputs));
    let mut decisions =
        sorted.decisions.then_all(split).then(Decision::Accepted { attempt, result, at }).then_all(failed_inputs);
    if plan.value.is_some() {
        decisions = decisions.then(GraphChange::Revised { plan }).then(FollowUp::EndIfDoomed);
    }
    decisions.then_all(children::tell_parent(state, node))
}

#[cfg(test)]
mod tests {
    use muster_types::{blob::Blob, failure::Cause, status::RunStatus};
    use serde_json::json;

    use crate::scenario::*;

    #[test]
    fn a_late_answer_from_a_replaced_worker_counts_for_its_cost_alone() {
        let mut run = Scenario::planned([subtask("models"), after("api", ["models"])], json!({"attempts": 1}));
        let first = run.expect_dispatch("models");
        run.lose(first);
        let second = run.expect_dispatch("models");

        run.finish(first, "stale schema");
        assert_eq!(run.dispatch(), None);

        run.finish(second, "fresh schema");
        run.finish(second, "fresh schema");
        let api = run.expect_dispatch("api");
        assert_eq!(run.assignment(api).results[0].output.blob, Blob::Inline("fresh schema".into()));
        assert_eq!(run.usage().input_tokens, 20);
    }

    #[test]
    fn work_in_flight_is_kept_when_a_run_pauses() {
        let mut run = Scenario::planned([subtask("a"), subtask("b")], json!({}));
        let a = run.expect_dispatch("a");
        let b = run.expect_dispatch("b");
        run.claim(b);
        run.fail(a, Cause::BadKey);
        assert_eq!((run.dispatch(), run.status()), (None, RunStatus::Running));

        run.finish(b, "paid for");
        assert_eq!((run.status(), run.graph().counts().succeeded), (RunStatus::Paused, 1));
    }
}
