//! Each input of a batch succeeds or fails by itself. Those that fail within an answer leave the batch, and a batch that
//! fails as a whole is halved until only the input at fault is left.

use std::collections::BTreeSet;

use muster_types::{
    failure::Cause,
    ids::NodeId,
    plan::Subtask,
    result::AttemptResult,
    steps::{InputFailure, JobStep},
};

use super::{Decisions, FollowUp};
use crate::{
    decision::{Decision, GraphChange},
    state::RunState,
    wording,
};

/// Whether each input that `result` names is one of the node's. A leader that has been deposed, and does not know it yet,
/// may have given the attempt's number to another node.
pub(super) fn fits(state: &RunState, node: NodeId, result: &AttemptResult) -> bool {
    let count = state.subtask(node).filter(|_| state.job_step(node).is_some()).map_or(0, |subtask| subtask.files.len());
    let mut origins =
        result.records.iter().flat_map(|records| &records.items).map(|record| record.from.unwrap_or(0) as usize);
    let some_stay = result.failed_inputs.is_empty() || result.failed_inputs.len() < count;
    some_stay && result.failed_inputs.iter().all(|input| input.index < count) && origins.all(|index| index < count)
}

/// Gives a subtask of its own to each input that `result` lacks. The second decisions follow the batch's acceptance.
pub(super) fn split_off_failed(state: &RunState, node: NodeId, failed: Vec<InputFailure>) -> (Decisions, Decisions) {
    let Some(batch) = state.subtask(node).filter(|_| !failed.is_empty()) else { return Default::default() };
    let next_position = state.plan_subtasks().len();
    let gone: BTreeSet<u32> = failed.iter().map(|input| batch.files[input.index]).collect();
    let files = batch.files.iter().copied().filter(|file| !gone.contains(file)).collect();
    let stays = Box::new(Subtask { files, ..batch.clone() });
    let parts = failed.iter().map(|input| part_of(state, batch, &[batch.files[input.index]], String::new())).collect();
    let follow_ups =
        failed.into_iter().zip(next_position..).map(|(InputFailure { failure, feedback, .. }, position)| {
            FollowUp::InputFailed { position, failure, feedback }
        });
    (Decisions::of(GraphChange::Split { node, stays, parts, is_answered: true }), follow_ups.collect())
}

/// `None` unless `node` is a batch, and fewer inputs might mend a failure of this `cause`.
pub(super) fn halve(state: &RunState, node: NodeId, cause: Cause) -> Option<Decisions> {
    let batch = state.subtask(node).filter(|batch| batch.files.len() > 1)?;
    let may_split = if state.job_step(node)?.is_reduce() {
        // Two answers that are each shortened alone would come back as two.
        cause == Cause::ContextOverflow && (batch.files.len() > 2 || !state.records().is_partial(batch.files[0]))
    } else {
        // With one attempt, a command may be one that must not run twice on a file.
        cause != Cause::CostCeiling && (!state.is_command(node) || state.job().attempts > 1)
    };
    let (first, second) = batch.files.split_at(batch.files.len() / 2);
    let stays = Box::new(part_of(state, batch, first, batch.id.clone()));
    let parts = vec![part_of(state, batch, second, format!("{}.{}", batch.id, first.len() + 1))];
    may_split.then(|| Decisions::of(GraphChange::Split { node, stays, parts, is_answered: false }))
}

/// A lone input gives its subtask its name, in place of `id`.
pub(super) fn part_of(state: &RunState, batch: &Subtask, files: &[u32], id: String) -> Subtask {
    let is_reduce = state.plan().and_then(|plan| plan.job_step(batch)).is_some_and(JobStep::is_reduce);
    let job_step = batch.job_step();
    let (id, step) = match files {
        [only] if !is_reduce => (wording::subtask_id(state, job_step, *only), JobStep::single(job_step)),
        _ => (id, JobStep::batched(job_step)),
    };
    Subtask {
        id,
        step,
        files: files.into(),
        reads: batch.reads.clone(),
        kept: batch.kept.clone(),
        group: batch.group.clone(),
        ..Subtask::default()
    }
}

/// Inputs that repeat earlier ones go when nothing else is left, and so find those results in the cache.
pub(super) fn release_repeats(state: &RunState) -> Decisions {
    Decisions::of(Decision::RepeatsReleased {})
        .only_if(state.holds_repeats() && state.is_idle() && !state.pilot().is_under_way)
}

#[cfg(test)]
mod tests {
    use muster_types::{
        status::{RunStatus, Status},
        wire::Outcome,
    };
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        report,
        scenario::{Scenario, partly, start_with_rows},
    };

    fn batches(rows: usize, batch: usize, tolerate: f64) -> Scenario {
        let keys: Value =
            json!({"each": {"rows": "t.csv", "instruction": "{n}", "batch": batch}, "tolerate": tolerate});
        Scenario::started(start_with_rows(keys, rows))
    }

    fn failed_inputs(run: &Scenario) -> Vec<String> {
        let fates = report::Fates::all(run, None);
        let reports = run.spec().input_positions().map(|position| fates.report(position));
        reports.filter(|input| input.status != Status::Succeeded).map(|input| input.name).collect()
    }

    /// Refuses every attempt that has one of the rows at `bad`.
    fn refuse(run: &mut Scenario, bad: &[&str]) {
        while let Some(attempt) = run.dispatch() {
            match run.assignment(attempt).files.iter().any(|file| bad.contains(&file.name.as_str())) {
                true => run.fail(attempt, Cause::Refused),
                false => run.finish(attempt, "done"),
            }
        }
    }

    #[test]
    fn an_input_that_fails_within_a_batch_goes_again_alone_and_has_used_an_attempt() {
        let mut run = batches(4, 4, 0.0);
        let batch = run.expect_dispatch("batch-1");
        run.report(batch, Outcome::Succeeded(partly([2])));

        assert_eq!(run.subtask_report(0).files, ["t.csv#1", "t.csv#2", "t.csv#4"]);
        let alone = run.expect_dispatch("t.csv#3");
        assert_eq!(run.assignment(alone).number, 2);
        run.finish(alone, "done");
        assert_eq!(run.status(), RunStatus::Succeeded);
    }

    #[test]
    fn a_batch_that_fails_whole_is_halved_down_to_the_input_at_fault() {
        let mut run = batches(40, 20, 0.1);
        refuse(&mut run, &["t.csv#7", "t.csv#8", "t.csv#40"]);

        assert_eq!(failed_inputs(&run), ["t.csv#7", "t.csv#8", "t.csv#40"]);
        assert!(run.stop_reason().unwrap().1.starts_with("3 of 40 inputs failed"));
        assert_eq!(run.status(), RunStatus::Partial);
    }

    #[test]
    fn a_fault_in_every_input_ends_the_run_before_another_batch_starts() {
        let mut run = batches(400, 20, 0.0);
        while let Some(attempt) = run.dispatch() {
            run.fail(attempt, Cause::Refused);
        }

        assert_eq!(run.status(), RunStatus::Failed);
        assert_eq!(run.subtask_report(1).attempts, 0);
        assert!(run.attempts().count() < 10);
    }
}
