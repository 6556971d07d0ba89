//! Runs say what is ready; the scheduler says what goes. It stores nothing: heartbeats and
//! repeated questions rebuild it after a takeover.

mod breaker;
mod demand;
mod fleet;
mod limiter;

use std::collections::{BTreeMap, BTreeSet};

use muster_shared::{
    ids::{AttemptId, Millis, ModelName, Pool, RunId},
    wire::{Allowance, Call, Reception, Settlement},
};

pub use self::fleet::{Fleet, SILENT_TICKS};
use self::{breaker::Breaker, limiter::Limiter};
use crate::run::{Lane, NodeId, Queue, Rank, Run};

/// An attempt among those of all runs.
pub type AttemptKey = (RunId, AttemptId);

#[derive(Default)]
pub struct Scheduler {
    pub fleet: Fleet,
    /// Runs with a call that waits for money, which another attempt would only queue behind.
    pub short_of_money: BTreeSet<RunId>,
    limiters: BTreeMap<ModelName, Limiter>,
    /// By pool too, since pools may reach one model by different keys and networks.
    breakers: BTreeMap<Pool, BTreeMap<ModelName, Breaker>>,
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
    /// What gets the next free slot: the best that can go of the run with the fewest attempts live.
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
        offers.min_by_key(|(run, _)| run.live().len()).map(|(run, (_, node))| (run.id().clone(), node))
    }

    /// The lane's next node, unless its model or its budget would keep it waiting.
    fn offer(&self, run: &Run, lane: &Lane, queue: &Queue, now: Millis) -> Option<Rank> {
        let Some(model) = run.model_in(lane) else { return queue.next(now) };
        let has_room = self.limiters.get(&model.name).is_none_or(|limiter| limiter.room(&model.limits, now) > 0);
        match self.breaker(run, lane).filter(|breaker| !breaker.is_closed()) {
            _ if !has_room || self.short_of_money.contains(run.id()) => None,
            // A subtask that has failed already is a poor test of the model.
            Some(breaker) => queue.next_untried().or(queue.next(now)).filter(|_| breaker.lets_dispatch(now)),
            None => queue.next(now),
        }
    }

    fn lack(&self, run: &Run, lane: &Lane) -> Option<String> {
        self.fleet.lack(run.pool_of(lane), run.model_in(lane).map(|model| &model.name), lane.commands)
    }

    fn breaker(&self, run: &Run, lane: &Lane) -> Option<&Breaker> {
        self.breakers.get(run.pool_of(lane))?.get(&run.model_in(lane)?.name)
    }

    /// What stands between `attempt` and its model.
    pub fn guards(&mut self, run: &Run, attempt: AttemptId) -> Option<(&mut Limiter, &mut Breaker)> {
        let lane = &run.attempt(attempt)?.lane;
        let model = &run.model_in(lane)?.name;
        let breakers = self.breakers.entry(run.pool_of(lane).clone()).or_default();
        Some((self.limiters.entry(model.clone()).or_default(), breakers.entry(model.clone()).or_default()))
    }

    pub fn dispatched(&mut self, run: &Run, attempt: AttemptId) {
        if let Some((limiter, breaker)) = self.guards(run, attempt) {
            let key = (run.id().clone(), attempt);
            breaker.dispatched(&key);
            limiter.expect(key);
        }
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
        let (Some(attempt), Some(model)) = (run.attempt(call.attempt), run.model_of(call.attempt)) else { return };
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

    /// Gives the run's dead models another try, since a user has asked for it to go.
    pub fn revive(&mut self, run: &Run) {
        let is_used = |name: &ModelName| run.setup().models.values().any(|model| model.name == *name);
        self.breakers
            .values_mut()
            .flatten()
            .filter(|(name, _)| is_used(name))
            .for_each(|(_, breaker)| breaker.revive());
    }

    /// A lane whose model is dead, if nothing else of the run can go.
    pub fn dead_end(&self, run: &Run) -> Option<Lane> {
        let is_stuck =
            run.live().is_empty() && run.lanes().all(|(lane, _)| self.breaker(run, lane).is_some_and(Breaker::is_dead));
        run.lanes().next().filter(|_| is_stuck).map(|(lane, _)| lane.clone())
    }

    /// What holds some of the run's work back, if that is more than a busy fleet.
    pub fn obstacle(&self, run: &Run, now: Millis) -> Option<String> {
        let mut lanes = run.lanes().map(|(lane, _)| lane).chain(run.live_by_lane().map(|(lane, _)| lane));
        lanes.find_map(|lane| {
            self.lack(run, lane).or_else(|| self.fleet.trouble(run.pool_of(lane)).map(Into::into)).or_else(|| {
                let model = &run.model_in(lane)?.name;
                if self.breaker(run, lane).is_some_and(|breaker| !breaker.is_closed()) {
                    return Some(format!(
                        "{model} keeps failing, so its circuit breaker holds the subtasks that need it"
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
