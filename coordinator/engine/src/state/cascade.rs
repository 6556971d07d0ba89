//! What a cascade's sample has shown so far, and the subtasks that wait on the cascade.

use std::collections::{BTreeMap, BTreeSet};

use muster_types::{
    cascade::{Calibration, Fingerprint},
    ids::NodeId,
    model::Role,
    money::Amount,
};

use super::RunState;

#[derive(Debug, Default, PartialEq)]
pub struct CascadeState {
    /// The positions of the sampled inputs.
    pub sample: BTreeSet<u32>,
    /// Each model's answers for those.
    pub cheap_answers: BTreeMap<u32, Fingerprint>,
    pub own_answers: BTreeMap<u32, Fingerprint>,
    pub calibration: Option<Calibration>,
    /// The subtasks that wait for that.
    pub(super) held: Vec<NodeId>,
    /// The subtask that waits to be filled with escalated inputs, so that the job's model gets whole batches.
    pub gathering: Option<NodeId>,
}

impl RunState {
    /// False once a user has finished the run without the rest. Its sample may then be only a part, and so no random one.
    pub fn wants_calibration(&self) -> bool {
        let held = &self.cascade.held;
        self.cascade.calibration.is_none() && held.first().is_none_or(|&node| !self[node].has_ended())
    }

    /// All that the attempts with the model of `role` have cost.
    pub fn spend_on(&self, role: Role) -> Amount {
        let own = self.attempts().filter(|(_, attempt)| attempt.requirements.role == Some(role));
        own.fold(Amount::default(), |sum, (id, _)| sum + self.ledger.spent_by(id).amount)
    }

    /// The inputs whose result the model of `role` has given.
    pub fn inputs_answered_by(&self, role: Role) -> impl Iterator<Item = u32> {
        let is_own = move |node: &NodeId| {
            self[*node].role() == Some(role) && self[*node].result.as_ref().is_some_and(|result| result.kept == 0)
        };
        let subtasks = self.graph.subtasks().filter(is_own).filter_map(|node| self.subtask(node));
        let whole = subtasks.filter(|subtask| subtask.part.as_ref().is_none_or(|part| part.number == 1));
        whole.flat_map(|subtask| subtask.files.iter().copied())
    }

    /// What one input has cost on the model of `role`. For the cheap one, this holds only until the sample is done.
    pub fn spend_per_input(&self, role: Role) -> Option<Amount> {
        let inputs =
            if role == Role::Cheap { self.cascade.cheap_answers.len() } else { self.inputs_answered_by(role).count() }
                as u64;
        let Amount { tokens, usd } = self.spend_on(role);
        (inputs > 0).then(|| Amount { tokens: tokens / inputs, usd: usd / inputs })
    }
}
