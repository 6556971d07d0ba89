//! The workers that have been heard from lately.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use muster_types::{
    ids::{ModelName, Pool},
    overview::{BusyWorker, LostWorker},
    text,
    wire::{HEARTBEAT, VERSION, WorkerInfo},
};

use crate::state::Requirements;

/// Heartbeats missed in a row before a worker, or an attempt, is given up. They are counted in the
/// leader's own ticks, so time that it spent stalled or cut off is held against nobody.
pub const SILENT_TICKS: u32 = 15;
/// After this many, a worker that was set aside is tried again.
const ASIDE_TICKS: u32 = 300;
/// How long a lost worker is shown, and how many are.
const LOST_TICKS: u32 = 3600;
const MOST_LOST: usize = 50;

#[derive(Default)]
pub struct Fleet {
    members: BTreeMap<String, KnownWorker>,
    /// Summed up when a member changes, so that a dispatch costs the same however many workers there are.
    offers: BTreeMap<Pool, PoolCapacity>,
    /// The workers that fell silent without a farewell, latest first.
    lost: VecDeque<KnownWorker>,
}

#[derive(Default)]
struct PoolCapacity {
    slots: usize,
    /// One of each kind among the workers that take new work.
    kinds: Vec<WorkerInfo>,
}

struct KnownWorker {
    worker: WorkerInfo,
    holding: usize,
    silent: u32,
    fault: Option<Fault>,
    /// A fault that its whole pool met lately. Calls that were in flight then may still report it.
    shared_fault: Option<Fault>,
}

/// A fault, such as a wrong key, that the rest of a worker's pool has not been found to share.
struct Fault {
    model: Option<ModelName>,
    reason: String,
    /// Until it is forgotten.
    ticks_left: u32,
}

impl KnownWorker {
    fn is_set_aside(&self) -> bool {
        self.fault.as_ref().is_some_and(|fault| fault.ticks_left > 0)
    }

    fn shares_fault(&self, model: Option<&ModelName>) -> bool {
        self.shared_fault.as_ref().is_some_and(|fault| fault.model.as_ref() == model)
    }

    fn takes_work(&self) -> bool {
        !self.worker.draining && !self.is_set_aside()
    }

    fn described(&self) -> WorkerInfo {
        WorkerInfo { set_aside: self.fault.as_ref().map(|fault| fault.reason.clone()), ..self.worker.clone() }
    }
}

impl Fleet {
    pub fn receive(&mut self, worker: WorkerInfo, holding: usize) {
        let known = self.members.remove(&worker.name);
        let is_news = known.as_ref().is_none_or(|known| known.worker != worker || !known.takes_work());
        if known.is_none() {
            self.lost.retain(|lost| lost.worker.name != worker.name);
        }
        if !worker.draining || holding > 0 {
            let (fault, shared_fault) = known.map(|known| (known.fault, known.shared_fault)).unwrap_or_default();
            self.members.insert(worker.name.clone(), KnownWorker { worker, holding, silent: 0, fault, shared_fault });
        }
        if is_news {
            self.sum_up();
        }
    }

    pub fn tick(&mut self) {
        self.members.values_mut().chain(&mut self.lost).for_each(|member| member.silent += 1);
        for (_, member) in self.members.extract_if(.., |_, member| member.silent >= SILENT_TICKS) {
            self.lost.push_front(member);
        }
        self.lost.retain(|member| member.silent < LOST_TICKS);
        self.lost.truncate(MOST_LOST);
        let working = self.members.values().filter(|member| member.takes_work());
        let staffed: BTreeSet<Pool> = working.map(|member| member.worker.pool.clone()).collect();
        for KnownWorker { worker, fault, shared_fault, .. } in self.members.values_mut() {
            shared_fault.iter_mut().for_each(|fault| fault.ticks_left -= 1);
            shared_fault.take_if(|fault| fault.ticks_left == 0);
            if let Some(fault) = fault {
                // A pool that has no other worker left tries this one again at once.
                fault.ticks_left = if staffed.contains(&worker.pool) { fault.ticks_left.saturating_sub(1) } else { 0 };
            }
        }
        self.sum_up();
    }

    /// Sets a worker aside for a fault, and returns true, if its pool has another to try. If the last one meets the
    /// fault too, then that is no worker's own, and those that were set aside for it come back.
    pub fn set_aside(&mut self, name: &str, model: Option<&ModelName>, reason: &str) -> bool {
        let Some(pool) = self.members.get(name).map(|member| member.worker.pool.clone()) else { return false };
        let could_do_it = |member: &KnownWorker| member.takes_work() && !member.shares_fault(model);
        let has_another = self.members(&pool).any(|member| member.worker.name != name && could_do_it(member));
        let fault = |ticks_left| Some(Fault { model: model.cloned(), reason: text::line(reason, 600), ticks_left });
        for member in self.members.values_mut().filter(|member| member.worker.pool == pool) {
            if !has_another {
                member.fault.take_if(|fault| fault.model.as_ref() == model);
                member.shared_fault = fault(SILENT_TICKS);
            } else if member.worker.name == name {
                member.fault = fault(ASIDE_TICKS);
            }
        }
        self.sum_up();
        has_another
    }

    pub fn is_set_aside(&self, name: &str) -> bool {
        self.members.get(name).is_some_and(KnownWorker::is_set_aside)
    }

    /// Clears a worker that was tried again, since `model` has now answered it.
    pub fn note_answer(&mut self, name: &str, model: &ModelName) {
        if let Some(member) = self.members.get_mut(name).filter(|member| !member.is_set_aside()) {
            member.fault.take_if(|fault| fault.model.as_ref().is_none_or(|refused| refused == model));
        }
    }

