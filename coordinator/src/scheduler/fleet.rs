//! The workers that have been heard from lately.

use std::collections::BTreeMap;

use muster_shared::{
    ids::{ModelName, Pool},
    overview::BusyWorker,
    wire::{VERSION, Worker},
};

use crate::run::Lane;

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

    pub fn busy_workers(&self) -> Vec<BusyWorker> {
        self.0.values().map(|member| BusyWorker { worker: member.worker.clone(), busy: member.holding }).collect()
    }

    fn members<'a>(&'a self, pool: &'a Pool) -> impl Iterator<Item = &'a Member> {
        self.0.values().filter(move |member| member.worker.pool == *pool && member.worker.wire == VERSION)
    }

    /// The pool's workers that take new work.
    pub fn size(&self, pool: &Pool) -> usize {
        self.members(pool).filter(|member| !member.worker.draining).count()
    }

    /// How many attempts the pool can have live.
    pub fn slots(&self, pool: &Pool) -> usize {
        self.members(pool).map(|member| if member.worker.draining { member.holding } else { member.worker.slots }).sum()
    }

    pub fn has_idle(&self, pool: &Pool) -> bool {
        self.members(pool).any(|member| !member.worker.draining && member.holding < member.worker.slots)
    }

    /// Why a worker of the pool cannot store its results.
    pub fn trouble<'a>(&'a self, pool: &'a Pool) -> Option<&'a str> {
        self.members(pool).find_map(|member| member.worker.trouble.as_deref())
    }

    /// What the pool does not offer of a model and the powers that `lane` needs, with the remedy.
    ///
    /// Any of its workers may pull a ticket, so it offers only what they all do.
    pub fn lack(&self, pool: &Pool, model: Option<&ModelName>, lane: &Lane) -> Option<String> {
        if self.members(pool).next().is_none() {
            return Some(match self.0.values().find(|member| member.worker.pool == *pool) {
                Some(other) => format!(
                    "waiting for a worker in the pool `{pool}` of wire version {VERSION}, where {} has {}; run the coordinator's release",
                    other.worker.name, other.worker.wire
                ),
                None => format!("waiting for a worker in the pool `{pool}`; start muster-worker"),
            });
        }
        let mut pulling = self.members(pool).map(|member| &member.worker).filter(|worker| !worker.draining);
        pulling.find_map(|Worker { name, commands: runs_commands, providers, powers, .. }| {
            if lane.commands && !runs_commands {
                return Some(format!(
                    "waiting for the pool `{pool}` to run commands, which its worker {name} does not; start every worker with --allow-commands"
                ));
            }
            if let Some(power) = lane.powers.iter().find(|needed| !powers.contains(needed)) {
                let remedy = if power.starts_with("agent:") { "install it on every worker" } else { "add it to every worker's settings" };
                return Some(format!(
                    "waiting for the pool `{pool}` to offer `{power}`, which its worker {name} does not; {remedy}"
                ));
            }
            let absent = model.map(ModelName::provider).filter(|needed| !providers.iter().any(|it| it == needed))?;
            Some(format!(
                "waiting for the pool `{pool}` to call the provider `{absent}`, which its worker {name} cannot; give every worker its API key or its settings"
            ))
        })
    }
}
