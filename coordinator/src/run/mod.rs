//! A run, as a synchronous state machine with no I/O, clock or randomness.
//!
//! `decide` turns events into decisions, and `apply` is the only code that changes the state.
//! Replay calls `apply` alone, so a later release opens an earlier run without deciding it again.

mod apply;
mod assign;
mod condense;
mod decide;
mod decision;
mod graph;
mod ledger;
mod spend;
#[cfg(test)]
mod tests;
mod view;

use std::{collections::BTreeSet, sync::Arc};

use muster_shared::{
    ids::{AttemptId, Millis, Pool, RunId},
    job::Role,
    money::Budget,
    outcome::Failure,
    plan::{Action, Plan, Step, Subtask},
    report::RunStatus,
    setup::{Model, Setup},
};

pub use self::{
    decide::{Event, Moment},
    decision::{Amendment, Decision, Ending, Loaded, Record, Start},
    graph::{Kind, Node, NodeId},
    spend::Admission,
};
use self::{graph::Graph, ledger::Ledger};

#[derive(Debug, PartialEq)]
pub struct Run {
    id: RunId,
    start: Start,
    state: State,
    pool: Pool,
    budget: Budget,
    plan: Option<Arc<Plan>>,
    graph: Graph,
    /// The synthesis or the final check, once the subtasks are settled.
    merge: Option<NodeId>,
    attempts: Vec<Attempt>,
    live: BTreeSet<AttemptId>,
    ledger: Ledger,
    /// Why nothing can go, when that is for want of a worker.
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
    pub started_at: Millis,
    pub worker: Option<String>,
    pub ending: Option<Ending>,
}

impl Run {
    /// The state that a `Decision::Started` gives.
    pub fn new(id: RunId, start: Start) -> Self {
        Self {
            id,
            state: State::Running,
            pool: start.pool.clone(),
            budget: start.setup.get().job.budget,
            start,
            plan: None,
            graph: Graph::default(),
            merge: None,
            attempts: vec![],
            live: BTreeSet::new(),
            ledger: Ledger::default(),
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

    pub fn setup(&self) -> &Setup {
        self.start.setup.get()
    }

    pub fn plan(&self) -> Option<&Plan> {
        self.plan.as_deref()
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    pub fn is_running(&self) -> bool {
        self.state == State::Running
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
        self.model(self.attempt(attempt)?.node)
    }

    fn model(&self, node: NodeId) -> Option<&Model> {
        let role = match self.graph[node].kind {
            Kind::Plan => Role::Planner,
            Kind::Subtask(_) if matches!(self.subtask(node)?.1.action, Action::Instruction(_)) => Role::Worker,
            Kind::Condense => return self.model(self.graph[node].parent?),
            Kind::Synthesis => Role::Synthesizer,
            Kind::Subtask(_) | Kind::Check => return None,
        };
        self.setup().models.get(&role)
    }

    /// The plan's entry for `node`, if it is one of the plan's own.
    fn subtask(&self, node: NodeId) -> Option<(&Subtask, &Step)> {
        let (Kind::Subtask(index), Some(plan)) = (&self.graph[node].kind, self.plan()) else { return None };
        let subtask = &plan.subtasks[*index as usize];
        Some((subtask, plan.step(subtask)))
    }

    /// What people call `node`.
    pub fn name(&self, node: NodeId) -> String {
        match self.graph[node].kind {
            Kind::Plan => "@plan".into(),
            Kind::Subtask(_) => self.subtask(node).map(|(subtask, _)| subtask.id.clone()).unwrap_or_default(),
            Kind::Condense => format!("@condense-{node}"),
            Kind::Synthesis => "@synthesis".into(),
            Kind::Check => "@check".into(),
        }
    }
}
