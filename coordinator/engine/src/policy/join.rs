//! How a code job ends: its patches are joined and checked, a patch at fault is made again, and a tree whose failure
//! is no one patch's is repaired. Only a join that passed the check makes a branch.

use muster_types::{failure::Cause, ids::NodeId, model::Role, status::Status, time::Millis, wire::PatchRejection};

use super::{Decisions, FollowUp, stop};
use crate::{
    decision::{Decision, GraphChange},
    state::{ClosingNodes, RunState},
    wording,
};

/// Each resolution can meet a patch that has itself been made again since.
const MOST_CONFLICTS: u32 = 5;

/// For a run whose subtasks have all ended, and whose join has not passed.
pub(super) fn advance(state: &RunState, now: Millis) -> Decisions {
    let ClosingNodes { join, repair, .. } = *state.closing();
    let Some(last) = join.or(repair) else { return Decisions::of(GraphChange::Join {}) };
    let is_repairable = repair.is_none()
        && state.spec().models.contains_key(&Role::Worker)
        && state[last].cause() == Some(Cause::CheckFailed);
    match state[last].status {
        Status::Succeeded => Decisions::of(GraphChange::Join {}),
        Status::Failed if is_repairable => {
            Decisions::of(GraphChange::Repair { feedback: wording::feedback(state, last) })
        }
        Status::Failed => stop::fail_run_for(state, last, now),
        _ => Decisions::none(),
    }
}

/// Has a patch made again, because it conflicts with another or fails the job's check.
pub(super) fn reject_patch(state: &RunState, rejection: PatchRejection) -> Decisions {
    let PatchRejection { node, commit, failure, rivals, feedback, evidence } = rejection;
    let is_accepted = |&node: &NodeId| {
        state.graph().contains(node) && state[node].is_subtask() && state[node].status == Status::Succeeded
    };
    // A rival that is being made again may no longer conflict, and the next join will tell.
    if state.has_ended() || !is_accepted(&node) || !rivals.iter().all(is_accepted) {
        return Decisions::none();
    }
    if state[node].patch().is_none_or(|patch| patch.commit != commit) {
        return Decisions::none();
    }
    let is_conflict = failure.cause == Cause::Conflict;
    let resolver = is_conflict && state.spec().models.contains_key(&Role::Worker);
    let is_out_of_tries = if is_conflict {
        state[node].rework.as_ref().is_some_and(|rework| rework.conflicts >= MOST_CONFLICTS)
    } else {
        state[node].tries.errors.len() + 1 >= state.job().attempts as usize
    };
    let rejected = Decision::PatchRejected { node, failure: failure.clone(), feedback, rivals, resolver, evidence };
    Decisions::of(rejected).then_all(Decisions::of(FollowUp::GiveUp { node, failure }).only_if(is_out_of_tries))
}

#[cfg(test)]
mod tests {
    use muster_types::{failure::Failure, status::RunStatus, wire::Outcome};
    use serde_json::json;

    use super::*;
    use crate::scenario::*;

    fn ready_to_join() -> Scenario {
        let mut run = Scenario::planned([subtask("a"), subtask("b")], json!({"repo": ".", "check": "make test"}));
        for id in ["a", "b"] {
            let attempt = run.expect_dispatch(id);
            run.finish_with_patch(attempt, id);
        }
        run
    }

    fn conflict(run: &Scenario, commit: &str) -> PatchRejection {
        let failure = Failure::new(Cause::Conflict, "both change x");
        PatchRejection {
            node: run.node("b"),
            commit: commit.into(),
            failure,
            rivals: vec![run.node("a")],
            feedback: None,
            evidence: None,
        }
    }

    #[test]
    fn a_conflicting_patch_is_made_again_on_top_of_its_rival() {
        let mut run = ready_to_join();
        let join = run.expect_dispatch("@join");
        run.report(join, Outcome::Blamed { rejections: vec![conflict(&run, "b")] });

        let again = run.expect_dispatch("b");
        assert_eq!(run.assignment(again).code.unwrap().patches[0].subtask, "a");
    }

    #[test]
    fn a_patch_at_fault_is_made_again_among_all_the_others() {
        let mut run = ready_to_join();
        let join = run.expect_dispatch("@join");
        let failure = Failure::new(Cause::CheckFailed, "a is wrong");
        let rejection = PatchRejection {
            node: run.node("a"),
            failure,
            rivals: vec![],
            evidence: Some(vec![7]),
            ..conflict(&run, "a")
        };
        run.report(join, Outcome::Blamed { rejections: vec![rejection] });

        let again = run.expect_dispatch("a");
        let code = run.assignment(again).code.unwrap();
        assert_eq!((code.later_patches[0].subtask.as_str(), code.evidence), ("b", Some(vec![7])));
    }

    #[test]
    fn a_rejection_of_a_patch_that_has_been_replaced_is_ignored() {
        let run = ready_to_join();
        assert_eq!(reject_patch(&run, conflict(&run, "an older commit")), Decisions::none());
    }

    #[test]
    fn a_join_that_fails_the_check_is_repaired_once() {
        let mut run = ready_to_join();
        let join = run.expect_dispatch("@join");
        run.fail(join, Cause::CheckFailed);
        run.complete("@repair", "mended");

        let join = run.expect_dispatch("@join");
        run.fail(join, Cause::CheckFailed);
        assert_eq!((run.status(), run.stop_cause()), (RunStatus::Failed, Some(Cause::CheckFailed)));
    }
}
