//! The nodes that follow the subtasks: a code job's join and repair, then the merge and its checks.

use muster_types::{blob::Blob, ids::NodeId, model::Role, spec::Merge, status::Status};

use crate::state::{ClosingNodes, Feedback, NodeFailure, NodeInput, NodeKind, Requirements, RunState};

impl RunState {
    pub(super) fn add_join(&mut self) {
        let requirements = Requirements { commands: self.job().check.is_some(), ..Requirements::default() };
        self.closing.join = Some(self.graph.add(NodeKind::Join, requirements, None, vec![]));
    }

    pub(super) fn add_repair(&mut self, feedback: Option<Blob>) {
        let requirements = Requirements { commands: true, ..Requirements::model_alone(Role::Worker) };
        let repair = self.graph.add(NodeKind::Repair, requirements, None, vec![]);
        self.graph.update(repair, |node| node.tries.feedback = feedback.map(Feedback::Recorded));
        self.closing.join = None;
        self.closing.repair = Some(repair);
    }

    /// It is given the run's one answer if there is one yet, and else the subtasks' results.
    pub(super) fn add_merge_node(&mut self, kind: NodeKind) {
        let mut sources = match self.closing.merge.filter(|_| self.answer().is_some()) {
            Some(answer) => vec![answer],
            None if kind == NodeKind::Merge => self.final_subtasks(),
            None => self.graph.subtasks().collect(),
        };
        sources.retain(|&node| self[node].status == Status::Succeeded);
        let role = match kind {
            NodeKind::Synthesis => Some(Role::Synthesizer),
            NodeKind::Merge if self.job().merge == Merge::Judge => Some(Role::Judge),
            _ => None,
        };
        let runs_check = matches!(kind, NodeKind::Synthesis | NodeKind::Check) && !self.is_code();
        let requirements =
            Requirements { role, commands: runs_check && self.job().check.is_some(), ..Requirements::default() };
        let node = self.graph.add(kind, requirements, None, sources.into_iter().map(NodeInput::whole).collect());
        match self.closing.merge {
            Some(_) => self.closing.checks.push(node),
            None => self.closing.merge = Some(node),
        }
    }

    /// Forgets all that followed the subtasks, since one of them is to go again.
    pub(super) fn drop_closing_nodes(&mut self) {
        let ClosingNodes { repair, join, merge, .. } = std::mem::take(&mut self.closing);
        self.cancel_nodes_since([repair, join, merge].into_iter().flatten().min());
    }

    /// Forgets the checks of the merge, since that is to change.
    pub(super) fn drop_merge_checks(&mut self) {
        let checks = std::mem::take(&mut self.closing.checks);
        self.cancel_nodes_since(checks.first().copied());
    }

    fn cancel_nodes_since(&mut self, first: Option<NodeId>) {
        let Some(first) = first else { return };
        for node in self.graph.since(first) {
            self.cancel_node(node, Status::Skipped, NodeFailure::ReplacedByRetry);
        }
    }
}
