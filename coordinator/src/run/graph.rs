//! The run's work as a graph, and which of it is ready. A node is ready the moment its own
//! dependencies have succeeded: there are no waves.

use std::{
    collections::{BTreeSet, HashMap},
    ops::{Index, Range},
    sync::Arc,
};

use muster_shared::{
    blob::Blob,
    breaker::Signature,
    code::Patch,
    ids::{AttemptId, Millis},
    job::Role,
    outcome::{Cause, Failure, Product},
    plan::{Plan, Step, Subtask},
    report::{Counts, Status},
    wire::Checkpoint,
};

use super::{
    decision::Help,
    helpers::Family,
    lane::{Lane, Lanes, Place, Queue},
    rework::Rework,
};

pub type NodeId = u32;

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Plan,
    /// One of the plan's own, by its position there.
    Subtask(u32),
    Condense,
    Synthesis,
    Check,
    Join,
    Repair,
    /// A vote, a merge of fields or a judgement.
    Merge,
    Cite,
    Replan,
    Helper(Arc<Help>),
    /// A subtask that a revision took out of the plan, by the id that it had.
    Dropped(String),
}

/// A result that a node is given, or a range of its bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Feed {
    pub node: NodeId,
    pub bytes: Option<(u64, u64)>,
}

#[derive(Debug, PartialEq)]
pub struct Node {
    pub kind: Kind,
    /// The node that this one was added to serve.
    pub parent: Option<NodeId>,
    pub revision: u32,
    pub status: Status,
    pub feeds: Vec<Feed>,
    pub attempts: Vec<AttemptId>,
    /// This revision's accepted result.
    pub product: Option<Product>,
    /// Why it did not succeed, or why its last attempt did not.
    pub failure: Option<Failure>,
    /// Where its next attempt starts. Once it has succeeded, this holds the result's patch.
    pub checkpoint: Option<Box<Checkpoint>>,
    pub(super) rework: Option<Box<Rework>>,
    pub(super) family: Option<Box<Family>>,
    /// Whether it waits for the next round.
    pub(super) is_gated: bool,
    /// Whether it waits for the pilot to end.
    pub(super) is_reserved: bool,
    pub(super) tries: Tries,
    /// What it needs, before any failure changes that.
    pub(super) needs: Lane,
    dependents: Vec<NodeId>,
    unmet: usize,
    /// The weight of the heaviest chain that starts with it.
    height: u32,
    pub(super) not_before: Millis,
}

/// What this revision's attempts have come to.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Tries {
    /// The error of each failure that counts toward `attempts`.
    pub errors: Vec<Signature>,
    pub lost: u32,
    /// Those of `lost` in which its worker held nothing else.
    pub lost_alone: u32,
    pub repaired: bool,
    pub fell_back: bool,
    /// Its breaker has tripped.
    pub last_try: bool,
    pub isolated: bool,
    /// Its command goes again on top of the patch that it conflicted with.
    pub is_replay: bool,
    pub feedback: Option<Blob>,
    /// The size of the feeds that its model last refused.
    pub refused_bytes: Option<u64>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Graph {
    nodes: Vec<Node>,
    own: Vec<NodeId>,
    counts: Counts,
    lanes: Lanes,
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node as usize]
    }
}

impl Graph {
    pub fn all(&self) -> Range<NodeId> {
        0..self.nodes.len() as NodeId
    }

