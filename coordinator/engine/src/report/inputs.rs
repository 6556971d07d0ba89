//! What became of each input.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use muster_types::{
    failure::{Cause, Failure},
    ids::NodeId,
    plan::{Step, Subtask},
    report::InputReport,
    spec::Split,
    status::{RunStatus, Status},
};

use crate::{
    state::{Phase, RunState},
    wording,
};

/// A subtask that has an input, or a record of it. The greatest of these decides the input's status.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Holder {
    /// False if it only reads the input.
    owns: bool,
    status: Status,
    position: Reverse<u32>,
}

#[derive(Clone, Copy, Default)]
struct Fate {
    holder: Option<Holder>,
    is_degraded: bool,
    /// One of its records has yet to be given to the next step.
    has_waiting_record: bool,
    /// One of its records has come through all the steps.
    has_last_record: bool,
}

impl Fate {
    fn merge(&mut self, other: Self) {
        self.holder = self.holder.max(other.holder);
        self.is_degraded |= other.is_degraded;
        self.has_waiting_record |= other.has_waiting_record;
        self.has_last_record |= other.has_last_record;
    }
}

/// An input has the status of the worst of the subtasks that own it, or else of those that read it.
pub struct Fates<'a> {
    state: &'a RunState,
    /// The position of the first of `fates`.
    first: u32,
    fates: Vec<Fate>,
    /// Subtasks that may write anywhere own the files that have no other owner.
    default_owner: Option<Holder>,
    left_alone: BTreeMap<u32, &'a str>,
    unreadable: BTreeMap<u32, &'a str>,
}

impl<'a> Fates<'a> {
    /// Those of `positions`, which are in order. In a job with `steps`, `last_step` leaves out those after it.
    pub fn of(state: &'a RunState, last_step: Option<usize>, positions: &[u32]) -> Self {
        let asked = positions.first().zip(positions.last()).map_or(0..0, |(first, last)| *first..last + 1);
        // An input's records may be anywhere.
        Self::within(
            state,
            last_step,
            if state.job().split == Split::Steps { 0..state.spec().end_position() } else { asked },
        )
    }

    pub fn all(state: &'a RunState, last_step: Option<usize>) -> Self {
        Self::within(state, last_step, 0..state.spec().end_position())
    }

    fn within(state: &'a RunState, last_step: Option<usize>, window: Range<u32>) -> Self {
        let mut fates = vec![Fate::default(); window.len()];
        let mut merge = |files: &[u32], fate: Fate| {
            files
                .iter()
                .filter(|file| window.contains(file))
                .for_each(|file| fates[(file - window.start) as usize].merge(fate));
        };
        let mut default_owner = None;
        for ((subtask, id), position) in state.plan_subtasks().iter().zip(state.graph().subtasks()).zip(0..) {
            if last_step.is_some_and(|last| subtask.job_step() > last) {
                continue;
            }
            let holder = |owns: bool| Some(Holder { owns, status: state[id].status, position: Reverse(position) });
            let as_owner = Fate { holder: holder(true), is_degraded: state[id].is_degraded(), ..Fate::default() };
            merge(&subtask.files, as_owner);
            let as_reader = Fate { holder: holder(false), ..Fate::default() };
            merge(&subtask.reads, as_reader);
            if state.step(id).is_some_and(Step::writes_anywhere) {
                default_owner = default_owner.max(holder(true));
            }
        }
        if let Some(plan) = state.plan().filter(|_| state.job().split == Split::Steps) {
            trace_records(state, last_step.unwrap_or(plan.job_steps.len() - 1), &mut fates);
        }
        let left_alone = state.plan().into_iter().flat_map(|plan| &plan.left_alone);
        let left_alone =
            left_alone.flat_map(|left| left.files.iter().map(|&file| (file, left.reason.as_str()))).collect();
        Self { state, first: window.start, fates, default_owner, left_alone, unreadable: state.unreadable_inputs() }
    }

    /// Whether the input has come through all the steps, with nothing of it lost or still to come.
    pub fn has_come_through(&self, position: u32) -> bool {
        let fate = self.fates[(position - self.first) as usize];
        fate.has_last_record
            && !fate.has_waiting_record
            && fate.holder.is_some_and(|holder| holder.status == Status::Succeeded)
    }

    /// Without a row's values.
    pub fn report(&self, position: u32) -> InputReport {
        let state = self.state;
        let fate = self.fates[(position - self.first) as usize];
        let holder = fate.holder.filter(|holder| holder.owns).or(self.default_owner).or(fate.holder);
        let left = self.left_alone.get(&position);
        let node = holder.filter(|_| left.is_none()).map(|holder| state.graph().subtask_at(holder.position.0 as usize));
        let (status, failure) = match (left, self.unreadable.get(&position), node) {
            (Some(reason), ..) => (Status::Skipped, Some(Failure::new(Cause::LeftAlone, reason))),
            (_, Some(reason), _) => (Status::Failed, Some(Failure::new(Cause::Unreadable, reason))),
            (.., Some(node)) if state[node].status != Status::Succeeded => {
                (state[node].status, wording::failure(state, node))
            }
            (.., Some(_)) if !fate.has_waiting_record => match state.job().split == Split::Steps
                && !fate.has_last_record
            {
                true => (Status::Skipped, Some(Failure::new(Cause::FilteredOut, "a step dropped all of its records"))),
                false => (Status::Succeeded, None),
            },
            _ => match state.phase() {
                Phase::Ended { status: RunStatus::Cancelled, failure, .. } => (Status::Cancelled, failure.clone()),
                Phase::Ended { failure, .. } => (Status::Skipped, failure.clone()),
                _ => (Status::Waiting, None),
            },
        };
        InputReport {
            name: state.spec().name(position),
            status,
            subtask: node.map(|node| state.name(node)),
            cause: failure.as_ref().map(|failure| failure.cause),
            reason: failure.map(|failure| failure.reason),
            degraded: fate.is_degraded,
            model: node.and_then(|node| state.cascade_model(node)),
            row: None,
        }
    }
}

/// Hands each record's fate back to what it was made from, which always has a lower position.
fn trace_records(state: &RunState, last_step: usize, fates: &mut [Fate]) {
    for position in (0..fates.len() as u32).rev() {
        let Some(record) = state.records().get(position) else { break };
        let Some(step) = state.subtask(record.node).map(Subtask::job_step).filter(|step| *step <= last_step) else {
            continue;
        };
        let mut fate = fates[position as usize];
        if step == last_step && !record.is_partial {
            fate.has_last_record = true;
        } else if fate.holder.is_none() {
            fate.has_waiting_record = true;
        }
        state.origins(position).iter().for_each(|&origin| fates[origin as usize].merge(fate));
    }
}

/// For each of `positions`, which are in order: the subtasks that own it, in the plan's order.
pub fn owners(state: &RunState, positions: &[u32]) -> Vec<Vec<NodeId>> {
    let mut owners = vec![vec![]; positions.len()];
    let Some((first, last)) = positions.first().zip(positions.last()) else { return owners };
    for (subtask, node) in state.plan_subtasks().iter().zip(state.graph().subtasks()) {
        for index in subtask
            .files
            .iter()
            .filter(|file| (first..=last).contains(file))
            .filter_map(|file| positions.binary_search(file).ok())
        {
            owners[index].push(node);
        }
    }
    owners
}
