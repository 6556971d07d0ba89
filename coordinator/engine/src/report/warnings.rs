//! What a reader of the report should know about how a run went.

use muster_types::{
    agents::Strategy,
    ids::NodeId,
    plan::{Origin, Step},
    result::CacheOutcome,
    spec::Split,
    status::{RunStatus, Status},
    text,
};

use super::{cascade, delivery};
use crate::{
    decision::ChildRole,
    state::{Node, NodeKind, RunState},
    wording,
};

/// The most warnings of one kind.
const MOST: usize = 20;

pub fn warnings(state: &RunState) -> Vec<String> {
    let mut warnings = state.spec().warnings.clone();
    warnings.extend(about_planning(state));
    warnings.extend(about_sizes(state));
    warnings.extend(about_results(state));
    warnings.extend(about_revisions(state));
    warnings.extend(about_steps(state));
    warnings.extend(cascade::warning(state));
    warnings.extend(delivery::warnings(state));
    if state.is_code() {
        warnings.extend(about_code(state));
        warnings.extend(state.graph().subtasks().filter_map(|node| about_team(state, node)).take(MOST));
    }
    warnings
}

fn about_planning(state: &RunState) -> Vec<String> {
    let Some(plan) = state.plan() else { return vec![] };
    let mut warnings = vec![];
    if plan.origin == Origin::Fallback {
        let groups = text::count(plan.subtasks.len(), "subtask");
        let failed = state.levels().planners().find(|&node| state[node].status == Status::Failed);
        let why = failed.map(|node| wording::outcome(state, node)).unwrap_or_default();
        warnings
            .push(format!("The planner gave no valid plan, so `plan_fallback` grouped the files into {groups}. {why}"));
    }
    warnings.extend(plan.mending_warnings());
    let left_alone = wording::left_alone(state);
    warnings.extend(left_alone.iter().take(MOST).map(|line| format!("Left alone: {line}.")));
    if left_alone.len() > MOST {
        warnings.push(format!("More inputs were left alone, for {} other reasons.", left_alone.len() - MOST));
    }
    warnings
}

fn about_sizes(state: &RunState) -> Vec<String> {
    let mut warnings = vec![];
    for node in state.graph().subtasks().chain(state.closing().merge) {
        if state[node].inputs.first().is_some_and(|input| state[input.node].kind == NodeKind::Condense) {
            let name = state.name(node);
            warnings.push(format!("The results for `{name}` exceeded its model's context, so it saw them condensed."));
        }
    }
    let first_parts =
        state.plan_subtasks().iter().filter(|subtask| subtask.part.as_ref().is_some_and(|part| part.number == 1));
    let split_files = first_parts.flat_map(|subtask| &subtask.files).map(|&file| state.spec().file(file).name.clone());
    if let Some(warning) = listing("Too big for the model, so answered and checked in parts:", split_files) {
        warnings.push(warning + " For one answer to each, add `combine: true` under `each`.");
    }
    warnings.extend(about_nodes(state, "The model refused the whole, so it answered in parts for", |_, node| {
        node.is_subtask() && node.result.as_ref().is_some_and(|result| result.in_parts)
    }));
    warnings
}

fn about_results(state: &RunState) -> Vec<String> {
    let mut warnings = vec![];
    warnings
        .extend(about_nodes(state, "Degraded: the fallback model gave the result of", |_, node| node.is_degraded()));
    warnings.extend(state.graph().all().find_map(|node| match state[node].cache_outcome()? {
        CacheOutcome::NotStored { reason } => Some(format!("The cache did not take `{}`: {reason}.", state.name(node))),
        _ => None,
    }));
    let unavailable = wording::unavailable_sources(state);
    warnings.extend(unavailable.iter().take(MOST).map(|source| format!("Not available: {}.", text::line(source, 600))));
    if unavailable.len() > MOST {
        warnings.push(format!("{} more are not available.", unavailable.len() - MOST));
    }
    let low_confidence = state.review_queue().filter(|entry| !entry.flag.is_conflict()).map(|entry| entry.name);
    warnings.extend(listing("Low confidence, so in the review queue:", low_confidence));
    warnings
}

