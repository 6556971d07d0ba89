//! The calls that wait for a provider's batch, and the batches that they are in.

use std::collections::{BTreeMap, BTreeSet};

use muster_types::{
    ids::{AttemptId, NodeId},
    time::Millis,
    wire::{BatchAnswer, DeferredCall},
};

use super::{NodeFailure, RunState, ledger::CallId};

#[derive(Debug, Default, PartialEq)]
pub struct ProviderBatches {
    /// The calls that are in no batch yet, by subtask.
    pub queue: BTreeMap<NodeId, QueuedCall>,
    /// By the node that sends and collects each.
    pub all: BTreeMap<NodeId, ProviderBatch>,
    /// Those of `all` that have yet to be collected and deleted.
    pub open: BTreeSet<NodeId>,
    /// For the subtasks that have yet to take theirs.
    pub answers: BTreeMap<NodeId, BatchAnswer>,
    /// Set once the provider has found a batch too large.
    pub most_requests: Option<usize>,
    pub refusals_in_a_row: u32,
    /// Set once a user has finished the run. What its batches then leave unanswered is skipped, for this reason.
    pub(super) finished_early: Option<NodeFailure>,
}

#[derive(Debug, PartialEq)]
pub struct QueuedCall {
    /// The one that prepared it, and that is charged for it.
    pub attempt: AttemptId,
    pub call: DeferredCall,
}

#[derive(Debug, PartialEq)]
pub struct ProviderBatch {
    /// Empty once it is collected.
    pub members: Vec<(NodeId, QueuedCall)>,
    pub requests: usize,
    pub since: Millis,
    pub id: Option<String>,
    /// How many responses it gave, once it is collected.
    pub answered: Option<usize>,
}

/// Where a subtask's call stands.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Deferral {
    #[default]
    None,
    Queued,
    Sent,
    Answered,
}

impl QueuedCall {
    pub fn id(&self) -> CallId {
        CallId::batched(self.attempt)
    }
}

impl RunState {
    /// When the batch of `node` is next looked at: after a tenth of the time that it has waited, within these bounds.
    pub fn next_visit(&self, node: NodeId, now: Millis) -> Millis {
        let since = self.provider_batches.all[&node].since.max(self.ending().map_or(0, |ending| ending.at));
        now + (now.saturating_sub(since) / 10).clamp(500, 5 * 60 * 1000)
    }
}

impl ProviderBatches {
    /// Those that have yet to be collected, oldest first.
    pub fn waiting(&self) -> impl Iterator<Item = (NodeId, &ProviderBatch)> {
        self.open.iter().map(|node| (*node, &self.all[node])).filter(|(_, batch)| batch.answered.is_none())
    }
}
