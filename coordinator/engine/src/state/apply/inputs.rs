//! In a job with `each` or `steps`, batches are split, records are made, and subtasks are added to take them.

use std::sync::Arc;

use muster_types::{
    ids::NodeId,
    plan::{Plan, Subtask},
    result::AttemptResult,
    spec::RunSpec,
    status::Status,
    steps::{JobStep, RecordFacts, Records},
};

use super::plans::{MOST_WEIGHT, requirements};
use crate::state::{
    RecordInfo, RunState, StepRecords,
    node::{Tally, Tries},
};

impl RunState {
    /// For a plan that has just been adopted.
    pub(super) fn note_inputs(&mut self, plan: &Plan) {
        if !self.job().split.is_by_input() {
            return;
        }
        let owners = plan.subtasks.iter().filter(|subtask| subtask.part.as_ref().is_none_or(|part| part.number == 1));
        self.input_count = owners.map(|subtask| subtask.files.len()).sum();
        self.records = StepRecords::new(self.spec().end_position(), plan.job_steps.len());
        for (position, _) in plan.subtasks.iter().enumerate().filter(|(_, subtask)| subtask.is_repeat) {
            self.hold_as_repeat(self.graph.subtask_at(position));
        }
    }

    fn hold_as_repeat(&mut self, id: NodeId) {
        self.graph.update(id, |node| node.waits_for_originals = true);
        self.held_repeats.push(id);
    }

    pub(super) fn release_repeats(&mut self) {
        for id in std::mem::take(&mut self.held_repeats) {
            self.graph.update(id, |node| node.waits_for_originals = false);
        }
    }

    fn plan_mut(&mut self) -> &mut Plan {
        Arc::make_mut(self.plan.as_mut().expect("a run that has subtasks has a plan"))
    }

    pub(super) fn spec_mut(&mut self) -> &mut RunSpec {
        Arc::make_mut(self.start.spec.value.as_mut().expect("a run's spec is loaded before it starts"))
    }

    fn tally_of(&self, subtask: &Subtask) -> Tally {
        let inputs = self.inputs_behind(subtask.files.iter().copied()).len();
        Tally { job_step: subtask.job_step() as u32, inputs: inputs as u32 }
    }

    pub(super) fn add_subtask(&mut self, subtask: &Subtask, height: u32) -> NodeId {
        let step = self.plan_mut().step(subtask).clone();
        self.plan_mut().subtasks.push(subtask.clone());
        self.prefix_groups.add(subtask.step);
        self.graph.add_subtask(requirements(self.spec(), &step), height, self.tally_of(subtask))
    }

    pub(super) fn replace_subtask(&mut self, id: NodeId, subtask: &Subtask) {
        let Some(position) = self[id].position() else { return };
        let tally = self.tally_of(subtask);
        self.plan_mut().subtasks[position] = subtask.clone();
        self.graph.update(id, |node| node.tally = tally);
    }

    /// The parts go before the batches that have not started, so that a fault in every input shows soon.
    pub(super) fn split_batch(&mut self, id: NodeId, stays: &Subtask, parts: &[Subtask], is_answered: bool) {
        let height = self[id].height.max(MOST_WEIGHT as u32) + 2;
        let attempts = self[id].attempts.clone();
        let errors = if is_answered { self[id].tries.errors.clone() } else { vec![] };
        let batch_rounds = self[id].batch_rounds;
        self.replace_subtask(id, stays);
        self.graph.update(id, |node| {
            if !is_answered {
                node.height = height;
                node.tries = Tries::default();
                node.failure = None;
                node.checkpoint = None;
                node.not_before = 0;
            }
        });
        for part in parts {
            let added = self.add_subtask(part, height);
            self.graph.update(added, |node| {
                node.attempts = attempts.clone();
                node.tries.errors = errors.clone();
                node.batch_rounds = batch_rounds;
            });
        }
    }

