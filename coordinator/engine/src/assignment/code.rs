//! Which patches an attempt in a code job starts from.

use std::collections::BTreeSet;

use muster_types::{
    ids::NodeId,
    money::Usd,
    plan::{Origin, Step},
    spec::{CodeJob, Split},
    status::Status,
    text,
    wire::{AcceptedPatch, CodeContext, JoinContext},
};

use crate::state::{NodeKind, RunState};

/// The most of a rival's instruction that a resolver is shown.
const RIVAL_INSTRUCTION_BYTES: usize = 2000;

/// `None` for work that needs no repository.
pub(super) fn context(state: &RunState, id: NodeId, step: &Step) -> Option<CodeContext> {
    let id = state.team_seat(id).map_or(id, |seat| seat.parent);
    let node = &state[id];
    let job = state.job();
    let code = job.code.as_ref()?;
    let rework = node.rework.as_deref();
    let origin = state.plan().map(|plan| plan.origin);
    let has_budget = !state.budget().is_unlimited() || !step.budget.is_unlimited();
    let rivals = rework.into_iter().flat_map(|rework| &rework.rivals).rev().take(8);
    let describe_rival =
        |&rival: &NodeId| (state.name(rival), text::clip(state.instruction(rival), RIVAL_INSTRUCTION_BYTES).into());
    let base = base_nodes(state, id)?;
    let patches_of =
        |nodes: &[NodeId]| nodes.iter().filter_map(|&other| accepted_patch(state, other, &node.kind)).collect();
    let is_at_fault = rework.is_some_and(|rework| rework.is_at_fault);
    Some(CodeContext {
        repository: state.spec().repository.clone()?,
        patches: patches_of(&base),
        later_patches: if is_at_fault { patches_of(&other_results(state, &base)) } else { vec![] },
        join: (node.kind == NodeKind::Join).then(|| join_context(state, code, &base)),
        setup: code.setup.clone(),
        checks: job.checks.clone(),
        job_check: job.check.as_ref().map(|check| job.check_command(check).into()),
        is_at_fault,
        evidence: rework.and_then(|rework| rework.evidence.clone()),
        is_replay: node.tries.is_replay,
        writes_are_shared: step.rule.is_some() || origin == Some(Origin::Each),
        is_planned: origin == Some(Origin::Planner),
        writes: step.writes.clone(),
        rivals: rivals.map(describe_rival).collect(),
        carried: rework.and_then(|rework| rework.carried.clone()),
        must_meter: has_budget && !code.allow_unmetered,
        usd_left: usd_left(state, id),
    })
}

/// The nodes whose patches `id` starts from, in the order in which they are joined.
fn base_nodes(state: &RunState, id: NodeId) -> Option<Vec<NodeId>> {
    let kind = &state[id].kind;
    let mut nodes: Vec<NodeId> = match kind {
        NodeKind::Plan => vec![],
        NodeKind::Subtask(_) => built_on(state, id),
        NodeKind::Join | NodeKind::Repair => {
            state.graph().subtasks().filter(|&node| state[node].status == Status::Succeeded).collect()
        }
        _ => return None,
    };
    nodes.sort_by_key(|&node| state.join_rank(node));
    nodes.extend(state.closing().repair.filter(|_| *kind == NodeKind::Join));
    Some(nodes)
}

/// The subtasks that have a result and are not among `base`, in the order in which they are joined.
fn other_results(state: &RunState, base: &[NodeId]) -> Vec<NodeId> {
    let base = BTreeSet::from_iter(base);
    let is_other = |node: &NodeId| state[*node].status == Status::Succeeded && !base.contains(node);
    let mut nodes: Vec<NodeId> = state.graph().subtasks().filter(is_other).collect();
    nodes.sort_by_key(|&node| state.join_rank(node));
    nodes
}

fn join_context(state: &RunState, code: &CodeJob, joined: &[NodeId]) -> JoinContext {
    let dependencies = joined.iter().map(|&node| (node, Vec::from_iter(state.dependencies(node))));
    let unfinished = state.graph().subtasks().filter(|&node| state[node].lacks_result());
    let unfinished = unfinished.filter_map(|node| state.subtask(node)).flat_map(|subtask| &subtask.files);
    JoinContext {
        dependencies: dependencies.filter(|(_, below)| !below.is_empty()).collect(),
        unfinished: unfinished.map(|&file| state.spec().name(file)).collect(),
        containing: code.containing.clone(),
        squash: code.squash,
        split: code.split,
    }
}

