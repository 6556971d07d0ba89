//! What a run has spent, and what it may yet turn out to have spent.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    ops::Range,
};

use muster_types::{
    ids::{AttemptId, NodeId},
    money::{Amount, Tokens, Usd},
    status::Metering,
    time::Day,
    wire::{CallBounds, SelfReportedUsage},
};

use crate::decision::Charge;

/// One call within a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId {
    pub attempt: AttemptId,
    /// Counts the attempt's calls.
    pub number: u32,
}

impl CallId {
    /// The call that `attempt` has left for a provider's batch. Its permit outlives the attempt.
    pub fn batched(attempt: AttemptId) -> Self {
        Self { attempt, number: u32::MAX }
    }
}

/// Those that it makes itself.
fn calls_of(attempt: AttemptId) -> Range<CallId> {
    CallId { attempt, number: 0 }..CallId::batched(attempt)
}

#[derive(Debug, Default, PartialEq)]
pub struct Ledger {
    /// The worst case of each call that has a permit and has not settled.
    held: BTreeMap<CallId, Charge>,
    /// Those of `held` whose attempts are live, so that they may still settle for less.
    outstanding: BTreeSet<CallId>,
    settled: BTreeSet<CallId>,
    /// Metered calls at their cost, and all others that had a permit at their worst case.
    committed: Amount,
    committed_by_node: BTreeMap<NodeId, Amount>,
    metered_by_node: BTreeMap<NodeId, Amount>,
    reserved_by_node: BTreeMap<NodeId, Amount>,
    /// In a user's run: the dollars of `committed` by the day of their permit, and that day for each call in `held`.
    committed_by_day: BTreeMap<Day, Usd>,
    held_days: BTreeMap<CallId, Day>,
    by_attempt: Vec<Spent>,
    /// The hash of each request that was paid for, and how many were paid for again.
    requests: HashSet<u64>,
    repeated: u64,
    /// For the nodes whose agents made their own calls.
    certainty_by_node: BTreeMap<NodeId, Certainty>,
    pub certainty: Certainty,
    pub metered: Total,
    /// Calls that are over, at their worst case, because nobody said what they cost.
    pub unmetered: Total,
    /// The metered calls that were charged at half price.
    pub discounted: Total,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spent {
    pub amount: Amount,
    /// The part of that which is no worst case.
    pub metered: Amount,
    /// The input tokens of its largest metered call.
    pub context: u64,
}

/// How well a cost is known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Certainty {
    pub metering: Metering,
    pub lacks_price: bool,
}

/// Calls that the provider refused, or that were never made, add nothing.
#[derive(Debug, Default, PartialEq)]
pub struct Total {
    pub calls: u64,
    pub tokens: Tokens,
    pub usd: Usd,
}

impl Total {
    fn add(&mut self, charge: Charge) {
        self.calls += u64::from(charge.tokens.total() > 0);
        self.tokens += charge.tokens;
        self.usd = self.usd + charge.usd;
    }

    fn remove(&mut self, charge: Charge) {
        self.calls -= u64::from(charge.tokens.total() > 0);
        self.tokens -= charge.tokens;
        self.usd = self.usd - charge.usd;
    }

    pub fn mean(&self) -> Amount {
        let calls = self.calls.max(1);
        Amount { tokens: self.tokens.total() / calls, usd: self.usd / calls }
    }
}

impl Ledger {
    pub fn committed(&self) -> Amount {
        self.committed
    }

    pub fn committed_by(&self, node: NodeId) -> Amount {
        self.committed_by_node.get(&node).copied().unwrap_or_default()
    }

    pub fn committed_on(&self, day: Day) -> Usd {
        self.committed_by_day.get(&day).copied().unwrap_or_default()
    }

    /// The part of `committed_by` that is no worst case.
    pub fn metered_by(&self, node: NodeId) -> Amount {
        self.metered_by_node.get(&node).copied().unwrap_or_default()
    }

    /// The part of `committed_by` that is the worst case of calls in flight.
    pub fn reserved_by(&self, node: NodeId) -> Amount {
        self.reserved_by_node.get(&node).copied().unwrap_or_default()
    }

    fn unreserve(&mut self, nodes: &[NodeId], most: Charge) {
        for node in nodes {
            let left = self.reserved_by_node.entry(*node).or_default();
            *left -= most.amount();
            if left.tokens == 0 {
                self.reserved_by_node.remove(node);
            }
        }
    }

    pub(super) fn note_discount(&mut self, charge: Charge) {
        self.discounted.add(charge);
    }

    /// As the run's usage counts it: without the calls that are in flight.
    pub fn spent_by(&self, attempt: AttemptId) -> Spent {
        let spent = self.by_attempt.get(attempt.index()).copied().unwrap_or_default();
        let lost = self.held.range(calls_of(attempt)).filter(|(call, _)| !self.outstanding.contains(call));
        Spent { amount: lost.fold(spent.amount, |sum, (_, charge)| sum + charge.amount()), ..spent }
    }

