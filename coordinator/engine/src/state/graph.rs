//! The run's work as a graph, and which of it is ready. A node is ready the moment its own dependencies have
//! succeeded: there are no waves.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Index,
};

use muster_types::{
    failure::Cause,
    ids::NodeId,
    plan::{Plan, Step, Subtask},
    result::AttemptResult,
    status::{Counts, Status},
    time::Millis,
};

use super::{
    Node, NodeFailure, NodeInput, NodeKind, ReadyQueue, Requirements,
    node::{Tally, Tries},
    ready::ReadyQueues,
};

#[derive(Debug, Default, PartialEq)]
pub struct Graph {
    nodes: Vec<Node>,
    /// The nodes of the plan's own subtasks, in the plan's order.
    subtasks: Vec<NodeId>,
    counts: Counts,
    ready: ReadyQueues,
    /// For each of the job's steps, how many of its subtasks have yet to end.
    open_by_step: Vec<usize>,
    /// The inputs of the subtasks that failed or were skipped. One that several of those share counts for each.
    missing_inputs: usize,
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node.index()]
    }
}

/// What `Graph::lay_out` needs to know of each subtask.
pub(super) struct Sizing<'a> {
    pub requirements: &'a dyn Fn(&Step) -> Requirements,
    pub weight: &'a dyn Fn(&Subtask) -> u32,
}

impl Graph {
    pub fn all(&self) -> impl ExactSizeIterator<Item = NodeId> + Clone + use<> {
        self.since(NodeId(0))
    }

    /// `first`, and all that were added after it.
    pub fn since(&self, first: NodeId) -> impl ExactSizeIterator<Item = NodeId> + Clone + use<> {
        (first.index()..self.nodes.len()).map(NodeId::from_index)
    }

    pub fn contains(&self, node: NodeId) -> bool {
        node.index() < self.nodes.len()
    }

