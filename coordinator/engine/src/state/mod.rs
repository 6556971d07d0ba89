//! A run's state. Its fields are private, and `apply` is its one method that takes `&mut self` from outside, so the
//! state is always what its decisions give.
//!
//! Nothing here holds a prompt, a message or a default: a later release must get the same state from the same journal.

mod apply;
mod cascade;
mod graph;
mod ledger;
mod levels;
mod node;
mod prefixes;
mod provider_batches;
mod queries;
mod ready;
mod records;
mod sources;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Index,
    sync::Arc,
    time::Duration,
};

use muster_types::{
    code::Patch,
    failure::Failure,
    ids::{AttemptId, Generation, NodeId, Pool, RunId, RunKey, UserName},
    money::Budget,
    plan::Plan,
    spec::{CompiledJob, RunSpec},
    status::RunStatus,
    time::Millis,
    users::UserAction,
};

pub use self::{
    cascade::CascadeState,
    graph::Graph,
    ledger::{CallId, Certainty, Ledger},
    levels::Levels,
    node::{Feedback, Hold, Node, NodeFailure, NodeInput, NodeKind},
    provider_batches::{Deferral, ProviderBatch, ProviderBatches, QueuedCall},
    queries::{ReviewEntry, TeamSeat},
    ready::{Prepaid, Rank, ReadyQueue, Requirements},
    records::{RecordInfo, RecordQueue, StepRecords},
};
use self::{prefixes::PrefixGroups, sources::Sources};
use crate::decision::{AttemptEnd, Ending, Loaded, Pause, Start};

#[derive(Debug, PartialEq)]
pub struct RunState {
    id: RunId,
    start: Start,
    /// The storage format that a worker must read, to do its work rightly.
    worker_format: u32,
    phase: Phase,
    /// How it will end, while it winds down.
    ending: Option<Ending>,
    /// What holds some of its work back.
    waiting_reason: Option<String>,
    /// When it started, and each time that it went on after a stop.
    active_periods: Vec<Millis>,
    /// What users have done to it since it started.
    actions: Vec<UserAction>,

    // A resume or a retry may change these.
    pool: Pool,
    budget: Budget,
    tolerate: f64,
    /// In place of the job's and its subtasks' own.
    timeout: Option<Duration>,

    plan: Option<Arc<Plan>>,
    is_approved: bool,
    levels: Levels,
    prefix_groups: PrefixGroups,
    graph: Graph,
    /// In a job with `each` or `steps`: how many inputs its subtasks have between them.
    input_count: usize,
    records: StepRecords,
    /// The subtasks that wait because their inputs repeat earlier ones.
    held_repeats: Vec<NodeId>,
    cascade: CascadeState,
    provider_batches: ProviderBatches,
    rounds: Rounds,
    pilot: Pilot,
    supervisors: Vec<NodeId>,
    closing: ClosingNodes,
    /// In a code job: each subtask's place in the one order in which patches are joined.
    join_ranks: Vec<u32>,

    attempts: Vec<Attempt>,
    live: BTreeSet<AttemptId>,
    live_by_requirements: BTreeMap<Requirements, usize>,
    /// The attempts that have ended, in the order that they did.
    closed: Vec<AttemptId>,

    ledger: Ledger,
    sources: Sources,
    /// The size of the subtasks' results so far, as a synthesis would be given them.
    result_bytes: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    Running,
    /// Nothing new starts, but the attempts that are live may finish.
    Paused(Pause),
    Ended {
        status: RunStatus,
        failure: Option<Failure>,
        at: Millis,
    },
}

#[derive(Debug, PartialEq)]
pub struct Attempt {
    pub node: NodeId,
    pub requirements: Requirements,
    /// Whether its subtask last met a transient fault, so that another says little about the model.
    pub follows_a_fault: bool,
    pub active_period: u32,
    pub started_at: Millis,
    /// Not known of one that a pause took back.
    pub ended_at: Option<Millis>,
    pub worker: Option<String>,
    /// That of the claim which won it.
    pub nonce: u64,
    pub end: Option<AttemptEnd>,
    /// The last that it saved, whatever became of it.
    pub patch: Option<Box<Patch>>,
    /// False once it is handed back, or carried on by a repair or the fallback model.
    pub counts: bool,
}

impl Attempt {
    /// Its start and its end. One whose end was not recorded took no time.
    pub fn span(&self, now: Millis) -> (Millis, Millis) {
        let unrecorded = if self.end.is_none() { now } else { self.started_at };
        (self.started_at, self.ended_at.unwrap_or(unrecorded))
    }

    pub fn status_word(&self) -> &'static str {
        self.end.as_ref().map_or("running", AttemptEnd::word)
    }
}

/// A round is the subtasks that are ready together. Only a job with `replan` has rounds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rounds {
    /// How many more times the planner may look.
    pub left: u32,
    pub replanner: Option<NodeId>,
    /// How many subtasks had ended when it last did.
    pub seen: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pilot {
    pub is_under_way: bool,
    /// Those that its forecast assumes.
    pub slots: usize,
}

/// The nodes that follow the subtasks.
#[derive(Debug, Default, PartialEq)]
pub struct ClosingNodes {
    pub repair: Option<NodeId>,
    pub join: Option<NodeId>,
    /// The first after the subtasks and the join.
    pub merge: Option<NodeId>,
    /// Those after that.
    pub checks: Vec<NodeId>,
}

