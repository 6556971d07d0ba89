//! Keeping watch: heartbeats keep attempts alive, and ticks find those that are lost or held up.

use std::collections::BTreeMap;

use muster_shared::{
    ids::{AttemptId, RunId},
    wire::{Holding, Worker},
};

use super::{Action, Core, find};
use crate::{
    leader::hosted::Silence,
    run::{Event, Moment},
    scheduler::SILENT_TICKS,
};

/// Ticks after a takeover within which every worker will have been heard.
const ROLL_CALL: u64 = 3;
/// Ticks for which a ticket may go unclaimed beside an idle worker, before it is taken to have vanished.
const UNCLAIMED_TICKS: u32 = 30;

impl Core {
    /// Returns what the worker should stop.
    pub(super) fn heartbeat(&mut self, worker: Worker, mut holding: Holding) -> Holding {
        self.scheduler.fleet.hear(worker, holding.values().map(Vec::len).sum());
        holding.retain(|run, _| !self.troubled.contains(&run.id));
        for (run, attempts) in &mut holding {
            if let Some(hosted) = find(&mut self.runs, &run.id, run.generation) {
                attempts.retain(|attempt| {
                    hosted.silent.remove(attempt);
                    hosted.run().attempt(*attempt).is_some_and(|attempt| attempt.ending.is_some())
                });
            }
        }
        holding
    }

    /// For while silence may be the leader's own deafness.
    pub fn restart_clocks(&mut self) {
        self.runs.values_mut().for_each(|hosted| hosted.silent.clear());
    }

    /// Called once a heartbeat's time. Returns whether to try the troubled runs again.
    pub fn tick(&mut self, moment: Moment) -> bool {
        self.ticks += 1;
        self.scheduler
            .tick(|(run, attempt)| self.runs.get(run).is_some_and(|hosted| hosted.run().live().contains(attempt)));
        self.count_silence();
        for hosted in self.runs.values_mut() {
            if let Some((lane, service)) = self.scheduler.dead_end(hosted.run()) {
                hosted.step(|run| run.pause_for_dead_service(&lane, &service));
            } else if self.ticks > ROLL_CALL {
                let obstacle = self.scheduler.obstacle(hosted.run(), moment.now);
                hosted.step(|run| run.set_waiting(obstacle));
            }
            hosted.flush();
        }
        let at_rest = self.runs.extract_if(.., |_, hosted| hosted.is_at_rest());
        self.actions.extend(at_rest.map(|(_, hosted)| Action::Release(Box::new(hosted))));
        self.hostings.retain(|run, _| self.runs.contains_key(run));
        self.scheduler.retain_runs(|run| self.runs.contains_key(run));
        self.scheduler.warmth.forget_cold(moment.now);
        self.ticks.is_multiple_of(ROLL_CALL)
    }

    fn count_silence(&mut self) {
        let mut held: BTreeMap<String, usize> = BTreeMap::new();
        for run in self.runs.values().map(|hosted| hosted.run()) {
            let workers = run.live().iter().filter_map(|&attempt| run.attempt(attempt)?.worker.clone());
            workers.for_each(|worker| *held.entry(worker).or_default() += 1);
        }
        let mut vanished = vec![];
        for (id, hosted) in &mut self.runs {
            let (before, run) = (std::mem::take(&mut hosted.silent), hosted.run());
            let mut silent = BTreeMap::new();
            for (&number, attempt) in run.live().iter().filter_map(|number| Some((number, run.attempt(*number)?))) {
                let is_claimed = attempt.worker.is_some();
                let known = before.get(&number).copied().filter(|silence| silence.is_claimed == is_claimed);
                let mut silence = known.unwrap_or(Silence { is_claimed, ..Silence::default() });
                silence.ticks += u32::from(is_claimed || self.scheduler.fleet.has_idle(run.pool_of(&attempt.lane)));
                silence.has_company |= attempt.worker.as_ref().is_some_and(|worker| held[worker] > 1);
                if is_claimed && silence.ticks >= SILENT_TICKS {
                    // A worker stops naming an attempt once it has reported, and the report may not have come here yet.
                    self.actions.push(Action::Inquire {
                        run: id.clone(),
                        generation: run.generation(),
                        attempt: number,
                    });
                } else if silence.ticks >= UNCLAIMED_TICKS && hosted.has_published(number) {
                    vanished.push((id.clone(), number));
                    continue;
                }
                silent.insert(number, silence);
            }
            hosted.silent = silent;
        }
        vanished.into_iter().for_each(|(run, attempt)| self.publish(&run, attempt));
    }

    /// The answer to an inquiry. The attempt is lost, unless its worker has spoken since.
    pub fn unreported(&mut self, run: &RunId, attempt: AttemptId, moment: Moment) {
        if let Some(hosted) = self.runs.get_mut(run)
            && let Some(silence) = hosted.silent.get(&attempt).copied().filter(|silence| silence.ticks >= SILENT_TICKS)
        {
            hosted.step(|run| run.handle(Event::Lost { attempt, alone: !silence.has_company }, moment));
        }
    }
}
