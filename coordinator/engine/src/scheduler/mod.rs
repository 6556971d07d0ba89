//! Runs say what is ready; the scheduler says what goes. It stores nothing: heartbeats and
//! repeated questions rebuild it after a takeover.

mod breaker;
mod demand;
mod fleet;
mod limiter;
mod overview;
mod prompt_cache;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use muster_types::{
    breaker::ErrorSignature,
    ids::{AttemptId, ModelName, NodeId, Pool, RunId, UserName},
    time::Millis,
    tools::tool_capabilities,
    wire::{AnnouncedLimit, Call, CallOutcome, Settlement},
};

pub use self::fleet::{Fleet, SILENT_TICKS};
use self::{breaker::Breaker, limiter::Limiter, prompt_cache::PromptCaches};
use crate::state::{Rank, ReadyQueue, Requirements, RunState};

/// An attempt among those of all runs.
pub type AttemptKey = (RunId, AttemptId);

#[derive(Default)]
pub struct Scheduler {
    pub fleet: Fleet,
    pub prompt_caches: PromptCaches,
    /// The turn on which each run last had a slot.
    served: BTreeMap<RunId, u64>,
    /// The same for each user.
    served_users: BTreeMap<Option<UserName>, u64>,
    turns: u64,
    /// Runs with a call that waits for money, which another attempt would only queue behind.
    pub short_of_money: BTreeSet<RunId>,
    /// Runs whose users have too little of their daily budgets left, each with what it is told.
    pub over_daily_budget: BTreeMap<RunId, String>,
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

fn loads<'a>(runs: impl Iterator<Item = &'a RunState>) -> BTreeMap<&'a Pool, Load> {
    let mut loads: BTreeMap<&Pool, Load> = BTreeMap::new();
    for run in runs {
        for (requirements, live) in run.live_by_requirements() {
            let load = loads.entry(run.pool_for(requirements)).or_default();
            load.live += live;
            load.has_suspect = load.has_suspect || requirements.isolated;
        }
    }
    loads
}

/// Empty while no run has a user, so that priorities then hold across pools.
fn live_by_user<'a>(
    runs: impl Iterator<Item = &'a RunState> + Clone,
) -> BTreeMap<(Option<&'a UserName>, &'a Pool), usize> {
    let mut counts = BTreeMap::new();
    if runs.clone().any(|run| run.user().is_some()) {
        for run in runs {
            for (requirements, live) in run.live_by_requirements() {
                *counts.entry((run.user(), run.pool_for(requirements))).or_default() += live;
            }
        }
    }
    counts
}

