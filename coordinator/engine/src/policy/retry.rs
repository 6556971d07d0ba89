//! What a failed or lost attempt leads to: a repair, a retry, the fallback model, a pause, or the end of its subtask.

use std::time::Duration;

use muster_types::{
    blob::Blob,
    failure::{Cause, Failure},
    ids::{AttemptId, NodeId},
    model::Role,
    result::Redirect,
    retry::nth_delay,
    time,
    time::Millis,
};

use super::{Decisions, FollowUp, Moment, batches, cascade, condense, dispatch, replanning, stop, supervisor, teams};
use crate::{
    decision::{AttemptEnd, Decision, GraphChange, NextAttempt},
    state::{Node, NodeKind, RunState},
};

/// Lost attempts after which a subtask is suspected of killing its workers. One that took nothing else with it counts twice.
const SUSPICION: u32 = 3;

/// The wait after a failure that may pass with time doubles from the first of these to the second.
const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(30);

/// `jitter` is from 0 to 1.
fn delay_after(failures: usize, jitter: f64) -> Millis {
    (nth_delay(FIRST_DELAY, LONGEST_DELAY, failures as u32).as_millis() as f64 * (0.5 + jitter)) as Millis
}

/// What a failure calls for.
#[derive(PartialEq)]
enum Response {
    /// Only a person can mend it, and it would befall every subtask.
    Pause,
    /// The same request would fail the same way.
    GiveUp,
    /// It may pass with time.
    Wait,
    /// The next attempt is told what was wrong.
    Correct,
}

fn response(cause: Cause) -> Response {
    match cause {
        _ if cause.needs_an_operator() => Response::Pause,
        Cause::BadRequest | Cause::ContextOverflow | Cause::CostCeiling | Cause::MaxIterations | Cause::Conflict => {
            Response::GiveUp
        }
        Cause::ProviderError
        | Cause::RateLimit
        | Cause::Timeout
        | Cause::CommandFailed
        | Cause::SetupFailed
        | Cause::AgentFailed
        | Cause::ToolError
        | Cause::WorkerError => Response::Wait,
        _ => Response::Correct,
    }
}

/// Whether the model gave no usable answer, as opposed to one that was judged and found wanting.
fn blames_the_model(cause: Cause) -> bool {
    use Cause::*;
    matches!(
        cause,
        ProviderError
            | RateLimit
            | Timeout
            | BadRequest
            | ContextOverflow
            | Truncated
            | Refused
            | BadOutput
            | InvalidPlan
    )
}

pub(super) fn after_failure(
    state: &RunState,
    attempt: AttemptId,
    failure: Failure,
    feedback: Option<Blob>,
    moment: Moment,
) -> Decisions {
    if response(failure.cause) == Response::Pause {
        return suspend(attempt, moment.now).then_all(stop::pause(state, failure.into()));
    }
    let node = state[attempt].node;
    // The attempt only tried an earlier run's result, and the work itself is for samples or a team.
    let roles = dispatch::first_children(state, node);
    if state.kept(node).is_some() && !roles.is_empty() && response(failure.cause) == Response::Correct {
        return suspend(attempt, moment.now).then(GraphChange::Children { node, roles });
    }
    let is_cheap = cascade::is_cheap(state, node);
    // The job's model mends a cheap one's answer better than that one would, so only a passing fault is waited out.
    let is_worth_it = |(next, _): &(NextAttempt, Millis)| {
        !is_cheap || *next == NextAttempt::Retry && response(failure.cause) == Response::Wait
    };
    let retry = next_attempt(state, node, &failure, moment).filter(|_| state.is_wanted(node)).filter(is_worth_it);
    let (next, retry_at) = retry.unwrap_or((NextAttempt::Retry, 0));
    let ending = AttemptEnd::Failed { failure: failure.clone() };
    let closed = Decisions::of(Decision::Closed { attempt, ending, feedback, at: moment.now, retry_at, next });
    match retry {
        None if is_cheap => closed.then(Decision::Escalated { node }),
        None => closed.then(FollowUp::GiveUp { node, failure: final_failure(&state[node], failure) }),
        Some(_) if replanning::can_mend(state, node, &failure) => closed.then(Decision::HeldForRound { node }),
        Some((next, _)) if is_worth_halving(next, failure.cause) => {
            closed.then_all(batches::halve(state, node, failure.cause).unwrap_or_default())
        }
        Some(_) => closed,
    }
}

/// Whether one input of a batch is likelier at fault than the moment or the shape of the answer.
fn is_worth_halving(next: NextAttempt, cause: Cause) -> bool {
    match next {
        NextAttempt::Retry => response(cause) == Response::Correct,
        NextAttempt::Fallback | NextAttempt::LastTry => true,
        NextAttempt::Repair | NextAttempt::Isolate | NextAttempt::Condense => false,
    }
}

