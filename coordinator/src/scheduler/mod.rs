//! Runs say what is ready; the scheduler says what goes. It stores nothing: heartbeats and
//! repeated questions rebuild it after a takeover.

mod breaker;
mod demand;
mod fleet;
mod limiter;
mod overview;
mod warmth;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use muster_shared::{
    breaker::Signature,
    ids::{AttemptId, Millis, ModelName, Pool, RunId},
    job::powers,
    wire::{Allowance, Call, Reception, Settlement},
};

pub use self::fleet::{Fleet, SILENT_TICKS};
use self::{breaker::Breaker, limiter::Limiter, warmth::Warmth};
use crate::run::{Lane, NodeId, Queue, Rank, Run};

/// An attempt among those of all runs.
pub type AttemptKey = (RunId, AttemptId);

#[derive(Default)]
pub struct Scheduler {
    pub fleet: Fleet,
    pub warmth: Warmth,
    /// The turn on which each run last had a slot.
    served: BTreeMap<RunId, u64>,
    turns: u64,
    /// Runs with a call that waits for money, which another attempt would only queue behind.
    pub short_of_money: BTreeSet<RunId>,
    limiters: BTreeMap<ModelName, Limiter>,
    /// By model or MCP server, and by pool too, since pools may reach one model by different keys and networks.
    breakers: BTreeMap<Pool, BTreeMap<String, Breaker>>,
}

/// The attempts that one pool has live.
#[derive(Clone, Copy, Default)]
struct Load {
    live: usize,
    has_suspect: bool,
}

fn loads<'a>(runs: impl Iterator<Item = &'a Run>) -> BTreeMap<&'a Pool, Load> {
    let mut loads: BTreeMap<&Pool, Load> = BTreeMap::new();
    for run in runs {
        for (lane, live) in run.live_by_lane() {
            let load = loads.entry(run.pool_of(lane)).or_default();
            (load.live, load.has_suspect) = (load.live + live, load.has_suspect || lane.isolated);
        }
    }
    loads
}

