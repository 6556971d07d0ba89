//! Ready work, sorted by what it needs, so that a missing pool or a dead model holds its own branch and no other.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use muster_types::{
    ids::{NodeId, Pool},
    model::Role,
    time::Millis,
};

/// What a node needs before it can go.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Requirements {
    /// In place of the run's.
    pub pool: Option<Pool>,
    /// Whose model it calls.
    pub role: Option<Role>,
    pub commands: bool,
    /// What else a worker must announce, such as an MCP server.
    pub capabilities: Vec<String>,
    /// It is suspected of killing workers, and goes only when no other suspect is out.
    pub isolated: bool,
    /// Set for work that makes no call, and so waits for no rate limit, breaker or budget.
    pub prepaid: Option<Prepaid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Prepaid {
    /// A subtask that a provider's batch has answered.
    Answer,
    /// A visit to the provider about a batch.
    Batch,
}

impl Requirements {
    pub(super) fn model_alone(role: Role) -> Self {
        Self { role: Some(role), ..Self::default() }
    }
}

/// Lower goes first: what has waited out a backoff, then the longest chain, since the run cannot end before that does.
pub type Rank = (Option<Reverse<u32>>, NodeId);

/// A node's entry in the queue for its requirements.
pub(super) struct QueueEntry {
    pub requirements: Requirements,
    pub node: NodeId,
    pub height: u32,
    /// 0 for a node with no backoff.
    pub not_before: Millis,
}

/// Holds no empty queue.
#[derive(Debug, Default, PartialEq)]
pub(super) struct ReadyQueues(BTreeMap<Requirements, ReadyQueue>);

#[derive(Debug, Default, PartialEq)]
pub struct ReadyQueue {
    ready: BTreeSet<(Reverse<u32>, NodeId)>,
    delayed: BTreeSet<(Millis, NodeId)>,
}

impl ReadyQueues {
    pub fn insert(&mut self, entry: QueueEntry) {
        let queue = self.0.entry(entry.requirements).or_default();
        match entry.not_before {
            0 => queue.ready.insert((Reverse(entry.height), entry.node)),
            at => queue.delayed.insert((at, entry.node)),
        };
    }

    pub fn remove(&mut self, entry: &QueueEntry) {
        let Some(queue) = self.0.get_mut(&entry.requirements) else { return };
        queue.ready.remove(&(Reverse(entry.height), entry.node));
        queue.delayed.remove(&(entry.not_before, entry.node));
        if queue.ready.is_empty() && queue.delayed.is_empty() {
            self.0.remove(&entry.requirements);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Requirements, &ReadyQueue)> {
        self.0.iter()
    }
}

impl ReadyQueue {
    pub fn next(&self, now: Millis) -> Option<Rank> {
        self.delayed.first().filter(|(at, _)| *at <= now).map(|(_, node)| (None, *node)).or(self.next_untried())
    }

    /// How many could go now.
    pub fn due(&self, now: Millis) -> usize {
        self.ready.len() + self.delayed.range(..(now + 1, NodeId(0))).count()
    }

    /// The first that is not a retry.
    pub fn next_untried(&self) -> Option<Rank> {
        self.ready.first().map(|(height, node)| (Some(*height), *node))
    }

    /// Those whose backoffs end after `now`.
    pub fn backing_off(&self, now: Millis) -> impl Iterator<Item = NodeId> {
        self.delayed.range((now + 1, NodeId(0))..).map(|(_, node)| *node)
    }

    /// When the next backoff after `now` ends.
    pub fn wake_at(&self, now: Millis) -> Option<Millis> {
        self.delayed.range((now + 1, NodeId(0))..).next().map(|(at, _)| *at)
    }
}
