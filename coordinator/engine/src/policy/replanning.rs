//! Replanning. A round is the subtasks that are ready together, and those that they make ready wait until the planner
//! has seen how it went. A job that does not ask for this has no rounds.

use muster_types::{
    failure::{Cause, Failure},
    ids::NodeId,
};

use super::Decisions;
use crate::{
    decision::{Decision, GraphChange},
    state::{Rounds, RunState},
};

/// Whether the planner's next look could mend this failure of `node`.
pub(super) fn can_mend(state: &RunState, node: NodeId, failure: &Failure) -> bool {
    failure.cause == Cause::NeedsReplan && state.rounds().left > 0 && state[node].is_subtask()
}

/// The next round starts once the planner has looked, whatever came of that.
pub(super) fn start_round(state: &RunState) -> Decisions {
    let rounds = state.rounds();
    let has_looked = rounds.replanner.is_some_and(|replanner| state[replanner].has_ended());
    Decisions::of(Decision::RoundStarted { is_last: rounds.left <= 1 }).only_if(has_looked)
}

pub(super) fn is_plan_final(state: &RunState) -> bool {
    let Rounds { left, replanner, seen } = state.rounds();
    let counts = state.graph().counts();
    let has_seen_all = counts.finished() == counts.total && counts.finished() == seen;
    replanner.is_none() && (left == 0 || has_seen_all)
}

/// For a plan that is not final: has the planner look, once the round is over.
pub(super) fn replan_if_round_is_over(state: &RunState) -> Decisions {
    let is_out_of_round = |node: NodeId| state[node].has_ended() || state[node].waits_for_round;
    let is_due = state.rounds().replanner.is_none()
        && state.graph().counts().running == 0
        && state.graph().subtasks().all(is_out_of_round);
    Decisions::of(GraphChange::Replanning {}).only_if(is_due)
}

#[cfg(test)]
mod tests {
    use muster_types::status::RunStatus;
    use serde_json::json;

    use super::*;
    use crate::scenario::*;

    #[test]
    fn the_planner_looks_between_rounds_and_one_that_fails_leaves_the_plan_as_it_was() {
        let job = json!({"replan": {"max_rounds": 1}, "attempts": 1});
        let mut run = Scenario::planned([subtask("first"), after("second", ["first"])], job);
        run.complete("first", "done");
        let replanner = run.expect_dispatch("@replan");
        assert_eq!(run.dispatch(), None);

        run.fail(replanner, Cause::InvalidPlan);
        run.complete("second", "done");
        assert_eq!(run.status(), RunStatus::Succeeded);
    }
}
