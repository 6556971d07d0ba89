//! How a run ends: early, when it is doomed, or through the stages that follow its subtasks.

use muster_types::{
    failure::{Cause, Failure},
    ids::NodeId,
    limits::tolerated,
    spec::Merge,
    status::{Counts, RunStatus, Status},
    text,
    time::Millis,
};

use super::{Decisions, FollowUp, children, join, replanning, review, stop};
use crate::{
    decision::{Decision, Ending, GraphChange},
    state::{Node, NodeKind, RunState},
    wording,
};

pub(super) fn advance(state: &RunState) -> Decisions {
    if state.is_winding_down() {
        return Decisions::of(FollowUp::FinishWindingDown);
    } else if state.has_ended() || state.plan().is_none() {
        return Decisions::none();
    }
    Decisions::from_iter([
        FollowUp::ReleaseSupervisor,
        FollowUp::PassOn,
        FollowUp::AdvanceCascade,
        FollowUp::SendBatch,
        FollowUp::ReleaseRepeats,
        FollowUp::StartRound,
        FollowUp::NextStage,
        FollowUp::PauseForReview,
        FollowUp::PauseAfterPilot,
    ])
}

pub(super) fn next_stage(state: &RunState, now: Millis) -> Decisions {
    let counts = state.graph().counts();
    if !replanning::is_plan_final(state) {
        replanning::replan_if_round_is_over(state)
    } else if counts.finished() < counts.total || !state.provider_batches().open.is_empty() {
        Decisions::none()
    } else if state.is_code() && state.passed_join().is_none() {
        join::advance(state, now)
    } else {
        merge_and_end(state, now)
    }
}

fn merge_and_end(state: &RunState, now: Millis) -> Decisions {
    if let Some(last) = state.closing().merge_and_checks().next_back() {
        match state[last].status {
            Status::Succeeded => {}
            // A code job's result is its branch, which a failed summary does not spoil.
            Status::Failed if state.is_code() => {}
            Status::Failed => {
                return review::requeue_after_check(state, last)
                    .map_or_else(|| stop::fail_run_for(state, last, now), Decisions::of);
            }
            _ => return Decisions::none(),
        }
    }
    if let Some(change) = next_closing_node(state) {
        return Decisions::of(change);
    }
    let Counts { total, succeeded, .. } = state.graph().counts();
    let failure = if succeeded < total {
        let Missing { count, total, noun } = Missing::of(state, |node| node.lacks_result());
        let reason = format!("{count} of {total} {noun} failed or were skipped; {}", first_failure(state));
        Some(Failure::new(Cause::SubtasksFailed, reason))
    } else {
        let unreadable = wording::unreadable_inputs(state);
        let count = text::count(unreadable.len(), "input");
        unreadable.first().map(|first| Failure::new(Cause::Unreadable, format!("{count} could not be read; {first}")))
    };
    stop::end(if failure.is_some() { RunStatus::Partial } else { RunStatus::Succeeded }, failure, now)
}

/// How much of a run lacks a result. A job with `each` or `steps` counts its inputs, and any other its subtasks.
struct Missing {
    count: usize,
    total: usize,
    noun: &'static str,
}

impl Missing {
    fn of(state: &RunState, is_missing: impl Fn(&Node) -> bool) -> Self {
        let subtasks = state.graph().counts().total;
        let nodes = state.graph().subtasks().filter(|&node| is_missing(&state[node]));
        match state.input_count() {
            0 => Self { count: nodes.count(), total: subtasks, noun: "subtasks" },
            total => Self { count: state.inputs_of(nodes).len(), total, noun: "inputs" },
        }
    }
}

fn next_closing_node(state: &RunState) -> Option<GraphChange> {
    let job = state.job();
    let closing = state.closing();
    let lacks = |kind: NodeKind| closing.merge_and_checks().all(|node| state[node].kind != kind);
    // A synthesis is checked within its attempt, and a code job's tree within the join.
    let needs_check = job.check.is_some() && !state.is_code() && job.merge != Merge::Synthesize;
    match job.merge {
        Merge::Synthesize if closing.merge.is_none() => Some(GraphChange::Synthesis {}),
        Merge::Vote | Merge::Fields | Merge::Judge if closing.merge.is_none() => Some(GraphChange::Merge {}),
        _ if needs_check && lacks(NodeKind::Check) => Some(GraphChange::Check {}),
        _ if job.cites && lacks(NodeKind::Cite) => Some(GraphChange::Cite {}),
        _ => None,
    }
}

/// Fails a node for good, and asks what that means for its parent and its run.
pub(super) fn fail_node(state: &RunState, node: NodeId, failure: Failure) -> Decisions {
    let gave_up = Decisions::of(Decision::GaveUp { node, failure: failure.clone() });
    let for_run = children::tell_parent(state, node).then(FollowUp::EndIfDoomed);
    match (&state[node].kind, state[node].parent) {
        (NodeKind::Plan, _) if state.is_wanted(node) => gave_up.then(FollowUp::PlannerFailed { node, failure }),
        (NodeKind::Plan, _) => gave_up,
        (NodeKind::Condense, Some(parent)) if state.is_wanted(node) => {
            let reason = format!("its dependencies' results could not be condensed: {}", failure.reason);
            let fail_parent = FollowUp::Fail { node: parent, failure: Failure::new(failure.cause, reason) };
            Decisions::of(fail_parent).then_all(gave_up).then_all(for_run)
        }
        _ => gave_up.then_all(for_run),
    }
}

/// Ends the run as soon as no outcome of the rest could save it.
pub(super) fn end_if_doomed(state: &RunState, now: Millis) -> Decisions {
    doom(state).map(|failure| stop::end(RunStatus::Failed, Some(failure), now)).unwrap_or_default()
}

