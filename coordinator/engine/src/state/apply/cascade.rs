//! A cascade's subtasks wait for its sample, and move from the cheap model to the job's.

use muster_types::{
    cascade::{Calibration, CascadePart},
    ids::NodeId,
    model::Role,
    plan::{Plan, Subtask},
};

use super::plans::MOST_WEIGHT;
use crate::state::{RunState, node::Tries};

impl RunState {
    /// For a plan that has just been adopted.
    pub(super) fn note_cascade(&mut self, plan: &Plan) {
        for (position, subtask) in plan.subtasks.iter().enumerate() {
            let Some(part) = subtask.cascade else { continue };
            let id = self.graph.subtask_at(position);
            self.graph.update(id, |node| {
                node.base_requirements.role = Some(Role::Cheap);
                node.waits_for_cascade = part == CascadePart::Rest;
            });
            match part {
                CascadePart::Sample => self.cascade.sample.extend(&subtask.files),
                CascadePart::Rest => self.cascade.held.push(id),
            }
        }
    }

    pub(super) fn calibrate(&mut self, calibration: Calibration) {
        self.cascade.calibration = Some(calibration);
        let role = if calibration.threshold.is_some() { Role::Cheap } else { Role::Worker };
        for id in std::mem::take(&mut self.cascade.held) {
            self.graph.update(id, |node| {
                node.base_requirements.role = Some(role);
                node.waits_for_cascade = false;
            });
        }
    }

    pub(super) fn escalate(&mut self, id: NodeId) {
        self.graph.update(id, |node| {
            node.base_requirements.role = Some(Role::Worker);
            node.tries = Tries::default();
            node.failure = None;
            node.checkpoint = None;
        });
        // The cheap model's attempts use none of the subtask's.
        for attempt in self[id].attempts.clone() {
            self.attempts[attempt.index()].counts = false;
        }
    }

    pub(super) fn gather(&mut self, subtasks: &[Subtask]) {
        for (index, subtask) in subtasks.iter().enumerate() {
            if let Some(id) = self.cascade.gathering.filter(|_| index == 0) {
                self.replace_subtask(id, subtask);
                continue;
            }
            self.release_gathered();
            let added = self.add_subtask(subtask, MOST_WEIGHT as u32);
            self.graph.update(added, |node| node.waits_for_cascade = true);
            self.cascade.gathering = Some(added);
        }
    }

    pub(super) fn release_gathered(&mut self) {
        if let Some(id) = self.cascade.gathering.take() {
            self.graph.update(id, |node| node.waits_for_cascade = false);
        }
    }
}
