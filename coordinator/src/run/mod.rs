//! A run, as a synchronous state machine with no I/O, clock or randomness.
//!
//! `decide` turns events into decisions, and `apply` is the only code that changes the state.
//! Replay calls `apply` alone, so a later release opens an earlier run without deciding it again.

mod analysis;
mod apply;
mod assign;
mod condense;
mod decide;
mod decision;
mod ending;
mod failing;
mod graph;
mod helpers;
mod history;
mod joining;
mod lane;
mod ledger;
mod levels;
mod overview;
mod patches;
mod people;
mod pilot;
mod prefix;
mod reuse;
mod rework;
mod rounds;
mod sources;
mod spend;
mod teams;
#[cfg(test)]
pub mod tests;
mod view;
mod warnings;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use muster_shared::{
    code::Patch,
    ids::{AttemptId, Generation, Millis, Pool, RunId},
    money::Budget,
    outcome::Failure,
    plan::{Plan, Step, Subtask},
    report::RunStatus,
    setup::{Model, Setup},
};

pub use self::{
    decide::{Event, Moment},
    decision::{Amendment, Decision, Ending, Help, Loaded, Record, Start, Then},
    graph::{Kind, Node, NodeId},
    lane::{Lane, Queue, Rank},
    people::Item,
    pilot::Measured,
    spend::Admission,
};
use self::{
    graph::Graph, joining::Joining, ledger::Ledger, levels::Level, pilot::Pilot, prefix::Prefixes, rounds::Rounds,
    sources::Sources,
};

#[derive(Debug, PartialEq)]
pub struct Run {
    id: RunId,
    start: Start,
    state: State,
    pool: Pool,
    budget: Budget,
    /// Set by a resume or a retry, in place of the job's and its subtasks' own.
    timeout: Option<Duration>,
    plan: Option<Arc<Plan>>,
    /// Each planner's place in the planning.
    levels: BTreeMap<NodeId, Level>,
    graph: Graph,
    joining: Joining,
    rounds: Rounds,
    pilot: Pilot,
    prefixes: Prefixes,
    is_approved: bool,
    supervisors: Vec<NodeId>,
    sources: Sources,
    /// The first node that follows the subtasks and the join, and those that follow it: the merge and its checks.
    merge: Option<NodeId>,
    tail: Vec<NodeId>,
    attempts: Vec<Attempt>,
    live: BTreeSet<AttemptId>,
    live_by_lane: BTreeMap<Lane, usize>,
    /// The attempts that have ended, in the order that they did.
    closed: Vec<AttemptId>,
    /// When it started, and each time that it went on after a stop.
    stints: Vec<Millis>,
    ledger: Ledger,
    /// About the size of a synthesis prompt for the results so far.
    synthesis_bytes: u64,
    /// What holds some of its work back.
    waiting: Option<String>,
    /// Decisions that the driver has yet to take.
    fresh: Vec<Decision>,
}

#[derive(Clone, Debug, PartialEq)]
enum State {
    Running,
    /// Nothing new starts, but the attempts that are live may finish.
    Paused(Failure),
    Ended {
        status: RunStatus,
        failure: Option<Failure>,
        at: Millis,
    },
}

#[derive(Debug, PartialEq)]
pub struct Attempt {
    pub node: NodeId,
    pub lane: Lane,
    /// Whether its subtask last met a transient fault, so that another says little about the model.
    pub follows_a_fault: bool,
    pub stint: u32,
    pub started_at: Millis,
    /// Not known of one that a pause took back.
    pub ended_at: Option<Millis>,
    pub worker: Option<String>,
    pub ending: Option<Ending>,
    /// The last that it saved, whatever became of it.
    pub patch: Option<Box<Patch>>,
    /// False once it is handed back, or carried on by a repair or the fallback model.
    counts: bool,
}

impl Run {
    /// The state that a `Decision::Started` gives.
    pub fn new(id: RunId, start: Start) -> Self {
        Self {
            id,
            state: State::Running,
            pool: start.pool.clone(),
            budget: start.setup.get().job.budget,
            timeout: None,
            closed: vec![],
            stints: vec![start.at],
            rounds: Rounds::new(&start.setup.get().job),
            is_approved: !start.setup.get().job.approve,
            sources: Sources::new(&start.setup.get().job),
            supervisors: vec![],
            pilot: Pilot::default(),
            prefixes: Prefixes::default(),
            tail: vec![],
            start,
            plan: None,
            levels: BTreeMap::new(),
            graph: Graph::default(),
            joining: Joining::default(),
            merge: None,
            attempts: vec![],
            live: BTreeSet::new(),
            live_by_lane: BTreeMap::new(),
            ledger: Ledger::default(),
            synthesis_bytes: 0,
            waiting: None,
            fresh: vec![],
        }
    }

