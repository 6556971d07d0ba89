//! Sending an accepted patch back, because it conflicts with another or fails the job's check.

use std::collections::BTreeSet;

use muster_shared::{
    blob::Blob,
    code::Blame,
    ids::Millis,
    job::Role,
    outcome::{Cause, Failure, Product},
    report::Status,
};

use super::{Decision, Ending, Kind, NodeId, Run};

/// Each resolution can meet a patch that has itself been made again since.
const MOST_CONFLICTS: u32 = 5;

/// How a subtask's work differs once it, or one that it depends on, has been sent back.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Rework {
    /// Subtasks that it does not depend on, but whose patches it now starts from.
    pub rivals: BTreeSet<NodeId>,
    pub conflicts: u32,
    /// It starts from all that is joined before it, and must pass the job's check.
    pub is_at_fault: bool,
    /// Its result from before a dependency was sent back.
    pub carried: Option<Product>,
}

impl Run {
    pub(super) fn blame(&mut self, Blame { node: id, commit, failure, rivals, feedback }: Blame, now: Millis) {
        let stands = |&node: &NodeId| {
            self.graph.all().contains(&node)
                && self.subtask(node).is_some()
                && self.graph[node].status == Status::Succeeded
        };
        // A rival that is being made again may no longer conflict, and the next join will tell.
        if self.has_ended() || !stands(&id) || !rivals.iter().all(stands) {
            return;
        }
        let node = &self.graph[id];
        if node.patch().is_none_or(|patch| patch.commit != commit) {
            return;
        }
        let is_conflict = failure.cause == Cause::Conflict;
        let resolver = is_conflict && self.setup().models.contains_key(&Role::Worker);
        let is_spent = if is_conflict {
            node.rework.as_ref().is_some_and(|rework| rework.conflicts >= MOST_CONFLICTS)
        } else {
            node.tries.errors.len() + 1 >= self.setup().job.attempts() as usize
        };
        self.decide(Decision::Reopened { node: id, failure: failure.clone(), feedback, rivals, resolver });
        if is_spent {
            self.give_up(id, failure, now);
        }
    }

    /// What a recorded `Reopened` does.
    pub(super) fn send_back(
        &mut self,
        id: NodeId,
        failure: &Failure,
        feedback: Option<Blob>,
        rivals: &[NodeId],
        resolver: bool,
    ) {
        self.drop_merge();
        self.invalidate(id);
        self.graph.update(id, |node| {
            let rework = node.rework.get_or_insert_default();
            rework.rivals.extend(rivals);
            rework.carried = None;
            if failure.cause == Cause::Conflict {
                (rework.conflicts, node.tries.is_replay) = (rework.conflicts + 1, !resolver);
            } else {
                (rework.is_at_fault, node.needs.commands) = (true, true);
                node.tries.errors.push(failure.signature());
            }
            node.needs.role = node.needs.role.or(resolver.then_some(Role::Worker));
            (node.failure, node.tries.feedback) = (Some(failure.clone()), feedback);
        });
    }

    /// Makes a subtask and all that was built on it go again. Each keeps its patch, and so may need no new call.
    pub(super) fn invalidate(&mut self, id: NodeId) {
        let stale = self.graph.downstream(id);
        stale.iter().for_each(|&node| self.disband(node));
        let is_stale = |run: &Self, node: NodeId| stale.contains(&run.graph[node].parent.unwrap_or(node));
        for attempt in self.live.clone() {
            if is_stale(self, self.attempts[attempt as usize].node) {
                let node = self.close(attempt, Ending::Suspended {}, None);
                self.graph.wait(node, 0);
            }
        }
        for node in self.graph.all() {
            if self.graph[node].kind == Kind::Condense && is_stale(self, node) {
                self.graph.disown(node);
                if self.graph[node].status == Status::Waiting {
                    self.graph.stop(node, Status::Skipped, &Failure::new(Cause::Aborted, "its results were replaced"));
                }
            }
        }
        for &node in &stale {
            self.graph.update(node, |node| {
                node.forget_conversation();
                if let Some(product) = node.product.take() {
                    (node.status, node.not_before, node.tries.feedback) = (Status::Waiting, 0, None);
                    node.revision += 1;
                    node.checkpoint.iter_mut().for_each(|checkpoint| checkpoint.iterations = 0);
                    node.rework.get_or_insert_default().carried = Some(product);
                }
            });
        }
        for node in stale {
            self.graph.rewire(node, self.dependencies(node).collect());
        }
    }

    /// The nodes that a subtask's plan has it wait for.
    pub(super) fn dependencies(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let positions = self.subtask(node).into_iter().flat_map(|(subtask, _)| &subtask.depends_on);
        positions.map(|&position| self.graph.own_at(position))
    }
}
