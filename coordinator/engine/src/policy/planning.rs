//! Getting a run its first plan: the job's own, a planner's, or one that is put together from several levels.

use std::sync::Arc;

use muster_types::{
    blob::Blob,
    failure::{Cause, Failure},
    ids::{AttemptId, NodeId},
    plan::Plan,
    result::AttemptResult,
    spec::Split,
    status::RunStatus,
    time::Millis,
};

use super::{Decisions, FollowUp, Moment, retry, stop};
use crate::{
    decision::{Decision, GraphChange, Loaded, Pause},
    state::{Levels, RunState},
};

pub fn start(state: &RunState) -> Decisions {
    match state.job().split {
        Split::Planner => Decisions::of(GraphChange::Planning {}),
        _ => adopt(GraphChange::Prepared {}),
    }
}

fn adopt(plan: GraphChange) -> Decisions {
    Decisions::of(plan).then(FollowUp::PlanAdopted)
}

pub(super) fn after_adoption(state: &RunState) -> Decisions {
    let planned = Pause::new(Cause::Planned, "the plan is ready, and none of it has been run");
    stop::pause(state, planned)
        .only_if(state.start().plan_only)
        .then(FollowUp::PauseForApproval)
        .then(FollowUp::StartPilot)
}

pub(super) fn accept(
    state: &RunState,
    attempt: AttemptId,
    result: AttemptResult,
    plan: Arc<Plan>,
    moment: Moment,
) -> Decisions {
    let node = state[attempt].node;
    let whole = state.levels().assemble(Some((node, &plan)));
    if let Some((limit, why)) = state.job().plan_limits.exceeded_by(&whole) {
        let feedback = Blob::Inline(format!("The last plan was refused: {why}.").into());
        let failure = Failure::new(Cause::InvalidPlan, format!("the plan is not valid: {why}")).past(Some(limit));
        return retry::after_failure(state, attempt, failure, Some(feedback), moment);
    }
    let is_whole = node == Levels::TOP && !plan.steps.iter().any(|step| step.split);
    let plan = Loaded { blob: result.output.blob.clone(), value: Some(plan) };
    let accepted = Decisions::of(Decision::Accepted { attempt, result, at: moment.now });
    if is_whole {
        accepted.then_all(adopt(GraphChange::Planned { plan }))
    } else if state.is_wanted(node) {
        accepted.then(GraphChange::Outlined { node, plan }).then(FollowUp::LevelPlanned)
    } else {
        accepted
    }
}

pub(super) fn assemble_if_complete(state: &RunState) -> Decisions {
    adopt(GraphChange::Assembled {}).only_if(state.levels().are_all_planned())
}

/// For a planner that has failed.
pub(super) fn fall_back_or_end(state: &RunState, planner: NodeId, failure: Failure, now: Millis) -> Decisions {
    if state.start().prepared.is_none() {
        let part = state.levels().parts_above(planner).last().map(|(_, part)| format!(" `{}`", part.id));
        let reason = format!("planning{} failed: {}", part.unwrap_or_default(), failure.reason);
        return stop::end(RunStatus::Failed, Some(Failure::new(failure.cause, reason)), now);
    }
    let skip_others =
        Decision::SkippedUnstarted { failure: Failure::new(Cause::Aborted, "another planner had failed") };
    Decisions::of(skip_others).only_if(planner != Levels::TOP).then_all(adopt(GraphChange::Prepared {}))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::scenario::*;

    #[test]
    fn a_plan_past_a_limit_goes_back_to_the_planner_before_any_of_it_runs() {
        let mut run = Scenario::new(json!({"max_waves": 1}));
        let first = run.expect_dispatch("@plan");
        run.report_plan(first, [subtask("a"), after("b", ["a"])]);
        assert_eq!(run[run.node("@plan")].cause(), Some(Cause::InvalidPlan));

        let second = run.expect_dispatch("@plan");
        run.report_plan(second, [subtask("a"), subtask("b")]);
        run.expect_dispatch("a");
    }

    #[test]
    fn a_planner_that_fails_with_no_fallback_ends_the_run() {
        let mut run = Scenario::new(json!({"attempts": 1}));
        let planner = run.expect_dispatch("@plan");
        run.fail(planner, Cause::InvalidPlan);
        assert_eq!(run.stop_reason(), Some((Cause::InvalidPlan, "planning failed: it failed")));
    }

    #[test]
    fn a_run_that_fails_before_it_has_a_plan_ends_once_its_other_planners_have_answered() {
        let mut run = Scenario::new(json!({"attempts": 1}));
        let top = run.expect_dispatch("@plan");
        let mut outline = checked_plan(run.spec(), [subtask("a"), subtask("b")]);
        outline.steps.iter_mut().for_each(|step| step.split = true);
        let (outcome, plan) = planner_result(outline, None);
        run.event(crate::run::Event::Reported(report_of(top, outcome), plan));
        let [first, second] = [(); 2].map(|()| run.dispatch().unwrap());
        run.admit(second, 100);

        run.fail(first, Cause::InvalidPlan);
        assert_eq!(run.status(), RunStatus::Running);
        run.report_plan(second, [subtask("c")]);
        assert_eq!(run.stop_cause(), Some(Cause::InvalidPlan));
    }
}
