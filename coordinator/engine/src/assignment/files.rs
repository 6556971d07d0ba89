//! Which of the job's files an attempt is given, and what of the plan goes with them.

use std::collections::BTreeSet;

use muster_types::{
    ids::NodeId,
    plan::Action,
    spec::{File, RunSpec},
    wire::Assignment,
};

use crate::{
    decision::ChildRole,
    state::{NodeKind, RunState},
};

pub(super) fn add(state: &RunState, id: NodeId, assignment: &mut Assignment) -> Option<()> {
    let node = &state[id];
    let spec = state.spec();
    let runs_a_command = assignment.step.check.is_some() || matches!(assignment.step.action, Action::Run(_));
    if runs_a_command || assignment.code.is_some() {
        assignment.assets = files_at(spec, &spec.assets);
    }
    // A sample or a team member does its parent's subtask, and a critic needs to see what that was.
    let subject = match node.child_role() {
        Some(ChildRole::Sample {} | ChildRole::TeamMember { .. } | ChildRole::Critic {}) => node.parent?,
        _ => id,
    };
    if let Some(subtask) = state.subtask(subject) {
        assignment.conventions.splice(..0, state.plan()?.conventions.clone());
        assignment.background = state.plan()?.background.clone();
        if !state.is_code() || assignment.code.is_some() {
            assignment.files = files_at(spec, &subtask.files);
            assignment.reads = files_at(spec, &subtask.reads);
            assignment.part = subtask.part.clone();
        }
    } else if let (Some(ChildRole::Supervisor { .. }), Some(failing)) = (node.child_role(), node.parent) {
        assignment.files = files_at(spec, &state.subtask(failing)?.files);
        assignment.files.retain(|file| file.row);
    } else if node.kind == NodeKind::Repair {
        let owned: BTreeSet<&u32> = state.plan_subtasks().iter().flat_map(|subtask| &subtask.files).collect();
        assignment.files = files_at(spec, owned);
        assignment.conventions = state.plan()?.conventions.clone();
    } else if node.kind == NodeKind::Cite && !state.is_code() {
        assignment.files = files_at(spec, shown_to_subtasks(state));
    } else if runs_a_command || node.kind == NodeKind::Join {
        // The job's check sees the inputs, though the synthesis that it checks does not.
        assignment.files = spec.inputs().map(|(_, file)| file).filter(|file| !file.row).cloned().collect();
    }
    Some(())
}

fn files_at<'a>(spec: &RunSpec, positions: impl IntoIterator<Item = &'a u32>) -> Vec<File> {
    positions.into_iter().map(|&position| spec.item(position)).collect()
}

/// A subtask that has the `read` tool is not shown its files, and the run's sources say which it saw.
fn shown_to_subtasks(state: &RunState) -> BTreeSet<&u32> {
    let was_shown =
        |&node: &NodeId| state[node].result.is_some() && state.step(node).is_some_and(|step| !step.has_tool("read"));
    let subtasks = state.graph().subtasks().filter(was_shown).filter_map(|node| state.subtask(node));
    subtasks.flat_map(|subtask| subtask.files.iter().chain(&subtask.reads)).collect()
}
