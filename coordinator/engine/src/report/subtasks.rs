//! Each subtask's report.

use muster_types::{
    agents::AgentSpec,
    failure::Cause,
    ids::{AttemptId, NodeId},
    plan::Action,
    report::{HelperReport, SubtaskReport},
    result::CacheOutcome,
    status::Status,
};

use super::cost;
use crate::{
    decision::ChildRole,
    state::{Node, RunState},
    wording,
};

/// That of the plan's subtask at `position`, without its output.
pub fn subtask(state: &RunState, position: usize) -> Option<SubtaskReport> {
    let plan = state.plan()?;
    let subtask = plan.subtasks.get(position)?;
    let step = plan.step(subtask);
    let id = state.graph().subtask_at(position);
    let node = &state[id];
    let result = node.result.as_ref();
    let unless_empty = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());

    let has_model_or_agent = node.role().is_some() || matches!(step.action, Action::Instruction(_));
    let is_agent = has_model_or_agent && (state.is_code() || !step.tools.is_empty() && step.samples.is_none());
    let lone_agent = step.team.is_none().then(|| AgentSpec { agent: step.agent.clone(), model: step.model.clone() });
    let agent = node.winner().and_then(|winner| state.member_agent(winner)).cloned().or(lone_agent);
    Some(SubtaskReport {
        id: subtask.id.clone(),
        status: node.status,
        files: subtask.files.iter().map(|&file| state.spec().name(file)).collect(),
        depends_on: state.dependencies(id).map(|other| state.name(other)).collect(),
        attempts: attempts_with_teams(state, &[id]).filter(|&attempt| state[attempt].counts).count() as u32,
        output: None,
        per_input: step.per_input,
        degraded: node.is_degraded(),
        model: state.cascade_model(id),
        summary: result.and_then(|result| unless_empty(&result.summary)),
        notes: result.and_then(|result| unless_empty(&result.notes)),
        exit: agent_exit(node).filter(|_| is_agent),
        iterations: is_agent.then(|| node.iterations()),
        agent: agent.filter(|_| is_agent && state.is_code()),
        strategy: step.team.as_ref().map(|team| team.strategy),
        cost: cost::node_cost(state, id),
        changed_files: state.is_code().then(|| node.patch().map_or(0, |patch| patch.files)),
        commit: None,
        low_confidence: result.is_some_and(|result| result.review_flag.is_some()),
        cached: match state[node.winner().unwrap_or(id)].cache_outcome() {
            Some(CacheOutcome::Reused { inputs, .. }) => {
                inputs.is_none_or(|inputs| inputs as usize == subtask.files.len())
            }
            _ => false,
        },
        helpers: descendants(state, id),
        cause: node.cause(),
        reason: wording::reason(state, id),
    })
}

fn descendants(state: &RunState, parent: NodeId) -> Vec<HelperReport> {
    let mut reports = vec![];
    for &id in state[parent].all_children() {
        let node = &state[id];
        let agent = state.member_agent(id);
        reports.push(HelperReport {
            id: state.name(id),
            status: node.status,
            units: if let Some(ChildRole::Subagent(task)) = node.child_role() { task.units.clone() } else { vec![] },
            reason: wording::reason(state, id),
            agent: agent.cloned(),
            exit: agent.and(agent_exit(node)),
            iterations: agent.map(|_| node.iterations()),
            won: state[parent].winner() == Some(id),
            cost: cost::node_cost(state, id),
        });
        reports.extend(descendants(state, id));
    }
    reports
}

/// How an agent's loop ended, if it has, and if nothing else ended its subtask first.
fn agent_exit(node: &Node) -> Option<String> {
    use Cause::*;
    match (&node.result, node.cause()) {
        (Some(result), _) => Some(if result.signalled { "file_signal" } else { "completed" }.into()),
        (_, Some(cause @ (CircuitBreaker | RateLimit | CostCeiling | Blocked | MaxIterations))) => {
            (node.status == Status::Failed).then(|| cause.to_string())
        }
        _ => None,
    }
}

/// A team's work is done by its members, so their attempts come first.
fn attempts_with_teams<'a>(state: &'a RunState, nodes: &'a [NodeId]) -> impl Iterator<Item = AttemptId> {
    let members =
        nodes.iter().flat_map(|&node| state[node].all_children()).filter(|&&child| state.member_agent(child).is_some());
    members.chain(nodes).flat_map(|&node| state[node].attempts.iter().copied())
}

/// The attempts that `muster logs` means by `name`. The plan's own subtasks come before `@plan` and the like, of which a
/// run may have had several. An input's name stands for the subtasks that own it.
pub fn attempts_named(state: &RunState, name: &str) -> Option<Vec<AttemptId>> {
    let graph = state.graph();
    let named = |name: &str| -> Vec<NodeId> { graph.all().filter(|&node| state.name(node) == name).collect() };
    let is_named_file = |&file: &u32| state.spec().name(file) == name;
    let owns_input =
        |&node: &NodeId| state.subtask(node).is_some_and(|subtask| subtask.files.iter().any(is_named_file));
    let nodes = match graph.subtasks().find(|&node| state.name(node) == name) {
        Some(subtask) => vec![subtask],
        None => [named(name), named(&format!("@{name}")), graph.subtasks().filter(owns_input).collect()]
            .into_iter()
            .find(|nodes| !nodes.is_empty())?,
    };
    Some(attempts_with_teams(state, &nodes).collect())
}
