//! How many slots each pool could use. Autoscalers follow this, so it leaves out what more workers would not speed up.

use std::collections::{BTreeMap, BTreeSet};

use muster_types::{
    ids::{ModelName, Pool},
    time::Millis,
    wire::{Demand, Held},
};

use super::{AttemptKey, Limiter, Scheduler};
use crate::{policy::budget, state::RunState};

/// Lets up to `room` of `wanted` through, and counts the rest in `held`.
fn admit(wanted: &mut usize, room: usize, held: &mut usize) {
    *held += wanted.saturating_sub(room);
    *wanted = room.min(*wanted);
}

impl Scheduler {
    /// `unpermitted` are the attempts that hold a slot while they wait for a permit.
    pub fn demand<'a>(
        &self,
        runs: impl Iterator<Item = &'a RunState>,
        mut unpermitted: BTreeSet<AttemptKey>,
        now: Millis,
    ) -> BTreeMap<Pool, Demand> {
        let mut pools: BTreeMap<Pool, Demand> = BTreeMap::new();
        let mut granted: BTreeMap<&ModelName, usize> = BTreeMap::new();
        let unused = Limiter::default();
        // An attempt that was refused sits out the hold on its worker, before it asks again.
        unpermitted.extend(self.limiters.values().filter(|it| it.is_held(now)).flat_map(Limiter::expected).cloned());
        for run in runs {
            let waiting = unpermitted.iter().filter(|(id, attempt)| id == run.id() && run.live().contains(attempt));
            for attempt in waiting.filter_map(|(_, attempt)| run.attempt(*attempt)) {
                let held = &mut pools.entry(run.pool_for(&attempt.requirements).clone()).or_default().held;
                *if self.lacks_money(run) { &mut held.budget } else { &mut held.rate_limit } += 1;
            }
            for (requirements, live) in run.live_by_requirements() {
                pools.entry(run.pool_for(requirements).clone()).or_default().running += live;
            }
            for (requirements, queue) in run.ready() {
                let pool = run.pool_for(requirements);
                let mut wanted = queue.due(now);
                let Demand { ready, held, unserved, .. } = pools.entry(pool.clone()).or_default();
                *ready += wanted;
                if self.missing_capability(run, requirements).is_some() {
                    *unserved += wanted;
                    if self.fleet.size(pool) > 0 {
                        admit(&mut wanted, 0, &mut held.lack);
                    }
                }
                let Some(model) = run.model_to_call(requirements) else { continue };
                for (_, breaker) in self.tripped(run, requirements) {
                    admit(&mut wanted, breaker.lets_dispatch(now).into(), &mut held.breaker);
                }
                // It takes an attempt to find that the money has run out, and so to pause the run.
                let affordable = if self.lacks_money(run) { 0 } else { budget::affordable_calls(run, model) };
                admit(&mut wanted, affordable.max(run.live().is_empty().into()), &mut held.budget);
                let room = self.limiters.get(&model.name).unwrap_or(&unused).room(&model.limits, now);
                let granted = granted.entry(&model.name).or_default();
                admit(&mut wanted, room.saturating_sub(*granted), &mut held.rate_limit);
                *granted += wanted;
            }
        }
        for worker in self.fleet.workers() {
            pools.entry(worker.pool.clone()).or_default();
        }
        for (pool, demand) in &mut pools {
            let Held { rate_limit, breaker, budget, lack } = demand.held;
            // Held work keeps one worker, since a pool with none would at once ask for it back.
            let work = demand.running + demand.ready;
            demand.runnable = work.saturating_sub(rate_limit + breaker + budget + lack).max(work.min(1));
            demand.workers = self.fleet.size(pool);
            demand.slots = self.fleet.slots(pool);
        }
        pools
    }

    /// Each model or MCP server that a pool has called, and whether its breaker is holding calls back.
    pub fn breakers(&self) -> impl Iterator<Item = (&Pool, &String, bool)> {
        self.breakers
            .iter()
            .flat_map(|(pool, models)| models.iter().map(move |(model, breaker)| (pool, model, !breaker.is_closed())))
    }
}