pub(super) fn finish_winding_down(state: &RunState, now: Millis) -> Decisions {
    let ending = state.ending().cloned().filter(|_| state.is_running() && !state.has_work(|_| true));
    let Some(Ending { status, failure, .. }) = ending else { return Decisions::none() };
    // More may have failed meanwhile.
    let recounted = doom(state).filter(|doom| failure.as_ref().is_some_and(|first| first.cause == doom.cause));
    stop::end_now(Ending { status, failure: recounted.or(failure), at: now })
}

fn doom(state: &RunState) -> Option<Failure> {
    let Counts { total, failed, skipped, .. } = state.graph().counts();
    if state.has_ended() || state.closing().have_started() || failed + skipped == 0 {
        return None;
    }
    if let Some(node) = missing_required_subtask(state) {
        return Some(Failure::new(
            Cause::RequiredFailed,
            format!("the required subtask {}", wording::outcome(state, node)),
        ));
    }
    let (most_missing, total) = match state.input_count() {
        0 => (failed + skipped, total),
        inputs => (state.graph().most_missing_inputs(), inputs),
    };
    let tolerated = tolerated(state.tolerate(), total);
    // This spares a large run the exact count for each failure.
    if most_missing <= tolerated && most_missing < total {
        return None;
    }
    let counts_against =
        |node: &Node| matches!(node.status, Status::Failed | Status::Skipped) && !node.was_finished_early();
    let Missing { count, total, noun } = Missing::of(state, counts_against);
    let has_hope = state.graph().counts().finished() < state.graph().counts().total || has_records_left(state);
    let allowed = match count {
        _ if count > tolerated => format!(", and `tolerate` allows {tolerated}"),
        _ if count == total && !has_hope => String::new(),
        _ => return None,
    };
    let reason = format!("{count} of {total} {noun} failed or were skipped{allowed}; {}", first_failure(state));
    Some(Failure::new(Cause::TooManyFailures, reason))
}

/// An input counts as missing once any of its records has failed, and its others may still give a result.
fn has_records_left(state: &RunState) -> bool {
    let steps = state.plan().map_or(0, |plan| plan.job_steps.len());
    (0..steps).any(|step| !state.records().of_step(step).waiting().is_empty())
}

fn missing_required_subtask(state: &RunState) -> Option<NodeId> {
    // A plan of 100,000 rows has two steps, so this spares the search below.
    state.plan()?.steps.iter().find(|step| step.required)?;
    state.graph().subtasks().find(|&node| state[node].lacks_result() && state.is_required(node))
}

fn first_failure(state: &RunState) -> String {
    let first_with = |status: Status| state.graph().subtasks().find(|&node| state[node].status == status);
    let first = first_with(Status::Failed).or_else(|| first_with(Status::Skipped));
    first.map(|node| wording::outcome(state, node)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use muster_types::{ids::AttemptId, wire::Request};
    use serde_json::json;

    use super::*;
    use crate::scenario::*;

    #[test]
    fn tolerate_is_a_share_rounded_down() {
        assert_eq!(
            [
                tolerated(0.1, 9),
                tolerated(0.1, 10),
                tolerated(0.29, 100),
                tolerated(0.57, 100),
                tolerated(0.0, 250_000)
            ],
            [0, 1, 29, 57, 0]
        );
    }

    #[test]
    fn a_required_subtask_ends_the_run_whatever_is_tolerated() {
        let mut run = Scenario::planned([with("a", json!({"required": true})), subtask("b")], json!({"tolerate": 1}));
        let a = run.expect_dispatch("a");
        run.fail(a, Cause::BadRequest);
        assert_eq!(run.stop_cause(), Some(Cause::RequiredFailed));
    }

    /// `a` has failed while `b` and `c` have calls in flight, and `d` has yet to make one.
    fn doomed_with_calls() -> (Scenario, AttemptId, AttemptId) {
        let mut run = Scenario::planned(["a", "b", "c", "d", "e"].map(subtask), json!({"attempts": 1}));
        let [a, b, c, _] = ["a", "b", "c", "d"].map(|name| run.expect_dispatch(name));
        for attempt in [b, c] {
            run.claim(attempt);
            run.admit(attempt, 100);
        }
        run.fail(a, Cause::BadRequest);
        (run, b, c)
    }

    #[test]
    fn a_doomed_run_takes_the_answers_that_it_is_paying_for_and_starts_nothing() {
        let (mut run, b, c) = doomed_with_calls();
        assert_eq!((run.status(), run.live().len(), run.dispatch()), (RunStatus::Running, 2, None));

        run.finish(b, "x");
        run.fail(c, Cause::BadRequest);
        assert_eq!(run.stop_cause(), Some(Cause::TooManyFailures));
        let Counts { succeeded, failed, skipped, .. } = run.graph().counts();
        assert_eq!((succeeded, failed, skipped), (1, 2, 2));
        let reason = crate::report::progress(&run).reason.unwrap();
        assert!(reason.starts_with("2 of 5 subtasks failed"), "{reason}");
    }

    #[test]
    fn cancelling_a_doomed_run_ends_its_wait() {
        let (mut run, ..) = doomed_with_calls();
        run.request(Request::Cancel {});
        assert_eq!((run.status(), run.stop_cause()), (RunStatus::Failed, Some(Cause::TooManyFailures)));
    }

    #[test]
    fn the_merge_comes_first_then_the_check_then_the_citations() {
        let mut run = Scenario::planned([subtask("a")], json!({"merge": "vote", "check": "grep x", "citations": true}));
        for node in ["a", "@merge", "@check", "@citations"] {
            run.complete(node, "x");
        }
        assert_eq!(run.status(), RunStatus::Succeeded);
    }
}