/// The subtasks whose accepted patches `id` is made on top of.
fn built_on(state: &RunState, id: NodeId) -> Vec<NodeId> {
    let mut is_found = vec![false; state.graph().all().len()];
    let mut next = vec![id];
    while let Some(node) = next.pop() {
        let rework = state[node].rework.as_deref();
        let rivals = rework.into_iter().flat_map(|rework| rework.rivals.iter().copied());
        let at_fault = rework.filter(|rework| rework.is_at_fault).into_iter();
        let earlier = at_fault
            .flat_map(|_| state.graph().subtasks())
            .filter(|&other| state.join_rank(other) < state.join_rank(node));
        for other in state.dependencies(node).chain(rivals).chain(earlier) {
            if state[other].status == Status::Succeeded && !std::mem::replace(&mut is_found[other.index()], true) {
                next.push(other);
            }
        }
    }
    state.graph().all().filter(|node| is_found[node.index()]).collect()
}

/// With what a node of the kind `reader` needs to know of it.
fn accepted_patch(state: &RunState, node: NodeId, reader: &NodeKind) -> Option<AcceptedPatch> {
    let mut accepted = AcceptedPatch {
        node,
        subtask: state.name(node),
        patch: state[node].patch()?.clone(),
        message: String::new(),
        intent: String::new(),
        stages: vec![],
        is_divisible: false,
    };
    if matches!(reader, NodeKind::Join | NodeKind::Repair) {
        accepted.message = commit_body(state, node);
    }
    if *reader == NodeKind::Join {
        accepted.intent = commit_subject(state, node);
        accepted.stages = earlier_stage_patches(state, node);
        accepted.is_divisible = is_divisible(state, node);
    }
    Some(accepted)
}

/// A batch's files are together only to save time. Whether an import cycle's or a repair's can part is for a check to say.
fn is_divisible(state: &RunState, node: NodeId) -> bool {
    let Some(subtask) = state.subtask(node) else { return true };
    let is_each_file = state.job().split == Split::EachFile;
    is_each_file && (subtask.is_batched() || subtask.files.len() > 1 && state.job().check.is_some())
}

/// The stages of the subtask's pipeline before the one whose work it took.
fn earlier_stage_patches(state: &RunState, subtask: NodeId) -> Vec<AcceptedPatch> {
    let patch_of = |stage: NodeId| {
        let summary = state[stage].result.as_ref().map_or("unfinished", |result| &result.summary);
        Some(AcceptedPatch {
            node: stage,
            subtask: state.name(subtask),
            patch: state[stage].patch()?.clone(),
            message: text::line(&format!("({}) {summary}", state.member_agent(stage)?), 800),
            intent: commit_subject(state, subtask),
            stages: vec![],
            is_divisible: false,
        })
    };
    state[subtask].winner().into_iter().flat_map(|winner| state.earlier_stages(winner)).filter_map(patch_of).collect()
}

fn commit_subject(state: &RunState, node: NodeId) -> String {
    if state[node].kind == NodeKind::Repair {
        return "Make the joined work pass the job's check".into();
    }
    text::line(work_in_words(state, node).trim().lines().next().unwrap_or_default(), 200)
}

fn commit_body(state: &RunState, node: NodeId) -> String {
    let summary = state[node].result.as_ref().map(|result| result.summary.as_str());
    text::line(summary.filter(|summary| !summary.trim().is_empty()).unwrap_or(work_in_words(state, node)), 800)
}

/// A command has only the job's task for that.
fn work_in_words(state: &RunState, node: NodeId) -> &str {
    if state.is_command(node) { &state.job().task } else { state.instruction(node) }
}

/// What is left of the run's budget in dollars, or of the subtask's own if that is less.
fn usd_left(state: &RunState, node: NodeId) -> Option<Usd> {
    let ledger = state.ledger();
    let of_run = state.budget().usd.map(|usd| usd - ledger.committed().usd);
    let of_subtask = state.step(node).and_then(|step| step.budget.usd).map(|usd| usd - ledger.committed_by(node).usd);
    of_run.into_iter().chain(of_subtask).min()
}
