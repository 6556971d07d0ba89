//! What happened when, for metrics and traces.

use muster_types::{
    failure::Cause,
    ids::{AttemptId, NodeId},
    result::AttemptResult,
    time::Millis,
};

use crate::{
    decision::AttemptEnd,
    state::{Attempt, NodeKind, RunState},
};

/// A fixed word for what `node` does.
pub fn kind_word(state: &RunState, node: NodeId) -> &'static str {
    match &state[node].kind {
        NodeKind::Subtask(_) if state.is_command(node) => "command",
        NodeKind::Subtask(_) | NodeKind::Dropped(_) => "model",
        NodeKind::Child(role) => role.word(),
        NodeKind::Plan | NodeKind::Replan => "plan",
        NodeKind::Merge => "merge",
        NodeKind::Cite => "citations",
        NodeKind::Condense => "condense",
        NodeKind::Synthesis => "synthesis",
        NodeKind::Check => "check",
        NodeKind::Join => "join",
        NodeKind::Repair => "repair",
        NodeKind::ProviderBatch => "batch",
    }
}

pub fn result_of<'a>(state: &'a RunState, attempt: &Attempt) -> Option<&'a AttemptResult> {
    state[attempt.node].result.as_ref().filter(|_| attempt.end == Some(AttemptEnd::Succeeded {}))
}

fn previous(state: &RunState, id: AttemptId) -> Option<&Attempt> {
    state.attempt(*state[state.attempt(id)?.node].attempts.iter().rfind(|other| **other < id)?)
}

/// What went wrong with its node's attempt before this one.
pub fn retried_for(state: &RunState, id: AttemptId) -> Option<Cause> {
    previous(state, id)?.end.as_ref()?.cause()
}

/// When nothing but the scheduler stood in the way of an attempt that has just been dispatched.
pub fn ready_at(state: &RunState, id: AttemptId) -> Option<Millis> {
    let attempt = state.attempt(id)?;
    let node = &state[attempt.node];
    let awaited = node.inputs.iter().map(|input| input.node).chain(state.levels().planners().next());
    let earlier = awaited.filter_map(|node| state.attempt(*state[node].attempts.last()?)).chain(previous(state, id));
    let period_start = state.active_periods()[attempt.active_period as usize];
    earlier.filter_map(|other| other.ended_at).chain([period_start, node.not_before]).max()
}
