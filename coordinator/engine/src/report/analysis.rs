//! What splitting a job has cost: who used the tokens, and where the time went.

use muster_types::{
    ids::{AttemptId, NodeId},
    money::Amount,
    report::{Analysis, TokensByRole},
    status::Status,
    time::Millis,
};

use crate::{
    decision::ChildRole,
    state::{Node, NodeKind, RunState},
};

type Span = (Millis, Millis);

/// The time in which any of `spans` is under way.
fn covered(mut spans: Vec<Span>) -> Millis {
    spans.sort_unstable();
    let add =
        |(total, reached): Span, (start, end): Span| (total + end.saturating_sub(start.max(reached)), reached.max(end));
    spans.into_iter().fold((0, 0), add).0
}

fn rounded(number: f64) -> f64 {
    (number * 1000.0).round() / 1000.0
}

/// What a subtask that has its result took, with its children.
#[derive(Clone, Copy)]
pub struct Measured {
    pub amount: Amount,
    pub seconds: f64,
    pub output_bytes: u64,
    /// Whether the cache had it, so that its time says nothing of the others'.
    pub is_reused: bool,
}

/// Whether what `node` spends is coordination, and not the work itself.
pub fn is_coordination(state: &RunState, node: NodeId) -> bool {
    let is_model_subtask = |node: NodeId| {
        matches!(state[node].kind, NodeKind::Subtask(_) | NodeKind::Dropped(_)) && !state.is_command(node)
    };
    let does_work = match state[node].child_role() {
        Some(role) => matches!(role, ChildRole::Subagent(_) | ChildRole::Sample {} | ChildRole::TeamMember { .. }),
        None => is_model_subtask(node),
    };
    !does_work || !is_model_subtask(state.root_of(node))
}

fn tally_for<'a>(state: &RunState, node: NodeId, tokens: &'a mut TokensByRole) -> &'a mut u64 {
    let is_work = !is_coordination(state, node);
    match (&state[node].kind, state[node].child_role()) {
        (_, Some(ChildRole::Subagent(_))) if is_work => &mut tokens.subagent,
        _ if is_work => &mut tokens.worker,
        (NodeKind::Plan | NodeKind::Replan, _) | (_, Some(ChildRole::Supervisor { .. })) => &mut tokens.planner,
        // A subagent that does no subtask's work argues a side of a debate.
        (NodeKind::Merge, _) | (_, Some(ChildRole::Critic {} | ChildRole::Judge { .. } | ChildRole::Subagent(_))) => {
            &mut tokens.judge
        }
        _ => &mut tokens.synthesizer,
    }
}

fn reads_many_results(node: &Node) -> bool {
    matches!(node.kind, NodeKind::Replan | NodeKind::Synthesis | NodeKind::Merge)
        || matches!(node.child_role(), Some(ChildRole::Supervisor { .. }))
}

pub fn analysis(state: &RunState, now: Millis) -> Analysis {
    let mut tokens = TokensByRole::default();
    let mut largest_context = 0;
    let mut period_ends = state.active_periods().to_vec();
    for (id, attempt) in state.attempts() {
        let spent = state.ledger().spent_by(id);
        *tally_for(state, attempt.node, &mut tokens) += spent.amount.tokens;
        if reads_many_results(&state[attempt.node]) {
            largest_context = largest_context.max(spent.context);
        }
        let end = &mut period_ends[attempt.active_period as usize];
        *end = attempt.span(now).1.max(*end);
    }
    let coordination = (tokens.planner + tokens.judge + tokens.synthesizer) as f64;
    let work = (tokens.worker + tokens.subagent) as f64;
    let active: Millis = period_ends.iter().zip(state.active_periods()).map(|(end, start)| end - start).sum();
    Analysis {
        tokens_by_role: tokens,
        coordination_share: rounded(coordination / (coordination + work).max(1.0)),
        context_growth_per_subtask: rounded(largest_context as f64 / state.graph().counts().succeeded.max(1) as f64),
        repeated_requests: state.ledger().repeated(),
        seconds: active as f64 / 1000.0,
        critical_path_seconds: critical_path(state, now).1.min(active) as f64 / 1000.0,
    }
}

/// For each node that has no parent, the time in which it or its children had an attempt live.
fn node_times(state: &RunState, now: Millis) -> Vec<Millis> {
    let mut spans = vec![vec![]; state.graph().all().len()];
    for (id, attempt) in state.attempts() {
        spans[state.payer(id).index()].push(attempt.span(now));
    }
    spans.into_iter().map(covered).collect()
}

/// The chain of subtasks that took longest, and its time with that of the nodes before and after the subtasks.
pub(super) fn critical_path(state: &RunState, now: Millis) -> (Vec<NodeId>, Millis) {
    let is_of_subtask =
        |id: AttemptId| matches!(state[state.payer(id)].kind, NodeKind::Subtask(_) | NodeKind::Dropped(_));
    let others = state.attempts().filter(|(id, _)| !is_of_subtask(*id)).map(|(_, attempt)| attempt.span(now));
    let times = node_times(state, now);
    let time = |position: usize| times[state.graph().subtask_at(position).index()] as f64;
    let (chain, longest) = state.plan().map(|plan| plan.longest_chain(time)).unwrap_or_default();
    let chain =
        chain.into_iter().filter(|&position| time(position) > 0.0).map(|position| state.graph().subtask_at(position));
    (chain.collect(), longest as Millis + covered(others.collect()))
}

/// For each of the plan's subtasks. A result from the cache counts at what it cost when it was made. A call that was
/// cut short does not count, since its worst case says nothing of the others.
pub fn measured_subtasks(state: &RunState, now: Millis) -> Vec<Option<Measured>> {
    let times = node_times(state, now);
    let measure = |id: NodeId| {
        let node = &state[id];
        let result = node.result.as_ref().filter(|_| node.status == Status::Succeeded)?;
        Some(Measured {
            amount: state.ledger().metered_by(id) + node.saved_by_cache().unwrap_or_default(),
            seconds: times[id.index()] as f64 / 1000.0,
            output_bytes: result.output.blob.size(),
            is_reused: node.saved_by_cache().is_some(),
        })
    };
    state.graph().subtasks().map(measure).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn time_that_overlaps_counts_once() {
        assert_eq!(super::covered(vec![(20, 30), (0, 10), (2, 4), (8, 12)]), 22);
    }
}
