//! What a run has spent, and what it may yet turn out to have spent.

use std::collections::{BTreeMap, BTreeSet};

use muster_shared::{
    ids::AttemptId,
    money::{Amount, Tokens},
};

use super::NodeId;

/// An attempt, and the number of one of its calls.
pub type CallId = (AttemptId, u32);

#[derive(Debug, Default, PartialEq)]
pub struct Ledger {
    /// The worst case of each call that has a permit and has not settled.
    held: BTreeMap<CallId, Amount>,
    /// Those of `held` whose attempts are live, so that they may still settle for less.
    outstanding: BTreeSet<CallId>,
    settled: BTreeSet<CallId>,
    /// Metered calls at their cost, and all others that had a permit at their worst case.
    committed: Amount,
    committed_by_node: BTreeMap<NodeId, Amount>,
    pub tokens: Tokens,
    pub usd: f64,
    pub unmetered: u64,
}

impl Ledger {
    pub fn committed(&self) -> Amount {
        self.committed
    }

    pub fn committed_by(&self, node: NodeId) -> Amount {
        self.committed_by_node.get(&node).copied().unwrap_or_default()
    }

    pub fn calls(&self) -> u64 {
        self.settled.len() as u64
    }

    pub fn is_held(&self, call: CallId) -> bool {
        self.held.contains_key(&call)
    }

    pub fn is_settled(&self, call: CallId) -> bool {
        self.settled.contains(&call)
    }

    /// The attempts that have a permit outstanding.
    pub fn outstanding(&self) -> impl Iterator<Item = AttemptId> {
        self.outstanding.iter().map(|(attempt, _)| *attempt)
    }

    pub fn hold(&mut self, node: NodeId, call: CallId, most: Amount) {
        self.held.insert(call, most);
        self.outstanding.insert(call);
        self.committed += most;
        *self.committed_by_node.entry(node).or_default() += most;
    }

    pub fn settle(&mut self, node: NodeId, call: CallId, tokens: Option<Tokens>, usd: f64) {
        self.settled.insert(call);
        self.outstanding.remove(&call);
        let held = self.held.remove(&call).unwrap_or_default();
        let Some(tokens) = tokens else {
            self.unmetered += 1;
            return;
        };
        self.tokens += tokens;
        self.usd += usd;
        for committed in [&mut self.committed, self.committed_by_node.entry(node).or_default()] {
            *committed -= held;
            *committed += Amount { tokens: tokens.total(), usd };
        }
    }

    /// Stops waiting for an ended attempt's calls. They count as spent, unless a late report settles them.
    pub fn write_off(&mut self, attempt: AttemptId) {
        while let Some(&call) = self.outstanding.range((attempt, 0)..=(attempt, u32::MAX)).next() {
            self.outstanding.remove(&call);
        }
    }
}
