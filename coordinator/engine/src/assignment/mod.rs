//! What an attempt is allowed to see: the plan's background and conventions, its own instruction and files, and its
//! direct dependencies' results.

mod code;
mod files;
pub mod prompt_cache;
mod purpose;
mod savings;
mod steps;
pub mod synthesis;

use muster_types::{
    blob::sha256,
    ids::{AttemptId, NodeId},
    model::Role,
    result::AttemptResult,
    steps::JobStep,
    tools::{SHELL, mcp_tool},
    wire::{Assignment, AttemptLimits, CacheOptions, DelegationResult, DependencyResult, Purpose, ResearchContext},
};

use crate::{decision::ChildRole, state::RunState, wording};

/// `None` for an attempt that has ended, or that a worker is known to have claimed.
pub fn for_attempt(state: &RunState, attempt: AttemptId) -> Option<Assignment> {
    let id = state.attempt(attempt).filter(|attempt| attempt.end.is_none() && attempt.worker.is_none())?.node;
    let node = &state[id];
    let job = state.job();
    let (purpose, mut step) = purpose::of(state, id)?;
    step.check = step.check.map(|check| job.check_command(&check).to_owned());
    let is_agent = !step.tools.is_empty() || matches!(purpose, Purpose::Delegated { .. });
    let batch_answer = state.provider_batches().answers.get(&id);
    let mut assignment = Assignment {
        subtask: state.name(id),
        number: node.tries.errors.len() as u32 + 1,
        conventions: std::mem::take(&mut step.conventions),
        files: vec![],
        part: None,
        reads: vec![],
        assets: vec![],
        results: dependency_results(state, id),
        encoding: job.encoding.clone(),
        model: state.node_model(id).cloned(),
        timeout: match purpose {
            Purpose::Batch(_) => savings::VISIT_TIMEOUT,
            _ => state.timeout_override().or(step.timeout).unwrap_or(job.timeout),
        },
        feedback: wording::feedback(state, id),
        checkpoint: node.checkpoint.as_deref().cloned(),
        code: code::context(state, id, &step).map(Box::new),
        limits: AttemptLimits {
            iterations: step.max_iterations.unwrap_or(job.max_iterations),
            rate_limit: job.rate_limit_wait,
            breaker: state.spec().breaker,
        },
        research: is_agent.then(|| research_context(state, id)).flatten(),
        delegation_results: node.all_children().iter().filter_map(|&child| delegation_result(state, child)).collect(),
        cites: job.cites,
        min_confidence: job.min_confidence.filter(|_| node.is_subtask()),
        caching: cache_options(state, id),
        shared_prefix: batch_answer
            .map_or_else(|| prompt_cache::shared_prefix(state, id), |answer| answer.call.shared_prefix),
        background: None,
        wants_summary: job.replan_rounds > 0 && purpose == Purpose::Work {},
        may_split: (step.schema.is_none() || job.split.is_by_input())
            && !state.job_step(id).is_some_and(JobStep::is_reduce)
            && node.role() != Some(Role::Cheap),
        // A critic or a person judges a batch as a whole.
        by_input: state.job_step(id).is_some() && !step.critic && node.rework.is_none(),
        hidden_columns: state.spec().gold.columns.values().cloned().collect(),
        kept: state.kept(id).cloned(),
        records: steps::record_options(state, id),
        reduce: steps::reduce_context(state, id),
        cascade: savings::cascade_task(state, id),
        defers: savings::defers(state, id, &purpose, &step),
        batch_answer: batch_answer.cloned(),
        purpose,
        step,
    };
    files::add(state, id, &mut assignment)?;
    Some(assignment)
}

fn dependency_results(state: &RunState, id: NodeId) -> Vec<DependencyResult> {
    let node = &state[id];
    let named = |node: NodeId, result: Option<&AttemptResult>, range| {
        Some(DependencyResult { subtask: state.name(node), output: result?.output.clone(), range })
    };
    let accepted = |node: NodeId, range| named(node, state[node].result.as_ref(), range);
    match (node.child_role(), node.parent) {
        (Some(ChildRole::Critic {}), Some(parent)) => Vec::from_iter(named(parent, state[parent].proposal(), None)),
        _ if state.has_samples(id) => {
            node.current_children().iter().filter_map(|&sample| accepted(sample, None)).collect()
        }
        _ => node.inputs.iter().filter_map(|input| accepted(input.node, input.bytes)).collect(),
    }
}

fn research_context(state: &RunState, id: NodeId) -> Option<ResearchContext> {
    let is_subagent = |&node: &NodeId| matches!(state[node].child_role(), Some(ChildRole::Subagent(_)));
    Some(ResearchContext {
        spec: state.start().spec.blob.clone(),
        subagents: state.job().subagents,
        tolerate: state.tolerate(),
        depth: state.ancestors(id).chain([id]).filter(is_subagent).count() as u32,
        room: state.spec().models.get(&Role::Subagent).or(state.node_model(id))?.max_input_bytes(),
    })
}

fn delegation_result(state: &RunState, child: NodeId) -> Option<DelegationResult> {
    let node = &state[child];
    let ChildRole::Subagent(task) = node.child_role().filter(|_| node.has_ended())? else { return None };
    let result = match &node.result {
        Some(result) => Ok(result.output.clone()),
        None => Err(wording::failure(state, child)?),
    };
    Some(DelegationResult { key: task.key.clone(), result })
}

/// `None` for the fallback model's work, and for any that can see the world outside the job.
fn cache_options(state: &RunState, id: NodeId) -> Option<CacheOptions> {
    let node = &state[id];
    let is_outside = |tool: &String| tool == "fetch" || tool == SHELL || mcp_tool(tool).is_some();
    let sees_outside = state.step(state.root_of(id)).is_some_and(|step| step.tools.iter().any(is_outside));
    let judged = node.parent.filter(|_| node.child_role() == Some(&ChildRole::Critic {}));
    (state.job().cache && !sees_outside && !node.tries.fell_back).then(|| CacheOptions {
        task: task_key(state),
        spent: state.ledger().metered_by(id),
        judged: judged.and_then(|parent| state[parent].cache_outcome()?.key().map(Into::into)),
    })
}

/// Every cache key holds this, so no two users share an entry. The operator keeps those from before there were users.
fn task_key(state: &RunState) -> String {
    let hash = sha256(state.job().task.as_bytes());
    match state.user().filter(|user| !user.is_operator()) {
        Some(user) => format!("{user}.{hash}"),
        None => hash,
    }
}
