//! What happened when, for metrics and traces.

use muster_shared::{
    ids::{AttemptId, Millis},
    outcome::{Cause, Product},
    plan::Action,
};

use super::{Attempt, Ending, Kind, NodeId, Run};

impl Run {
    pub fn closed(&self) -> &[AttemptId] {
        &self.closed
    }

    pub fn stints(&self) -> &[Millis] {
        &self.stints
    }

    /// The number of the latest stint.
    pub fn stint(&self) -> u32 {
        self.stints.len() as u32 - 1
    }

    /// A fixed word for what `node` does.
    pub fn kind(&self, node: NodeId) -> &'static str {
        match (&self.graph[node].kind, self.subtask(node).map(|(_, step)| &step.action)) {
            (Kind::Subtask(_), Some(Action::Run(_))) => "command",
            (Kind::Subtask(_) | Kind::Dropped(_), _) => "model",
            (Kind::Helper(help), _) => help.word(),
            (Kind::Plan | Kind::Replan, _) => "plan",
            (Kind::Merge, _) => "merge",
            (Kind::Cite, _) => "citations",
            (Kind::Condense, _) => "condense",
            (Kind::Synthesis, _) => "synthesis",
            (Kind::Check, _) => "check",
            (Kind::Join, _) => "join",
            (Kind::Repair, _) => "repair",
        }
    }

    /// The result that `attempt` gave.
    pub fn product_of(&self, attempt: &Attempt) -> Option<&Product> {
        self.graph[attempt.node].product.as_ref().filter(|_| attempt.ending == Some(Ending::Succeeded {}))
    }

    fn previous(&self, id: AttemptId) -> Option<&Attempt> {
        self.attempt(*self.graph[self.attempt(id)?.node].attempts.iter().rfind(|other| **other < id)?)
    }

    /// What went wrong with its subtask's attempt before this one.
    pub fn retried_for(&self, id: AttemptId) -> Option<Cause> {
        self.previous(id)?.ending.as_ref()?.cause()
    }

    /// When nothing but the scheduler stood in the way of an attempt that has just been dispatched.
    pub fn ready_at(&self, id: AttemptId) -> Option<Millis> {
        let attempt = self.attempt(id)?;
        let node = &self.graph[attempt.node];
        let planner = (self.graph[0].kind == Kind::Plan).then_some(0);
        let awaited = node.feeds.iter().map(|feed| feed.node).chain(planner);
        let before =
            awaited.filter_map(|node| self.attempt(*self.graph[node].attempts.last()?)).chain(self.previous(id));
        before.filter_map(|other| other.ended_at).chain([self.stints[attempt.stint as usize], node.not_before]).max()
    }
}
