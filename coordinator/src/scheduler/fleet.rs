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
pub struct Fleet {
    members: BTreeMap<String, Member>,
    /// Summed up when a member changes, so that a dispatch costs the same however many workers there are.
    offers: BTreeMap<Pool, Offer>,
}

#[derive(Default)]
struct Offer {
    slots: usize,
    /// One of each kind among the workers that take new work.
    kinds: Vec<Worker>,
}

struct Member {
    worker: Worker,
    holding: usize,
    silent: u32,
}

impl Fleet {
    pub fn hear(&mut self, worker: Worker, holding: usize) {
        let is_news = worker.draining || self.members.get(&worker.name).is_none_or(|known| known.worker != worker);
        if worker.draining && holding == 0 {
            self.members.remove(&worker.name);
        } else {
            self.members.insert(worker.name.clone(), Member { worker, holding, silent: 0 });
        }
        if is_news {
            self.sum_up();
        }
    }

    pub fn tick(&mut self) {
        self.members.values_mut().for_each(|member| member.silent += 1);
        self.members.retain(|_, member| member.silent < SILENT_TICKS);
        self.sum_up();
    }

    fn sum_up(&mut self) {
        self.offers.clear();
        for Member { worker, holding, .. } in self.members.values().filter(|member| member.worker.wire == VERSION) {
            let offer = self.offers.entry(worker.pool.clone()).or_default();
            offer.slots += if worker.draining { *holding } else { worker.slots };
            let is_like = |it: &Worker| {
                (it.commands, &it.providers, &it.powers) == (worker.commands, &worker.providers, &worker.powers)
            };
            if !worker.draining && !offer.kinds.iter().any(is_like) {
                offer.kinds.push(worker.clone());
            }
        }
    }

    pub fn workers(&self) -> Vec<&Worker> {
        self.members.values().map(|member| &member.worker).collect()
    }

    pub fn busy_workers(&self) -> Vec<BusyWorker> {
        self.members.values().map(|member| BusyWorker { worker: member.worker.clone(), busy: member.holding }).collect()
    }

    fn members<'a>(&'a self, pool: &'a Pool) -> impl Iterator<Item = &'a Member> {
        self.members.values().filter(move |member| member.worker.pool == *pool && member.worker.wire == VERSION)
    }

    /// The pool's workers that take new work.
    pub fn size(&self, pool: &Pool) -> usize {
        self.members(pool).filter(|member| !member.worker.draining).count()
    }

    /// How many attempts the pool can have live.
    pub fn slots(&self, pool: &Pool) -> usize {
        self.offers.get(pool).map_or(0, |offer| offer.slots)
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
        let Some(offer) = self.offers.get(pool) else {
            return Some(match self.members.values().find(|member| member.worker.pool == *pool) {
                Some(other) => format!(
                    "waiting for a worker in the pool `{pool}` of wire version {VERSION}, where {} has {}; run the coordinator's release",
                    other.worker.name, other.worker.wire
                ),
                None => format!("waiting for a worker in the pool `{pool}`; start muster-worker"),
            });
        };
        offer.kinds.iter().find_map(|Worker { name, commands: runs_commands, providers, powers, .. }| {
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
