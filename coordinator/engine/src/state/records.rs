//! The records that a job's steps have made: where each came from, and which have yet to go on.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use muster_types::{ids::NodeId, plan::Subtask, result::AttemptResult, steps::JobStep};

use super::RunState;

#[derive(Debug, Default, PartialEq)]
pub struct StepRecords {
    /// The position of the first, which follows the job's files and rows.
    first_position: u32,
    all: Vec<RecordInfo>,
    /// For each step, its records and then its answers for parts of groups.
    queues: Vec<[RecordQueue; 2]>,
    /// The `hash` of each, with its step.
    seen: HashSet<(usize, u64)>,
    /// The results of the subtasks that a retry has dropped, by their `work_key`.
    pub(super) before_retry: HashMap<u64, AttemptResult>,
}

#[derive(Debug, PartialEq)]
pub struct RecordInfo {
    /// The subtask that made it.
    pub node: NodeId,
    /// What it was made from, unless that is all of its subtask's inputs.
    pub from: Option<u32>,
    /// The first of the job's inputs that it came from.
    pub first_input: u32,
    pub group: Option<String>,
    /// The next step would be shown the same of an earlier one.
    pub is_repeat: bool,
    /// It is a `reduce`'s answer for a part of its group.
    pub is_partial: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct RecordQueue {
    /// In the order in which they were made.
    pub positions: Vec<u32>,
    /// How many of those a subtask has taken.
    taken: usize,
}

impl RecordQueue {
    pub fn waiting(&self) -> &[u32] {
        &self.positions[self.taken..]
    }
}

impl StepRecords {
    pub(super) fn new(first_position: u32, steps: usize) -> Self {
        Self { first_position, queues: (0..steps).map(|_| Default::default()).collect(), ..Self::default() }
    }

    /// `None` for a file or a row.
    pub fn get(&self, position: u32) -> Option<&RecordInfo> {
        self.all.get(position.checked_sub(self.first_position)? as usize)
    }

    pub fn is_partial(&self, position: u32) -> bool {
        self.get(position).is_some_and(|record| record.is_partial)
    }

    pub fn first_input(&self, position: u32) -> u32 {
        self.get(position).map_or(position, |record| record.first_input)
    }

    pub fn of_step(&self, step: usize) -> &RecordQueue {
        &self.queues[step][0]
    }

    pub fn partials_of_step(&self, step: usize) -> &RecordQueue {
        &self.queues[step][1]
    }

    /// Notes what a record of `step` shows the next, and returns whether an earlier one showed the same.
    pub(super) fn note_hash(&mut self, step: usize, hash: u64) -> bool {
        !self.seen.insert((step, hash))
    }

    pub(super) fn push(&mut self, step: usize, record: RecordInfo) {
        let position = self.first_position + self.all.len() as u32;
        self.queues[step][usize::from(record.is_partial)].positions.push(position);
        self.all.push(record);
    }

    /// Notes that a subtask of `step` has taken `positions`.
    pub(super) fn take(&mut self, step: usize, positions: &[u32]) {
        let queue =
            if self.is_partial(positions[0]) { &mut self.queues[step][1] } else { &mut self.queues[step - 1][0] };
        queue.taken += positions.len();
    }

    /// Forgets the records of the `reduce` at `step` and of all later steps, which were made after all the others. Returns
    /// the first position that is then free.
    pub(super) fn rewind_to(&mut self, step: usize) -> u32 {
        let forgotten: usize = self.queues[step..].iter().flatten().map(|queue| queue.positions.len()).sum();
        self.all.truncate(self.all.len() - forgotten);
        self.queues[step..].fill_with(Default::default);
        self.queues[step - 1][0].taken = 0;
        self.seen.retain(|(of_step, _)| *of_step < step);
        self.first_position + self.all.len() as u32
    }
}

impl RunState {
    /// What the record at `position` was made from. A file or a row has none.
    pub fn origins(&self, position: u32) -> &[u32] {
        match self.records.get(position) {
            Some(RecordInfo { from: Some(from), .. }) => std::slice::from_ref(from),
            Some(record) => self.subtask(record.node).map_or(&[], |subtask| &subtask.files),
            None => &[],
        }
    }

    /// The job's inputs that `positions` are, or came from.
    pub fn inputs_behind(&self, positions: impl IntoIterator<Item = u32>) -> BTreeSet<u32> {
        let mut inputs = BTreeSet::new();
        let mut visited = HashSet::new();
        let mut next = Vec::from_iter(positions);
        while let Some(position) = next.pop() {
            if self.records.get(position).is_none() {
                inputs.insert(position);
            } else if visited.insert(position) {
                next.extend(self.origins(position));
            }
        }
        inputs
    }

    /// For the last subtask of a `reduce`'s group: the inputs that failed in a part of that group, or in an earlier step,
    /// where their group is not known.
    pub fn missing_for(&self, subtask: &Subtask) -> Vec<u32> {
        let is_reduce = self.plan().and_then(|plan| plan.job_step(subtask)).is_some_and(JobStep::is_reduce);
        if !is_reduce || subtask.is_batched() {
            return vec![];
        }
        let bears_on_it = |other: &Subtask| {
            other.job_step() < subtask.job_step()
                || other.job_step() == subtask.job_step() && other.group == subtask.group
        };
        let has_failures = self.graph.most_missing_inputs() > 0;
        let candidates = self.graph.subtasks().take_while(|_| has_failures);
        let failed =
            candidates.filter(|&node| self[node].lacks_result() && self.subtask(node).is_some_and(bears_on_it));
        self.inputs_of(failed).into_iter().chain(self.unreadable_inputs().into_keys()).collect()
    }

    /// A hash of all that a subtask of a later step is given. It goes by the records' contents, since their positions change.
    pub(super) fn work_key(&self, subtask: &Subtask) -> u64 {
        let records = subtask.files.iter().map(|&position| self.spec().item(position));
        let contents: Vec<_> = records.map(|record| (record.content.sha256(), record.range)).collect();
        BuildHasherDefault::<DefaultHasher>::default().hash_one((subtask.step, contents, self.missing_for(subtask)))
    }

    /// The result of the same work from before a retry. Its records' `from` are places among the subtask's files.
    pub fn result_before_retry(&self, subtask: &Subtask) -> Option<&AttemptResult> {
        let results = Some(&self.records.before_retry).filter(|results| !results.is_empty())?;
        results.get(&self.work_key(subtask))
    }

    /// Records in the order of their inputs, which does not depend on when each was made.
    pub fn in_input_order(&self, positions: &[u32]) -> Vec<u32> {
        let mut sorted = positions.to_vec();
        sorted.sort_by(|&one, &other| {
            let by_input = self.records.first_input(one).cmp(&self.records.first_input(other));
            by_input.then_with(|| self.lineage(one).cmp(&self.lineage(other)))
        });
        sorted
    }

    /// Each record on the way from an input to `position`, after the number of the file's part that gave it.
    fn lineage(&self, mut position: u32) -> Vec<(u32, u32)> {
        let mut way = vec![];
        while let Some(record) = self.records.get(position) {
            let part = self.subtask(record.node).and_then(|subtask| subtask.part.as_ref());
            way.push((part.map_or(0, |part| part.number), position));
            position = self.origins(position)[0];
        }
        way.reverse();
        way
    }
}
