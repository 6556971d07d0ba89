//! What pretend attempts come to, when their model answers.

use std::sync::Arc;

use muster_types::{
    failure::{Cause, Failure},
    plan::{Plan, Subtask},
    result::{AttemptResult, Redirect, Verdict},
    wire::{AcceptedPatch, Assignment, Outcome, PatchRejection, Purpose},
};
use rand::RngExt;

use super::{World, jobs, savings, workers::price_of};
use crate::{
    scenario::{checked_plan, conflict, delegation, partly, planner_result, records, success, verdict},
    scheduler::AttemptKey,
};

impl World {
    /// With the plan, where the result is one.
    pub(super) fn outcome(
        &mut self,
        (run, attempt): &AttemptKey,
        assignment: &Assignment,
    ) -> (Outcome, Option<Arc<Plan>>) {
        let text = format!("the result of attempt {attempt}");
        let may_delegate = assignment.step.has_tool("delegate") && assignment.delegation_results.is_empty();
        let outcome = match &assignment.purpose {
            Purpose::Batch(task) => self.visit_batch(run, task, price_of(assignment)),
            _ if assignment.defers && assignment.batch_answer.is_none() => savings::deferred(),
            Purpose::Work {} if assignment.cascade.is_some() => self.in_cascade(assignment),
            Purpose::Plan { scope, .. } => {
                let spec = self.runs[run].start.spec.get();
                let mut plan = checked_plan(spec, jobs::plain_subtasks(&mut self.random, 4));
                plan.steps[0].split = assignment.code.is_some() && scope.is_none() && self.random.random();
                return planner_result(plan, None);
            }
            Purpose::Revise { plan, failing: None, .. } if self.random.random() => {
                let mut plan = Plan::clone(plan);
                plan.subtasks.push(Subtask { id: format!("new{attempt}"), depends_on: vec![0], ..Subtask::default() });
                return planner_result(plan, Some(Verdict::Revised {}));
            }
            Purpose::Revise { failing: Some(_), .. } if self.random.random() => {
                verdict(&text, Verdict::Redirected(Redirect { instruction: Some(text.clone()), ..Redirect::default() }))
            }
            Purpose::Work {} if assignment.by_input => self.by_input(assignment),
            Purpose::Work {} if may_delegate => delegation(3, self.random.random_range(0..2)),
            Purpose::Criticize { .. } if self.strikes(0.3) => verdict(&text, Verdict::Rejected {}),
            Purpose::Merge { .. } if self.strikes(0.5) => conflict(&text, "another answer"),
            Purpose::Join { .. } if self.strikes(0.7) => self.failed_join(&assignment.code.as_ref().unwrap().patches),
            _ => success(&text),
        };
        (outcome, None)
    }

    /// Some inputs of a batch fail. Each other makes up to two records, some so large that their groups need a tree.
    fn by_input(&mut self, assignment: &Assignment) -> Outcome {
        let count = assignment.files.len();
        let failed: Vec<usize> = (1..count).filter(|_| assignment.reduce.is_none() && self.strikes(0.3)).collect();
        let mut made = vec![];
        match &assignment.reduce {
            Some(_) => made.push((None, 0)),
            None => {
                for index in (0..count).filter(|index| !failed.contains(index)) {
                    made.extend((0..self.random.random_range(0..3)).map(|group| (Some(index as u32), group)));
                }
            }
        }
        let records = records(made, self.random.random_range(10..150_000)).filter(|_| assignment.records.is_some());
        Outcome::Succeeded(AttemptResult { records, ..partly(failed) })
    }

    fn failed_join(&mut self, patches: &[AcceptedPatch]) -> Outcome {
        let cause = if self.random.random() { Cause::Conflict } else { Cause::CheckFailed };
        match patches {
            [first, .., last] if last.subtask != "@repair" && self.random.random_bool(0.7) => {
                let rejection = PatchRejection {
                    node: last.node,
                    commit: last.patch.commit.clone(),
                    failure: Failure::new(cause, "it does not fit"),
                    rivals: Vec::from_iter((cause == Cause::Conflict).then_some(first.node)),
                    feedback: None,
                    evidence: None,
                };
                Outcome::Blamed { rejections: vec![rejection] }
            }
            _ => Outcome::Failed { failure: Failure::new(Cause::CheckFailed, "the base fails too"), feedback: None },
        }
    }
}
