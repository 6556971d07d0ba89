//! Passing a step's records on to the next. Only a `reduce` waits for the steps before it to end.

use std::collections::BTreeMap;

use muster_types::{
    failure::{Cause, Failure},
    ids::NodeId,
    limits,
    plan::{Action, Subtask},
    spec::LABEL_BYTES,
    status::RunStatus,
    steps::{JobStep, StepKind},
    text,
    time::Millis,
};

use super::{Decisions, FollowUp, stop};
use crate::{
    decision::{Decision, GraphChange},
    state::RunState,
    wording,
};

pub(super) fn pass_on(state: &RunState, now: Millis) -> Decisions {
    let Some(plan) = state.plan().filter(|plan| plan.job_steps.len() > 1 && !state.has_ended()) else {
        return Decisions::none();
    };
    let mut subtasks = vec![];
    for (number, step) in plan.job_steps.iter().enumerate().skip(1) {
        let next_position = plan.subtasks.len() + subtasks.len();
        let has_work_before =
            !subtasks.is_empty() || (0..number).any(|earlier| state.graph().open_in_step(earlier) > 0);
        match step.kind {
            StepKind::Each {} | StepKind::Jq {} => subtasks.extend(take_records(state, number, step, next_position)),
            StepKind::Reduce { .. } if has_work_before || state.graph().open_in_step(number) > 0 => {}
            StepKind::Reduce { .. } => subtasks.extend(take_groups(state, number, step, next_position)),
        }
    }
    if subtasks.is_empty() {
        return Decisions::none();
    }
    match past_limits(state, plan.subtasks.len() + subtasks.len()) {
        Some(reason) => stop::end(RunStatus::Failed, Some(Failure::new(Cause::InvalidPlan, reason)), now),
        None => {
            let repeated = repeated_results(state, &subtasks);
            let goes_further = !repeated.0.is_empty();
            Decisions::of(GraphChange::PassedOn { subtasks })
                .then_all(repeated)
                .then_all(Decisions::of(FollowUp::PassOn).only_if(goes_further))
        }
    }
}

/// After a retry, those of `added` that are given just what they were before take the same results, with no call.
fn repeated_results(state: &RunState, added: &[Subtask]) -> Decisions {
    let adopt = |(subtask, index): (&Subtask, usize)| {
        let mut result = state.result_before_retry(subtask)?.clone();
        result.place_records(&subtask.files);
        Some(Decision::Adopted { node: NodeId::from_index(index), result })
    };
    added.iter().zip(state.graph().all().len()..).filter_map(adopt).collect()
}

fn past_limits(state: &RunState, subtasks: usize) -> Option<String> {
    let records = state.spec().end_position() as usize - state.spec().files.len();
    if subtasks > limits::SUBTASKS {
        Some(format!(
            "its steps make more than the limit of {} subtasks; use `batch`, or split the job",
            limits::SUBTASKS
        ))
    } else {
        (records > limits::ROWS)
            .then(|| format!("its steps make more than the limit of {} records; split the job", limits::ROWS))
    }
}

fn sized(state: &RunState, positions: &[u32]) -> Vec<(u32, u64)> {
    positions.iter().map(|&position| (position, state.spec().item_bytes(position))).collect()
}

/// A batch that is not full goes too, unless its step is at work. More records then gather until that work ends.
fn take_records(state: &RunState, number: usize, step: &JobStep, next_position: usize) -> Vec<Subtask> {
    let waiting = state.records().of_step(number - 1).waiting();
    let mut batches = step.capacity.batches(sized(state, waiting));
    let is_at_work = state.graph().open_in_step(number) > 0;
    batches.pop_if(|last| is_at_work && (last.len() as u64) < step.capacity.inputs);
    let is_asked = state
        .plan()
        .is_some_and(|plan| matches!(plan.steps[JobStep::single(number) as usize].action, Action::Instruction(_)));
    let is_repeat = |position: &u32| is_asked && state.records().get(*position).is_some_and(|record| record.is_repeat);
    let (repeats, new): (Vec<u32>, Vec<u32>) = batches.into_iter().flatten().partition(is_repeat);
    let batches = [new, repeats].into_iter().flat_map(|positions| step.capacity.batches(sized(state, &positions)));
    let describe = |(files, position): (Vec<u32>, usize)| {
        let (id, plan_step) = match files[..] {
            [only] => (wording::subtask_id(state, number, only), JobStep::single(number)),
            _ => (format!("{}/batch-{}", step.name, position + 1), JobStep::batched(number)),
        };
        Subtask {
            id,
            step: plan_step,
            reads: step.reads.clone(),
            is_repeat: is_repeat(&files[0]),
            files,
            ..Subtask::default()
        }
    };
    batches.zip(next_position..).map(describe).collect()
}

