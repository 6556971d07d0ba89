//! What operators see of the leader: metrics, traces and logs. They tell only of decisions that are recorded.

mod gauges;
mod metrics;
mod spans;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use muster_shared::{
    ids::{self, AttemptId, Pool, RunId},
    outcome::Cause,
    report::{Progress, RunStatus},
    traces,
    wire::{Demand, VERSION},
};

use self::gauges::Survey;
pub use self::metrics::Metrics;
use crate::{
    run::{Amendment, Decision, Ending, Record, Run},
    scheduler::Scheduler,
};

/// What a record brings to an end.
#[derive(Default)]
pub struct Over {
    pub attempts: Vec<AttemptId>,
    pub stints: Vec<u32>,
}

/// One leader's view. The gauges go with it, so that a standby reports none.
pub struct Observer {
    pub metrics: Arc<Metrics>,
    /// Each running run, and when it last started or had an attempt succeed or fail.
    running: HashMap<RunId, Instant>,
    paused: HashMap<RunId, Cause>,
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.metrics.gauges.show(None);
    }
}

impl Observer {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { metrics, running: HashMap::new(), paused: HashMap::new() }
    }

    pub fn note(&mut self, Progress { run, status, cause, .. }: &Progress) {
        if *status == RunStatus::Running {
            self.paused.remove(run);
            self.running.entry(run.clone()).or_insert_with(Instant::now);
        } else {
            self.forget(run);
            self.paused.extend(cause.filter(|_| *status == RunStatus::Paused).map(|cause| (run.clone(), cause)));
        }
    }

    pub fn forget(&mut self, run: &RunId) {
        self.running.remove(run);
        self.paused.remove(run);
    }

    pub fn recorded(&mut self, run: &Run, record: &Record, over: &Over) {
        let (id, now) = (run.id(), ids::now());
        for decision in &record.decisions {
            self.metrics.count(run, decision);
            match decision {
                Decision::Started(_) => tracing::info!(run = %id, trace_id = %traces::trace_id(id), "run started"),
                Decision::Amended(Amendment::Planned { .. } | Amendment::Prepared {} | Amendment::Assembled {}) => {
                    spans::plan(run, run.stint(), now)
                }
                Decision::Paused { failure, .. } => tracing::info!(run = %id, cause = %failure.cause, "run paused"),
                Decision::Resumed { .. } => tracing::info!(run = %id, "run resumed"),
                Decision::Ended { status, .. } => tracing::info!(run = %id, %status, "run ended"),
                _ => {}
            }
        }
        for (number, attempt) in over.attempts.iter().filter_map(|&number| Some((number, run.attempt(number)?))) {
            self.metrics.count_attempt(run, attempt, now);
            spans::attempt(run, number, attempt, now);
            match &attempt.ending {
                Some(Ending::Succeeded {} | Ending::Failed { .. }) => drop(self.running.remove(id)),
                Some(Ending::Lost { .. }) => {
                    let (subtask, worker) = (run.name(attempt.node), attempt.worker.as_deref());
                    tracing::warn!(run = %id, subtask, attempt = number, worker, "its worker stopped answering");
                }
                _ => {}
            }
        }
        over.stints.iter().for_each(|&stint| spans::stint(run, stint, &record.progress, now));
        self.note(&record.progress);
    }

    pub fn survey(&self, pools: BTreeMap<Pool, Demand>, scheduler: &Scheduler) {
        let mut paused = BTreeMap::from([(Cause::CostCeiling, 0)]);
        self.paused.values().for_each(|cause| *paused.entry(*cause).or_default() += 1);
        self.metrics.gauges.show(Some(Survey {
            pools,
            breakers: scheduler.breakers().map(|(pool, model, open)| (pool.clone(), model.clone(), open)).collect(),
            running: self.running.len(),
            paused,
            longest_idle: self.running.values().min().map(Instant::elapsed).unwrap_or_default(),
            other_wire: scheduler.fleet.workers().iter().filter(|worker| worker.wire != VERSION).count(),
        }));
    }
}
