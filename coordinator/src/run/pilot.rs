//! A pilot: a few subtasks that stand for the rest go first, and the run then pauses.

use std::collections::BTreeSet;

use muster_shared::{
    ids::Millis,
    money::Amount,
    outcome::{Cause, Failure},
    plan::{Action, Plan},
    report::Status,
    setup::Setup,
    text,
};

use super::{Decision, NodeId, Run};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Pilot {
    is_under_way: bool,
    pub slots: usize,
}

/// What a subtask that has its result took, with its helpers.
#[derive(Clone, Copy)]
pub struct Measured {
    pub amount: Amount,
    pub seconds: f64,
    pub output_bytes: u64,
    /// Whether the cache had it, so that its time says nothing of the others'.
    pub is_reused: bool,
}

// What recorded decisions do.
impl Run {
    pub(super) fn reserve_all_but(&mut self, nodes: &[NodeId]) {
        let chosen: BTreeSet<&NodeId> = nodes.iter().collect();
        for id in self.graph.own().collect::<Vec<_>>() {
            self.graph.update(id, |node| node.is_reserved = !chosen.contains(&id));
        }
        self.pilot.is_under_way = true;
    }

    pub(super) fn end_pilot(&mut self) {
        self.graph.all().for_each(|id| self.graph.update(id, |node| node.is_reserved = false));
        self.pilot.is_under_way = false;
    }
}

// The policy.
impl Run {
    pub(super) fn begin_pilot(&mut self) {
        let Some((plan, size)) = self.plan().zip(self.start.pilot).filter(|_| !self.needs_approval()) else { return };
        if (size as usize) < plan.subtasks.len() {
            let chosen = choose(plan, self.setup(), size as usize);
            self.decide(Decision::Piloting { nodes: chosen.into_iter().map(|at| self.graph.own_at(at)).collect() });
        }
    }

    pub(super) fn pause_after_pilot(&mut self) {
        let is_idle = self.is_running() && self.live.is_empty() && self.graph.lanes().next().is_none();
        if self.pilot.is_under_way && is_idle {
            let counts = self.graph.counts();
            let (done, left) = (text::count(counts.succeeded + counts.failed, "subtask"), counts.waiting);
            self.pause(Failure::new(Cause::Piloted, format!("the pilot has run {done}, which leaves {left}")));
        }
    }

    /// Takes note of the slots that the forecast is to assume.
    pub fn staff(&mut self, slots: impl FnOnce(&Self) -> usize) {
        if let Some(slots) = self.pilot.is_under_way.then(|| slots(self)).filter(|slots| *slots > self.pilot.slots) {
            self.decide(Decision::Staffed { slots });
        }
    }

    pub fn pilot_slots(&self) -> usize {
        self.pilot.slots
    }

    /// For each of the plan's subtasks. A result from the cache counts at what it cost when it was made.
    pub fn measured(&self, now: Millis) -> Vec<Option<Measured>> {
        let times = self.times(now);
        // A call that was cut short counts at its worst case, which says nothing of the others.

        let measure = |id: NodeId| {
            let product = self.graph[id].product.as_ref().filter(|_| self.graph[id].status == Status::Succeeded)?;
            Some(Measured {
                amount: self.ledger.metered_by(id) + self.graph[id].saved().unwrap_or_default(),
                seconds: times[id as usize] as f64 / 1000.0,
                output_bytes: product.output.blob.size(),
                is_reused: self.graph[id].saved().is_some(),
            })
        };
        self.graph.own().map(measure).collect()
    }
}

/// The positions of `size` subtasks, spread evenly from the smallest to the largest of those that can go first. Where
/// those are too few, the ones that they make ready follow.
fn choose(plan: &Plan, setup: &Setup, size: usize) -> BTreeSet<u32> {
    let mut unmet: Vec<usize> = plan.subtasks.iter().map(|subtask| subtask.depends_on.len()).collect();
    let mut dependents = vec![vec![]; unmet.len()];
    for (subtask, at) in plan.subtasks.iter().zip(0..) {
        subtask.depends_on.iter().for_each(|&other| dependents[other as usize].push(at));
    }
    let mut ready: Vec<u32> = (0..unmet.len() as u32).filter(|&at| unmet[at as usize] == 0).collect();
    let mut chosen = BTreeSet::new();
    while chosen.len() < size && !ready.is_empty() {
        ready.sort_by_cached_key(|&at| {
            let subtask = &plan.subtasks[at as usize];
            (matches!(plan.step(subtask).action, Action::Run(_)), setup.prompt_bytes(plan, subtask))
        });
        let count = ready.len().min(size - chosen.len());
        let place = |nth: usize| (nth * (ready.len() - 1)).checked_div(count - 1).unwrap_or(ready.len() / 2);
        let picked: Vec<u32> = (0..count).map(|nth| ready[place(nth)]).collect();
        let freed = picked.iter().flat_map(|&at| &dependents[at as usize]).copied().filter(|&at| {
            unmet[at as usize] -= 1;
            unmet[at as usize] == 0
        });
        ready = freed.collect();
        chosen.extend(picked);
    }
    chosen
}
