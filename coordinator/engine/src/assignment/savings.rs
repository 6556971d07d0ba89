//! An attempt's part in a cascade, and in a provider's batch.

use std::time::Duration;

use muster_types::{
    blob::sha256,
    cascade::{CascadeTask, Score},
    failure::Cause,
    ids::NodeId,
    model::Role,
    plan::Step,
    wire::{BatchTask, Purpose},
};

use crate::state::RunState;

/// The job's `timeout` is for its subtasks. This allows for sending or fetching a large batch.
pub(super) const VISIT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// A subtask that has been in this many batches goes live.
const MOST_ROUNDS: u8 = 3;

pub(super) fn cascade_task(state: &RunState, node: NodeId) -> Option<CascadeTask> {
    let plan = state.plan()?.cascade?;
    let cascade = state.cascade();
    let is_sampled = cascade.sample.contains(state.subtask(node)?.files.first()?);
    let threshold = match state[node].role()? {
        Role::Cheap if plan.is_by_check => Score::LOWEST,
        Role::Cheap if is_sampled => Score::HIGHEST,
        Role::Cheap => cascade.calibration?.threshold?,
        Role::Worker if is_sampled && !plan.is_by_check => return Some(CascadeTask::Compare {}),
        _ => return None,
    };
    Some(CascadeTask::Try { threshold })
}

/// A pilot is for a quick look, so it goes live.
pub(super) fn defers(state: &RunState, node: NodeId, purpose: &Purpose, step: &Step) -> bool {
    *purpose == Purpose::Work {}
        && state.node_model(node).is_some_and(|model| state.spec().is_deferrable(step, model))
        && state[node].batch_rounds < MOST_ROUNDS
        && !state.pilot().is_under_way
}

pub(super) fn batch_task(state: &RunState, node: NodeId) -> Option<BatchTask> {
    let batches = state.provider_batches();
    let batch = batches.all.get(&node)?;
    // A deleted run's id can be used again, and a restored run numbers its nodes again.
    let unique = sha256(format!("{} {} {node} {}", state.id(), state.start().at, batch.since).as_bytes());
    let unsent = batch.members.iter().filter(|_| batch.id.is_none());
    let earlier = state[node].attempts.iter().rev().nth(1);
    Some(BatchTask {
        tag: format!("muster-{}", &unique[..24]),
        count: batch.requests,
        requests: unsent.map(|(_, queued)| queued.call.request.clone()).collect(),
        id: batch.id.clone(),
        since: batch.since,
        may_exist: earlier.is_some(),
        was_looked_for: earlier.and_then(|&attempt| state[attempt].end.as_ref()?.cause()) == Some(Cause::BatchUnknown),
        others: batches.all.values().filter(|_| batch.id.is_none()).filter_map(|other| other.id.clone()).collect(),
        is_cancelled: state.is_winding_down(),
        is_collected: batch.answered.is_some(),
    })
}