impl ClosingNodes {
    pub fn have_started(&self) -> bool {
        self.merge.or(self.join).or(self.repair).is_some()
    }

    pub fn merge_and_checks(&self) -> impl DoubleEndedIterator<Item = NodeId> {
        self.merge.into_iter().chain(self.checks.iter().copied())
    }
}

impl RunState {
    /// The state that `Decision::Started` gives.
    pub fn new(id: RunId, start: Start) -> Self {
        let job = &start.spec.get().job;
        Self {
            id,
            worker_format: worker_format(&start),
            phase: Phase::Running,
            ending: None,
            waiting_reason: None,
            active_periods: vec![start.at],
            actions: vec![],
            pool: start.pool.clone(),
            budget: job.budget,
            tolerate: job.tolerate,
            timeout: None,
            plan: None,
            is_approved: !job.needs_approval,
            levels: Levels::default(),
            prefix_groups: PrefixGroups::default(),
            graph: Graph::default(),
            input_count: 0,
            records: StepRecords::default(),
            held_repeats: vec![],
            cascade: CascadeState::default(),
            provider_batches: ProviderBatches::default(),
            rounds: Rounds { left: job.replan_rounds, replanner: None, seen: 0 },
            pilot: Pilot::default(),
            supervisors: vec![],
            closing: ClosingNodes::default(),
            join_ranks: vec![],
            attempts: vec![],
            live: BTreeSet::new(),
            live_by_requirements: BTreeMap::new(),
            closed: vec![],
            ledger: Ledger::default(),
            sources: Sources::default(),
            result_bytes: 0,
            start,
        }
    }

    pub fn id(&self) -> &RunId {
        &self.id
    }

    pub fn start(&self) -> &Start {
        &self.start
    }

    pub fn worker_format(&self) -> u32 {
        self.worker_format
    }

    pub fn generation(&self) -> Generation {
        self.start.generation
    }

    pub fn key(&self) -> RunKey {
        RunKey { id: self.id.clone(), generation: self.generation() }
    }

    /// Whose it is, on a fleet with users.
    pub fn user(&self) -> Option<&UserName> {
        self.start.user.as_ref()
    }

    pub fn actions(&self) -> &[UserAction] {
        &self.actions
    }

    pub fn spec(&self) -> &RunSpec {
        self.start.spec.get()
    }

    pub fn job(&self) -> &CompiledJob {
        &self.spec().job
    }

    pub fn phase(&self) -> &Phase {
        &self.phase
    }

    pub fn ending(&self) -> Option<&Ending> {
        self.ending.as_ref()
    }

    pub fn waiting_reason(&self) -> Option<&str> {
        self.waiting_reason.as_deref()
    }

    pub fn active_periods(&self) -> &[Millis] {
        &self.active_periods
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    pub fn budget(&self) -> Budget {
        self.budget
    }

    pub fn tolerate(&self) -> f64 {
        self.tolerate
    }

    pub fn timeout_override(&self) -> Option<Duration> {
        self.timeout
    }

    pub fn plan(&self) -> Option<&Plan> {
        self.plan.as_deref()
    }

    pub fn levels(&self) -> &Levels {
        &self.levels
    }

    pub fn prefix_groups(&self) -> &PrefixGroups {
        &self.prefix_groups
    }

    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn input_count(&self) -> usize {
        self.input_count
    }

    pub fn records(&self) -> &StepRecords {
        &self.records
    }

    pub fn holds_repeats(&self) -> bool {
        !self.held_repeats.is_empty()
    }

    pub fn cascade(&self) -> &CascadeState {
        &self.cascade
    }

    pub fn provider_batches(&self) -> &ProviderBatches {
        &self.provider_batches
    }

    pub fn rounds(&self) -> Rounds {
        self.rounds
    }

    pub fn pilot(&self) -> Pilot {
        self.pilot
    }

    pub fn supervisors(&self) -> &[NodeId] {
        &self.supervisors
    }

    pub fn closing(&self) -> &ClosingNodes {
        &self.closing
    }

    pub fn live(&self) -> &BTreeSet<AttemptId> {
        &self.live
    }

    pub fn closed(&self) -> &[AttemptId] {
        &self.closed
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn sources(&self) -> &Sources {
        &self.sources
    }

    pub fn result_bytes(&self) -> u64 {
        self.result_bytes
    }
}

impl Index<NodeId> for RunState {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.graph[node]
    }
}

impl Index<AttemptId> for RunState {
    type Output = Attempt;

    fn index(&self, attempt: AttemptId) -> &Attempt {
        &self.attempts[attempt.index()]
    }
}

/// A worker of format 1 knows nothing of pages, documents, kept results, discounts or inputs that fail by themselves.
fn worker_format(start: &Start) -> u32 {
    let spec = start.spec.get();
    let is_by_input = |plan: &Loaded<Plan>| {
        !plan.get().job_steps.is_empty() || plan.get().subtasks.iter().any(|subtask| subtask.kept.is_some())
    };
    let has_documents = spec.files.iter().any(|file| file.conversion.is_some());
    if !spec.pages.is_empty()
        || has_documents
        || spec.has_discounts()
        || start.prepared.as_ref().is_some_and(is_by_input)
    {
        2
    } else {
        1
    }
}
