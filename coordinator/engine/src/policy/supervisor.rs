//! A supervisor looks at a subtask that is about to fail, and may reword, reassign or split it.

use muster_types::{
    failure::{Cause, Failure},
    ids::NodeId,
    result::Verdict,
    text,
};

use super::{Decisions, FollowUp};
use crate::{
    decision::{ChildRole, Decision, GraphChange},
    state::RunState,
    wording,
};

pub(super) fn can_supervise(state: &RunState, node: NodeId, cause: Cause) -> bool {
    let max_calls = state.job().supervisor.as_ref().map_or(0, |supervisor| supervisor.max_calls as usize);
    // A subtask's own budget is as spent for any other wording.
    state.supervisors().len() < max_calls
        && state[node].is_subtask()
        && !state.is_command(node)
        && cause != Cause::CostCeiling
}

pub(super) fn supervise_or_fail(state: &RunState, node: NodeId, failure: Failure) -> Decisions {
    if can_supervise(state, node, failure.cause) {
        Decisions::of(GraphChange::Children { node, roles: vec![ChildRole::Supervisor { failure }] })
    } else {
        Decisions::of(FollowUp::Fail { node, failure })
    }
}

/// Supervisors go one at a time, since each may revise the plan.
pub(super) fn release_next(state: &RunState) -> Decisions {
    let pending = || state.supervisors().iter().copied().filter(|&node| !state[node].has_ended());
    match pending().next() {
        Some(node) if pending().all(|node| state[node].hold().is_some()) => Decisions::of(Decision::Released { node }),
        _ => Decisions::none(),
    }
}

pub(super) fn after_verdict(state: &RunState, node: NodeId, supervisor: NodeId, failure: &Failure) -> Decisions {
    let answer = state[supervisor].result.as_ref();
    if let Some(Verdict::Redirected(redirect)) = answer.and_then(|answer| answer.verdict.as_deref().cloned()) {
        let feedback = wording::feedback(state, node);
        return Decisions::of(Decision::SentBack { node, failure: failure.clone(), feedback, counts: false, redirect });
    }
    let remark = answer.map(|answer| format!("; the supervisor left it: {}", text::line(&answer.summary, 200)));
    let failure = Failure::new(failure.cause, format!("{}{}", failure.reason, remark.unwrap_or_default()));
    Decisions::of(Decision::Released { node }).then(FollowUp::Fail { node, failure })
}

#[cfg(test)]
mod tests {
    use muster_types::result::Redirect;
    use serde_json::json;

    use super::*;
    use crate::scenario::*;

    #[test]
    fn supervisors_go_one_at_a_time_and_a_reworded_subtask_has_its_attempts_anew() {
        let mut run = Scenario::planned([subtask("a"), subtask("b")], json!({"supervisor": true, "attempts": 1}));
        for attempt in [run.expect_dispatch("a"), run.expect_dispatch("b")] {
            run.fail(attempt, Cause::CheckFailed);
        }
        let supervisor = run.expect_dispatch("a@supervisor-1");
        assert_eq!(run.dispatch(), None);

        let redirect = Redirect { instruction: Some("Try it this way".into()), ..Redirect::default() };
        run.report(supervisor, verdict("", Verdict::Redirected(redirect)));
        run.expect_dispatch("b@supervisor-1");
        let again = run.expect_dispatch("a");
        assert_eq!(run.assignment(again).step.action.text(), "Try it this way");
    }
}
