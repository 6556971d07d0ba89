//! What became of each input.

use std::{cmp::Reverse, collections::BTreeMap};

use muster_types::{
    failure::{Cause, Failure},
    plan::Step,
    report::InputReport,
    status::{RunStatus, Status},
};

use crate::{
    state::{Phase, RunState},
    wording,
};

/// A subtask that has an input. The greatest of these decides the input's status.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Holder {
    /// False if it only reads the input.
    owns: bool,
    status: Status,
    position: Reverse<usize>,
}

/// Each input's position, with the status of the worst of the subtasks that own it, or else of those that read it.
pub fn inputs(state: &RunState) -> impl Iterator<Item = (u32, InputReport)> {
    let spec = state.spec();
    let mut holders: Vec<Option<Holder>> = vec![None; spec.files.len()];
    let mut degraded = vec![false; spec.files.len()];
    // Subtasks that may write anywhere own the files that have no other owner.
    let mut default_owner = None;
    for (position, (subtask, id)) in state.plan_subtasks().iter().zip(state.graph().subtasks()).enumerate() {
        let holder = |owns: bool| Some(Holder { owns, status: state[id].status, position: Reverse(position) });
        for &file in &subtask.files {
            holders[file as usize] = holders[file as usize].max(holder(true));
            degraded[file as usize] |= state[id].is_degraded();
        }
        for &file in &subtask.reads {
            holders[file as usize] = holders[file as usize].max(holder(false));
        }
        if state.step(id).is_some_and(Step::writes_anywhere) {
            default_owner = default_owner.max(holder(true));
        }
    }
    let left_alone = state.plan().into_iter().flat_map(|plan| &plan.left_alone);
    let left_alone: BTreeMap<u32, &str> =
        left_alone.flat_map(|left| left.files.iter().map(|&file| (file, left.reason.as_str()))).collect();

    spec.inputs().map(move |(position, file)| {
        let holder = holders[position as usize];
        let holder = holder.filter(|holder| holder.owns).or(default_owner).or(holder);
        let left = left_alone.get(&position);
        let node = holder.filter(|_| left.is_none()).map(|holder| state.graph().subtask_at(holder.position.0));
        let (status, failure) = match (left, node, state.phase()) {
            (Some(reason), ..) => (Status::Skipped, Some(Failure::new(Cause::LeftAlone, reason))),
            (_, Some(node), _) => (state[node].status, wording::failure(state, node)),
            (.., Phase::Ended { status: RunStatus::Cancelled, failure, .. }) => (Status::Cancelled, failure.clone()),
            (.., Phase::Ended { failure, .. }) => (Status::Skipped, failure.clone()),
            _ => (Status::Waiting, None),
        };
        let report = InputReport {
            name: file.name.clone(),
            status,
            subtask: node.map(|node| state.name(node)),
            cause: failure.as_ref().map(|failure| failure.cause),
            reason: failure.map(|failure| failure.reason),
            degraded: degraded[position as usize],
            row: None,
        };
        (position, report)
    })
}
