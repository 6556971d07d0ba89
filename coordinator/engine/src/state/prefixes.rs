//! Which subtasks' prompts start alike, so that a provider can cache that part.

use std::collections::{BTreeMap, HashMap};

use muster_types::{
    plan::{Plan, Step},
    spec::RunSpec,
};

/// Groups the subtasks three ways: by system prompt, by that and their references, and by those and their dependencies.
#[derive(Debug, Default, PartialEq)]
pub struct PrefixGroups {
    by_subtask: Vec<[u32; 3]>,
    sizes: Vec<u64>,
    /// Those of the subtasks that were added after the plan was made, by their step.
    added: BTreeMap<u32, [u32; 3]>,
}

impl PrefixGroups {
    pub(super) fn new(plan: &Plan, spec: &RunSpec) -> Self {
        let mut systems = HashMap::new();
        let system_of = |step: &Step| {
            let key = (spec.role_for(step), &step.conventions, &step.schema, &step.tools, step.per_input);
            let next = systems.len();
            *systems.entry(format!("{key:?}")).or_insert(next)
        };
        let systems: Vec<usize> = plan.steps.iter().map(system_of).collect();
        let mut known = HashMap::new();
        let mut groups = Self::default();
        for subtask in &plan.subtasks {
            let system = systems[subtask.step as usize];
            let reads = Some(&subtask.reads);
            let keys = [(system, None, None), (system, reads, None), (system, reads, Some(&subtask.depends_on))];
            groups.by_subtask.push(keys.map(|key| {
                let group = *known.entry(key).or_insert(groups.sizes.len());
                groups.sizes.resize(known.len(), 0);
                groups.sizes[group] += 1;
                group as u32
            }));
        }
        groups
    }

    /// Groups the plan's next subtask with the others of its `step` that were added.
    pub(super) fn add(&mut self, step: u32) {
        let first = self.sizes.len() as u32;
        let groups = *self.added.entry(step).or_insert([first, first + 1, first + 2]);
        self.sizes.resize(self.sizes.len().max(groups[2] as usize + 1), 0);
        groups.iter().for_each(|&group| self.sizes[group as usize] += 1);
        self.by_subtask.push(groups);
    }

    pub(super) fn truncate(&mut self, subtasks: usize) {
        self.by_subtask.truncate(subtasks);
    }

    /// The groups of the subtask at `position`, widest first.
    pub fn of(&self, position: usize) -> [u32; 3] {
        self.by_subtask[position]
    }

    pub fn size(&self, group: u32) -> u64 {
        self.sizes[group as usize]
    }
}