    pub(super) fn note_request(&mut self, request: u64) {
        self.repeated += u64::from(!self.requests.insert(request));
    }

    /// A call that died with its worker counts, since the next attempt makes it again.
    pub fn repeated(&self) -> u64 {
        self.repeated + (self.held.len() - self.outstanding.len()) as u64
    }

    pub fn is_held(&self, call: CallId) -> bool {
        self.held.contains_key(&call)
    }

    pub fn is_settled(&self, call: CallId) -> bool {
        self.settled.contains(&call)
    }

    /// The attempt's calls that have a permit and have not settled.
    pub fn held_by(&self, attempt: AttemptId) -> Vec<CallId> {
        self.held.range(calls_of(attempt)).map(|(call, _)| *call).collect()
    }

    /// The worst case of those calls.
    pub fn held_usd(&self, attempt: AttemptId) -> Usd {
        self.held.range(calls_of(attempt)).map(|(_, most)| most.usd).sum()
    }

    /// The attempts that have a permit outstanding.
    pub fn outstanding(&self) -> impl Iterator<Item = AttemptId> {
        self.outstanding.iter().map(|call| call.attempt)
    }

    pub fn certainty_of(&self, node: NodeId) -> Certainty {
        self.certainty_by_node.get(&node).copied().unwrap_or_default()
    }

    pub(super) fn note_self_reported(&mut self, nodes: &[NodeId], usage: SelfReportedUsage) {
        let note = |certainty: &mut Certainty| {
            let metering =
                if usage == (SelfReportedUsage::Unknown {}) { Metering::Unknown } else { Metering::Reported };
            certainty.metering = certainty.metering.max(metering);
            certainty.lacks_price |= !matches!(usage, SelfReportedUsage::Reported { usd: Some(_) });
        };
        note(&mut self.certainty);
        nodes.iter().for_each(|&node| note(self.certainty_by_node.entry(node).or_default()));
    }

    /// `nodes` are the one that makes the call, and all that it serves.
    pub(super) fn hold(&mut self, nodes: &[NodeId], call: CallId, most: Charge, day: Option<Day>) {
        if let Some(day) = day {
            self.held_days.insert(call, day);
            self.committed_by_day.insert(day, self.committed_on(day) + most.usd);
        }
        self.held.insert(call, most);
        self.outstanding.insert(call);
        self.committed += most.amount();
        for &node in nodes {
            *self.committed_by_node.entry(node).or_default() += most.amount();
            *self.reserved_by_node.entry(node).or_default() += most.amount();
        }
    }

    pub(super) fn settle(&mut self, nodes: &[NodeId], call: CallId, charge: Charge, metered: bool) {
        self.settled.insert(call);
        let attempt = call.attempt.index();
        self.by_attempt.resize(self.by_attempt.len().max(attempt + 1), Spent::default());
        let spent = &mut self.by_attempt[attempt];
        spent.amount += charge.amount();
        spent.metered += if metered { charge.amount() } else { Amount::default() };
        spent.context = spent.context.max(if metered { charge.tokens.input } else { 0 });
        let held = self.held.remove(&call).unwrap_or_default();
        if let Some(day) = self.held_days.remove(&call) {
            self.committed_by_day.insert(day, self.committed_on(day) - held.usd + charge.usd);
        }
        if self.outstanding.remove(&call) {
            self.unreserve(nodes, held);
        } else {
            self.unmetered.remove(held);
        }
        if metered { &mut self.metered } else { &mut self.unmetered }.add(charge);
        if metered {
            nodes.iter().for_each(|&node| *self.metered_by_node.entry(node).or_default() += charge.amount());
        }

        let correct = |committed: &mut Amount| {
            *committed -= held.amount();
            *committed += charge.amount();
        };
        correct(&mut self.committed);
        nodes.iter().for_each(|&node| correct(self.committed_by_node.entry(node).or_default()));
    }

    /// Whether `attempt` has left an agent's own calls unaccounted for. Their permit is for nothing.
    pub fn awaits_self_report(&self, attempt: AttemptId) -> bool {
        self.held_by(attempt)
            .into_iter()
            .any(|call| CallBounds::from(self.held[&call].tokens) == CallBounds::SelfReported)
    }

    /// Stops waiting for an ended attempt's calls. They count as spent, unless a late report settles them.
    pub(super) fn write_off(&mut self, nodes: &[NodeId], attempt: AttemptId) {
        for call in self.held_by(attempt) {
            if self.outstanding.remove(&call) {
                self.unmetered.add(self.held[&call]);
                self.unreserve(nodes, self.held[&call]);
            }
        }
    }
}
