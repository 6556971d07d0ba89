//! The leader without its I/O: events go in, and actions come out. It reads no clock and rolls no
//! dice, so a simulation can drive it through any order of events.

mod permits;
#[cfg(test)]
mod simulation;
mod watch;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use muster_shared::{
    bus::Reply,
    codec,
    ids::{AttemptId, Generation, Millis, Pool, RunId, RunKey},
    wire::{Ask, Assignment, Call, Demand, Request, Verdict},
};
use serde::Serialize;

use self::permits::Waiter;
use super::hosted::Hosted;
use crate::{
    observe::Over,
    run::{Event, Lane, Moment, Record, Run},
    scheduler::Scheduler,
};

/// An order for the shell. Each is safe to repeat, and any but a write may be dropped.
pub enum Action {
    Answer(Reply, Bytes),
    /// Append `record` if the run's last is at `after`, then call `wrote` or `set_aside`.
    Write {
        run: RunId,
        hosting: u64,
        after: u64,
        record: Box<Record>,
    },
    Publish {
        run: RunId,
        generation: Generation,
        attempt: AttemptId,
        pool: Pool,
        assignment: Box<Assignment>,
    },
    /// Look for the attempt's report in the journal, and call `unreported` if there is none.
    Inquire {
        run: RunId,
        generation: Generation,
        attempt: AttemptId,
    },
    /// Free the memory of a run that is at rest, which takes a while for a large one.
    Release(Box<Hosted>),
}

pub struct Core {
    name: String,
    epoch: u64,
    runs: BTreeMap<RunId, Hosted>,
    /// Tells a write for this load of a run from one for an earlier load.
    hostings: BTreeMap<RunId, u64>,
    loads: u64,
    /// Runs that are being loaded from the journal, or are to be because reading or writing it failed.
    troubled: BTreeSet<RunId>,
    scheduler: Scheduler,
    waiters: Vec<Waiter>,
    ticks: u64,
    actions: Vec<Action>,
}

/// The run that a worker means, which is not a later one that has taken its id.
fn find<'a>(runs: &'a mut BTreeMap<RunId, Hosted>, id: &RunId, generation: Generation) -> Option<&'a mut Hosted> {
    runs.get_mut(id).filter(|hosted| hosted.run().generation() == generation)
}

impl Core {
    pub fn new(name: String, epoch: u64) -> Self {
        Self {
            name,
            epoch,
            runs: BTreeMap::new(),
            hostings: BTreeMap::new(),
            loads: 0,
            troubled: BTreeSet::new(),
            scheduler: Scheduler::default(),
            waiters: vec![],
            ticks: 0,
            actions: vec![],
        }
    }

    pub fn run(&self, id: &RunId) -> Option<&Run> {
        self.runs.get(id).map(Hosted::run)
    }

    pub fn hosting(&self, id: &RunId) -> Option<u64> {
        self.hostings.get(id).copied()
    }

    pub fn troubled(&self) -> &BTreeSet<RunId> {
        &self.troubled
    }

    /// Takes a run in hand, as its records up to the sequence `written` have it.
    pub fn host(&mut self, run: Run, written: u64, consumed: u64) {
        if written == 0 {
            self.scheduler.forget_calls(run.id());
            self.scheduler.revive(&run);
        }
        self.loads += 1;
        self.troubled.remove(run.id());
        self.hostings.insert(run.id().clone(), self.loads);
        self.runs.insert(run.id().clone(), Hosted::new(run, written, consumed));
    }

    /// One run's trouble stops no other. What it had not recorded is decided again after it is reloaded.
    pub fn set_aside(&mut self, run: RunId) {
        self.forget(&run);
        self.troubled.insert(run);
    }

    pub fn forget(&mut self, run: &RunId) {
        self.runs.remove(run);
        self.hostings.remove(run);
        self.troubled.remove(run);
    }

    /// Answers the input at `sequence` of a run that is hosted.
    pub fn consume(&mut self, run: &RunId, sequence: u64, event: Option<Event>, moment: Moment) {
        let Some(hosted) = self.runs.get_mut(run) else { return };
        let event = event.filter(|event| event.generation().is_none_or(|it| it == hosted.run().generation()));
        if matches!(event, Some(Event::Requested(Request::Resume(_) | Request::Retry(_)))) {
            self.scheduler.revive(hosted.run());
        }
        if let Some(Event::Reported(report, _)) = &event {
            self.scheduler.reported(hosted.run(), report.attempt);
        }
        hosted.consume(sequence, event, moment);
    }

