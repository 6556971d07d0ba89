//! The workers that have been heard from lately.

use std::collections::BTreeMap;

use muster_shared::{
    ids::Pool,
    wire::{VERSION, Worker},
};

use crate::run::Run;

/// Heartbeats missed in a row before a worker, or an attempt, is given up. They are counted in the
/// leader's own ticks, so time that it spent stalled or cut off is held against nobody.
pub const SILENT_TICKS: u32 = 15;

#[derive(Default)]
pub struct Fleet(BTreeMap<String, Member>);

struct Member {
    worker: Worker,
    holding: usize,
    silent: u32,
}

impl Fleet {
    pub fn hear(&mut self, worker: Worker, holding: usize) {
        if worker.draining && holding == 0 {
            self.0.remove(&worker.name);
        } else {
            self.0.insert(worker.name.clone(), Member { worker, holding, silent: 0 });
        }
    }

    pub fn tick(&mut self) {
        self.0.values_mut().for_each(|member| member.silent += 1);
        self.0.retain(|_, member| member.silent < SILENT_TICKS);
    }

    pub fn workers(&self) -> Vec<&Worker> {
        self.0.values().map(|member| &member.worker).collect()
    }

    fn members<'a>(&'a self, pool: &'a Pool) -> impl Iterator<Item = &'a Member> {
        self.0.values().filter(move |member| member.worker.pool == *pool && member.worker.wire == VERSION)
    }

    /// How many attempts the pool can have live.
    pub fn slots(&self, pool: &Pool) -> usize {
        self.members(pool).map(|member| if member.worker.draining { member.holding } else { member.worker.slots }).sum()
    }

    /// What `run` needs that its pool does not offer, with the remedy.
    pub fn lack(&self, run: &Run) -> Option<String> {
        let pool = run.pool();
        let offers = |has: &dyn Fn(&Worker) -> bool| self.members(pool).any(|member| has(&member.worker));
        let (providers, commands) = run.needs();
        if !offers(&|_| true) {
            return Some(format!("waiting for a worker in the pool `{pool}`; start muster-worker"));
        } else if commands && !offers(&|worker| worker.commands) {
            return Some(format!(
                "waiting for a worker in the pool `{pool}` that runs commands; start one with --allow-commands"
            ));
        }
        let absent = providers
            .into_iter()
            .find(|provider| !offers(&|worker| worker.providers.iter().any(|offered| offered == provider)))?;
        Some(format!(
            "waiting for a worker in the pool `{pool}` that can call the provider `{absent}`; give the workers its API key or its settings"
        ))
    }
}