    /// The nodes of the plan's own subtasks, in the plan's order.
    pub fn subtasks(&self) -> impl Iterator<Item = NodeId> + Clone + use<'_> {
        self.subtasks.iter().copied()
    }

    pub fn subtask_at(&self, position: usize) -> NodeId {
        self.subtasks[position]
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    pub fn open_in_step(&self, job_step: usize) -> usize {
        self.open_by_step.get(job_step).copied().unwrap_or(0)
    }

    /// At least as many as lack a result, because a subtask failed or was skipped.
    pub fn most_missing_inputs(&self) -> usize {
        self.missing_inputs
    }

    pub(super) fn ready(&self) -> impl Iterator<Item = (&Requirements, &ReadyQueue)> {
        self.ready.iter()
    }

    pub(super) fn next_id(&self) -> NodeId {
        NodeId::from_index(self.nodes.len())
    }

    /// `id` and all that depends on it, however indirectly.
    pub(super) fn downstream(&self, id: NodeId) -> BTreeSet<NodeId> {
        let mut found = BTreeSet::from([id]);
        let mut next = vec![id];
        while let Some(node) = next.pop() {
            next.extend(self[node].dependents.iter().filter(|&&dependent| found.insert(dependent)));
        }
        found
    }

    /// Changes a node, and keeps the counts and the ready queues true to it.
    pub(super) fn update(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        self.dequeue(id);
        self.count(id, -1);
        change(&mut self.nodes[id.index()]);
        self.count(id, 1);
        self.enqueue(id);
    }

    /// Adds a subtask to the counts, or takes it from them.
    fn count(&mut self, id: NodeId, by: isize) {
        let node = &self.nodes[id.index()];
        if !node.is_subtask() {
            return;
        }
        let add = |count: &mut usize, amount: isize| *count = count.wrapping_add_signed(amount);
        let job_step = node.tally.job_step as usize;
        self.open_by_step.resize(self.open_by_step.len().max(job_step + 1), 0);
        add(&mut self.counts.total, by);
        add(self.counts.of(node.status), by);
        match node.status {
            Status::Waiting | Status::Running => add(&mut self.open_by_step[job_step], by),
            Status::Failed | Status::Skipped => add(&mut self.missing_inputs, by * node.tally.inputs as isize),
            Status::Succeeded | Status::Cancelled => {}
        }
    }

    /// Adds the plan's next subtask, which depends on none.
    pub(super) fn add_subtask(&mut self, requirements: Requirements, height: u32, tally: Tally) -> NodeId {
        let id = self.next_id();
        let kind = NodeKind::Subtask(self.subtasks.len() as u32);
        self.nodes.push(Node { height, tally, ..Node::new(kind, requirements, vec![]) });
        self.subtasks.push(id);
        self.count(id, 1);
        self.enqueue(id);
        id
    }

    /// Takes the plan's last subtask out of it.
    pub(super) fn drop_last_subtask(&mut self, name: String) {
        if let Some(id) = self.subtasks.pop() {
            self.update(id, |node| {
                node.kind = NodeKind::Dropped(name);
                node.status = Status::Skipped;
            });
        }
    }

    pub(super) fn update_subtasks(&mut self, change: impl Fn(NodeId, &mut Node)) {
        for id in self.subtasks.clone() {
            self.update(id, |node| change(id, node));
        }
    }

    fn dequeue(&mut self, id: NodeId) {
        if let Some(entry) = self[id].queue_entry(id) {
            self.ready.remove(&entry);
        }
    }

    fn enqueue(&mut self, id: NodeId) {
        if let Some(entry) = self[id].queue_entry(id) {
            self.ready.insert(entry);
        }
    }

    /// Adds a node whose inputs have all succeeded. Its parent, if it has one, is its dependent.
    pub(super) fn add(
        &mut self,
        kind: NodeKind,
        requirements: Requirements,
        parent: Option<NodeId>,
        inputs: Vec<NodeInput>,
    ) -> NodeId {
        let id = self.next_id();
        let height = parent.map_or(0, |parent| self[parent].height + 1);
        let dependents = Vec::from_iter(parent);
        self.nodes.push(Node { parent, height, dependents, ..Node::new(kind, requirements, inputs) });
        self.enqueue(id);
        id
    }

    /// Makes `id` wait for `dependencies` as they now stand, and take their results in place of its inputs.
    pub(super) fn set_inputs(&mut self, id: NodeId, dependencies: Vec<NodeId>) {
        let unmet = self.count_unmet(&dependencies);
        self.update(id, |node| {
            node.inputs = dependencies.into_iter().map(NodeInput::whole).collect();
            node.unmet_dependencies = unmet;
        });
    }

    fn count_unmet(&self, dependencies: &[NodeId]) -> usize {
        dependencies.iter().filter(|&&other| self[other].status != Status::Succeeded).count()
    }

    /// Has the node's end release nothing.
    pub(super) fn detach(&mut self, id: NodeId) {
        self.update(id, |node| node.dependents.clear());
    }

    pub(super) fn wait(&mut self, id: NodeId, not_before: Millis) {
        self.update(id, |node| {
            node.status = Status::Waiting;
            node.not_before = not_before;
        });
    }

    pub(super) fn succeed(&mut self, id: NodeId, result: AttemptResult) {
        self.update(id, |node| {
            node.status = Status::Succeeded;
            node.result = Some(result);
            node.failure = None;
        });
        for dependent in self[id].dependents.clone() {
            self.update(dependent, |node| node.unmet_dependencies -= 1);
        }
    }

    pub(super) fn stop(&mut self, id: NodeId, status: Status, failure: NodeFailure) {
        self.update(id, |node| {
            node.status = status;
            node.failure = Some(failure);
        });
    }

    /// Skips all that waits on `failed`, however indirectly, and its condensers that have not started.
    pub(super) fn skip_dependents(&mut self, failed: NodeId) {
        let inputs = self[failed].inputs.iter().map(|input| input.node);
        let condensers = inputs.filter(|&input| self[input].parent == Some(failed));
        let mut next: Vec<NodeId> = condensers.chain(self[failed].dependents.iter().copied()).collect();
        while let Some(node) = next.pop() {
            if self[node].status == Status::Waiting {
                self.stop(node, Status::Skipped, NodeFailure::DependencyFailed(failed));
                next.extend(&self[node].dependents);
            }
        }
    }

    pub(super) fn reopen(&mut self, id: NodeId) {
        self.update(id, |node| {
            if node.status == Status::Failed {
                node.reset_iterations();
            }
            node.revision += 1;
            node.status = Status::Waiting;
            node.failure = None;
            node.tries = Tries::default();
            node.batch_rounds = 0;
            node.not_before = 0;
        });
    }
}