    /// The nodes of the plan's own subtasks, in the plan's order.
    pub fn own(&self) -> impl Iterator<Item = NodeId> + use<'_> {
        self.own.iter().copied()
    }

    /// The node of the plan's subtask at `position`.
    pub fn own_at(&self, position: u32) -> NodeId {
        self.own[position as usize]
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// The nodes that wait for nothing but a slot or a backoff.
    pub fn lanes(&self) -> impl Iterator<Item = (&Lane, &Queue)> {
        self.lanes.iter()
    }

    /// Changes a node, and keeps the counts and the lanes true to it.
    pub fn update(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        let node = &mut self.nodes[id as usize];
        if let Some(place) = node.place(id) {
            self.lanes.remove(&place);
        }
        let before = node.status;
        change(node);
        if let Kind::Subtask(_) = node.kind {
            *self.counts.of(before) -= 1;
            *self.counts.of(node.status) += 1;
        }
        if let Some(place) = node.place(id) {
            self.lanes.insert(place);
        }
    }

    /// Adds a node whose feeds have all succeeded.
    pub fn add(&mut self, kind: Kind, needs: Lane, parent: Option<NodeId>, feeds: Vec<Feed>) -> NodeId {
        let id = self.all().end;
        let (height, dependents) = (parent.map_or(0, |parent| self[parent].height + 1), parent.into_iter().collect());
        self.nodes.push(Node { parent, height, dependents, ..Node::new(kind, needs, feeds) });
        self.update(id, |_| {});
        id
    }

    /// Gives each of `plan`'s subtasks a node. One that `old` had keeps its node, and starts anew if it has changed.
    /// Returns the nodes of those that `old` had and `plan` lacks.
    pub fn lay_out(
        &mut self,
        plan: &Plan,
        old: Option<&Plan>,
        needs: impl Fn(&Step) -> Lane,
        weight: impl Fn(&Subtask) -> u32,
    ) -> Vec<NodeId> {
        let before = std::mem::take(&mut self.own);
        let mut known: HashMap<&str, usize> = old
            .iter()
            .flat_map(|old| &old.subtasks)
            .enumerate()
            .map(|(at, subtask)| (subtask.id.as_str(), at))
            .collect();
        // The nodes leave their lanes and the counts here, and come back as they then are.
        for &id in &before {
            self.nodes[id as usize].place(id).iter().for_each(|place| self.lanes.remove(place));
        }
        let positions: Vec<Option<usize>> =
            plan.subtasks.iter().map(|subtask| known.remove(subtask.id.as_str())).collect();
        for (position, index) in positions.iter().zip(0..) {
            let id = position.map_or(self.all().end, |at| before[at]);
            self.nodes.extend(position.is_none().then(|| Node::new(Kind::Subtask(index), Lane::default(), vec![])));
            let node = &mut self.nodes[id as usize];
            (node.kind, node.dependents, node.height) = (Kind::Subtask(index), vec![], 0);
            self.own.push(id);
        }
        let order = plan.order();
        for &index in &order {
            let (subtask, id) = (&plan.subtasks[index], self.own[index]);
            let dependencies: Vec<NodeId> = subtask.depends_on.iter().map(|&at| self.own_at(at)).collect();
            let was = old.zip(positions[index]).map(|(old, at)| (old.step(&old.subtasks[at]), &old.subtasks[at]));
            let is_same = was.is_some_and(|(step, was)| step == plan.step(subtask) && was.files == subtask.files);
            let is_rewired = was.is_none_or(|(_, was)| {
                was.depends_on.iter().map(|&at| before[at as usize]).collect::<BTreeSet<_>>()
                    != dependencies.iter().copied().collect()
            });
            let unmet = dependencies.iter().filter(|&&other| self[other].status != Status::Succeeded).count();
            let missing = dependencies.iter().any(|&other| self[other].is_missing());
            let node = &mut self.nodes[id as usize];
            if !is_same && matches!(node.status, Status::Waiting | Status::Skipped) {
                (node.needs, node.tries, node.checkpoint, node.family) =
                    (needs(plan.step(subtask)), Tries::default(), None, None);
                node.revision += u32::from(was.is_some());
            }
            if is_rewired {
                (node.feeds, node.unmet) =
                    (dependencies.iter().map(|&node| Feed { node, bytes: None }).collect(), unmet);
            }
            let is_cut_off = node.failure.as_ref().is_some_and(|failure| failure.cause == Cause::DependencyFailed);
            if missing && node.status == Status::Waiting {
                let failure = Failure::new(Cause::DependencyFailed, "it depends on a subtask that has no result");
                (node.status, node.failure) = (Status::Skipped, Some(failure));
            } else if !missing && is_cut_off {
                (node.status, node.failure) = (Status::Waiting, None);
            }
        }
        self.counts = Counts { total: self.own.len(), ..Counts::default() };
        for &index in order.iter().rev() {
            let id = self.own[index];
            let above = self[id].height + weight(&plan.subtasks[index]);
            self.nodes[id as usize].height = above;
            for &position in &plan.subtasks[index].depends_on {
                let dependency = &mut self.nodes[self.own[position as usize] as usize];
                dependency.dependents.push(id);
                dependency.height = dependency.height.max(above);
            }
            *self.counts.of(self.nodes[id as usize].status) += 1;
            self.update(id, |_| {});
        }
        let mut dropped = vec![];
        for (name, at) in known {
            let node = &mut self.nodes[before[at] as usize];
            (node.kind, node.status, node.dependents) = (Kind::Dropped(name.into()), Status::Skipped, vec![]);
            dropped.push(before[at]);
        }
        dropped.sort_unstable();
        dropped
    }

    /// Makes `id` wait for `children`, and take their results in place of its feeds.
    pub fn refeed(&mut self, id: NodeId, children: &[NodeId]) {
        self.update(id, |node| {
            node.feeds = children.iter().map(|&node| Feed { node, bytes: None }).collect();
            node.unmet = children.len();
        });
    }

    pub fn wait(&mut self, id: NodeId, not_before: Millis) {
        self.update(id, |node| (node.status, node.not_before) = (Status::Waiting, not_before));
    }

    pub fn succeed(&mut self, id: NodeId, product: Product) {
        self.update(id, |node| (node.status, node.product, node.failure) = (Status::Succeeded, Some(product), None));
        for dependent in self[id].dependents.clone() {
            self.update(dependent, |node| node.unmet -= 1);
        }
    }

    pub fn stop(&mut self, id: NodeId, status: Status, failure: &Failure) {
        self.update(id, |node| (node.status, node.failure) = (status, Some(failure.clone())));
    }

    /// Skips all that waits on `id`, however indirectly, and its children that have not started.
    pub fn skip_around(&mut self, id: NodeId, failure: &Failure) {
        let children = self[id].feeds.iter().map(|feed| feed.node).filter(|&feed| self[feed].parent == Some(id));
        let mut next: Vec<NodeId> = children.chain(self[id].dependents.iter().copied()).collect();
        while let Some(node) = next.pop() {
            if self[node].status == Status::Waiting {
                self.stop(node, Status::Skipped, failure);
                next.extend(&self[node].dependents);
            }
        }
    }

    /// `id` and all that depends on it, however indirectly.
    pub fn downstream(&self, id: NodeId) -> BTreeSet<NodeId> {
        let (mut found, mut next) = (BTreeSet::from([id]), vec![id]);
        while let Some(node) = next.pop() {
            next.extend(self[node].dependents.iter().filter(|&&dependent| found.insert(dependent)));
        }
        found
    }

    /// Makes `id` wait for `dependencies` as they now stand, in place of any results that were condensed for it.
    pub fn rewire(&mut self, id: NodeId, dependencies: Vec<NodeId>) {
        let feeds: Vec<Feed> = dependencies.into_iter().map(|node| Feed { node, bytes: None }).collect();
        let unmet = feeds.iter().filter(|feed| self[feed.node].status != Status::Succeeded).count();
        self.update(id, |node| (node.feeds, node.unmet) = (feeds, unmet));
    }

    /// Cuts a node off from the parent that it was added to serve.
    pub fn disown(&mut self, id: NodeId) {
        self.update(id, |node| node.dependents.clear());
    }

    pub fn reopen(&mut self, id: NodeId) {
        self.update(id, |node| {
            node.revision += 1;
            if let Some(checkpoint) = node.checkpoint.as_mut().filter(|_| node.status == Status::Failed) {
                checkpoint.iterations = 0;
            }
            (node.status, node.failure, node.tries, node.not_before) = (Status::Waiting, None, Tries::default(), 0);
        });
    }
}