    pub fn hear(&mut self, ask: Ask, reply: Reply, now: Millis) {
        match ask {
            Ask::Heartbeat { worker, holding } => {
                let unwanted = self.heartbeat(worker, holding);
                self.answer(reply, &unwanted);
            }
            Ask::Permit { call, bounds, worker, previous } => {
                if let Some(settlement) = previous {
                    self.settle_again(Call { number: settlement.call, ..call.clone() }, settlement);
                }
                self.ask_permit(call, bounds, worker, reply);
            }
            Ask::Begin { run, attempt, worker } => self.begin(&run, attempt, worker, reply),
            Ask::Settle { call, settlement, reception, allowances } => {
                if let Some(hosted) = find(&mut self.runs, &call.run, call.generation) {
                    hosted.step(|run| run.settle(call.attempt, settlement));
                    self.scheduler.settled(hosted.run(), &call, settlement, reception, &allowances, now);
                }
            }
            Ask::Served { run, attempt, power, fault } => {
                if let Some(hosted) = find(&mut self.runs, &run.id, run.generation) {
                    self.scheduler.served(hosted.run(), attempt, &power, fault, now);
                }
            }
            Ask::Unable { run, attempt, worker, reason } => {
                let is_set_aside = self.hear_unable(&run, attempt, &worker, &reason);
                self.answer(reply, &is_set_aside);
            }
            Ask::IsSetAside { worker } => self.answer(reply, &self.scheduler.fleet.is_set_aside(&worker)),
            Ask::Answering { call } => self.scheduler.warmth.finish(&call, true),
            Ask::Fleet {} => self.answer(reply, &self.scheduler.overview(self.demand(now), now)),
            Ask::Workers {} => {
                let workers = codec::encode(&self.scheduler.fleet.workers());
                self.actions.push(Action::Answer(reply, workers));
            }
            Ask::Demand { pool } => self.answer(reply, &self.demand(now).remove(&pool).unwrap_or_default()),
        }
    }

    /// Returns whether the worker is set aside. If it is not, the attempt's report pauses the run.
    fn hear_unable(&mut self, key: &RunKey, attempt: AttemptId, worker: &str, reason: &str) -> bool {
        let run = find(&mut self.runs, &key.id, key.generation).map(|hosted| hosted.run());
        run.filter(|run| run.is_running()).is_some_and(|run| {
            let model = run.model_of(attempt).map(|model| &model.name);
            self.scheduler.fleet.set_aside(worker, model, reason)
        })
    }

    pub fn demand(&self, now: Millis) -> BTreeMap<Pool, Demand> {
        let unpermitted = self.waiters.iter().map(|Waiter { call, .. }| (call.run.clone(), call.attempt)).collect();
        self.scheduler.demand(self.runs.values().map(Hosted::run), unpermitted, now)
    }

    pub fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    fn answer(&mut self, reply: Reply, answer: &impl Serialize) {
        self.actions.push(Action::Answer(reply, codec::encode(answer)));
    }

    /// Lets go all that can. Returns what to do, and when to call again if nothing happens sooner.
    #[must_use = "every run stalls unless these actions are carried out"]
    pub fn act(&mut self, moment: Moment) -> (Vec<Action>, Option<Millis>) {
        let now = moment.now;
        let permits_open_at = self.grant(moment);
        while let Some((run, node)) = self.scheduler.next(self.runs.values().map(Hosted::run), now)
            && let Some(hosted) = self.runs.get_mut(&run)
        {
            let dispatch = |run: &mut Run| {
                run.staff(|run| self.scheduler.fleet.slots(run.pool_of(&Lane::default())));
                run.dispatch(node, now)
            };
            if let Some(attempt) = hosted.step(dispatch) {
                self.scheduler.dispatched(hosted.run(), attempt);
            }
        }
        for (run, hosted) in &mut self.runs {
            if let Some((after, record)) = hosted.next_write(&self.name, self.epoch) {
                self.actions.push(Action::Write {
                    run: run.clone(),
                    hosting: self.hostings[run],
                    after,
                    record: Box::new(record),
                });
            }
        }
        let backoffs =
            self.runs.values().flat_map(|hosted| hosted.run().lanes()).filter_map(|(_, queue)| queue.wake_at(now));
        let wake_at = backoffs.chain(permits_open_at).chain(self.scheduler.wake_at(now)).min();
        (std::mem::take(&mut self.actions), wake_at)
    }

    /// Whether a write that was ordered with `hosting` still matters.
    pub fn is_hosting(&self, run: &RunId, hosting: u64) -> bool {
        self.hosting(run) == Some(hosting)
    }

    /// Carries out what waited on the run's write, and returns what the record has brought to an end.
    pub fn wrote(&mut self, run: &RunId, sequence: u64) -> Over {
        let sequel = self.runs.get_mut(run).map(|hosted| hosted.wrote(sequence)).unwrap_or_default();
        sequel.publish.into_iter().for_each(|attempt| self.publish(run, attempt));
        sequel.grant.into_iter().for_each(|reply| self.answer(reply, &Verdict::Granted));
        sequel.over
    }

    fn publish(&mut self, id: &RunId, attempt: AttemptId) {
        if let Some(run) = self.run(id)
            && let Some((assignment, lane)) =
                run.assignment(attempt).zip(run.attempt(attempt).map(|attempt| &attempt.lane))
        {
            let (pool, assignment) = (run.pool_of(lane).clone(), Box::new(assignment));
            self.actions.push(Action::Publish {
                run: id.clone(),
                generation: run.generation(),
                attempt,
                pool,
                assignment,
            });
        }
    }
}