    /// The decisions made since the last call. The run stalls unless they are recorded and carried out.
    #[must_use]
    pub fn take_decisions(&mut self) -> Vec<Decision> {
        std::mem::take(&mut self.fresh)
    }

    pub fn id(&self) -> &RunId {
        &self.id
    }

    pub fn generation(&self) -> Generation {
        self.start.generation
    }

    pub fn budget(&self) -> Budget {
        self.budget
    }

    pub fn setup(&self) -> &Setup {
        self.start.setup.get()
    }

    pub fn plan(&self) -> Option<&Plan> {
        self.plan.as_deref()
    }

    /// The JSON Schema that `node`'s output must fit.
    pub fn schema(&self, node: NodeId) -> Option<&serde_json::Value> {
        self.subtask(node).filter(|(_, step)| !step.per_input)?.1.schema.as_ref()
    }

    fn is_code(&self) -> bool {
        self.setup().repository.is_some()
    }

    /// A local run has one worker, whatever pools its job names.
    pub fn pool_of<'a>(&'a self, lane: &'a Lane) -> &'a Pool {
        lane.pool.as_ref().filter(|_| !self.pool.is_private()).unwrap_or(&self.pool)
    }

    /// The work that waits for nothing but a slot or a backoff.
    pub fn lanes(&self) -> impl Iterator<Item = (&Lane, &Queue)> {
        self.graph.lanes().filter(|_| self.is_running())
    }

    /// How many attempts are live in each lane that has any.
    pub fn live_by_lane(&self) -> impl Iterator<Item = (&Lane, usize)> {
        self.live_by_lane.iter().map(|(lane, live)| (lane, *live))
    }

    pub fn is_running(&self) -> bool {
        self.state == State::Running
    }

    /// Whether it is running, or a pause still waits for its attempts.
    pub fn is_going(&self) -> bool {
        self.is_running() || !self.live.is_empty()
    }

    pub fn live(&self) -> &BTreeSet<AttemptId> {
        &self.live
    }

    pub fn attempt(&self, attempt: AttemptId) -> Option<&Attempt> {
        self.attempts.get(attempt as usize)
    }

    /// Whether `attempt` is the planner's, so that its result is a plan.
    pub fn is_planning(&self, attempt: AttemptId) -> bool {
        self.attempt(attempt).is_some_and(|attempt| self.graph[attempt.node].kind == Kind::Plan)
    }

    /// The model that `attempt` calls.
    pub fn model_of(&self, attempt: AttemptId) -> Option<&Model> {
        self.model_in(&self.attempt(attempt)?.lane)
    }

    pub fn model_in(&self, lane: &Lane) -> Option<&Model> {
        self.setup().models.get(&lane.role?)
    }

    fn model(&self, node: NodeId) -> Option<&Model> {
        self.model_in(&self.graph[node].lane())
    }

    /// The plan's entry for `node`, if it is one of the plan's own.
    fn subtask(&self, node: NodeId) -> Option<(&Subtask, &Step)> {
        let (Kind::Subtask(index), Some(plan)) = (&self.graph[node].kind, self.plan()) else { return None };
        let subtask = &plan.subtasks[*index as usize];
        Some((subtask, plan.step(subtask)))
    }

    /// What people call `node`.
    pub fn name(&self, node: NodeId) -> String {
        match &self.graph[node].kind {
            Kind::Helper(help) => self.helper_name(node, help),
            Kind::Dropped(id) => id.clone(),
            Kind::Merge => "@merge".into(),
            Kind::Cite => "@citations".into(),
            Kind::Replan => "@replan".into(),
            Kind::Plan => self.lineage(node).fold("@plan".into(), |name, (_, part)| format!("{name}/{}", part.id)),
            Kind::Subtask(_) => self.subtask(node).map(|(subtask, _)| subtask.id.clone()).unwrap_or_default(),
            Kind::Condense => format!("@condense-{node}"),
            Kind::Synthesis => "@synthesis".into(),
            Kind::Check => "@check".into(),
            Kind::Join => "@join".into(),
            Kind::Repair => "@repair".into(),
        }
    }
}