/// `node` has taken an input that failed within its batch, which counts as its own attempt.
pub(super) fn after_input_failed(
    state: &RunState,
    node: NodeId,
    failure: Failure,
    feedback: Option<Blob>,
    moment: Moment,
) -> Decisions {
    match next_attempt(state, node, &failure, moment) {
        _ if state.has_ended() => Decisions::none(),
        None => Decisions::of(FollowUp::GiveUp { node, failure }),
        Some((next, _)) => {
            let counts = next.uses_an_attempt();
            Decisions::of(Decision::SentBack { node, failure, feedback, counts, redirect: Redirect::default() })
        }
    }
}

fn final_failure(node: &Node, last: Failure) -> Failure {
    if !node.tries.last_try {
        return last;
    }
    let count = node.tries.errors.len() + 1;
    let Failure { cause, reason, .. } = last;
    Failure::new(
        Cause::CircuitBreaker,
        format!("it failed {count} times, the last after a cooldown, with {cause}: {reason}"),
    )
}

/// How and when the node goes again, if it does.
fn next_attempt(state: &RunState, id: NodeId, failure: &Failure, moment: Moment) -> Option<(NextAttempt, Millis)> {
    let Moment { now, jitter } = moment;
    let node = &state[id];
    let response = response(failure.cause);
    // The supervisor's calls are counted, so an answer of its that is no use is not asked for again.
    if state.supervisors().contains(&id) && response != Response::Wait || teams::has_lost_race(state, id) {
        return None;
    } else if replanning::can_mend(state, id, failure) {
        return Some((NextAttempt::Retry, now));
    } else if failure.cause == Cause::ContextOverflow && condense::can_shrink_inputs(state, id) {
        return Some((NextAttempt::Condense, now));
    }

    let spec = state.spec();
    let failures = node.tries.errors.len() + 1;
    let is_misshapen = failure.cause == Cause::BadOutput && node.role().is_some();
    let is_out_of_tries =
        failures >= spec.job.attempts as usize || node.tries.last_try || is_futile(state, id, failure);
    let has_fallback =
        node.role().is_some_and(|role| role != Role::Fallback) && spec.models.contains_key(&Role::Fallback);
    Some(if is_misshapen && !node.tries.repaired {
        (NextAttempt::Repair, now)
    } else if has_fallback && (is_misshapen || is_out_of_tries && blames_the_model(failure.cause)) {
        (NextAttempt::Fallback, now)
    } else if is_out_of_tries {
        return None;
    } else if spec.breaker.trips(failures, node.tries.errors.iter().copied(), failure.signature()) {
        (NextAttempt::LastTry, spec.breaker.cools_at(now))
    } else if response == Response::Wait {
        (NextAttempt::Retry, now + delay_after(failures, jitter))
    } else {
        (NextAttempt::Retry, now)
    })
}

/// Whether another attempt like the last could not help, however many are left.
fn is_futile(state: &RunState, id: NodeId, failure: &Failure) -> bool {
    let node = &state[id];
    // With no model, the results that it is given would be the same, and so would its verdict.
    let is_mechanical =
        matches!(node.kind, NodeKind::Check | NodeKind::Join | NodeKind::Merge) && node.role().is_none();
    failure.is_permanent
        || response(failure.cause) == Response::GiveUp
        || response(failure.cause) == Response::Correct && is_mechanical
        || failure.cause == Cause::NeedsReplan && supervisor::can_supervise(state, id, failure.cause)
}

/// A subtask that kills its worker takes its neighbours with it. Suspects go one at a time, so only it fails.
pub fn after_loss(state: &RunState, attempt: AttemptId, alone: bool, at: Millis) -> Decisions {
    if !state.live().contains(&attempt) {
        return Decisions::none();
    }
    let node = state[attempt].node;
    let tries = &state[node].tries;
    let lost = tries.lost + 1;
    // A batch is paid for, so it is never given up.
    let is_suspect =
        lost + tries.lost_alone + u32::from(alone) >= SUSPICION && state[node].kind != NodeKind::ProviderBatch;
    let next = if is_suspect { NextAttempt::Isolate } else { NextAttempt::Retry };
    let ending = AttemptEnd::Lost { alone };
    let closed = Decisions::of(Decision::Closed { attempt, ending, feedback: None, at, retry_at: 0, next });
    if !tries.isolated {
        return closed;
    }
    let reason = format!("{lost} workers stopped answering while they held it; check their logs and their memory");
    closed.then(FollowUp::GiveUp { node, failure: Failure::new(Cause::WorkerLost, reason) })
}

