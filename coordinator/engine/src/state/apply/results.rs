//! Results count, wait for review, or are taken back with all that was built on them.

use muster_types::{
    blob::Blob,
    failure::{Cause, Failure},
    ids::NodeId,
    model::Role,
    result::{AttemptResult, Redirect},
    status::Status,
};

use crate::state::{Feedback, Hold, Node, NodeFailure, NodeInput, NodeKind, RunState, node::Tries};

impl RunState {
    pub(super) fn succeed(&mut self, node: NodeId, result: &AttemptResult) {
        let mut result = result.clone();
        if let Some(records) = result.records.take() {
            result.records = self.follows_a_reduce(node).then(|| records.clone());
            self.add_records(node, *records);
        }
        self.provider_batches.open.remove(&node);
        self.graph.succeed(node, result);
        if self[node].is_subtask() {
            self.result_bytes += self.labelled_input_bytes(&NodeInput::whole(node));
        }
    }

    pub(super) fn hold_for_review(&mut self, node: NodeId, result: &AttemptResult) {
        self.graph.update(node, |node| {
            node.oversight_mut().hold = Some(Hold::Review);
            node.oversight_mut().proposal = Some(result.clone());
            node.status = Status::Waiting;
            node.failure = None;
        });
    }

    pub(super) fn adopt_result(&mut self, node: NodeId, result: &AttemptResult) {
        if self[node].hold() == Some(Hold::Review) {
            self.graph.update(node, |node| node.oversight_mut().settled_conflict = node.proposal().cloned());
        }
        if self[node].result.as_ref().is_some_and(|old| old.output == result.output) {
            self.graph.update(node, |node| node.result = Some(result.clone()));
        } else {
            self.withdraw_result(node);
            self.succeed(node, result);
        }
    }

    /// Unless this `counts` as one of its attempts, it has them all anew.
    pub(super) fn send_back(&mut self, id: NodeId, failure: &Failure, feedback: Option<Blob>, counts: bool) {
        self.withdraw_result(id);
        self.graph.update(id, |node| {
            if counts {
                node.tries.errors.push(failure.signature());
            } else {
                node.tries = Tries::default();
                node.reset_iterations();
            }
            if let Some(rework) = &mut node.rework {
                rework.carried = None;
            }
            node.forget_conversation();
            node.oversight_mut().settled_conflict = None;
            node.failure = Some(NodeFailure::Recorded(failure.clone()));
            node.tries.feedback = feedback.map(Feedback::Recorded);
            node.not_before = 0;
        });
    }

    pub(super) fn redirect(&mut self, id: NodeId, Redirect { instruction, model, pool }: &Redirect) {
        let role = model.as_ref().and_then(|model| self.spec().role_of(model));
        self.graph.update(id, |node| {
            if role.is_some() {
                node.base_requirements.role = role;
            }
            if pool.is_some() {
                node.base_requirements.pool = pool.clone();
            }
            if instruction.is_some() {
                node.oversight_mut().instruction = instruction.clone();
            }
        });
    }

    pub(super) fn reject_patch(
        &mut self,
        id: NodeId,
        failure: &Failure,
        feedback: Option<Blob>,
        rivals: &[NodeId],
        has_resolver: bool,
        evidence: Option<Vec<u64>>,
    ) {
        self.drop_closing_nodes();
        self.invalidate(id);
        self.graph.update(id, |node| {
            let rework = node.rework.get_or_insert_default();
            rework.rivals.extend(rivals);
            rework.carried = None;
            if failure.cause == Cause::Conflict {
                rework.conflicts += 1;
                node.tries.is_replay = !has_resolver;
            } else {
                rework.is_at_fault = true;
                rework.evidence = evidence;
                node.base_requirements.commands = true;
                node.tries.errors.push(failure.signature());
            }
            if has_resolver {
                node.base_requirements.role.get_or_insert(Role::Worker);
            }
            node.failure = Some(NodeFailure::Recorded(failure.clone()));
            node.tries.feedback = feedback.map(Feedback::Recorded);
        });
    }

    /// Leaves `node` waiting, with no result and nothing built on one.
    pub(super) fn withdraw_result(&mut self, node: NodeId) {
        if self[node].result.is_some() && self[node].is_subtask() {
            self.drop_closing_nodes();
            self.invalidate(node);
        } else if self[node].result.is_some() {
            self.drop_merge_checks();
            self.graph.update(node, |node| {
                node.status = Status::Waiting;
                node.result = None;
            });
        }
        self.clear_hold(node);
    }

    /// Makes a subtask and all that was built on it go again. Each keeps its patch, and so may need no new call.
    fn invalidate(&mut self, id: NodeId) {
        let stale = self.graph.downstream(id);
        stale.iter().for_each(|&node| self.clear_hold(node));
        let is_stale = |state: &Self, node: NodeId| stale.contains(&state[node].parent.unwrap_or(node));
        for attempt in self.live.clone() {
            if is_stale(self, self[attempt].node) {
                self.take_back_attempt(attempt);
            }
        }
        for node in self.graph.all() {
            if self[node].kind == NodeKind::Condense && is_stale(self, node) {
                self.graph.detach(node);
                if self[node].status == Status::Waiting {
                    self.graph.stop(node, Status::Skipped, NodeFailure::InputsReplaced);
                }
            }
        }
        for &node in &stale {
            self.graph.update(node, carry_result_forward);
        }
        for node in stale {
            self.graph.set_inputs(node, self.dependencies(node).collect());
        }
    }
}

fn carry_result_forward(node: &mut Node) {
    node.forget_conversation();
    if let Some(result) = node.result.take() {
        node.status = Status::Waiting;
        node.not_before = 0;
        node.tries.feedback = None;
        node.revision += 1;
        node.reset_iterations();
        node.rework.get_or_insert_default().carried = Some(result);
    }
}
