//! Finding the patches at fault where the failure names none, by leaving out half of them at a time.

use std::collections::HashSet;

use super::{Blamed, Experiments, Inquiry, Patches};
use crate::{executors::code::complaints::Complaint, outcome::Halt};

/// The most patches that are left out one after another in search of a tree that passes.
const MOST_CULPRITS: usize = 10;
/// The same while no tree with any patch has passed, which suggests that they pass only together.
const MOST_WITHOUT_A_PASS: usize = 3;
/// Where both halves are needed, up to this many patches are each left out alone.
const MOST_TRIED_ALONE: usize = 32;

enum Effect {
    Passes,
    FailsAsBefore,
    FailsOtherwise(Vec<Complaint>),
}

/// The complaints by which a failure is known. With none, every failure is taken for it.
fn symptoms(complaints: &[Complaint]) -> Vec<Complaint> {
    let has_errors = complaints.iter().any(Complaint::is_error);
    complaints.iter().filter(|complaint| complaint.is_error() || !has_errors).cloned().collect()
}

impl<E: Experiments> Inquiry<'_, E> {
    /// Blames only what it can prove: the search must end at a tree that passes.
    pub(super) async fn by_bisection(&mut self, complaints: &[Complaint]) -> Result<Blamed, Halt> {
        let first = symptoms(complaints);
        let mut current = first.clone();
        let mut left_out = Patches::new();
        let mut blamed = Blamed::new();
        for count in 1..=MOST_CULPRITS {
            let rest: Vec<usize> = (0..self.case.patches).filter(|patch| !left_out.contains(patch)).collect();
            let Some(culprit) = self.find_culprit(&rest, &left_out, &current).await? else { break };
            // A failure that shows only now may come of what has been left out. If not, the next join meets it.
            if current == first {
                blamed.insert(culprit, first.clone());
            }
            left_out.extend(self.experiments.with_dependents(&[culprit].into()));
            match self.effect(&left_out, &current).await? {
                Effect::Passes if self.has_seen_a_pass() || self.case.patches == 1 => return Ok(blamed),
                Effect::Passes => break,
                Effect::FailsAsBefore => {}
                Effect::FailsOtherwise(complaints) => current = symptoms(&complaints),
            }
            if count >= MOST_WITHOUT_A_PASS && !self.has_seen_a_pass() {
                break;
            }
        }
        Ok(Blamed::new())
    }

    fn has_seen_a_pass(&self) -> bool {
        self.verdicts.iter().any(|(left_out, verdict)| verdict.passed && left_out.len() < self.case.patches)
    }

    async fn effect(&mut self, left_out: &Patches, symptoms: &[Complaint]) -> Result<Effect, Halt> {
        let verdict = self.check_without(left_out).await?;
        let keys: HashSet<u64> = symptoms.iter().map(Complaint::key).collect();
        Ok(if verdict.passed {
            Effect::Passes
        } else if keys.is_empty() || verdict.complaints.iter().any(|complaint| keys.contains(&complaint.key())) {
            Effect::FailsAsBefore
        } else {
            Effect::FailsOtherwise(verdict.complaints)
        })
    }

    /// One of `suspects` that the failure needs, in the tree without `left_out`.
    pub(super) async fn find_culprit(
        &mut self,
        mut suspects: &[usize],
        left_out: &Patches,
        symptoms: &[Complaint],
    ) -> Result<Option<usize>, Halt> {
        let mut cleared = left_out.clone();
        'halving: while suspects.len() > 1 {
            let (earlier, later) = suspects.split_at(suspects.len() / 2);
            // The later half goes first, since no earlier patch is built on it.
            for (half, rest) in [(later, earlier), (earlier, later)] {
                let without: Patches = cleared.iter().chain(half).copied().collect();
                match self.effect(&without, symptoms).await? {
                    Effect::Passes => suspects = half,
                    Effect::FailsAsBefore => {
                        cleared = without;
                        suspects = rest;
                    }
                    Effect::FailsOtherwise(_) => continue,
                }
                continue 'halving;
            }
            return self.try_each(&cleared, suspects).await;
        }
        Ok(suspects.first().copied())
    }

    async fn try_each(&mut self, cleared: &Patches, suspects: &[usize]) -> Result<Option<usize>, Halt> {
        for &suspect in suspects.iter().rev().filter(|_| suspects.len() <= MOST_TRIED_ALONE) {
            if self.check_without(&cleared.iter().copied().chain([suspect]).collect()).await?.passed {
                return Ok(Some(suspect));
            }
        }
        Ok(None)
    }
}
