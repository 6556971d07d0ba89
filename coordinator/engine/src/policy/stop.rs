//! The decisions that stop a run, which several policies make.

use muster_types::{
    failure::{Cause, Failure},
    ids::NodeId,
    status::RunStatus,
    time::Millis,
};

use super::{Decisions, FollowUp};
use crate::{
    decision::{AttemptEnd, Decision, Ending, Pause},
    state::{Requirements, RunState},
    wording,
};

pub fn pause(state: &RunState, pause: Pause) -> Decisions {
    Decisions::of(Decision::Paused { pause, abandoned: false }).only_if(state.is_running())
}

pub(super) fn end(status: RunStatus, failure: Option<Failure>, at: Millis) -> Decisions {
    Decisions::of(FollowUp::End(Ending { status, failure, at }))
}

/// A provider's batch would go on, and be charged for, after its run had ended. So it is cancelled and collected first.
/// A run that fails also waits for its calls in flight, since a retry would pay for them again.
pub(super) fn end_or_wind_down(state: &RunState, ending: Ending) -> Decisions {
    let batches = state.provider_batches();
    let has_answers = batches.answers.keys().any(|&node| !state[node].has_ended());
    let is_cancelled = ending.status == RunStatus::Cancelled;
    // A local run that has paused has no worker, until a command resumes it.
    let resumes = state.is_running() || is_cancelled && !state.pool().is_private();
    let has_calls = state.is_running() && state.calling_attempts().next().is_some();
    let awaits_calls = has_calls && ending.status == RunStatus::Failed;
    match state.ending() {
        None if batches.open.is_empty() && !has_answers && !awaits_calls => end_now(ending),
        Some(first) if is_cancelled && has_calls => {
            Decisions::of(Decision::WindingDown { ending: first.clone(), resumes, awaits_calls })
                .then(FollowUp::Advance)
        }
        // A user who cancels again has mended what the run had paused for.
        Some(_) if state.is_running() || !is_cancelled => Decisions::none(),
        _ => Decisions::of(Decision::WindingDown { ending, resumes, awaits_calls }),
    }
}

pub(super) fn end_now(Ending { status, failure, at }: Ending) -> Decisions {
    Decisions::of(Decision::Ended { status, failure, at })
}

/// Ends the run for the failure of `node`.
pub(super) fn fail_run_for(state: &RunState, node: NodeId, at: Millis) -> Decisions {
    let failure = state[node].cause().map(|cause| Failure::new(cause, wording::outcome(state, node)));
    end(RunStatus::Failed, failure, at)
}

/// All that is left needs `service`, a model or a server whose breaker has given up on it.
pub fn pause_for_dead_service(state: &RunState, requirements: &Requirements, service: &str) -> Decisions {
    let last_fault = state.attempts().rev().find_map(|(_, attempt)| match &attempt.end {
        Some(AttemptEnd::Failed { failure })
            if attempt.requirements.role == requirements.role && failure.cause.is_transient() =>
        {
            Some(format!(" ({})", failure.reason))
        }
        _ => None,
    });
    let last_fault = last_fault.unwrap_or_default();
    let reason = format!("{service} kept failing, even after a cooldown{last_fault}; check that it is up, then resume");
    pause(state, Pause::new(Cause::CircuitBreaker, reason))
}

/// The run may have gone on, and spent more, after the backup. So only a person restarts it.
pub fn pause_as_restored() -> Decisions {
    let reason = "it was restored from a backup, and its usage lacks any call made after that was taken";
    Decisions::of(Decision::Paused { pause: Pause::new(Cause::Interrupted, reason), abandoned: true })
}

/// Says what the run lacks, or that it lacks nothing.
pub fn note_waiting(state: &RunState, reason: Option<String>) -> Decisions {
    let is_news = state.is_running() && reason.as_deref() != state.waiting_reason();
    Decisions::of(Decision::Waiting { reason }).only_if(is_news)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::scenario::*;

    #[test]
    fn a_reason_for_waiting_is_recorded_only_when_it_changes() {
        let mut run = Scenario::planned([subtask("a")], json!({}));
        let no_worker = || Some("no worker".to_owned());
        assert_eq!(note_waiting(&run, None), Decisions::none());

        run.decide(|state| note_waiting(state, no_worker()));
        assert_eq!(run.waiting_reason(), Some("no worker"));
        assert_eq!(note_waiting(&run, no_worker()), Decisions::none());
    }
}
