//! What each kind of node asks a worker to do.

use std::collections::BTreeSet;

use muster_types::{
    agents::Strategy,
    blob::Blob,
    ids::NodeId,
    plan::{Action, Plan, PlanScope, Step, Subtask},
    result::AttemptResult,
    spec::Merge,
    status::Status,
    text,
    wire::{Purpose, SubtaskState},
};

use super::{savings, synthesis};
use crate::{
    decision::ChildRole,
    state::{NodeKind, RunState, TeamSeat},
    wording,
};

const FIRST_STAGE: &str = "Yours is the first stage of this work, and others follow. Implement it.";
const MIDDLE_STAGE: &str = "An earlier stage has started this work. Continue it from where it stands.";
const LAST_STAGE: &str =
    "Earlier stages have worked on this, and yours is the last. Review their changes, finish what is left, and polish.";

fn instruct(text: &str) -> Step {
    Step::new(Action::Instruction(text.to_owned()))
}

pub(super) fn of(state: &RunState, id: NodeId) -> Option<(Purpose, Step)> {
    let node = &state[id];
    let job = state.job();
    let task = || instruct(&job.task);
    let checked_task = || Step { check: job.check.clone(), ..task() };
    Some(match &node.kind {
        NodeKind::Plan => {
            let (scope, step) = plan_scope(state, id).unzip();
            (Purpose::Plan { spec: state.start().spec.blob.clone(), scope }, step.unwrap_or_else(task))
        }
        NodeKind::Replan => (revise(state, None)?, task()),
        NodeKind::Subtask(_) if state.has_samples(id) => {
            let vote = Purpose::Merge { rule: Merge::Vote, asked: node.current_children().len() as u32, debate: 0 };
            (vote, Step { check: None, tools: vec![], ..current_step(state, id)? })
        }
        NodeKind::Subtask(_) => (Purpose::Work {}, current_step(state, id)?),
        NodeKind::Dropped(_) => return None,
        NodeKind::Child(role) => of_child(state, id, role)?,
        NodeKind::Condense => (Purpose::Condense {}, instruct(state.instruction(node.parent?))),
        NodeKind::Join => (Purpose::Join { bisect: state.closing().repair.is_none() }, checked_task()),
        NodeKind::Repair => {
            let writes: BTreeSet<&String> = state.plan()?.steps.iter().flat_map(|step| &step.writes).collect();
            (Purpose::Repair {}, Step { writes: writes.into_iter().cloned().collect(), ..checked_task() })
        }
        NodeKind::Synthesis => {
            let model = state.node_model(id)?;
            let purpose = Purpose::Synthesize {
                plan: synthesis::plan_outline(state, model),
                missing: synthesis::missing_results(state, model),
                diff: state.joined_diff().cloned(),
            };
            // In a code job the check is of the joined tree.
            (purpose, if state.is_code() { task() } else { checked_task() })
        }
        NodeKind::Merge => {
            let asked = state.final_subtasks().len() as u32;
            (Purpose::Merge { rule: job.merge, asked, debate: job.debate_rounds }, instruct(&merge_question(state, id)))
        }
        NodeKind::Check => {
            let command = job.check_command(job.check.as_ref()?).to_owned();
            (Purpose::Check { of_answer: state.closing().merge != Some(id) }, Step::new(Action::Run(command)))
        }
        NodeKind::ProviderBatch => (Purpose::Batch(Box::new(savings::batch_task(state, id)?)), instruct("")),
        NodeKind::Cite => (Purpose::Cite { readings: state.sources().readings() }, task()),
    })
}

fn of_child(state: &RunState, id: NodeId, role: &ChildRole) -> Option<(Purpose, Step)> {
    let parent = state[id].parent?;
    let parents_instruction = || instruct(state.instruction(parent));
    Some(match role {
        ChildRole::Subagent(task) => (Purpose::Delegated { task: task.task.clone() }, instruct("")),
        ChildRole::Sample {} => (Purpose::Work {}, current_step(state, parent)?),
        ChildRole::TeamMember { .. } => (Purpose::Work {}, member_step(state, id)?),
        ChildRole::Judge { among } => {
            let diff = |&member: &NodeId| state[member].result.as_ref()?.diff.as_deref().cloned();
            (Purpose::Choose { diffs: among.iter().map(diff).collect::<Option<_>>()? }, parents_instruction())
        }
        ChildRole::Critic {} => {
            let Step { action, done_when, conventions, .. } = current_step(state, parent)?;
            let diff = state[parent].proposal()?.diff.as_deref().cloned();
            (Purpose::Criticize { diff }, Step { done_when, conventions, ..instruct(action.text()) })
        }
        ChildRole::Supervisor { failure } => {
            (revise(state, Some(parent))?, Step { done_when: Some(failure.reason.clone()), ..parents_instruction() })
        }
    })
}