impl Scheduler {
    /// What gets the next free slot: the best that can go of the run with the highest priority, then the fewest attempts
    /// live, then the longest wait for a turn.
    ///
    /// No more is published than a pool has slots, so that the order can still change until the last moment.
    pub fn next<'a>(&self, runs: impl Iterator<Item = &'a Run> + Clone, now: Millis) -> Option<(RunId, NodeId)> {
        let loads = loads(runs.clone());
        let offers = runs.filter_map(|run| {
            let has_slot = |lane: &Lane| {
                let load = loads.get(run.pool_of(lane)).copied().unwrap_or_default();
                load.live < self.fleet.slots(run.pool_of(lane)) && !(lane.isolated && load.has_suspect)
            };
            let able = run.lanes().filter(|(lane, _)| has_slot(lane) && self.lack(run, lane).is_none());
            Some((run, able.filter_map(|(lane, queue)| self.offer(run, lane, queue, now)).min()?))
        });
        let claim =
            |run: &Run| (Reverse(run.setup().job.priority), run.live().len(), self.served.get(run.id()).copied());
        offers.min_by_key(|(run, _)| claim(run)).map(|(run, (_, node))| (run.id().clone(), node))
    }

    /// The lane's next node, unless its model or its budget would keep it waiting.
    fn offer(&self, run: &Run, lane: &Lane, queue: &Queue, now: Millis) -> Option<Rank> {
        let Some(model) = run.model_in(lane) else { return queue.next(now) };
        let has_room = self.limiters.get(&model.name).is_none_or(|limiter| limiter.room(&model.limits, now) > 0);
        match self.tripped(run, lane).map(|(_, breaker)| breaker.lets_dispatch(now)).min() {
            _ if !has_room || self.short_of_money.contains(run.id()) => None,
            // A subtask that has failed already is a poor test of the model.
            Some(lets) => queue.next_untried().or(queue.next(now)).filter(|_| lets),
            None => queue.next(now),
        }
    }

    fn lack(&self, run: &Run, lane: &Lane) -> Option<String> {
        self.fleet.lack(run.pool_of(lane), run.model_in(lane).map(|model| &model.name), lane)
    }

    /// The lane's model and MCP servers whose breakers are not closed.
    fn tripped<'a>(&'a self, run: &'a Run, lane: &'a Lane) -> impl Iterator<Item = (&'a str, &'a Breaker)> {
        let services = run
            .model_in(lane)
            .map(|model| model.name.as_str())
            .into_iter()
            .chain(lane.powers.iter().map(String::as_str));
        let breakers =
            services.filter_map(|service| Some((service, self.breakers.get(run.pool_of(lane))?.get(service)?)));
        breakers.filter(|(_, breaker)| !breaker.is_closed())
    }

    fn breaker_of(&mut self, pool: &Pool, service: &str) -> &mut Breaker {
        self.breakers.entry(pool.clone()).or_default().entry(service.into()).or_default()
    }

    /// What stands between `attempt` and its model.
    pub fn guards(&mut self, run: &Run, attempt: AttemptId) -> Option<(&mut Limiter, &mut Breaker)> {
        let lane = &run.attempt(attempt)?.lane;
        let model = &run.model_in(lane)?.name;
        let breakers = self.breakers.entry(run.pool_of(lane).clone()).or_default();
        Some((self.limiters.entry(model.clone()).or_default(), breakers.entry(model.to_string()).or_default()))
    }

    pub fn dispatched(&mut self, run: &Run, attempt: AttemptId) {
        let key = (run.id().clone(), attempt);
        self.turns += 1;
        self.served.insert(run.id().clone(), self.turns);
        if let Some(lane) = run.attempt(attempt).map(|attempt| &attempt.lane) {
            lane.powers.iter().for_each(|power| self.breaker_of(run.pool_of(lane), power).dispatched(&key));
        }
        if let Some((limiter, breaker)) = self.guards(run, attempt) {
            breaker.dispatched(&key);
            limiter.expect(key);
        }
    }

    /// For an attempt that is over. One that the cache answered has made no call.
    pub fn reported(&mut self, run: &Run, attempt: AttemptId) {
        if let Some(limiter) = run.model_of(attempt).and_then(|model| self.limiters.get_mut(&model.name)) {
            limiter.unexpect(&(run.id().clone(), attempt));
        }
    }

    /// Forgets the turns of runs that have stopped.
    pub fn retain_runs(&mut self, is_hosted: impl Fn(&RunId) -> bool) {
        self.served.retain(|run, _| is_hosted(run));
    }

    /// Learns what a call showed of its provider.
    pub fn settled(
        &mut self,
        run: &Run,
        call: &Call,
        settlement: Settlement,
        reception: Reception,
        allowances: &[Allowance],
        now: Millis,
    ) {
        self.warmth.finish(call, reception == Reception::Answered {});
        let (Some(attempt), Some(model)) = (run.attempt(call.attempt), run.model_of(call.attempt)) else { return };
        if let Some(worker) = attempt.worker.as_ref().filter(|_| settlement.metered && settlement.tokens.total() > 0) {
            self.fleet.note_answer(worker, &model.name);
        }
        let Some((limiter, breaker)) = self.guards(run, call.attempt) else { return };
        limiter.finish(call, settlement.tokens, reception, allowances, &model.limits, now);
        match reception {
            Reception::Answered {} => breaker.answered(),
            Reception::Faulted { error } => breaker.faulted(
                &(call.run.clone(), call.attempt),
                error,
                !attempt.follows_a_fault,
                &run.setup().breaker,
                now,
            ),
            Reception::Throttled { .. } | Reception::Unknown {} => {}
        }
    }

    /// Learns whether an MCP server answered.
    pub fn served(&mut self, run: &Run, id: AttemptId, power: &str, fault: Option<Signature>, now: Millis) {
        let Some(attempt) = run.attempt(id) else { return };
        let breaker = self.breaker_of(run.pool_of(&attempt.lane), power);
        match fault {
            None => breaker.answered(),
            Some(error) => {
                breaker.faulted(&(run.id().clone(), id), error, !attempt.follows_a_fault, &run.setup().breaker, now)
            }
        }
    }

    /// For a new run, whose id may be that of a deleted one with calls in flight.
    pub fn forget_calls(&mut self, run: &RunId) {
        let is_another = |(other, _): &AttemptKey| other != run;
        self.limiters.values_mut().for_each(|limiter| limiter.retain(is_another));
        self.breakers.values_mut().flat_map(BTreeMap::values_mut).for_each(|breaker| breaker.retain(is_another));
    }

    /// Gives the run's dead models another try, since a user has asked for it to go.
    pub fn revive(&mut self, run: &Run) {
        let servers = powers(&run.setup().job.all_tools());
        let is_used = |name: &String| {
            servers.contains(name) || run.setup().models.values().any(|model| model.name.as_str() == name)
        };
        self.breakers
            .values_mut()
            .flatten()
            .filter(|(name, _)| is_used(name))
            .for_each(|(_, breaker)| breaker.revive());
    }

    /// A lane and its model or server that is dead, if nothing else of the run can go.
    pub fn dead_end(&self, run: &Run) -> Option<(Lane, String)> {
        let dead = |lane: &Lane| {
            self.tripped(run, lane).find(|(_, breaker)| breaker.is_dead()).map(|(name, _)| name.to_owned())
        };
        let is_stuck = run.live().is_empty() && run.lanes().all(|(lane, _)| dead(lane).is_some());
        run.lanes().next().filter(|_| is_stuck).and_then(|(lane, _)| Some((lane.clone(), dead(lane)?)))
    }

    /// What holds some of the run's work back, if that is more than a busy fleet.
    pub fn obstacle(&self, run: &Run, now: Millis) -> Option<String> {
        let mut lanes = run.lanes().map(|(lane, _)| lane).chain(run.live_by_lane().map(|(lane, _)| lane));
        lanes.find_map(|lane| {
            self.lack(run, lane).or_else(|| self.fleet.trouble(run.pool_of(lane)).map(Into::into)).or_else(|| {
                let model = &run.model_in(lane)?.name;
                if let Some((service, _)) = self.tripped(run, lane).next() {
                    return Some(format!(
                        "{service} keeps failing, so its circuit breaker holds the subtasks that need it"
                    ));
                }
                self.limiters.get(model)?.is_held(now).then(|| format!("waiting out the rate limit of {model}"))
            })
        })
    }

    /// When a breaker next cools.
    pub fn wake_at(&self, now: Millis) -> Option<Millis> {
        self.breakers.values().flat_map(BTreeMap::values).filter_map(Breaker::cools_at).filter(|at| *at > now).min()
    }

    /// Forgets silent workers, and attempts that ended without a word about their calls.
    pub fn tick(&mut self, is_live: impl Fn(&AttemptKey) -> bool) {
        self.fleet.tick();
        self.limiters.values_mut().for_each(|limiter| limiter.retain(&is_live));
        self.breakers.retain(|pool, _| !pool.is_private() || self.fleet.slots(pool) > 0);
        self.breakers.values_mut().flat_map(BTreeMap::values_mut).for_each(|breaker| breaker.retain(&is_live));
    }
}
