//! An error may show in one file for a fault in another: in one that calls it, or in one that it calls.

use super::{Blamed, Experiments, Inquiry, Patches};
use crate::{executors::code::complaints::Complaint, outcome::Halt};

impl<E: Experiments> Inquiry<'_, E> {
    /// The patches in whose files the errors are `located`, unless a check shows a neighbour to be at fault.
    pub(super) async fn look_past(&mut self, located: Blamed) -> Result<Blamed, Halt> {
        let suspects: Patches = located.keys().copied().collect();
        let complaints: Vec<Complaint> = located.values().flatten().cloned().collect();
        if suspects.is_empty() {
            return Ok(located);
        }
        let neighbour = match self.bad_definition(&suspects, &complaints).await? {
            Some(definition) => Some(definition),
            None => self.bad_caller(&suspects, &complaints).await?,
        };
        Ok(neighbour.map_or(located, |patch| [(patch, complaints)].into()))
    }

    /// Where several patches call the same function, and it is none: the one patch that they are all built on.
    async fn bad_definition(&mut self, suspects: &Patches, complaints: &[Complaint]) -> Result<Option<usize>, Halt> {
        let error = &complaints[0].text;
        if !complaints.iter().all(|complaint| complaint.is_of_a_missing_function() && complaint.text == *error) {
            return Ok(None);
        }
        // A check that stops at its first error shows the next caller only without this one.
        let further = self.check_without(&self.experiments.with_dependents(suspects)).await?.complaints;
        let same = further.iter().filter(|complaint| complaint.text == *error);
        let others = same.filter_map(|complaint| self.case.by_file.get(complaint.file.as_deref()?));
        let callers: Patches = others.chain(suspects).copied().collect();
        if callers.len() < 2 {
            return Ok(None);
        }
        let built_on = |patch: usize| self.experiments.with_dependents(&[patch].into());
        let shared: Patches = (0..self.case.patches)
            .filter(|patch| !callers.contains(patch) && built_on(*patch).is_superset(&callers))
            .collect();
        let nearest: Vec<usize> =
            shared.iter().copied().filter(|&patch| built_on(patch).intersection(&shared).count() == 1).collect();
        Ok(nearest.first().copied().filter(|_| nearest.len() == 1))
    }

    /// One patch that is built on the suspects, if the tree passes without it and with others that are.
    async fn bad_caller(&mut self, suspects: &Patches, complaints: &[Complaint]) -> Result<Option<usize>, Halt> {
        let callers: Patches = &self.experiments.with_dependents(suspects) - suspects;
        if callers.len() < 2 || !self.check_without(&callers).await?.passed {
            return Ok(None);
        }
        let in_order = Vec::from_iter(callers.iter().copied());
        let Some(culprit) = self.find_culprit(&in_order, &Patches::new(), complaints).await? else { return Ok(None) };
        let left_out = self.experiments.with_dependents(&[culprit].into());
        let is_proved = !left_out.is_superset(&callers) && self.check_without(&left_out).await?.passed;
        Ok(is_proved.then_some(culprit))
    }
}