pub(super) fn suspend(attempt: AttemptId, at: Millis) -> Decisions {
    Decisions::of(Decision::closed(attempt, AttemptEnd::Suspended {}, at, 0))
}

/// For a run that has just been loaded. A backoff that starts in the future would last as long as the clock was ahead.
pub fn drop_backoffs_from_the_future(state: &RunState, now: Millis) -> Decisions {
    let starts_later = |&node: &NodeId| {
        state[node].attempts.last().and_then(|&last| state[last].ended_at).is_some_and(|at| at > now + time::SKEW)
    };
    let nodes: Vec<NodeId> = state.ready().flat_map(|(_, queue)| queue.backing_off(now)).filter(starts_later).collect();
    if nodes.is_empty() { Decisions::none() } else { Decisions::of(Decision::BackoffsDropped { nodes }) }
}

#[cfg(test)]
mod tests {
    use muster_types::{
        status::RunStatus,
        wire::{Outcome, Request, Restart},
    };
    use serde_json::json;

    use super::*;
    use crate::scenario::*;

    #[test]
    fn a_transient_failure_backs_off_and_does_not_erase_what_a_check_said() {
        let mut run = Scenario::planned([subtask("a")], json!({}));
        let first = run.expect_dispatch("a");
        let feedback = Some(Blob::Inline("line 7".into()));
        run.report(
            first,
            Outcome::Failed { failure: Failure::new(Cause::CheckFailed, "no"), feedback: feedback.clone() },
        );
        let second = run.expect_dispatch("a");
        run.fail(second, Cause::ProviderError);
        assert_eq!((run.dispatch(), run.wait_for_backoff()), (None, Some(1000)));

        let third = run.expect_dispatch("a");
        assert_eq!(run.assignment(third).feedback, feedback);
    }

    #[test]
    fn a_subtask_that_kills_every_worker_fails_for_good() {
        let mut run = Scenario::planned([subtask("a")], json!({}));
        while let Some(attempt) = run.dispatch() {
            run.lose(attempt);
        }
        assert_eq!((run.status(), run.subtask_report(0).cause), (RunStatus::Failed, Some(Cause::WorkerLost)));
    }

    #[test]
    fn backoff_doubles_then_the_breaker_allows_one_try_after_its_cooldown_and_never_adds_to_attempts() {
        for (attempts, waits, cause) in [
            (10, vec![500, 1000, 30_000], Cause::CircuitBreaker),
            (4, vec![500, 1000, 30_000], Cause::CircuitBreaker),
            (3, vec![500, 1000], Cause::ProviderError),
        ] {
            let mut run = Scenario::planned([subtask("a")], json!({"attempts": attempts}));
            let mut waited = vec![];
            while let Some(attempt) = run.dispatch() {
                run.fail(attempt, Cause::ProviderError);
                waited.extend(run.wait_for_backoff());
            }
            let report = run.subtask_report(0);
            assert_eq!((report.attempts as usize, waited, report.cause), (waits.len() + 1, waits, Some(cause)));
        }
    }

    #[test]
    fn a_bad_shape_gets_one_repair_and_then_the_fallback_model_and_neither_uses_an_attempt() {
        let mut run = Scenario::planned([subtask("a")], json!({"attempts": 1, "models": {"fallback": "local/spare"}}));
        let mut models = vec![];
        while let Some(attempt) = run.dispatch() {
            models.push(run.attempt_model(attempt).unwrap().name.to_string());
            run.fail(attempt, Cause::BadOutput);
        }
        assert_eq!(models, ["local/m", "local/m", "local/spare"]);
        assert_eq!((run.subtask_report(0).attempts, run.subtask_report(0).degraded), (1, false));

        run.request(Request::Retry(Restart::default()));
        let again = run.expect_dispatch("a");
        assert_eq!(run.attempt_model(again).unwrap().name.name(), "m");
    }

    #[test]
    fn a_backoff_that_a_clock_an_hour_ahead_has_timed_is_dropped_and_no_other() {
        let mut run = Scenario::planned([subtask("a")], json!({}));
        run.moment.now = 3_600_000;
        let attempt = run.expect_dispatch("a");
        run.fail(attempt, Cause::ProviderError);
        assert_eq!(drop_backoffs_from_the_future(&run, run.moment.now), Decisions::none());

        run.moment.now = 1000;
        assert_eq!(run.dispatch(), None);
        run.decide(|state| drop_backoffs_from_the_future(state, 1000));
        run.expect_dispatch("a");
    }
}
