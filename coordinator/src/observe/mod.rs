//! What operators see of the leader: metrics, traces and logs. They tell only of decisions that are recorded.

mod gauges;
mod metrics;
mod spans;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use muster_engine::{
    decision::{AttemptEnd, Decision, GraphChange, Record},
    leader::{Completed, LeaderCore},
    state::RunState,
};
use muster_service::traces;
use muster_types::{
    failure::Cause,
    ids::RunId,
    report::{Progress, WaitingBatches},
    status::RunStatus,
    time,
    wire::VERSION,
};

use self::gauges::GaugeValues;
pub use self::metrics::Metrics;

/// One leader's view. The gauges go with it, so that a standby reports none.
pub struct Observer {
    pub metrics: Arc<Metrics>,
    /// Each running run, and when it last started or had an attempt succeed or fail.
    running: HashMap<RunId, Instant>,
    paused: HashMap<RunId, Cause>,
    waiting_batches: HashMap<RunId, WaitingBatches>,
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.metrics.gauges.show(None);
    }
}

impl Observer {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { metrics, running: HashMap::new(), paused: HashMap::new(), waiting_batches: HashMap::new() }
    }

    pub fn note(&mut self, Progress { run, status, cause, ended_at, waiting_batches, .. }: &Progress) {
        if *status == RunStatus::Running {
            self.paused.remove(run);
            self.running.entry(run.clone()).or_insert_with(Instant::now);
        } else {
            self.forget(run);
            self.paused.extend(cause.filter(|_| *status == RunStatus::Paused).map(|cause| (run.clone(), cause)));
        }
        match waiting_batches.clone().filter(|_| ended_at.is_none()) {
            Some(waiting) => {
                // A run that looks in on its batch is not stuck.
                self.running.entry(run.clone()).and_modify(|since| *since = Instant::now());
                self.waiting_batches.insert(run.clone(), waiting)
            }
            None => self.waiting_batches.remove(run),
        };
    }

    pub fn forget(&mut self, run: &RunId) {
        self.running.remove(run);
        self.paused.remove(run);
        self.waiting_batches.remove(run);
    }

    pub fn recorded(&mut self, run: &RunState, record: &Record, completed: &Completed) {
        let id = run.id();
        let now = time::now();
        for decision in &record.decisions {
            self.metrics.count(run, decision);
            match decision {
                Decision::Started(start) => {
                    let user = start.user.as_ref().map(tracing::field::display);
                    tracing::info!(run = %id, trace_id = %traces::trace_id(id), user, "run started");
                }
                Decision::UserActed(it) => tracing::info!(run = %id, user = %it.by, action = %it.action, "user acted"),
                Decision::GraphChanged(
                    GraphChange::Planned { .. } | GraphChange::Prepared {} | GraphChange::Assembled {},
                ) => spans::plan(run, run.active_period(), now),
                Decision::Paused { pause, .. } => tracing::info!(run = %id, cause = %pause.cause, "run paused"),
                Decision::Resumed { .. } => tracing::info!(run = %id, "run resumed"),
                Decision::Ended { status, .. } => tracing::info!(run = %id, %status, "run ended"),
                _ => {}
            }
        }
        for (number, attempt) in completed.attempts.iter().filter_map(|&number| Some((number, run.attempt(number)?))) {
            self.metrics.count_attempt(run, attempt, now);
            spans::attempt(run, number, attempt, now);
            match &attempt.end {
                Some(AttemptEnd::Succeeded {} | AttemptEnd::Failed { .. }) => drop(self.running.remove(id)),
                Some(AttemptEnd::Lost { .. }) => {
                    let subtask = run.name(attempt.node);
                    let worker = attempt.worker.as_deref();
                    tracing::warn!(run = %id, subtask, attempt = number.0, worker, "its worker stopped answering");
                }
                _ => {}
            }
        }
        completed
            .active_periods
            .iter()
            .for_each(|&active_period| spans::active_period(run, active_period, &record.progress, now));
        self.note(&record.progress);
    }

    pub fn update_gauges(&mut self, core: &LeaderCore) {
        let scheduler = core.scheduler();
        let users = core.user_spend(time::now());
        users.iter().for_each(|user| self.metrics.expect_user(&user.name));
        // A run that waits for the next day is not stuck.
        for run in scheduler.over_daily_budget.keys() {
            self.running.entry(run.clone()).and_modify(|since| *since = Instant::now());
        }
        let mut paused = BTreeMap::from([(Cause::CostCeiling, 0)]);
        self.paused.values().for_each(|cause| *paused.entry(*cause).or_default() += 1);
        self.metrics.gauges.show(Some(GaugeValues {
            pools: core.demand(time::now()),
            users,
            breakers: scheduler.breakers().map(|(pool, model, open)| (pool.clone(), model.clone(), open)).collect(),
            running: self.running.len(),
            waiting_batches: self.waiting_batches.values().cloned().collect(),
            paused,
            longest_idle: self.running.values().min().map(Instant::elapsed).unwrap_or_default(),
            other_wire: scheduler.fleet.workers().iter().filter(|worker| worker.wire != VERSION).count(),
        }));
    }
}
