//! Nodes that serve another: subagents, samples, team members, critics, judges, supervisors and condensers.
//! Their parent waits without a slot, and their spend is its spend.

use std::sync::Arc;

use muster_types::{ids::NodeId, model::Role, status::Status, tools::agent_capability, wire::Checkpoint};

use crate::{
    decision::{AttemptEnd, ChildRole, InputShare},
    state::{Feedback, Hold, NodeFailure, NodeInput, NodeKind, Requirements, RunState},
};

impl RunState {
    pub(super) fn add_children(&mut self, parent: NodeId, roles: &[ChildRole]) {
        self.cancel_children(parent);
        let added: Vec<NodeId> = roles.iter().map(|role| self.add_child(parent, role)).collect();
        self.graph.update(parent, |node| {
            let oversight = node.oversight_mut();
            oversight.first_current = oversight.children.len();
            oversight.hold = Some(Hold::Children);
            oversight.children.extend(added);
        });
    }

    fn add_child(&mut self, parent: NodeId, role: &ChildRole) -> NodeId {
        let does_parents_work = matches!(role, ChildRole::Sample {} | ChildRole::TeamMember { .. });
        let inputs = if does_parents_work { self[parent].inputs.clone() } else { vec![] };
        let feedback = self[parent].tries.feedback.clone().filter(|_| does_parents_work);
        let requirements = self.child_requirements(parent, role);
        let id = self.graph.add(NodeKind::Child(Arc::new(role.clone())), requirements, Some(parent), inputs);
        // A policy decides what its end means for its parent.
        self.graph.detach(id);
        self.graph.update(id, |node| node.tries.feedback = feedback);
        self.inherit_from_earlier_stage(id);
        if let ChildRole::Supervisor { .. } = role {
            self.graph.update(id, |node| node.oversight_mut().hold = Some(Hold::Turn));
            self.supervisors.push(id);
        }
        id
    }

    fn child_requirements(&self, parent: NodeId, role: &ChildRole) -> Requirements {
        let mut requirements = self[parent].base_requirements.clone();
        match role {
            ChildRole::Sample {} => {}
            ChildRole::Subagent(task) => {
                if self.spec().models.contains_key(&Role::Subagent) {
                    requirements.role = Some(Role::Subagent);
                }
                requirements.capabilities = task.capabilities.clone();
                requirements.commands = false;
            }
            ChildRole::TeamMember { position } => {
                if let Some(member) = self.team(parent).and_then(|team| team.members.get(*position as usize)) {
                    requirements.role = self.spec().role_on(member.model.as_ref());
                    requirements.commands |= member.agent.is_some();
                    requirements.capabilities.extend(member.agent.as_deref().map(agent_capability));
                }
            }
            ChildRole::Critic {} | ChildRole::Judge { .. } => return Requirements::model_alone(Role::Judge),
            ChildRole::Supervisor { .. } => return Requirements::model_alone(Role::Planner),
        }
        requirements
    }

    /// Has a pipeline's stage start from the patch of the one before, and hear what was wrong with that.
    fn inherit_from_earlier_stage(&mut self, stage: NodeId) {
        let Some(earlier) = self.earlier_stages(stage).pop() else { return };
        let before = &self[earlier];
        let account = before.checkpoint.as_ref().map(|checkpoint| checkpoint.account.clone()).unwrap_or_default();
        let checkpoint = Checkpoint { patch: before.patch().cloned(), account, ..Checkpoint::default() };
        let failed = before.failure.is_some().then_some(Feedback::EarlierStageFailed(earlier));
        let feedback = before.tries.feedback.clone().or(failed).filter(|_| before.result.is_none());
        self.graph.update(stage, |node| {
            node.checkpoint = Some(Box::new(checkpoint));
            node.tries.feedback = feedback;
        });
    }

    pub(super) fn take_winners_work(&mut self, id: NodeId, winner: NodeId, is_final: bool) {
        let Some(result) = self[winner].result.clone() else { return };
        let checkpoint = self[winner].checkpoint.clone();
        let requirements = self[winner].base_requirements.clone();
        for member in self[id].current_children().to_vec() {
            self.cancel_node(member, Status::Cancelled, NodeFailure::AnotherAgentWon);
        }
        self.clear_hold(id);
        self.graph.update(id, |node| {
            node.checkpoint = checkpoint;
            node.base_requirements = requirements;
            node.oversight_mut().winner = Some(winner);
        });
        if is_final { self.succeed(id, &result) } else { self.hold_for_review(id, &result) }
    }

    /// `parent` is given their results in place of those that they shorten.
    pub(super) fn add_condensers(&mut self, parent: NodeId, shares: &[InputShare]) {
        let Requirements { pool, role, .. } = self[parent].requirements();
        let requirements = Requirements { pool, role, ..Requirements::default() };
        let mut condensers = vec![];
        for share in shares {
            let inputs = self[parent].inputs[share.inputs.clone()].iter();
            let inputs = inputs.map(|input| NodeInput { node: input.node, bytes: share.bytes }).collect();
            condensers.push(self.graph.add(NodeKind::Condense, requirements.clone(), Some(parent), inputs));
        }
        self.graph.set_inputs(parent, condensers);
    }

    /// Stops a node that nothing wants any more, and all that serves it.
    pub(super) fn cancel_node(&mut self, node: NodeId, status: Status, failure: NodeFailure) {
        if let Some(&attempt) = self[node].attempts.last().filter(|attempt| self.live.contains(attempt)) {
            self.close_attempt(attempt, AttemptEnd::Cancelled {}, None);
        }
        if !self[node].has_ended() {
            self.graph.stop(node, status, failure);
        }
        self.cancel_children(node);
    }

    /// Stops the children that `node` waits for. A retry of it takes them up again.
    pub(super) fn cancel_children(&mut self, node: NodeId) {
        for child in self[node].current_children().to_vec() {
            self.cancel_node(child, Status::Cancelled, NodeFailure::ParentMovedOn);
        }
    }

    /// Has `node` wait for no child and no person.
    pub(super) fn clear_hold(&mut self, node: NodeId) {
        self.cancel_children(node);
        self.graph.update(node, |node| {
            if let Some(oversight) = &mut node.oversight {
                oversight.first_current = oversight.children.len();
                oversight.hold = None;
                oversight.proposal = None;
            }
        });
    }
}
