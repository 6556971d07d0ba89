//! The run as a graph and a timeline.

use std::collections::{BTreeMap, HashSet};

use muster_shared::{
    ids::Millis,
    overview::{Graph, GraphAttempt, GraphNode, GraphPart},
};

use super::{Ending, Kind, NodeId, Run};

impl Run {
    pub fn overview(&self, now: Millis) -> Graph {
        let critical: HashSet<NodeId> = self.critical_path(now).0.into_iter().collect();
        let planners: Vec<NodeId> = self.levels.keys().copied().collect();
        let closing = [self.joining.repair, self.joining.join, self.merge].into_iter().flatten();
        let closing: Vec<NodeId> = closing.chain(self.tail.iter().copied()).collect();
        let node = |id: NodeId| {
            let (node, step) = (&self.graph[id], closing.iter().position(|&step| step == id));
            let (part, after) = match (&node.kind, step) {
                (Kind::Plan, _) => {
                    (GraphPart::Step, planners.first().copied().filter(|&top| top != id).into_iter().collect())
                }
                (Kind::Subtask(_), _) => {
                    let after: Vec<NodeId> = self.dependencies(id).collect();
                    (
                        GraphPart::Subtask,
                        if after.is_empty() { planners.last().copied().into_iter().collect() } else { after },
                    )
                }
                (_, Some(0)) => (GraphPart::Step, self.voters()),
                (_, Some(step)) => (GraphPart::Step, vec![closing[step - 1]]),
                (_, None) => (GraphPart::Aside, vec![]),
            };
            let top = self.ancestors(id).last().unwrap_or(id);
            GraphNode {
                id: self.name(id),
                part,
                status: node.status,
                cause: node.failure.as_ref().map(|failure| failure.cause),
                reason: node.failure.as_ref().map(|failure| failure.reason.clone()),
                after,
                cost: self.cost(id),
                critical: critical.contains(&top) || part == GraphPart::Step,
            }
        };
        let mut workers: BTreeMap<&String, u32> =
            self.attempts.iter().flat_map(|it| &it.worker).map(|it| (it, 0)).collect();
        workers.values_mut().zip(0..).for_each(|(position, at)| *position = at);
        let attempts = self.attempts.iter().map(|attempt| GraphAttempt {
            node: attempt.node,
            worker: attempt.worker.as_ref().map(|worker| workers[worker]),
            start: attempt.started_at,
            end: attempt.ending.as_ref().map(|_| attempt.span(now).1),
            status: attempt.ending.as_ref().map_or("running", Ending::word).into(),
        });
        Graph {
            nodes: self.graph.all().map(node).collect(),
            attempts: attempts.collect(),
            workers: workers.into_keys().cloned().collect(),
            budget: self.budget,
            now,
        }
    }
}