/// A subtask's step, as a supervisor, a conflict or a team's winner has left it.
fn current_step(state: &RunState, node: NodeId) -> Option<Step> {
    let mut step = state.step(node)?.clone();
    step.action = match &step.action {
        Action::Instruction(_) => Action::Instruction(state.instruction(node).to_owned()),
        // A model resolves the conflict of a command's patch.
        Action::Run(command) if state.node_model(node).is_some() => {
            Action::Instruction(format!("Keep the effect that this command had: {command}"))
        }
        Action::Run(_) | Action::Jq(_) => step.action,
    };
    Some(match state[node].winner().and_then(|winner| state.member_agent(winner)) {
        Some(winner) => step.done_by((winner.clone(), None)),
        None => step,
    })
}

/// Its parent's step, as a team member does it.
fn member_step(state: &RunState, member: NodeId) -> Option<Step> {
    let TeamSeat { parent, team, position } = state.team_seat(member)?;
    let job = state.job();
    let mut step = current_step(state, parent)?.done_by((state.member_agent(member)?.clone(), None));
    // A judge or a critic is shown its diff, which only a step with a critic keeps.
    step.critic |= job.code_has(|code| code.judge);
    if team.strategy == Strategy::Pipeline {
        let iterations = step.max_iterations.unwrap_or(job.max_iterations);
        let stages = team.members.len() as u32;
        let stage = position as u32;
        step.max_iterations = Some((iterations / stages + u32::from(stage < iterations % stages)).max(1));
        let part = match stage {
            0 => FIRST_STAGE,
            _ if stage + 1 == stages => LAST_STAGE,
            _ => MIDDLE_STAGE,
        };
        step.action = Action::Instruction(format!("{}\n\n{part}", step.action.text()));
    }
    Some(step)
}

/// What a lower planner is told: its part, and the part's step with the conventions that it inherits.
fn plan_scope(state: &RunState, planner: NodeId) -> Option<(PlanScope, Step)> {
    let parts: Vec<(&Plan, &Subtask)> = state.levels().parts_above(planner).collect();
    let (plan, part) = *parts.last()?;
    let earlier = part.depends_on.iter().map(|&other| &plan.subtasks[other as usize]);
    let earlier = earlier.map(|other| format!("- {}: {}\n", other.id, text::line(plan.step(other).action.text(), 300)));
    let scope = PlanScope {
        depth: parts.len() as u32 + 1,
        files: part.files.clone(),
        writes: plan.step(part).writes.clone(),
        earlier: earlier.collect(),
    };
    let conventions = parts.iter().flat_map(|(plan, part)| plan.conventions.iter().chain(&plan.step(part).conventions));
    Some((scope, Step { conventions: conventions.cloned().collect(), check: None, ..plan.step(part).clone() }))
}

/// With `failing`, only that subtask may be changed.
fn revise(state: &RunState, failing: Option<NodeId>) -> Option<Purpose> {
    let describe = |id: NodeId| {
        let node = &state[id];
        let summary = node.result.as_ref().map(summarise).or_else(|| wording::reason(state, id)).unwrap_or_default();
        let is_unstarted = matches!(node.status, Status::Waiting | Status::Skipped);
        let is_open = !state.is_command(id) && failing.map_or(is_unstarted, |failing| failing == id);
        SubtaskState { status: node.status, summary: text::line(&summary, 1000), is_open }
    };
    Some(Purpose::Revise {
        spec: state.start().spec.blob.clone(),
        plan: Box::new(state.plan()?.clone()),
        states: state.graph().subtasks().map(describe).collect(),
        failing: failing.and_then(|node| state[node].position()).map(|position| position as u32),
    })
}

/// A result's summary. A command gives none, so its output stands for one.
fn summarise(AttemptResult { summary, notes, output, .. }: &AttemptResult) -> String {
    match &output.blob {
        _ if !summary.is_empty() => format!("{summary} {notes}"),
        Blob::Inline(bytes) => format!("{} {notes}", String::from_utf8_lossy(bytes)),
        Blob::Object(_) => format!("{} bytes of output. {notes}", output.blob.size()),
    }
}

/// The job's task, and what the subtasks that `merge` joins were asked.
fn merge_question(state: &RunState, merge: NodeId) -> String {
    let steps = state[merge].inputs.iter().filter_map(|input| state.step(input.node));
    let instructions =
        steps.filter(|step| matches!(step.action, Action::Instruction(_))).map(|step| step.action.text());
    let mut question = state.job().task.clone();
    for instruction in instructions.collect::<BTreeSet<&str>>().into_iter().take(3) {
        question += &format!("\nThey were asked: {}", text::line(instruction, 600));
    }
    question
}
