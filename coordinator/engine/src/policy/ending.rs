//! How a run ends: early, when it is doomed, or through the stages that follow its subtasks.

use muster_types::{
    failure::{Cause, Failure},
    ids::NodeId,
    spec::{Merge, tolerated},
    status::{Counts, RunStatus, Status},
    time::Millis,
};

use super::{Decisions, FollowUp, children, join, replanning, review, stop};
use crate::{
    decision::{Decision, GraphChange},
    state::{NodeKind, RunState},
    wording,
};

pub(super) fn advance(state: &RunState) -> Decisions {
    if state.has_ended() || state.plan().is_none() {
        return Decisions::none();
    }
    Decisions::from_iter([
        FollowUp::ReleaseSupervisor,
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
    } else if counts.finished() < counts.total {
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
    if succeeded == total {
        return stop::end(RunStatus::Succeeded, None, now);
    }
    let reason = format!("{} of {total} subtasks failed or were skipped; {}", total - succeeded, first_failure(state));
    stop::end(RunStatus::Partial, Some(Failure::new(Cause::SubtasksFailed, reason)), now)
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

fn doom(state: &RunState) -> Option<Failure> {
    let Counts { total, failed, skipped, .. } = state.graph().counts();
    let tolerated = tolerated(state.tolerate(), total);
    let mut missing = failed + skipped;
    if missing > tolerated {
        missing -= state.graph().subtasks().filter(|&node| state[node].was_finished_early()).count();
    }
    if state.has_ended() || state.closing().have_started() || missing == 0 {
        return None;
    }
    if let Some(node) = missing_required_subtask(state) {
        return Some(Failure::new(
            Cause::RequiredFailed,
            format!("the required subtask {}", wording::outcome(state, node)),
        ));
    }
    let allowed = match missing {
        _ if missing > tolerated => format!(", and `tolerate` allows {tolerated}"),
        _ if missing == total => String::new(),
        _ => return None,
    };
    let reason = format!("{missing} of {total} subtasks failed or were skipped{allowed}; {}", first_failure(state));
    Some(Failure::new(Cause::TooManyFailures, reason))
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

    #[test]
    fn the_merge_comes_first_then_the_check_then_the_citations() {
        let mut run = Scenario::planned([subtask("a")], json!({"merge": "vote", "check": "grep x", "citations": true}));
        for node in ["a", "@merge", "@check", "@citations"] {
            run.complete(node, "x");
        }
        assert_eq!(run.status(), RunStatus::Succeeded);
    }
}
