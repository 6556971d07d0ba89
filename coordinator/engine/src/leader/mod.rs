//! The leader without its I/O: events go in, and actions come out. It reads no clock and draws no
//! random number, so a simulation can drive it through any order of events.

mod accounts;
mod claims;
mod daily_budgets;
mod heartbeats;
mod loaded_run;
mod permits;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use muster_types::{
    codec,
    ids::{AttemptId, Generation, Pool, RunId, RunKey},
    overview::Fleet,
    time::Millis,
    wire::{Assignment, Call, Demand, LeaderRequest, Permission, ReplyTo, Request},
};
use serde::Serialize;

pub use self::{
    accounts::AccountId,
    daily_budgets::DailyLimits,
    loaded_run::{Completed, LoadedRun},
};
use self::{claims::Asker, daily_budgets::DailyBudgets, permits::Waiter};
use crate::{
    assignment,
    daily_spend::DailySpend,
    decision::Record,
    policy::{Moment, budget, pilot, retry},
    run::{Event, Run},
    scheduler::Scheduler,
    state::RunState,
};

/// An order for the driver. Each is safe to repeat, and any that expects no answer may be dropped.
pub enum Action {
    Answer(ReplyTo, Bytes),
    /// Append `record` if the run's last is at `after`, then call `wrote` or `set_aside`.
    Write {
        run: RunId,
        load: u64,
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
    Release(Box<LoadedRun>),
    /// Then call `account_read` or `account_failed`.
    ReadAccount(AccountId),
    /// Replace the record at `after`, then call `account_written` or `account_failed`.
    WriteAccount {
        id: AccountId,
        after: u64,
        spend: DailySpend,
    },
}

pub struct LeaderCore {
    name: String,
    epoch: u64,
    runs: BTreeMap<RunId, LoadedRun>,
    /// Tells a write for this load of a run from one for an earlier load.
    load_numbers: BTreeMap<RunId, u64>,
    loads: u64,
    /// Runs that are being loaded from the journal, or are to be because reading or writing it failed.
    unloaded: BTreeSet<RunId>,
    scheduler: Scheduler,
    daily: DailyBudgets,
    waiters: Vec<Waiter>,
    ticks: u64,
    actions: Vec<Action>,
}

/// The run that a worker means, which is not a later one that has taken its id.
fn find<'a>(runs: &'a mut BTreeMap<RunId, LoadedRun>, id: &RunId, generation: Generation) -> Option<&'a mut LoadedRun> {
    runs.get_mut(id).filter(|loaded| loaded.state().generation() == generation)
}

impl LeaderCore {
    pub fn new(name: String, epoch: u64) -> Self {
        Self {
            name,
            epoch,
            runs: BTreeMap::new(),
            load_numbers: BTreeMap::new(),
            loads: 0,
            unloaded: BTreeSet::new(),
            scheduler: Scheduler::default(),
            daily: DailyBudgets::default(),
            waiters: vec![],
            ticks: 0,
            actions: vec![],
        }
    }

    pub fn run(&self, id: &RunId) -> Option<&RunState> {
        self.runs.get(id).map(LoadedRun::state)
    }

    #[cfg(test)]
    pub(crate) fn loaded_run(&self, id: &RunId) -> Option<&LoadedRun> {
        self.runs.get(id)
    }

    pub fn load_number(&self, id: &RunId) -> Option<u64> {
        self.load_numbers.get(id).copied()
    }

    pub fn unloaded(&self) -> &BTreeSet<RunId> {
        &self.unloaded
    }

    /// Takes charge of a run, as its records up to the sequence `written` have it.
    pub fn insert(&mut self, run: Run, written: u64, consumed: u64, moment: Moment) {
        let id = run.state().id().clone();
        if written == 0 {
            self.scheduler.forget_calls(&id);
            self.scheduler.allow_retry(run.state());
        }
        self.loads += 1;
        self.unloaded.remove(&id);
        self.load_numbers.insert(id.clone(), self.loads);
        let mut loaded = LoadedRun::new(run, written, consumed);
        loaded.decide(moment, |state| retry::drop_backoffs_from_the_future(state, moment.now));
        self.runs.insert(id, loaded);
    }