// Laying out a plan. The subtasks leave the queues and the counts at its start, and come back as they are at its end.
impl Graph {
    /// Gives each of `plan`'s subtasks a node. One that `old` had keeps its node, and starts anew if it has changed.
    /// Returns the nodes of those that `old` had and `plan` lacks.
    pub(super) fn lay_out(&mut self, plan: &Plan, old: Option<&Plan>, sizing: &Sizing<'_>) -> Vec<NodeId> {
        let old_nodes = std::mem::take(&mut self.subtasks);
        old_nodes.iter().for_each(|&id| self.dequeue(id));
        let old_subtasks = old.iter().flat_map(|old| &old.subtasks).enumerate();
        let mut unclaimed: HashMap<&str, usize> = old_subtasks.map(|(at, subtask)| (subtask.id.as_str(), at)).collect();
        let old_positions: Vec<Option<usize>> =
            plan.subtasks.iter().map(|subtask| unclaimed.remove(subtask.id.as_str())).collect();
        for old_position in &old_positions {
            self.place_subtask(old_position.map(|at| old_nodes[at]));
        }

        let order = plan.order();
        for &position in &order {
            let earlier = old.zip(old_positions[position]).map(|(old, at)| {
                let subtask = &old.subtasks[at];
                let dependencies = subtask.depends_on.iter().map(|&other| old_nodes[other as usize]).collect();
                EarlierSubtask { step: old.step(subtask), files: &subtask.files, dependencies }
            });
            self.wire_subtask(plan, position, earlier, sizing);
        }
        self.counts = Counts::default();
        self.open_by_step.clear();
        self.missing_inputs = 0;
        for &position in order.iter().rev() {
            self.weigh_subtask(plan, position, sizing);
        }

        let mut dropped = vec![];
        for (name, at) in unclaimed {
            let node = &mut self.nodes[old_nodes[at].index()];
            node.kind = NodeKind::Dropped(name.into());
            node.status = Status::Skipped;
            node.dependents = vec![];
            dropped.push(old_nodes[at]);
        }
        dropped.sort_unstable();
        dropped
    }

    /// Makes `existing`, or else a new node, that of the plan's next subtask.
    fn place_subtask(&mut self, existing: Option<NodeId>) {
        let kind = NodeKind::Subtask(self.subtasks.len() as u32);
        let id = existing.unwrap_or(self.next_id());
        if existing.is_none() {
            self.nodes.push(Node::new(kind.clone(), Requirements::default(), vec![]));
        }
        let node = &mut self.nodes[id.index()];
        node.kind = kind;
        node.dependents = vec![];
        node.height = 0;
        self.subtasks.push(id);
    }

    /// Its dependencies are wired already.
    fn wire_subtask(&mut self, plan: &Plan, position: usize, earlier: Option<EarlierSubtask<'_>>, sizing: &Sizing<'_>) {
        let subtask = &plan.subtasks[position];
        let step = plan.step(subtask);
        let dependencies: Vec<NodeId> = subtask.depends_on.iter().map(|&other| self.subtasks[other as usize]).collect();
        let is_same_work =
            earlier.as_ref().is_some_and(|earlier| earlier.step == step && earlier.files == subtask.files);
        let has_same_dependencies =
            earlier.as_ref().is_some_and(|earlier| earlier.dependencies == dependencies.iter().copied().collect());
        let unmet = self.count_unmet(&dependencies);
        let lacks_a_dependency = dependencies.iter().any(|&other| self[other].lacks_result());

        let node = &mut self.nodes[self.subtasks[position].index()];
        if !is_same_work && matches!(node.status, Status::Waiting | Status::Skipped) {
            node.base_requirements = (sizing.requirements)(step);
            node.tries = Tries::default();
            node.checkpoint = None;
            node.oversight = None;
            node.revision += u32::from(earlier.is_some());
        }
        if !has_same_dependencies {
            node.inputs = dependencies.into_iter().map(NodeInput::whole).collect();
            node.unmet_dependencies = unmet;
        }
        if lacks_a_dependency && node.status == Status::Waiting {
            node.status = Status::Skipped;
            node.failure = Some(NodeFailure::DependencyHasNoResult);
        } else if !lacks_a_dependency && node.cause() == Some(Cause::DependencyFailed) {
            node.status = Status::Waiting;
            node.failure = None;
        }
    }

    /// Its dependents are weighed already.
    fn weigh_subtask(&mut self, plan: &Plan, position: usize, sizing: &Sizing<'_>) {
        let subtask = &plan.subtasks[position];
        let id = self.subtasks[position];
        let height = self[id].height + (sizing.weight)(subtask);
        self.nodes[id.index()].height = height;
        self.nodes[id.index()].tally.inputs = subtask.files.len() as u32;
        for &other in &subtask.depends_on {
            let dependency = &mut self.nodes[self.subtasks[other as usize].index()];
            dependency.dependents.push(id);
            dependency.height = dependency.height.max(height);
        }
        self.count(id, 1);
        self.enqueue(id);
    }
}

/// A subtask as the plan before a revision had it.
struct EarlierSubtask<'a> {
    step: &'a Step,
    files: &'a [u32],
    dependencies: BTreeSet<NodeId>,
}