    fn sum_up(&mut self) {
        self.offers.clear();
        for member in self.members.values().filter(|member| member.worker.wire == VERSION) {
            let KnownWorker { worker, holding, .. } = member;
            let offer = self.offers.entry(worker.pool.clone()).or_default();
            offer.slots += if member.takes_work() { worker.slots } else { *holding };
            let is_like = |it: &WorkerInfo| {
                (it.format, it.commands, &it.providers, &it.capabilities)
                    == (worker.format, worker.commands, &worker.providers, &worker.capabilities)
            };
            if member.takes_work() && !offer.kinds.iter().any(is_like) {
                offer.kinds.push(worker.clone());
            }
        }
    }

    pub fn workers(&self) -> Vec<WorkerInfo> {
        self.members.values().map(KnownWorker::described).collect()
    }

    pub fn busy_workers(&self) -> Vec<BusyWorker> {
        self.members.values().map(|member| BusyWorker { worker: member.described(), busy: member.holding }).collect()
    }

    pub fn lost_workers(&self) -> Vec<LostWorker> {
        let describe = |KnownWorker { worker, holding, silent, .. }: &KnownWorker| LostWorker {
            name: worker.name.clone(),
            pool: worker.pool.clone(),
            busy: *holding,
            silent_seconds: (HEARTBEAT * *silent).as_secs(),
        };
        self.lost.iter().map(describe).collect()
    }

    fn members<'a>(&'a self, pool: &'a Pool) -> impl Iterator<Item = &'a KnownWorker> {
        self.members.values().filter(move |member| member.worker.pool == *pool && member.worker.wire == VERSION)
    }

    /// The pool's workers that take new work.
    pub fn size(&self, pool: &Pool) -> usize {
        self.members(pool).filter(|member| member.takes_work()).count()
    }

    /// How many attempts the pool can have live.
    pub fn slots(&self, pool: &Pool) -> usize {
        self.offers.get(pool).map_or(0, |offer| offer.slots)
    }

    pub fn has_idle(&self, pool: &Pool) -> bool {
        self.members(pool).any(|member| member.takes_work() && member.holding < member.worker.slots)
    }

    /// Why a worker of the pool cannot store its results.
    pub fn trouble<'a>(&'a self, pool: &'a Pool) -> Option<&'a str> {
        self.members(pool).find_map(|member| member.worker.trouble.as_deref())
    }

    /// Says so if a worker of the pool is too old for a run that needs `format`.
    pub fn outdated_worker(&self, pool: &Pool, format: u32) -> Option<String> {
        let name = &self.offers.get(pool)?.kinds.iter().find(|worker| worker.format.max(1) < format)?.name;
        Some(format!("waiting for the pool `{pool}` to be upgraded, since its worker {name} is too old for this job"))
    }

    /// What the pool does not offer of a model and of `requirements`, with the remedy.
    ///
    /// Any of its workers may pull a ticket, so it offers only what they all do.
    pub fn missing_capability(
        &self,
        pool: &Pool,
        model: Option<&ModelName>,
        requirements: &Requirements,
    ) -> Option<String> {
        let Some(offer) = self.offers.get(pool) else {
            return Some(match self.members.values().find(|member| member.worker.pool == *pool) {
                Some(other) => format!(
                    "waiting for a worker in the pool `{pool}` of wire version {VERSION}, where {} has {}; run the coordinator's release",
                    other.worker.name, other.worker.wire
                ),
                None => format!("waiting for a worker in the pool `{pool}`; start muster-worker"),
            });
        };
        offer.kinds.iter().find_map(|WorkerInfo { name, commands: runs_commands, providers, capabilities, .. }| {
            if requirements.commands && !runs_commands {
                return Some(format!(
                    "waiting for the pool `{pool}` to run commands, which its worker {name} does not; start every worker with --allow-commands"
                ));
            }
            if let Some(capability) = requirements.capabilities.iter().find(|needed| !capabilities.contains(needed)) {
                let remedy = if capability.starts_with("agent:") { "install it on every worker" } else { "add it to every worker's settings" };
                return Some(format!(
                    "waiting for the pool `{pool}` to offer `{capability}`, which its worker {name} does not; {remedy}"
                ));
            }
            let absent = model.map(ModelName::provider).filter(|needed| !providers.iter().any(|it| it == needed))?;
            let instead = match providers.is_empty() {
                true => String::new(),
                false => format!(", or start again with a model of {}", text::some_of(providers.iter().map(String::as_str), 5)),
            };
            Some(format!(
                "waiting for the pool `{pool}` to call the provider `{absent}`, which its worker {name} cannot; give every worker its API key or its settings{instead}"
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn worker(name: &str) -> WorkerInfo {
        WorkerInfo {
            name: name.into(),
            pool: Pool::default(),
            slots: 2,
            draining: false,
            providers: vec![],
            commands: false,
            strict_sandbox: false,
            capabilities: vec![],
            wire: muster_types::wire::VERSION,
            format: muster_types::codec::FORMAT,
            trouble: None,
            set_aside: None,
        }
    }

    #[test]
    fn a_late_report_of_a_fault_that_the_whole_pool_shares_sets_no_worker_aside() {
        let mut fleet = Fleet::default();
        fleet.receive(worker("a"), 1);
        fleet.receive(worker("b"), 2);
        assert!(fleet.set_aside("a", None, "wrong key"));
        assert!(!fleet.set_aside("b", None, "wrong key"));

        assert!(!fleet.set_aside("b", None, "wrong key"));
        assert!(!fleet.is_set_aside("a") && !fleet.is_set_aside("b"));

        fleet.receive(worker("with the right key"), 0);
        assert!(fleet.set_aside("b", None, "wrong key"));
    }
}