    /// A later step goes before an earlier one, so that no record waits for the job's other inputs.
    pub(super) fn pass_on(&mut self, subtasks: &[Subtask]) {
        for subtask in subtasks {
            self.records.take(subtask.job_step(), &subtask.files);
            let added = self.add_subtask(subtask, 2 * MOST_WEIGHT as u32 * subtask.job_step() as u32);
            if subtask.is_repeat {
                self.hold_as_repeat(added);
            }
        }
    }

    /// Whether a retry may drop the node's subtask, and then need its records again.
    pub(super) fn follows_a_reduce(&self, node: NodeId) -> bool {
        let steps = self.plan().zip(self.subtask(node)).map(|(plan, subtask)| &plan.job_steps[..=subtask.job_step()]);
        steps.is_some_and(|steps| steps.iter().any(JobStep::is_reduce))
    }

    pub(super) fn add_records(&mut self, node: NodeId, Records { pages, items }: Records) {
        let Some((plan, subtask)) = self.plan().zip(self.subtask(node)) else { return };
        let step = subtask.job_step();
        let first_file = subtask.files[0];
        let job_step = &plan.job_steps[step];
        let is_partial = job_step.is_reduce() && subtask.is_batched();
        let (source, earlier) = match is_partial {
            true => (format!("{}.partial", job_step.name), self.records.partials_of_step(step)),
            false => (job_step.name.clone(), self.records.of_step(step)),
        };
        let earlier = earlier.positions.len() as u32;
        self.spec_mut().add_pages(&source, earlier, false, pages);
        for RecordFacts { from, hash, group } in items {
            let first_input = self.records.first_input(from.unwrap_or(first_file));
            let is_repeat = self.job().cache && self.records.note_hash(step, hash);
            self.records.push(step, RecordInfo { node, from, first_input, group, is_repeat, is_partial });
        }
    }

    /// A `reduce` that went without the result of one of `reopened` is out of date, and so is every step after it.
    pub(super) fn rewind_steps(&mut self, reopened: &[NodeId]) {
        let Some(step) = self.first_stale_reduce(reopened) else { return };
        let stale = self.graph.subtasks().zip(self.plan_subtasks()).filter(|(_, subtask)| subtask.job_step() >= step);
        let results: Vec<_> = stale
            .filter_map(|(node, subtask)| Some((self.work_key(subtask), by_place(self[node].result.clone()?, subtask))))
            .collect();
        self.records.before_retry.extend(results);
        // A `reduce` starts once all before it have ended, so its subtasks and those of later steps are the plan's last.
        while let Some(dropped) = self.plan_mut().subtasks.pop_if(|subtask| subtask.job_step() >= step) {
            self.graph.drop_last_subtask(dropped.id);
        }
        self.prefix_groups.truncate(self.plan_subtasks().len());
        let end = self.records.rewind_to(step);
        self.spec_mut().truncate_pages(end);
    }

    fn first_stale_reduce(&self, reopened: &[NodeId]) -> Option<usize> {
        let plan = self.plan()?;
        let latest_step = plan.subtasks.last()?.job_step();
        let stale_for = |&node: &NodeId| {
            let subtask = self.subtask(node)?;
            let own = subtask.job_step();
            let was_combined_without = plan.job_step(subtask)?.is_reduce()
                && subtask.is_batched()
                && self[node].status == Status::Failed
                && self.records.partials_of_step(own).waiting().len()
                    < self.records.partials_of_step(own).positions.len();
            let first = if was_combined_without { own } else { own + 1 };

            (first..plan.job_steps.len())
                .find(|&step| plan.job_steps[step].is_reduce())
                .filter(|&step| step <= latest_step)
        };
        reopened.iter().filter_map(stale_for).min()
    }
}

/// Has the result's records name their origins as a worker does.
fn by_place(mut result: AttemptResult, subtask: &Subtask) -> AttemptResult {
    for record in result.records.iter_mut().flat_map(|records| &mut records.items) {
        record.from =
            record.from.and_then(|from| subtask.files.iter().position(|file| *file == from)).map(|index| index as u32);
    }
    result
}
