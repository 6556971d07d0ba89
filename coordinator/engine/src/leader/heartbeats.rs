//! Heartbeats keep attempts alive, and ticks find those that are lost or held up.

use std::collections::BTreeMap;

use muster_types::{
    ids::{AttemptId, RunId},
    wire::{HeldAttempts, WorkerInfo},
};

use super::{Action, LeaderCore, find, loaded_run::Silence};
use crate::{
    policy::{Moment, stop},
    run::Event,
    scheduler::SILENT_TICKS,
};

/// Ticks after a takeover within which every worker will have been heard.
const ROLL_CALL: u64 = 3;
/// Ticks for which a ticket may go unclaimed beside an idle worker, before it is taken to have vanished.
const UNCLAIMED_TICKS: u32 = 30;

impl LeaderCore {
    /// Returns what the worker should stop.
    pub(super) fn heartbeat(&mut self, worker: WorkerInfo, mut holding: HeldAttempts) -> HeldAttempts {
        self.scheduler.fleet.receive(worker, holding.values().map(Vec::len).sum());
        holding.retain(|run, _| !self.unloaded.contains(&run.id));
        for (run, attempts) in &mut holding {
            if let Some(loaded) = find(&mut self.runs, &run.id, run.generation) {
                attempts.retain(|attempt| {
                    loaded.silent.remove(attempt);
                    loaded.state().attempt(*attempt).is_some_and(|attempt| attempt.end.is_some())
                });
            }
        }
        holding
    }

    /// For while silence may be the leader's own deafness.
    pub fn restart_clocks(&mut self) {
        self.runs.values_mut().for_each(|loaded| loaded.silent.clear());
    }

    /// Called once a heartbeat's time. Returns whether to try the unloaded runs again.
    pub fn tick(&mut self, moment: Moment) -> bool {
        self.ticks += 1;
        self.scheduler
            .tick(|(run, attempt)| self.runs.get(run).is_some_and(|loaded| loaded.state().live().contains(attempt)));
        self.count_silence();
        self.tick_accounts(moment.now);
        for loaded in self.runs.values_mut() {
            if let Some((requirements, service)) = self.scheduler.dead_service(loaded.state()) {
                loaded.decide(moment, |state| stop::pause_for_dead_service(state, &requirements, &service));
            } else if self.ticks > ROLL_CALL {
                let waiting_reason = self.scheduler.waiting_reason(loaded.state(), moment.now);
                loaded.decide(moment, |state| stop::note_waiting(state, waiting_reason));
            }
            loaded.flush();
        }
        let at_rest =
            self.runs.extract_if(.., |_, loaded| loaded.is_at_rest() && !self.daily.needs(loaded.state(), moment.now));
        self.actions.extend(at_rest.map(|(_, loaded)| Action::Release(Box::new(loaded))));
        self.load_numbers.retain(|run, _| self.runs.contains_key(run));
        self.scheduler.retain_runs(|run| self.runs.contains_key(run));
        self.scheduler.prompt_caches.forget_cold(moment.now);
        self.ticks.is_multiple_of(ROLL_CALL)
    }

    fn count_silence(&mut self) {
        let mut held: BTreeMap<String, usize> = BTreeMap::new();
        for run in self.runs.values().map(|loaded| loaded.state()) {
            let workers = run.live().iter().filter_map(|&attempt| run.attempt(attempt)?.worker.clone());
            workers.for_each(|worker| *held.entry(worker).or_default() += 1);
        }
        let mut vanished = vec![];
        for (id, loaded) in &mut self.runs {
            let before = std::mem::take(&mut loaded.silent);
            let run = loaded.state();
            let mut silent = BTreeMap::new();
            for (&number, attempt) in run.live().iter().filter_map(|number| Some((number, run.attempt(*number)?))) {
                let is_claimed = attempt.worker.is_some();
                let known = before.get(&number).copied().filter(|silence| silence.is_claimed == is_claimed);
                let mut silence = known.unwrap_or(Silence { is_claimed, ..Silence::default() });
                silence.ticks +=
                    u32::from(is_claimed || self.scheduler.fleet.has_idle(run.pool_for(&attempt.requirements)));
                silence.has_company |= attempt.worker.as_ref().is_some_and(|worker| held[worker] > 1);
                if is_claimed && silence.ticks >= SILENT_TICKS {
                    // A worker stops naming an attempt once it has reported, and the report may not have come here yet.
                    self.actions.push(Action::Inquire {
                        run: id.clone(),
                        generation: run.generation(),
                        attempt: number,
                    });
                } else if silence.ticks >= UNCLAIMED_TICKS && loaded.has_published(number) {
                    vanished.push((id.clone(), number));
                    continue;
                }
                silent.insert(number, silence);
            }
            loaded.silent = silent;
        }
        vanished.into_iter().for_each(|(run, attempt)| self.publish(&run, attempt));
    }

    /// The answer to an inquiry. The attempt is lost, unless its worker has spoken since.
    pub fn unreported(&mut self, run: &RunId, attempt: AttemptId, moment: Moment) {
        if let Some(loaded) = self.runs.get_mut(run)
            && let Some(silence) = loaded.silent.get(&attempt).copied().filter(|silence| silence.ticks >= SILENT_TICKS)
        {
            loaded.step(|run| run.handle(Event::Lost { attempt, alone: !silence.has_company }, moment));
        }
    }
}
