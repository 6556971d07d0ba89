//! The patches of a join that changed anything, by their position in it.

use std::collections::{BTreeSet, HashMap, HashSet};

use muster_types::{
    ids::NodeId,
    wire::{AcceptedPatch, CodeContext},
};

use crate::repo::{Cache, Composition};

pub struct JoinedPatches<'a> {
    pub accepted: Vec<&'a AcceptedPatch>,
    /// The names of the files that each changes.
    pub files: Vec<Vec<String>>,
    pub composition: &'a Composition,
    /// Each subtask comes after those that it depends on. Some have no patch.
    dependencies: &'a [(NodeId, Vec<NodeId>)],
}

impl<'a> JoinedPatches<'a> {
    pub fn new(
        cache: &Cache,
        code: &'a CodeContext,
        composition: &'a Composition,
        dependencies: &'a [(NodeId, Vec<NodeId>)],
    ) -> Self {
        let accepted = composition.steps.iter().map(|(position, _)| &code.patches[*position]).collect();
        let files = composition
            .steps
            .iter()
            .map(|(_, changes)| changes.iter().map(|change| cache.name_of(&change.path)).collect());
        Self { accepted, files: files.collect(), composition, dependencies }
    }

    /// `some`, and all that were built on them.
    pub fn with_dependents(&self, some: &BTreeSet<usize>) -> BTreeSet<usize> {
        let mut nodes: HashSet<NodeId> = some.iter().map(|&at| self.accepted[at].node).collect();
        for (node, below) in self.dependencies {
            if below.iter().any(|other| nodes.contains(other)) {
                nodes.insert(*node);
            }
        }
        (0..self.accepted.len()).filter(|&at| nodes.contains(&self.accepted[at].node)).collect()
    }

    /// For each file's name, the last patch that changes it.
    pub fn by_file(&self) -> HashMap<&str, usize> {
        self.files
            .iter()
            .enumerate()
            .flat_map(|(at, files)| files.iter().map(move |file| (file.as_str(), at)))
            .collect()
    }
}