    /// One run's trouble stops no other. What it had not recorded is decided again after it is reloaded.
    pub fn set_aside(&mut self, run: RunId) {
        self.forget(&run);
        self.unloaded.insert(run);
    }

    pub fn forget(&mut self, run: &RunId) {
        self.runs.remove(run);
        self.load_numbers.remove(run);
        self.unloaded.remove(run);
    }

    /// Answers the input at `sequence` of a run that is hosted.
    pub fn consume(&mut self, run: &RunId, sequence: u64, event: Option<Event>, moment: Moment) {
        let Some(loaded) = self.runs.get_mut(run) else { return };
        let event = event.filter(|event| event.generation().is_none_or(|it| it == loaded.state().generation()));
        if matches!(event, Some(Event::Requested(Request::Resume(_) | Request::Retry(_), _))) {
            // Its next call may now be a smaller one.
            self.daily.refused.remove(run);
            self.scheduler.allow_retry(loaded.state());
        }
        if let Some(Event::Reported(report, _)) = &event {
            self.scheduler.reported(loaded.state(), report.attempt);
        }
        loaded.consume(sequence, event, moment);
    }

    pub fn receive(&mut self, ask: LeaderRequest, reply: ReplyTo, moment: Moment) {
        let now = moment.now;
        match ask {
            LeaderRequest::Heartbeat { worker, holding } => {
                let unwanted = self.heartbeat(worker, holding);
                self.answer(reply, &unwanted);
            }
            LeaderRequest::Claim { run, claim } => self.claim(run, claim, reply, moment),
            LeaderRequest::Permit { call, bounds, worker, previous, nonce } => {
                if let Some(settlement) = previous {
                    self.settle_again(Call { number: settlement.call, ..call.clone() }, settlement, moment);
                }
                self.ask_permit(call, bounds, Asker { worker, nonce }, reply, moment);
            }
            LeaderRequest::Begin { run, attempt, worker } => self.begin(&run, attempt, worker, reply, moment),
            LeaderRequest::Settle { call, settlement, outcome, announced_limits } => {
                if let Some(loaded) = find(&mut self.runs, &call.run, call.generation) {
                    loaded.decide(moment, |state| budget::settle(state, call.attempt, settlement));
                    self.scheduler.settled(loaded.state(), &call, settlement, outcome, &announced_limits, now);
                }
            }
            LeaderRequest::Served { run, attempt, capability, fault } => {
                if let Some(loaded) = find(&mut self.runs, &run.id, run.generation) {
                    self.scheduler.served(loaded.state(), attempt, &capability, fault, now);
                }
            }
            LeaderRequest::Unable { run, attempt, worker, reason } => {
                let is_set_aside = self.set_worker_aside(&run, attempt, &worker, &reason);
                self.answer(reply, &is_set_aside);
            }
            LeaderRequest::IsSetAside { worker } => self.answer(reply, &self.scheduler.fleet.is_set_aside(&worker)),
            LeaderRequest::Answering { call } => self.scheduler.prompt_caches.finish(&call, true),
            LeaderRequest::Fleet {} => {
                let fleet = Fleet { users: self.user_spend(now), ..self.scheduler.overview(self.demand(now), now) };
                self.answer(reply, &fleet);
            }
            LeaderRequest::Workers {} => {
                let workers = codec::encode(&self.scheduler.fleet.workers());
                self.actions.push(Action::Answer(reply, workers));
            }
            LeaderRequest::Demand { pool } => self.answer(reply, &self.demand(now).remove(&pool).unwrap_or_default()),
        }
    }

