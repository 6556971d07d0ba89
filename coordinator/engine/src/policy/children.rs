//! What a node does once its children have ended. Subagents and samples are settled here, and the other roles by
//! policies of their own.

use muster_types::{
    failure::{Cause, Failure},
    ids::NodeId,
    status::Status,
};

use super::{Decisions, FollowUp, critic, supervisor, teams};
use crate::{
    decision::{ChildRole, Decision},
    state::{Hold, RunState},
    wording,
};

/// For a node that is about to succeed or fail.
pub(super) fn tell_parent(state: &RunState, node: NodeId) -> Decisions {
    state[node].parent.map(|parent| FollowUp::ChildEnded { parent }).into_iter().collect()
}

/// For a run that has resumed, in which children may have ended while nothing could follow.
pub(super) fn collect_all(state: &RunState) -> Decisions {
    let parents = state.graph().all().filter(|&node| state[node].hold() == Some(Hold::Children));
    parents.map(|parent| FollowUp::ChildEnded { parent }).collect()
}

/// Acts on what the children of `id` have come to, if that is enough to act on.
pub(super) fn collect(state: &RunState, id: NodeId) -> Decisions {
    let node = &state[id];
    if state.has_ended() || node.status != Status::Waiting || node.hold() != Some(Hold::Children) {
        return Decisions::none();
    }
    let children = node.current_children();
    let missing: Vec<NodeId> = children.iter().copied().filter(|&child| state[child].lacks_result()).collect();
    let have_all_ended = children.iter().all(|&child| state[child].has_ended());
    match children.first().and_then(|&first| state[first].child_role()) {
        Some(ChildRole::Subagent(task)) if count_units(state, &missing) > task.spare as usize => {
            fail_for_subagents(state, id)
        }
        Some(ChildRole::TeamMember { .. }) => teams::after_member(state, id),
        _ if !have_all_ended => Decisions::none(),
        Some(ChildRole::Judge { among }) => teams::after_judge(state, id, children[0], among),
        Some(ChildRole::Critic {}) => critic::after_verdict(state, id, children[0]),
        Some(ChildRole::Supervisor { failure }) => supervisor::after_verdict(state, id, children[0], failure),
        Some(ChildRole::Sample {}) if missing.len() == children.len() => {
            let cause = state[missing[0]].cause().unwrap_or(Cause::TooManyFailures);
            let reason = format!("no sample has a result; {}", wording::outcome(state, missing[0]));
            Decisions::of(FollowUp::GiveUp { node: id, failure: Failure::new(cause, reason) })
        }
        _ => Decisions::of(Decision::Released { node: id }),
    }
}

/// Fails `parent` for what its subagents lost. No more of them start, but those at work are paid for already, and a
/// retry will want their answers, so they finish first.
fn fail_for_subagents(state: &RunState, parent: NodeId) -> Decisions {
    let subagents = state[parent].current_children();
    let with_status = |status: Status| subagents.iter().copied().filter(move |&node| state[node].status == status);
    let failure = Failure::new(Cause::Aborted, "too many others had failed for it to start");
    let unstarted: Decisions =
        with_status(Status::Waiting).map(|node| Decision::GaveUp { node, failure: failure.clone() }).collect();
    if with_status(Status::Running).next().is_some() {
        return unstarted;
    }
    let has_failed = |&node: &NodeId| state[node].lacks_result() && state[node].cause() != Some(Cause::Aborted);
    let failed: Vec<NodeId> = subagents.iter().copied().filter(has_failed).collect();
    let first = *failed.first().unwrap_or(&subagents[0]);
    let reason = format!(
        "its subagents lost {} of {} units, which is more than `tolerate` allows; {}",
        count_units(state, &failed),
        count_units(state, subagents),
        wording::outcome(state, first)
    );
    let cause = state[first].cause().filter(|cause| *cause == Cause::CostCeiling).unwrap_or(Cause::TooManyFailures);
    unstarted.then(FollowUp::GiveUp { node: parent, failure: Failure::new(cause, reason) })
}

fn count_units(state: &RunState, subagents: &[NodeId]) -> usize {
    let units = |&node: &NodeId| match state[node].child_role() {
        Some(ChildRole::Subagent(task)) => task.units.len().max(1),
        _ => 0,
    };
    subagents.iter().map(units).sum()
}

#[cfg(test)]
mod tests {
    use muster_types::status::RunStatus;
    use serde_json::json;

    use super::*;
    use crate::scenario::*;

    fn delegating(spare: u32) -> Scenario {
        let mut run = Scenario::planned([with("parent", json!({"tools": "delegate"}))], json!({"attempts": 1}));
        let parent = run.expect_dispatch("parent");
        run.report(parent, delegation(3, spare));
        run
    }

    #[test]
    fn a_parent_goes_on_with_what_its_subagents_found_and_what_they_lost() {
        let mut run = delegating(1);
        let first = run.expect_dispatch("parent@subagent-1");
        run.fail(first, Cause::BadRequest);
        run.complete("parent@subagent-2", "two");
        run.complete("parent@subagent-3", "three");

        let parent = run.expect_dispatch("parent");
        let found: Vec<bool> = run.assignment(parent).delegation_results.iter().map(|it| it.result.is_ok()).collect();
        assert_eq!(found, [false, true, true]);
    }

    #[test]
    fn once_too_many_have_failed_no_more_start_and_those_at_work_finish() {
        let mut run = delegating(0);
        let first = run.expect_dispatch("parent@subagent-1");
        let second = run.expect_dispatch("parent@subagent-2");
        run.fail(first, Cause::BadRequest);
        assert_eq!((run.dispatch(), run.status()), (None, RunStatus::Running));

        run.finish(second, "paid for");
        assert_eq!(run.subtask_report(0).cause, Some(Cause::TooManyFailures));
        assert!(run[run.node("parent@subagent-2")].result.is_some());
    }
}