/// A filter with a mistyped field drops every record, and nothing fails.
fn about_steps(state: &RunState) -> Option<String> {
    let has_finished = matches!(state.status(), RunStatus::Succeeded | RunStatus::Partial);
    let steps = &state.plan().filter(|_| has_finished && state.job().split == Split::Steps)?.job_steps;
    let (_, empty) =
        steps.iter().enumerate().find(|(number, _)| state.records().of_step(*number).positions.is_empty())?;
    Some(format!("The step `{}` made no record, so there is no result; check the fields that it names.", empty.name))
}

fn about_revisions(state: &RunState) -> Vec<String> {
    let mut warnings = vec![];
    warnings.extend(about_nodes(state, "A revision of the plan dropped or split", |_, node| {
        matches!(node.kind, NodeKind::Dropped(_)) && state.job().split != Split::Steps
    }));
    warnings.extend(about_nodes(state, "The supervisor reworded", |_, node| node.reworded_instruction().is_some()));
    for node in state.graph().all() {
        if state[node].kind == NodeKind::Replan && state[node].status == Status::Failed {
            warnings.push(format!("The plan went on as it was, because {}.", wording::outcome(state, node)));
        }
    }
    warnings
}

fn about_code(state: &RunState) -> Vec<String> {
    let changed_nothing = |node: &Node| node.is_subtask() && node.result.is_some() && node.patch().is_none();
    let mut warnings = vec![];
    warnings.extend(about_nodes(state, "Passed without changing any file:", |id, node| {
        changed_nothing(node) && !state.is_command(id)
    }));
    warnings.extend(about_nodes(state, "No file matched, and none was made, for the `files` of", |id, node| {
        let has_no_files = state.subtask(id).is_some_and(|subtask| subtask.files.is_empty());
        changed_nothing(node) && has_no_files && !state.step(id).is_some_and(Step::writes_anywhere)
    }));
    warnings.extend(about_nodes(state, "A model resolved a conflict in the patch of", |_, node| {
        node.result.is_some()
            && node.role().is_some()
            && node.rework.as_ref().is_some_and(|rework| rework.conflicts > 0)
    }));
    if state.closing().repair.is_some() {
        warnings.push("No patch could be singled out for the failure of the job's check, so an agent was given the whole tree to repair.".into());
    }
    let join_notes = state.passed_join().and_then(|join| join.result.as_ref()).map(|result| result.notes.clone());
    warnings.extend(join_notes.iter().flat_map(|notes| notes.lines()).map(Into::into));
    if let Some(merge) = state.closing().merge.filter(|&merge| state[merge].status == Status::Failed) {
        warnings.push(format!("There is no summary, because {}.", wording::outcome(state, merge)));
    }
    warnings
}

/// Says what a subtask took its winner's work in spite of.
fn about_team(state: &RunState, subtask: NodeId) -> Option<String> {
    let team = state.team_seat(state[subtask].winner()?)?.team;
    let is_of_team = |&&child: &&NodeId| {
        matches!(state[child].child_role(), Some(ChildRole::TeamMember { .. } | ChildRole::Judge { .. }))
    };
    let last = *state[subtask].all_children().iter().rfind(is_of_team).filter(|&&last| state[last].lacks_result())?;
    let lead = match (team.strategy, state.member_agent(last)) {
        (Strategy::Pipeline, _) => "The work is that of an earlier stage",
        (_, None) => "The fewest iterations decided",
        _ => return None,
    };
    Some(format!("{lead}, because {}", text::line(&wording::outcome(state, last), 600)))
}

/// A warning that names the nodes of which something holds, if there are any.
fn about_nodes(state: &RunState, lead: &str, holds: impl Fn(NodeId, &Node) -> bool) -> Option<String> {
    listing(lead, state.graph().all().filter(|&id| holds(id, &state[id])).map(|id| state.name(id)))
}

fn listing(lead: &str, names: impl Iterator<Item = String>) -> Option<String> {
    let names: Vec<String> = names.collect();
    (!names.is_empty()).then(|| format!("{lead} {}.", text::some_of(names.iter().map(String::as_str), 8)))
}