    /// Returns whether the worker is set aside. If it is not, the attempt's report pauses the run.
    fn set_worker_aside(&mut self, key: &RunKey, attempt: AttemptId, worker: &str, reason: &str) -> bool {
        let run = find(&mut self.runs, &key.id, key.generation).map(|loaded| loaded.state());
        run.filter(|run| run.is_running()).is_some_and(|run| {
            let model = run.attempt_model(attempt).map(|model| &model.name);
            self.scheduler.fleet.set_aside(worker, model, reason)
        })
    }

    pub fn demand(&self, now: Millis) -> BTreeMap<Pool, Demand> {
        let unpermitted = self.waiters.iter().map(|Waiter { call, .. }| (call.run.clone(), call.attempt)).collect();
        self.scheduler.demand(self.runs.values().map(LoadedRun::state), unpermitted, now)
    }

    pub fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    fn answer(&mut self, reply: ReplyTo, answer: &impl Serialize) {
        self.actions.push(Action::Answer(reply, codec::encode(answer)));
    }

    /// Lets go all that can. Returns what to do, and when to call again if nothing happens sooner.
    #[must_use = "every run stalls unless these actions are carried out"]
    pub fn act(&mut self, moment: Moment) -> (Vec<Action>, Option<Millis>) {
        let now = moment.now;
        let mut permits_open_at = self.grant(moment);
        if self.divide_daily_budgets(moment) {
            permits_open_at = self.grant(moment);
        }
        while let Some((run, node)) = self.scheduler.next(self.runs.values().map(LoadedRun::state), now)
            && let Some(loaded) = self.runs.get_mut(&run)
        {
            let slots = self.scheduler.fleet.slots(loaded.state().pool());
            loaded.decide(moment, |state| pilot::note_slots(state, slots));
            if let Some(attempt) = loaded.step(|run| run.dispatch(node, moment)) {
                self.scheduler.dispatched(loaded.state(), attempt);
            }
        }
        for (run, loaded) in &mut self.runs {
            if let Some((after, record)) = loaded.next_write(&self.name, self.epoch) {
                self.actions.push(Action::Write {
                    run: run.clone(),
                    load: self.load_numbers[run],
                    after,
                    record: Box::new(record),
                });
            }
        }
        let backoffs =
            self.runs.values().flat_map(|loaded| loaded.state().ready()).filter_map(|(_, queue)| queue.wake_at(now));
        let wake_at = backoffs.chain(permits_open_at).chain(self.scheduler.wake_at(now)).min();
        (std::mem::take(&mut self.actions), wake_at)
    }

    /// Whether a write that was ordered with `hosting` still matters.
    pub fn is_current_load(&self, run: &RunId, load: u64) -> bool {
        self.load_number(run) == Some(load)
    }

    /// Carries out what waited on the run's write, and returns what the record has brought to an end.
    pub fn wrote(&mut self, run: &RunId, sequence: u64) -> Completed {
        let after_commit = self.runs.get_mut(run).map(|loaded| loaded.wrote(sequence)).unwrap_or_default();
        after_commit.publish.into_iter().for_each(|attempt| self.publish(run, attempt));
        after_commit.grant.into_iter().for_each(|reply| self.answer(reply, &Permission::Granted));
        after_commit.completed
    }

    /// For when the queue may have lost its tickets.
    pub fn publish_again(&mut self) {
        let mut published = vec![];
        for (id, loaded) in &self.runs {
            let live = loaded.state().live().iter().filter(|&&attempt| loaded.has_published(attempt));
            published.extend(live.map(|&attempt| (id.clone(), attempt)));
        }
        published.into_iter().for_each(|(run, attempt)| self.publish(&run, attempt));
    }

    fn publish(&mut self, id: &RunId, attempt: AttemptId) {
        if let Some(run) = self.run(id)
            && let Some((assignment, requirements)) =
                assignment::for_attempt(run, attempt).zip(run.attempt(attempt).map(|attempt| &attempt.requirements))
        {
            let pool = run.pool_for(requirements).clone();
            let assignment = Box::new(assignment);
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
