//! Answering users: cancel, resume, retry and finish.

use muster_types::{
    failure::{Cause, Failure},
    ids::{NodeId, UserName},
    status::RunStatus,
    time::{Millis, timestamp},
    users::{ActionKind, UserAction},
    wire::{Request, Restart},
};

use super::{Decisions, FollowUp, review, stop, teams};
use crate::{
    decision::{Decision, Pause},
    state::{Phase, RunState},
};

/// Why a run cannot end with the results that it has.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CannotFinish {
    #[error("no subtask has a result yet")]
    NoResult,
    #[error("the required subtask `{0}` has no result yet")]
    LacksRequired(String),
}

pub fn answer(state: &RunState, request: Request, now: Millis) -> Decisions {
    let status = state.status();
    let is_stopped = matches!(status, RunStatus::Paused | RunStatus::Cancelled);
    match request {
        Request::Cancel {} if !state.has_ended() => {
            stop::end(RunStatus::Cancelled, Some(Failure::new(Cause::Cancelled, "a user cancelled the run")), now)
        }
        Request::Abandon { pool } if state.is_active() && pool.as_ref().is_none_or(|pool| pool == state.pool()) => {
            abandon(state)
        }
        Request::Resume(restart) if is_stopped && restart.finish => finish(state, restart, now),
        Request::Resume(restart) if is_stopped => resume(state, restart, false, now),
        Request::Resume(Restart { budget, .. }) if status == RunStatus::Running && !budget.is_unlimited() => {
            resume(state, Restart { budget, ..Restart::default() }, false, now)
        }
        Request::Retry(restart) if !matches!(status, RunStatus::Running | RunStatus::Succeeded) => {
            resume(state, restart, true, now)
        }
        Request::Review { item, attempt, choice } => review::settle(state, &item, attempt, choice),
        // An approval comes as an event of its own, with its plan loaded.
        Request::Approve { .. } => Decisions::none(),
        Request::Cancel {} | Request::Abandon { .. } | Request::Resume(_) | Request::Retry(_) => Decisions::none(),
    }
}

/// The record of who made a request, if that is known.
pub fn action(request: &Request, user: Option<UserName>, now: Millis) -> Option<UserAction> {
    let (action, budget) = match request {
        Request::Abandon { .. } => return None,
        Request::Cancel {} => (ActionKind::Cancel, None),
        Request::Resume(restart) => (ActionKind::Resume, Some(restart.budget)),
        Request::Retry(restart) => (ActionKind::Retry, Some(restart.budget)),
        Request::Approve { .. } => (ActionKind::Approve, None),
        Request::Review { .. } => (ActionKind::Review, None),
    };
    Some(UserAction { action, by: user?, at: timestamp(now), budget: budget.filter(|budget| !budget.is_unlimited()) })
}

/// A request that changes nothing is not recorded.
pub fn recording(action: Option<UserAction>, answer: Decisions) -> Decisions {
    let recorded: Decisions = action.filter(|_| !answer.0.is_empty()).map(Decision::UserActed).into_iter().collect();
    recorded.then_all(answer)
}

fn abandon(state: &RunState) -> Decisions {
    let pause = match state.phase() {
        Phase::Paused(pause) => pause.clone(),
        _ => Pause::new(Cause::Interrupted, "the command that hosted the run's worker was interrupted"),
    };
    Decisions::of(Decision::Paused { pause, abandoned: true })
}

fn resume(state: &RunState, restart: Restart, retry: bool, at: Millis) -> Decisions {
    let Restart { pool, budget, timeout, max_output_tokens, tolerate, .. } = restart;
    let resumed = Decision::Resumed {
        pool: pool.unwrap_or_else(|| state.pool().clone()),
        budget: budget.or(state.budget()),
        retry,
        forgive: state.stop_cause() == Some(Cause::CircuitBreaker),
        at,
        timeout,
        max_output_tokens,
        tolerate,
    };
    Decisions::of(resumed).then(FollowUp::PauseForApproval).then(FollowUp::CollectAllChildren)
}

/// A local run has no worker until a command resumes it.
pub(super) fn continue_after_person(state: &RunState, now: Millis) -> Decisions {
    if state.pool().is_private() {
        let pause = Pause::new(Cause::Reviewed, "a person has answered, and the run can go on");
        Decisions::of(Decision::Paused { pause, abandoned: false })
    } else {
        resume(state, Restart::default(), false, now)
    }
}

pub fn check_can_finish(state: &RunState) -> Result<(), CannotFinish> {
    let has_result = |node: NodeId| state[node].result.is_some() || teams::best_so_far(state, node).is_some();
    if !state.graph().subtasks().any(has_result) {
        return Err(CannotFinish::NoResult);
    }
    match state.graph().subtasks().find(|&node| !has_result(node) && state.is_required(node)) {
        Some(node) => Err(CannotFinish::LacksRequired(state.name(node))),
        None => Ok(()),
    }
}

/// Merges the results that there are, and starts no more subtasks.
fn finish(state: &RunState, restart: Restart, now: Millis) -> Decisions {
    let cause = state.stop_cause().filter(|cause| *cause == Cause::CostCeiling).unwrap_or(Cause::Cancelled);
    let finishing =
        resume(state, restart, false, now).then(FollowUp::TakeBestSoFar).then(FollowUp::SkipUnstarted(cause));
    finishing.only_if(check_can_finish(state).is_ok())
}

pub(super) fn skip_unstarted(state: &RunState, cause: Cause) -> Decisions {
    let failure = Failure::new(cause, "a user finished the run without it");
    Decisions::of(Decision::SkippedUnstarted { failure }).only_if(!state.closing().have_started())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::scenario::*;

    #[test]
    fn finishing_early_needs_a_result_and_what_it_skips_does_not_count_against_tolerate() {
        let mut run = Scenario::planned([subtask("a"), subtask("b")], json!({"tolerate": 0, "merge": "synthesize"}));
        assert_eq!(check_can_finish(&run), Err(CannotFinish::NoResult));
        run.complete("a", "done");
        run.request(Request::Cancel {});

        run.request(Request::Resume(Restart { finish: true, ..Restart::default() }));
        run.complete("@synthesis", "what there is");
        assert_eq!(run.status(), RunStatus::Partial);
    }

    #[test]
    fn a_retry_runs_only_what_has_no_result() {
        let mut run = Scenario::planned([subtask("a"), subtask("b")], json!({}));
        run.complete("a", "done");
        let b = run.expect_dispatch("b");
        run.fail(b, Cause::BadRequest);

        run.request(Request::Retry(Restart::default()));
        run.complete("b", "done");
        assert_eq!(run.status(), RunStatus::Succeeded);
    }
}
