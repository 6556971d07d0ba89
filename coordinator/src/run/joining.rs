//! How a code job ends: its patches are joined and checked, and a tree that fails as its base does is repaired.
//! Only a join that passed the check makes a branch.

use muster_shared::{blob::Blob, ids::Millis, job::Role, outcome::Cause, plan::Plan, report::Status};

use super::{Amendment, Decision, Kind, Lane, Node, NodeId, Run};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Joining {
    /// Each subtask's place in the one order in which patches are joined.
    pub ranks: Vec<u32>,
    pub join: Option<NodeId>,
    pub repair: Option<NodeId>,
}

impl Joining {
    pub fn rank(&mut self, plan: &Plan) {
        self.ranks = vec![0; plan.subtasks.len()];
        plan.order().into_iter().zip(0..).for_each(|(index, rank)| self.ranks[index] = rank);
    }
}

impl Run {
    pub(super) fn add_join(&mut self) {
        let needs = Lane { commands: self.setup().job.check.is_some(), ..Lane::default() };
        self.joining.join = Some(self.graph.add(Kind::Join, needs, None, vec![]));
    }

    pub(super) fn add_repair(&mut self, feedback: Option<Blob>) {
        let needs = Lane { role: Some(Role::Worker), commands: true, ..Lane::default() };
        let repair = self.graph.add(Kind::Repair, needs, None, vec![]);
        self.graph.update(repair, |node| node.tries.feedback = feedback);
        (self.joining.join, self.joining.repair) = (None, Some(repair));
    }

    /// Takes the next step once every subtask is settled. Returns whether the branch is made.
    pub(super) fn advance_join(&mut self, now: Millis) -> bool {
        let Joining { join, repair, .. } = self.joining;
        let Some(last) = join.or(repair) else {
            self.decide(Decision::Amended(Amendment::Join {}));
            return false;
        };
        let node = &self.graph[last];
        let is_repairable = repair.is_none()
            && self.setup().models.contains_key(&Role::Worker)
            && node.failure.as_ref().is_some_and(|failure| failure.cause == Cause::CheckFailed);
        match node.status {
            Status::Succeeded if join.is_some() => return true,
            Status::Succeeded => self.decide(Decision::Amended(Amendment::Join {})),
            Status::Failed if is_repairable => {
                self.decide(Decision::Amended(Amendment::Repair { feedback: node.tries.feedback.clone() }))
            }
            Status::Failed => self.fail_with(last, now),
            _ => {}
        }
        false
    }

    /// The join that the result is, once it has passed.
    pub fn joined(&self) -> Option<&Node> {
        self.joining.join.map(|join| &self.graph[join]).filter(|join| join.status == Status::Succeeded)
    }

    /// What the branch changes.
    pub fn joined_diff(&self) -> Option<&Blob> {
        self.joined()?.product.as_ref()?.exhibit.as_deref()
    }

    /// Each result of a run that is retried has a name of its own, so that no branch is ever moved.
    pub fn branch(&self) -> Option<String> {
        self.joined()?;
        let is_result = |&node: &NodeId| self.graph[node].kind == Kind::Join && self.graph[node].product.is_some();
        Some(match self.graph.all().filter(is_result).count() {
            1 => format!("muster/{}", self.id),
            nth => format!("muster/{}-{nth}", self.id),
        })
    }
}
