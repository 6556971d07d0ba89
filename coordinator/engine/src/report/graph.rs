//! The run as the page draws it: a graph and a timeline.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use muster_types::{
    ids::NodeId,
    overview,
    overview::{GraphAttempt, GraphNode, GraphPart},
    time::Millis,
};

use super::{analysis, cost};
use crate::{
    state::{NodeKind, RunState},
    wording,
};

pub fn graph(state: &RunState, now: Millis) -> overview::Graph {
    let critical: HashSet<NodeId> = analysis::critical_path(state, now).0.into_iter().collect();
    let node = |id: NodeId| {
        let (part, after) = place(state, id);
        GraphNode {
            id: state.name(id),
            part,
            status: state[id].status,
            cause: state[id].cause(),
            reason: wording::reason(state, id),
            after,
            cost: cost::node_cost(state, id),
            critical: critical.contains(&state.root_of(id)) || part == GraphPart::Step,
        }
    };
    let workers: BTreeSet<&String> = state.attempts().flat_map(|(_, attempt)| &attempt.worker).collect();
    let positions: BTreeMap<&String, u32> = workers.iter().copied().zip(0..).collect();
    let attempts = state.attempts().map(|(_, attempt)| GraphAttempt {
        node: attempt.node,
        worker: attempt.worker.as_ref().map(|worker| positions[worker]),
        start: attempt.started_at,
        end: attempt.end.as_ref().map(|_| attempt.span(now).1),
        status: attempt.status_word().into(),
    });
    overview::Graph {
        nodes: state.graph().all().map(node).collect(),
        attempts: attempts.collect(),
        workers: workers.into_iter().cloned().collect(),
        budget: state.budget(),
        now,
    }
}

/// The part of the drawing that a node is in, and the nodes that it is drawn after.
fn place(state: &RunState, id: NodeId) -> (GraphPart, Vec<NodeId>) {
    let planners = || state.levels().planners();
    if state[id].kind == NodeKind::Plan {
        return (GraphPart::Step, Vec::from_iter(planners().next().filter(|&top| top != id)));
    }
    if state[id].is_subtask() {
        let dependencies: Vec<NodeId> = state.dependencies(id).collect();
        let after = if dependencies.is_empty() { Vec::from_iter(planners().next_back()) } else { dependencies };
        return (GraphPart::Subtask, after);
    }
    let closing = state.closing();
    let in_order: Vec<NodeId> =
        closing.repair.into_iter().chain(closing.join).chain(closing.merge_and_checks()).collect();
    match in_order.iter().position(|&node| node == id) {
        Some(0) => (GraphPart::Step, state.final_subtasks()),
        Some(position) => (GraphPart::Step, vec![in_order[position - 1]]),
        None => (GraphPart::Aside, vec![]),
    }
}
