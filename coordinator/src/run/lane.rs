//! Ready work, sorted by what it needs, so that a missing pool or a dead model holds its own branch and no other.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use muster_shared::{
    ids::{Millis, Pool},
    job::Role,
};

use super::NodeId;

/// What a node needs before it can go.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    /// In place of the run's.
    pub pool: Option<Pool>,
    /// Whose model it calls.
    pub role: Option<Role>,
    pub commands: bool,
    /// What else a worker must announce, such as an MCP server.
    pub powers: Vec<String>,
    /// It is suspected of killing workers, and goes only when no other suspect is out.
    pub isolated: bool,
}

/// Lower goes first: what has waited out a backoff, then the longest chain, since the run cannot end before that does.
pub type Rank = (Option<Reverse<u32>>, NodeId);

/// A node's place in its lane.
pub(super) struct Place {
    pub lane: Lane,
    pub node: NodeId,
    pub height: u32,
    /// 0 for a node with no backoff.
    pub not_before: Millis,
}

/// Holds no empty lane.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Lanes(BTreeMap<Lane, Queue>);

#[derive(Debug, Default, PartialEq)]
pub struct Queue {
    ready: BTreeSet<(Reverse<u32>, NodeId)>,
    delayed: BTreeSet<(Millis, NodeId)>,
}

impl Lanes {
    pub fn insert(&mut self, place: Place) {
        let queue = self.0.entry(place.lane).or_default();
        match place.not_before {
            0 => queue.ready.insert((Reverse(place.height), place.node)),
            at => queue.delayed.insert((at, place.node)),
        };
    }

    pub fn remove(&mut self, place: &Place) {
        let Some(queue) = self.0.get_mut(&place.lane) else { return };
        queue.ready.remove(&(Reverse(place.height), place.node));
        queue.delayed.remove(&(place.not_before, place.node));
        if queue.ready.is_empty() && queue.delayed.is_empty() {
            self.0.remove(&place.lane);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Lane, &Queue)> {
        self.0.iter()
    }
}

impl Queue {
    pub fn next(&self, now: Millis) -> Option<Rank> {
        self.delayed.first().filter(|(at, _)| *at <= now).map(|(_, node)| (None, *node)).or(self.next_untried())
    }

    /// How many could go now.
    pub fn due(&self, now: Millis) -> usize {
        self.ready.len() + self.delayed.range(..(now + 1, 0)).count()
    }

    /// The first that is not a retry.
    pub fn next_untried(&self) -> Option<Rank> {
        self.ready.first().map(|(height, node)| (Some(*height), *node))
    }

    /// When the next backoff after `now` ends.
    pub fn wake_at(&self, now: Millis) -> Option<Millis> {
        self.delayed.range((now + 1, 0)..).next().map(|(at, _)| *at)
    }
}
