//! What a failed or lost attempt leads to: a repair, a retry, the fallback model, a pause, or the end of its subtask.

use muster_shared::{
    blob::Blob,
    ids::{AttemptId, Millis},
    job::Role,
    outcome::{Cause, Failure},
    retry,
};

use super::{Decision, Ending, Kind, Moment, NodeId, Run, decision::Then};

/// Lost attempts after which a subtask is suspected of killing its workers. One that took nothing else with it counts twice.
const SUSPICION: u32 = 3;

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

pub(super) fn is_transient(failure: &Failure) -> bool {
    matches!(failure.cause, Cause::ProviderError | Cause::Timeout | Cause::ToolError)
}

impl Run {
    pub(super) fn fail(&mut self, attempt: AttemptId, failure: Failure, feedback: Option<Blob>, moment: Moment) {
        let node = self.attempts[attempt as usize].node;
        if response(failure.cause) == Response::Pause {
            self.suspend(attempt, moment.now);
            return self.pause(failure);
        }
        let next = self.next_try(node, &failure, moment).filter(|_| self.is_wanted(node));
        let (then, retry_at) = next.unwrap_or((Then::Retry, 0));
        let ending = Ending::Failed { failure: failure.clone() };
        self.decide(Decision::Closed { attempt, ending, feedback, at: moment.now, retry_at, then });
        let tries = &self.graph[node].tries;
        if next.is_none() && tries.last_try {
            let (count, Failure { cause, reason, .. }) = (tries.errors.len(), failure);
            let reason = format!("it failed {count} times, the last after a cooldown, with {cause}: {reason}");
            self.give_up(node, Failure::new(Cause::CircuitBreaker, reason), moment.now);
        } else if next.is_none() {
            self.give_up(node, failure, moment.now);
        } else if failure.cause == Cause::NeedsReplan && self.can_replan(node) {
            self.decide(Decision::Gated { node });
        }
    }

    /// How and when `node` goes again, if it does.
    fn next_try(&self, id: NodeId, failure: &Failure, Moment { now, jitter }: Moment) -> Option<(Then, Millis)> {
        let (node, setup, response) = (&self.graph[id], self.setup(), response(failure.cause));
        let (tries, role) = (&node.tries, node.lane().role);
        let failures = tries.errors.len() + 1;
        // The supervisor's calls are counted, so an answer of its that is no use is not asked for again.
        if self.supervisors.contains(&id) && response != Response::Wait || self.has_lost(id) {
            return None;
        } else if failure.cause == Cause::NeedsReplan && self.can_replan(id) {
            return Some((Then::Retry, now));
        } else if failure.cause == Cause::ContextOverflow && self.can_condense(id) {
            return Some((Then::Condense, now));
        }
        let is_misshapen = failure.cause == Cause::BadOutput && role.is_some();
        let is_spent = failures >= setup.job.attempts() as usize
            || tries.last_try
            || failure.cause == Cause::NeedsReplan && self.can_supervise(id, failure.cause)
            || response == Response::GiveUp
            || failure.is_permanent
            // The collected results would be the same, and so would the verdict.
            || response == Response::Correct && matches!(node.kind, Kind::Check | Kind::Join | Kind::Merge) && role.is_none();
        let has_fallback =
            role.is_some_and(|role| role != Role::Fallback) && setup.models.contains_key(&Role::Fallback);
        Some(if is_misshapen && !tries.repaired {
            (Then::Repair, now)
        } else if has_fallback && (is_misshapen || is_spent && blames_the_model(failure.cause)) {
            (Then::Fallback, now)
        } else if is_spent {
            return None;
        } else if setup.breaker.trips(failures, tries.errors.iter().copied(), failure.signature()) {
            (Then::LastTry, setup.breaker.cools_at(now))
        } else if response == Response::Wait {
            (Then::Retry, now + retry::delay_after(failures as u32, jitter).as_millis() as Millis)
        } else {
            (Then::Retry, now)
        })
    }

    /// A subtask that kills its worker takes its neighbours with it. Suspects go one at a time, so only it fails.
    pub(super) fn lose(&mut self, attempt: AttemptId, alone: bool, at: Millis) {
        let node = self.attempts[attempt as usize].node;
        let tries = &self.graph[node].tries;
        let (lost, was_isolated) = (tries.lost + 1, tries.isolated);
        let then = if lost + tries.lost_alone + u32::from(alone) >= SUSPICION { Then::Isolate } else { Then::Retry };
        self.decide(Decision::Closed {
            attempt,
            ending: Ending::Lost { alone },
            feedback: None,
            at,
            retry_at: 0,
            then,
        });
        if was_isolated {
            let reason =
                format!("{lost} workers stopped answering while they held it; check their logs and their memory");
            self.give_up(node, Failure::new(Cause::WorkerLost, reason), at);
        }
    }

    pub(super) fn suspend(&mut self, attempt: AttemptId, at: Millis) {
        let ending = Ending::Suspended {};
        self.decide(Decision::Closed { attempt, ending, feedback: None, at, retry_at: 0, then: Then::Retry });
    }

    /// Pauses the run, because all that is left needs a model or a server whose breaker has given up on it.
    pub fn pause_for_dead_service(&mut self, lane: &super::Lane, service: &str) {
        let last = self.attempts.iter().rev().find_map(|attempt| match &attempt.ending {
            Some(Ending::Failed { failure }) if attempt.lane.role == lane.role && is_transient(failure) => {
                Some(format!(" ({})", failure.reason))
            }
            _ => None,
        });
        let reason = format!(
            "{service} kept failing, even after a cooldown{}; check that it is up, then resume",
            last.unwrap_or_default()
        );
        self.pause(Failure::new(Cause::CircuitBreaker, reason));
    }
}