impl Scheduler {
    /// What gets the next free slot. It goes to the user with the fewest attempts live in its pool, and then the longest
    /// wait for a turn. Among that user's runs the highest priority comes first, and then the same two.
    ///
    /// No more is published than a pool has slots, so that the order can still change until the last moment.
    pub fn next<'a>(&self, runs: impl Iterator<Item = &'a RunState> + Clone, now: Millis) -> Option<(RunId, NodeId)> {
        let loads = loads(runs.clone());
        let by_user = live_by_user(runs.clone());
        let offers = runs.filter_map(|run| {
            let has_slot = |requirements: &Requirements| {
                let load = loads.get(run.pool_for(requirements)).copied().unwrap_or_default();
                load.live < self.fleet.slots(run.pool_for(requirements)) && !(requirements.isolated && load.has_suspect)
            };
            let able = run.ready().filter(|(requirements, _)| {
                has_slot(requirements) && self.missing_capability(run, requirements).is_none()
            });
            let offers = able.filter_map(|(it, queue)| Some((self.offer(run, it, queue, now)?, run.pool_for(it))));
            Some((run, offers.min()?))
        });
        let claim = |run: &RunState, pool: &Pool| {
            let user = run.start().user.as_ref();
            let of_user = (by_user.get(&(user, pool)).copied(), self.served_users.get(&run.start().user).copied());
            (of_user, Reverse(run.job().priority), run.live().len(), self.served.get(run.id()).copied())
        };
        offers.min_by_key(|(run, (_, pool))| claim(run, pool)).map(|(run, ((_, node), _))| (run.id().clone(), node))
    }

    /// Whether money would keep another of the run's attempts waiting.
    fn lacks_money(&self, run: &RunState) -> bool {
        self.short_of_money.contains(run.id()) || self.over_daily_budget.contains_key(run.id())
    }

    /// The queue's next node, unless its model or its budget would keep it waiting.
    fn offer(&self, run: &RunState, requirements: &Requirements, queue: &ReadyQueue, now: Millis) -> Option<Rank> {
        let Some(model) = run.model_to_call(requirements) else { return queue.next(now) };
        let has_room = self.limiters.get(&model.name).is_none_or(|limiter| limiter.room(&model.limits, now) > 0);
        match self.tripped(run, requirements).map(|(_, breaker)| breaker.lets_dispatch(now)).min() {
            _ if !has_room || self.lacks_money(run) => None,
            // A subtask that has failed already is a poor test of the model.
            Some(lets) => queue.next_untried().or(queue.next(now)).filter(|_| lets),
            None => queue.next(now),
        }
    }

    fn missing_capability(&self, run: &RunState, requirements: &Requirements) -> Option<String> {
        let pool = run.pool_for(requirements);
        let model = run.model_for(requirements).map(|model| &model.name);
        self.fleet
            .missing_capability(pool, model, requirements)
            .or_else(|| self.fleet.outdated_worker(pool, run.worker_format()))
    }

    /// The queue's model and MCP servers whose breakers are not closed.
    fn tripped<'a>(
        &'a self,
        run: &'a RunState,
        requirements: &'a Requirements,
    ) -> impl Iterator<Item = (&'a str, &'a Breaker)> {
        let services = run
            .model_to_call(requirements)
            .map(|model| model.name.as_str())
            .into_iter()
            .chain(requirements.capabilities.iter().map(String::as_str));
        let breakers = services
            .filter_map(|service| Some((service, self.breakers.get(run.pool_for(requirements))?.get(service)?)));
        breakers.filter(|(_, breaker)| !breaker.is_closed())
    }

    fn breaker_of(&mut self, pool: &Pool, service: &str) -> &mut Breaker {
        self.breakers.entry(pool.clone()).or_default().entry(service.into()).or_default()
    }

    /// What stands between `attempt` and its model.
    pub fn limiter_and_breaker(&mut self, run: &RunState, attempt: AttemptId) -> Option<(&mut Limiter, &mut Breaker)> {
        let requirements = &run.attempt(attempt)?.requirements;
        let model = &run.model_for(requirements)?.name;
        let breakers = self.breakers.entry(run.pool_for(requirements).clone()).or_default();
        Some((self.limiters.entry(model.clone()).or_default(), breakers.entry(model.to_string()).or_default()))
    }

    pub fn dispatched(&mut self, run: &RunState, attempt: AttemptId) {
        let key = (run.id().clone(), attempt);
        self.turns += 1;
        self.served.insert(run.id().clone(), self.turns);
        self.served_users.insert(run.user().cloned(), self.turns);
        if let Some(requirements) = run.attempt(attempt).map(|attempt| &attempt.requirements) {
            requirements
                .capabilities
                .iter()
                .for_each(|capability| self.breaker_of(run.pool_for(requirements), capability).dispatched(&key));
        }
        if let Some((limiter, breaker)) =
            self.limiter_and_breaker(run, attempt).filter(|_| run[attempt].requirements.prepaid.is_none())
        {
            breaker.dispatched(&key);
            limiter.expect(key);
        }
    }

    /// For an attempt that is over. One that the cache answered has made no call.
    pub fn reported(&mut self, run: &RunState, attempt: AttemptId) {
        if let Some(limiter) = run.attempt_model(attempt).and_then(|model| self.limiters.get_mut(&model.name)) {
            limiter.unexpect(&(run.id().clone(), attempt));
        }
    }

    /// Forgets the turns of runs that have stopped.
    pub fn retain_runs(&mut self, is_loaded: impl Fn(&RunId) -> bool) {
        self.served.retain(|run, _| is_loaded(run));
    }

    /// Learns what a call showed of its provider.
    pub fn settled(
        &mut self,
        run: &RunState,
        call: &Call,
        settlement: Settlement,
        outcome: CallOutcome,
        announced_limits: &[AnnouncedLimit],
        now: Millis,
    ) {
        self.prompt_caches.finish(call, outcome == CallOutcome::Answered {});
        let (Some(attempt), Some(model)) = (run.attempt(call.attempt), run.attempt_model(call.attempt)) else { return };
        if let Some(worker) = attempt.worker.as_ref().filter(|_| settlement.metered && settlement.tokens.total() > 0) {
            self.fleet.note_answer(worker, &model.name);
        }
        let Some((limiter, breaker)) = self.limiter_and_breaker(run, call.attempt) else { return };
        limiter.finish(call, settlement.tokens, outcome, announced_limits, &model.limits, now);
        match outcome {
            CallOutcome::Answered {} => breaker.answered(),
            CallOutcome::Faulted { error } => breaker.faulted(
                &(call.run.clone(), call.attempt),
                error,
                !attempt.follows_a_fault,
                &run.spec().breaker,
                now,
            ),
            CallOutcome::Throttled { .. } | CallOutcome::Unknown {} => {}
        }
    }

    /// Learns whether an MCP server answered.
    pub fn served(
        &mut self,
        run: &RunState,
        id: AttemptId,
        capability: &str,
        fault: Option<ErrorSignature>,
        now: Millis,
    ) {
        let Some(attempt) = run.attempt(id) else { return };
        let breaker = self.breaker_of(run.pool_for(&attempt.requirements), capability);
        match fault {
            None => breaker.answered(),
            Some(error) => {
                breaker.faulted(&(run.id().clone(), id), error, !attempt.follows_a_fault, &run.spec().breaker, now)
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
    pub fn allow_retry(&mut self, run: &RunState) {
        let servers = tool_capabilities(&run.job().all_tools);
        let is_used = |name: &String| {
            servers.contains(name) || run.spec().models.values().any(|model| model.name.as_str() == name)
        };
        self.breakers
            .values_mut()
            .flatten()
            .filter(|(name, _)| is_used(name))
            .for_each(|(_, breaker)| breaker.allow_retry());
    }

    /// The requirements of some ready work and its model or server that is dead, if nothing else of the run can go.
    pub fn dead_service(&self, run: &RunState) -> Option<(Requirements, String)> {
        let dead = |requirements: &Requirements| {
            self.tripped(run, requirements).find(|(_, breaker)| breaker.is_dead()).map(|(name, _)| name.to_owned())
        };
        let is_stuck = run.live().is_empty() && run.ready().all(|(requirements, _)| dead(requirements).is_some());
        run.ready()
            .next()
            .filter(|_| is_stuck)
            .and_then(|(requirements, _)| Some((requirements.clone(), dead(requirements)?)))
    }

    /// What holds some of the run's work back, if that is more than a busy fleet.
    pub fn waiting_reason(&self, run: &RunState, now: Millis) -> Option<String> {
        if let Some(reason) = self.over_daily_budget.get(run.id()) {
            return Some(reason.clone());
        }
        let mut ready = run
            .ready()
            .map(|(requirements, _)| requirements)
            .chain(run.live_by_requirements().map(|(requirements, _)| requirements));
        ready.find_map(|requirements| {
            self.missing_capability(run, requirements)
                .or_else(|| self.fleet.trouble(run.pool_for(requirements)).map(Into::into))
                .or_else(|| {
                    let model = &run.model_to_call(requirements)?.name;
                    if let Some((service, _)) = self.tripped(run, requirements).next() {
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
