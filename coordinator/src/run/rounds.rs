//! Replanning. A round is the subtasks that are ready together, and those that they make ready wait until the
//! planner has seen how it went. A job that does not ask for this has no rounds.

use muster_shared::{
    blob::Blob,
    job::{Job, Role},
    outcome::Product,
    plan::{Action, revision::Standing},
    report::Status,
    text,
};

use super::{Amendment, Decision, Kind, Lane, NodeId, Run};

#[derive(Debug, PartialEq)]
pub(super) struct Rounds {
    /// How many more times the planner may look.
    left: u32,
    pub replanner: Option<NodeId>,
    /// How many subtasks had ended when it last did.
    seen: usize,
}

impl Rounds {
    pub fn new(job: &Job) -> Self {
        Self { left: job.replan.map_or(0, |replan| replan.max_rounds), replanner: None, seen: 0 }
    }
}

impl Run {
    /// Has the subtasks from `first` on wait for a later round, unless they are ready for this one.
    pub(super) fn gate_from(&mut self, first: NodeId) {
        for node in (first..self.graph.all().end).filter(|_| self.rounds.left > 0) {
            self.graph.update(node, |node| node.is_gated = node.is_blocked());
        }
    }

    pub(super) fn add_replanner(&mut self) {
        let needs = Lane { role: Some(Role::Planner), ..Lane::default() };
        self.rounds.replanner = Some(self.graph.add(Kind::Replan, needs, None, vec![]));
    }

    pub(super) fn start_round(&mut self, is_last: bool) {
        let left = if is_last { 0 } else { self.rounds.left.saturating_sub(1) };
        self.rounds = Rounds { left, replanner: None, seen: self.graph.counts().finished() };
        for node in self.graph.own().collect::<Vec<_>>() {
            self.graph.update(node, |node| node.is_gated = !is_last && node.is_blocked());
        }
    }

    pub(super) fn can_replan(&self, node: NodeId) -> bool {
        self.rounds.left > 0 && self.subtask(node).is_some()
    }

    /// Takes the next step between rounds, if one is due. Returns whether the plan is final.
    pub(super) fn advance_rounds(&mut self) -> bool {
        if let Some(replanner) = self.rounds.replanner {
            if !self.graph[replanner].is_settled() {
                return false;
            }
            self.decide(Decision::Round { last: self.rounds.left <= 1 });
        }
        let counts = self.graph.counts();
        if self.rounds.left == 0 || counts.waiting + counts.running == 0 && counts.finished() == self.rounds.seen {
            return true;
        }
        let is_over = |node: NodeId| self.graph[node].is_settled() || self.graph[node].is_gated;
        if counts.running == 0 && self.graph.own().all(is_over) {
            self.decide(Decision::Amended(Amendment::Replanning {}));
        }
        false
    }

    /// Each subtask as a planner is told of it. With `trouble`, only that one may be changed.
    pub(super) fn standings(&self, trouble: Option<NodeId>) -> Vec<Standing> {
        let standing = |id: NodeId| {
            let node = &self.graph[id];
            let summary = node.product.as_ref().map(gist);
            let said = summary.or(node.failure.as_ref().map(|failure| failure.reason.clone())).unwrap_or_default();
            let is_command = self.subtask(id).is_some_and(|(_, step)| matches!(step.action, Action::Run(_)));
            let is_unstarted = matches!(node.status, Status::Waiting | Status::Skipped);
            let is_open = !is_command && trouble.map_or(is_unstarted, |trouble| trouble == id);
            Standing { status: node.status, said: text::line(&said, 1000), is_open }
        };
        self.graph.own().map(standing).collect()
    }
}

/// A result's summary. A command gives none, so its output stands for one.
fn gist(Product { summary, notes, output, .. }: &Product) -> String {
    match &output.blob {
        _ if !summary.is_empty() => format!("{summary} {notes}"),
        Blob::Inline(bytes) => format!("{} {notes}", String::from_utf8_lossy(bytes)),
        Blob::Object(_) => format!("{} bytes of output. {notes}", output.blob.size()),
    }
}