/// One level of each group's tree: a subtask for the whole group if that fits a call, and else one for each part of it.
fn take_groups(state: &RunState, number: usize, step: &JobStep, next_position: usize) -> Vec<Subtask> {
    let records = state.records();
    let waiting = [records.of_step(number - 1).waiting(), records.partials_of_step(number).waiting()].concat();
    let mut groups = BTreeMap::<Option<&String>, Vec<u32>>::new();
    for position in state.in_input_order(&waiting) {
        groups.entry(records.get(position).and_then(|record| record.group.as_ref())).or_default().push(position);
    }
    let mut subtasks = vec![];
    for (group, positions) in groups {
        // A `reduce` shows its records as bare lines.
        let lines = sized(state, &positions).into_iter().map(|(position, bytes)| (position, bytes - LABEL_BYTES));
        let mut batches = step.capacity.batches(lines);
        // Each level must have fewer answers than the last, however long they are.
        if records.is_partial(positions[0]) && batches.len() == positions.len() {
            batches = positions.chunks(2).map(Vec::from).collect();
        }
        let name = group.map_or(step.name.clone(), |group| format!("{}/{}", step.name, text::line(group, 200)));
        let is_whole = batches.len() == 1;
        for files in batches {
            let (id, plan_step) = match is_whole {
                true => (name.clone(), JobStep::single(number)),
                false => (format!("{name}#{}", next_position + subtasks.len() + 1), JobStep::batched(number)),
            };
            subtasks.push(Subtask { id, step: plan_step, files, group: group.cloned(), ..Subtask::default() });
        }
    }
    subtasks
}

#[cfg(test)]
mod tests {
    use muster_types::{
        result::AttemptResult,
        wire::{Outcome, Request, Restart},
    };
    use serde_json::json;

    use super::*;
    use crate::{
        report,
        scenario::{Scenario, partly, records, start_with_rows},
    };

    fn pipeline(rows: usize) -> Scenario {
        let steps = json!([
            {"name": "extract", "each": {"rows": "t.csv", "instruction": "{n}"}},
            {"name": "judge", "each": {"instruction": "{n}"}},
            {"name": "sum", "reduce": {"instruction": "Sum", "by": "n"}},
        ]);
        Scenario::started(start_with_rows(json!({"steps": steps, "tolerate": 1, "attempts": 1}), rows))
    }

    /// Has the next attempt make `count` records of `bytes`, all of one group.
    #[track_caller]
    fn make(run: &mut Scenario, name: &str, count: usize, bytes: u32) {
        let attempt = run.expect_dispatch(name);
        run.report(
            attempt,
            Outcome::Succeeded(AttemptResult { records: records(vec![(None, 7); count], bytes), ..partly([]) }),
        );
    }

    #[test]
    fn a_record_goes_on_before_the_other_inputs_start_and_only_a_reduce_waits() {
        let mut run = pipeline(2);
        make(&mut run, "t.csv#1", 1, 10);
        make(&mut run, "judge/extract#1", 1, 10);
        make(&mut run, "t.csv#2", 0, 10);
        make(&mut run, "sum/7", 1, 10);

        assert_eq!(run.status(), RunStatus::Succeeded);
        let fates = report::Fates::all(&run, None);
        let causes: Vec<_> = run.spec().input_positions().map(|position| fates.report(position).cause).collect();
        assert_eq!(causes, [None, Some(Cause::FilteredOut)]);
    }

    #[test]
    fn a_large_group_is_reduced_as_a_tree_however_long_its_answers_are() {
        let mut run = pipeline(1);
        make(&mut run, "t.csv#1", 1, 10);
        make(&mut run, "judge/extract#1", 5, 400_000);
        let mut sizes = vec![];
        while let Some(attempt) = run.dispatch() {
            sizes.push(run.assignment(attempt).files.len());
            run.report(
                attempt,
                Outcome::Succeeded(AttemptResult { records: records([(None, 7)], 400_000), ..partly([]) }),
            );
        }

        assert_eq!(sizes, [1, 1, 1, 1, 1, 2, 2, 1, 2, 1, 2]);
        assert_eq!(run.records().of_step(2).positions.len(), 1);
    }

    #[test]
    fn a_reduce_is_told_what_is_missing_and_goes_again_once_a_retry_has_mended_that() {
        let mut run = pipeline(2);
        make(&mut run, "t.csv#1", 1, 10);
        make(&mut run, "judge/extract#1", 1, 10);
        let failing = run.expect_dispatch("t.csv#2");
        run.fail(failing, Cause::Refused);
        let early = run.expect_dispatch("sum/7");
        assert!(run.assignment(early).reduce.unwrap().missing.contains("`t.csv#2`"));
        run.report(early, Outcome::Succeeded(AttemptResult { records: records([(None, 7)], 10), ..partly([]) }));
        assert_eq!(run.status(), RunStatus::Partial);

        run.request(Request::Retry(Restart::default()));
        let failing_again = run.expect_dispatch("t.csv#2");
        run.fail(failing_again, Cause::Refused);
        assert_eq!(run.status(), RunStatus::Partial, "nothing has changed for the reduce, so it is not paid for again");
        assert_eq!(run.records().of_step(2).positions.len(), 1);

        run.request(Request::Retry(Restart::default()));
        make(&mut run, "t.csv#2", 1, 10);
        make(&mut run, "judge/extract#2", 1, 10);
        let again = run.expect_dispatch("sum/7");
        assert_eq!(run.assignment(again).files.len(), 2);
        assert_eq!(run.assignment(again).reduce.unwrap().missing, "");
        assert_eq!(run.records().of_step(2).positions.len(), 0);
    }
}
