//! The sentences that describe a run's state to people and to models. No state or decision depends on them.

use muster_types::{blob::Blob, failure::Failure, ids::NodeId, plan::LeftAlone, status::Status, text};

use crate::{
    decision::ChildRole,
    state::{Feedback, NodeFailure, RunState},
};

/// Why `node` did not succeed, or why its last attempt did not.
pub fn failure(state: &RunState, node: NodeId) -> Option<Failure> {
    let failure = state[node].failure.as_ref()?;
    let reason = match failure {
        NodeFailure::Recorded(failure) | NodeFailure::FinishedEarly(failure) => return Some(failure.clone()),
        NodeFailure::DependencyFailed(other) => &format!("it depends on `{}`, which failed", state.name(*other)),
        NodeFailure::DependencyHasNoResult => "it depends on a subtask that has no result",
        NodeFailure::RunCancelled => "the run was cancelled",
        NodeFailure::RunFailed => "the run had already failed",
        NodeFailure::ReplacedByRetry => "a retry replaced it",
        NodeFailure::InputsReplaced => "its results were replaced",
        NodeFailure::ParentMovedOn => "its parent no longer needed it",
        NodeFailure::AnotherAgentWon => "another agent's work was taken",
    };
    Some(Failure::new(failure.cause(), reason))
}

pub fn reason(state: &RunState, node: NodeId) -> Option<String> {
    failure(state, node).map(|failure| failure.reason)
}

/// Such as "`a` failed: the check exited with 1".
pub fn outcome(state: &RunState, node: NodeId) -> String {
    let status = state[node].status;
    let verb = if status == Status::Failed { "failed".into() } else { format!("was {status}") };
    format!("`{}` {verb}: {}", state.name(node), reason(state, node).unwrap_or_default())
}

/// What the node's next attempt is told of what went wrong.
pub fn feedback(state: &RunState, node: NodeId) -> Option<Blob> {
    Some(match state[node].tries.feedback.as_ref()? {
        Feedback::Recorded(text) => text.clone(),
        Feedback::EarlierStageFailed(stage) => {
            Blob::Inline(format!("The stage before did not finish: {}", reason(state, *stage)?).into())
        }
    })
}

/// For each reason that inputs were given to no subtask: their names, and that reason.
pub fn left_alone(state: &RunState) -> Vec<String> {
    let groups = state.plan().into_iter().flat_map(|plan| &plan.left_alone).filter(|left| !left.files.is_empty());
    let describe = |left: &LeftAlone| {
        let names = state.spec().some_names(&left.files, 8);
        format!("{names} ({})", text::line(&left.reason, 400).trim_end_matches('.'))
    };
    groups.map(describe).collect()
}

/// What was to be read and did not reach a result, each with the reason.
pub fn unavailable_sources(state: &RunState) -> Vec<String> {
    let unread = state.sources().all().filter_map(|(name, why_not)| Some(format!("{name} ({})", why_not?)));
    unread.chain(state.graph().all().filter_map(|node| lost_units(state, node))).collect()
}

/// The units of a subagent that failed, unless another has since done the same task.
fn lost_units(state: &RunState, id: NodeId) -> Option<String> {
    let node = &state[id];
    let ChildRole::Subagent(task) = node.child_role().filter(|_| node.lacks_result())? else { return None };
    let siblings = state[node.parent?].all_children();
    if siblings.iter().any(|&other| state[other].kind == node.kind && state[other].result.is_some()) {
        return None;
    }
    Some(format!("{} (their subagent failed: {})", task.units.join(", "), text::line(&reason(state, id)?, 200)))
}

/// That of the subtask that has the input or the record at `position` to itself, in the job's step `job_step`.
pub fn subtask_id(state: &RunState, job_step: usize, position: u32) -> String {
    let name = state.spec().name(position);
    match state.plan().filter(|_| job_step > 0) {
        Some(plan) => format!("{}/{name}", plan.job_steps[job_step].name),
        None => name,
    }
}

/// Such as "`a.pdf`: it is encrypted".
pub fn unreadable_inputs(state: &RunState) -> Vec<String> {
    let describe = |(position, reason): (u32, &str)| format!("`{}`: {reason}", state.spec().name(position));
    state.unreadable_inputs().into_iter().map(describe).collect()
}
