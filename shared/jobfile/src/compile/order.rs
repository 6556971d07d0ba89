//! `order: imports`: which of a code job's files wait for which.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use muster_types::{
    fault::Faults,
    limits,
    plan::{Action, Plan, Subtask},
    spec::RunSpec,
};
use petgraph::{
    algo::kosaraju_scc,
    graph::{DiGraph, NodeIndex},
};

/// More files than this are much for one agent.
const LARGE_CYCLE: usize = 20;

/// For each file, by position, those that it leads to.
type Edges = BTreeMap<u32, Vec<u32>>;

pub struct ImportOrder {
    /// Each level has lone files and cycles, which wait only for those of earlier levels.
    pub levels: Vec<Vec<Vec<u32>>>,
    waits_for: Edges,
}

impl ImportOrder {
    pub fn of(spec: &RunSpec) -> Self {
        Self::new(&spec.inputs().map(|(position, _)| position).collect(), &spec.imports)
    }

    fn new(inputs: &BTreeSet<u32>, imports: &Edges) -> Self {
        let all_cycles = components(imports).into_iter().enumerate();
        let cycle_of: HashMap<u32, usize> =
            all_cycles.flat_map(|(number, files)| files.into_iter().map(move |file| (file, number))).collect();
        let dependencies = |input: u32| {
            let direct = imports.get(&input).map_or(&[][..], Vec::as_slice);
            let mut found = nearest_inputs(input, inputs, imports);
            // A cycle that goes through other files would make one subtask of much of a package.
            found.retain(|other| direct.contains(other) || cycle_of[other] != cycle_of[&input]);
            found
        };
        let waits_for: Edges = inputs.iter().map(|&input| (input, dependencies(input))).collect();

        let mut level_of = HashMap::new();
        let mut levels: Vec<Vec<Vec<u32>>> = vec![];
        for files in components(&waits_for) {
            let below = files.iter().flat_map(|file| &waits_for[file]).filter_map(|other| level_of.get(other));
            let level = below.max().map_or(0, |highest| highest + 1);
            level_of.extend(files.iter().map(|&file| (file, level)));
            levels.resize(levels.len().max(level + 1), vec![]);
            levels[level].push(files);
        }
        levels.iter_mut().for_each(|level| level.sort());
        Self { levels, waits_for }
    }

    /// Has each subtask depend on those whose files its own wait for.
    pub fn link(&self, subtasks: &mut [Subtask]) -> Result<(), Faults> {
        let owners =
            subtasks.iter().zip(0..).flat_map(|(subtask, at)| subtask.files.iter().map(move |&file| (file, at)));
        let owner_of: HashMap<u32, u32> = owners.collect();
        for (subtask, at) in subtasks.iter_mut().zip(0..) {
            let others = subtask.files.iter().flat_map(|file| &self.waits_for[file]).map(|file| owner_of[file]);
            subtask.depends_on = Vec::from_iter(BTreeSet::from_iter(others.filter(|&other| other != at)));
        }
        let links: usize = subtasks.iter().map(|subtask| subtask.depends_on.len()).sum();
        if links > limits::LINKS {
            let why = format!("this makes {links} dependencies, and the limit is {}; split the job", limits::LINKS);
            return Err(Faults::one("each.order", why));
        }
        Ok(())
    }
}

/// The inputs that `from` imports, itself or through files that are not inputs.
fn nearest_inputs(from: u32, inputs: &BTreeSet<u32>, imports: &Edges) -> Vec<u32> {
    let mut seen = BTreeSet::from([from]);
    let mut next = vec![from];
    while let Some(file) = next.pop() {
        let new = imports.get(&file).into_iter().flatten().filter(|&&other| seen.insert(other));
        next.extend(new.filter(|other| !inputs.contains(other)));
    }
    seen.into_iter().filter(|file| *file != from && inputs.contains(file)).collect()
}

/// The files, with those of a cycle together. Each set comes after those that it leads to.
fn components(edges: &Edges) -> Vec<Vec<u32>> {
    let mut graph = DiGraph::<u32, ()>::new();
    let files: BTreeSet<u32> = edges.keys().chain(edges.values().flatten()).copied().collect();
    let nodes: HashMap<u32, NodeIndex> = files.into_iter().map(|file| (file, graph.add_node(file))).collect();
    graph.extend_with_edges(edges.iter().flat_map(|(from, all)| all.iter().map(|to| (nodes[from], nodes[to]))));
    let in_order =
        |component: Vec<NodeIndex>| Vec::from_iter(BTreeSet::from_iter(component.into_iter().map(|node| graph[node])));
    kosaraju_scc(&graph).into_iter().map(in_order).collect()
}

pub fn warnings(plan: &Plan, spec: &RunSpec) -> Vec<String> {
    let is_asked = matches!(plan.steps[0].action, Action::Instruction(_));
    let large =
        plan.subtasks.iter().filter(|subtask| is_asked && !subtask.is_batched() && subtask.files.len() > LARGE_CYCLE);
    let describe = |subtask: &Subtask| {
        let names = spec.some_names(&subtask.files, 3);
        format!(
            "{names} import each other, so one agent does them all, as `{}`. Without `order`, each has its own.",
            subtask.id
        )
    };
    let mut warnings: Vec<String> = large.take(5).map(describe).collect();
    if spec.imports.is_empty() && spec.inputs().nth(1).is_some() {
        warnings.push(
            "`order: imports` found no import of one file by another. It reads Python, JavaScript and TypeScript."
                .into(),
        );
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;

    fn levels(inputs: &[u32], imports: &[(u32, &[u32])]) -> Vec<Vec<Vec<u32>>> {
        let imports = imports.iter().map(|(file, imported)| (*file, imported.to_vec())).collect();
        ImportOrder::new(&inputs.iter().copied().collect(), &imports).levels
    }

    #[test]
    fn a_cycle_is_one_piece_of_work_between_what_it_imports_and_what_imports_it() {
        let found = levels(&[0, 1, 2, 3, 4], &[(0, &[1]), (1, &[2]), (2, &[1, 3])]);
        assert_eq!(found, [vec![vec![3], vec![4]], vec![vec![1, 2]], vec![vec![0]]]);
    }

    #[test]
    fn a_file_that_is_no_input_passes_on_the_order_but_closes_no_cycle() {
        assert_eq!(levels(&[0, 2], &[(0, &[1]), (1, &[2])]), [[[2]], [[0]]]);
        assert_eq!(levels(&[0, 2], &[(0, &[1]), (1, &[2]), (2, &[0])]), [[[0]], [[2]]]);
    }

    #[test]
    fn a_long_chain_needs_no_deep_stack() {
        let imports = (0..20_000).map(|file| (file, vec![file + 1])).collect();
        assert_eq!(ImportOrder::new(&(0..=20_000).collect(), &imports).levels.len(), 20_001);
    }
}