impl Node {
    fn new(kind: Kind, needs: Lane, feeds: Vec<Feed>) -> Self {
        Self {
            kind,
            parent: None,
            revision: 0,
            status: Status::Waiting,
            feeds,
            attempts: vec![],
            product: None,
            failure: None,
            checkpoint: None,
            rework: None,
            family: None,
            is_gated: false,
            is_reserved: false,
            tries: Tries::default(),
            needs,
            dependents: vec![],
            unmet: 0,
            height: 0,
            not_before: 0,
        }
    }

    pub fn lane(&self) -> Lane {
        let role = if self.tries.fell_back { Some(Role::Fallback) } else { self.needs.role };
        Lane { role, isolated: self.tries.isolated, ..self.needs.clone() }
    }

    fn place(&self, node: NodeId) -> Option<Place> {
        let Self { height, not_before, .. } = *self;
        (self.status == Status::Waiting
            && self.unmet == 0
            && !self.is_gated
            && !self.is_reserved
            && self.hold().is_none())
        .then(|| Place { lane: self.lane(), node, height, not_before })
    }

    /// Whether any of its dependencies has yet to succeed.
    pub fn is_blocked(&self) -> bool {
        self.unmet > 0
    }

    pub fn patch(&self) -> Option<&Patch> {
        self.checkpoint.as_ref()?.patch.as_ref()
    }

    /// Whether any node waits on it.
    pub fn is_awaited(&self) -> bool {
        !self.dependents.is_empty()
    }

    /// Has its next attempt start a new conversation, from the same patch.
    pub(super) fn forget_conversation(&mut self) {
        self.checkpoint.iter_mut().for_each(|checkpoint| checkpoint.conversation = None);
    }

    /// Whether the fallback model gave its result.
    pub fn is_degraded(&self) -> bool {
        self.product.is_some() && self.tries.fell_back
    }

    /// Whether it has ended without a result.
    pub fn is_missing(&self) -> bool {
        matches!(self.status, Status::Failed | Status::Skipped | Status::Cancelled)
    }
}
