//! The coordinator's side of the gate: calls wait here, in order, for their model's rate limits
//! and their run's budget.

use muster_shared::{
    bus::Reply,
    ids::{AttemptId, Millis, RunKey},
    money::Tokens,
    wire::{Call, Settlement, Verdict},
};

use super::{Core, find};
use crate::run::{Admission, Moment};

pub struct Waiter {
    pub call: Call,
    bounds: Tokens,
    reply: Reply,
}

impl Core {
    /// A worker that asks again keeps its place.
    pub(super) fn ask_permit(&mut self, call: Call, bounds: Tokens, worker: String, reply: Reply) {
        if let Some(hosted) = find(&mut self.runs, &call.run, call.generation) {
            hosted.step(|run| run.claim(call.attempt, worker));
        }
        match self.waiters.iter_mut().find(|waiter| waiter.call == call) {
            Some(waiter) => waiter.reply = reply,
            None => self.waiters.push(Waiter { call, bounds, reply }),
        }
    }

    pub(super) fn settle_again(&mut self, call: Call, settlement: Settlement) {
        let Some(hosted) = find(&mut self.runs, &call.run, call.generation) else { return };
        hosted.step(|run| run.settle(call.attempt, settlement));
        if let Some((limiter, _)) = self.scheduler.guards(hosted.run(), call.attempt) {
            limiter.forget(&call);
        }
    }

    /// Says whether a command may start.
    pub(super) fn begin(&mut self, run: &RunKey, attempt: AttemptId, worker: String, reply: Reply) {
        let is_wanted = find(&mut self.runs, &run.id, run.generation).is_some_and(|hosted| {
            hosted.step(|run| run.claim(attempt, worker));
            hosted.run().is_running() && hosted.run().live().contains(&attempt)
        });
        if !self.troubled.contains(&run.id) {
            self.answer(reply, &if is_wanted { Verdict::Granted } else { Verdict::Stop });
        }
    }

    /// Answers every waiter that can be. Returns when a rate limit next lets one go.
    pub(super) fn grant(&mut self, moment: Moment) -> Option<Millis> {
        let mut opens_at = None;
        self.scheduler.short_of_money.clear();
        for waiter in std::mem::take(&mut self.waiters) {
            // Its worker asks again, by when the run may be back.
            if self.troubled.contains(&waiter.call.run) {
                continue;
            }
            match self.consider(&waiter, moment, &mut opens_at).unwrap_or(Admission::Stop) {
                Admission::Free => self.answer(waiter.reply, &Verdict::Granted),
                Admission::Stop => self.answer(waiter.reply, &Verdict::Stop),
                Admission::Wait => self.waiters.push(waiter),
                Admission::Permitted => {
                    self.runs.entry(waiter.call.run).and_modify(|hosted| hosted.grant_when_recorded(waiter.reply));
                }
            }
        }
        opens_at
    }

    /// `None` for a call that nothing is known of.
    fn consider(
        &mut self,
        Waiter { call, bounds, .. }: &Waiter,
        moment: Moment,
        soonest: &mut Option<Millis>,
    ) -> Option<Admission> {
        let hosted = find(&mut self.runs, &call.run, call.generation)?;
        // An outside agent that makes its own calls asks with no bounds, and no model's limits apply to it.
        if bounds.total() == 0 {
            return Some(hosted.step(|run| run.admit(call.attempt, call.number, bounds, moment)));
        }
        let (run, limits) = (hosted.run(), hosted.run().model_of(call.attempt)?.limits);
        let family = (call.number == 0)
            .then(|| run.family_to_warm(call.attempt))
            .flatten()
            .map(|family| (call.run.clone(), family));
        let warm_at = family.as_ref().and_then(|family| self.scheduler.warmth.held_until(family, moment.now));
        let (limiter, breaker) = self.scheduler.guards(run, call.attempt)?;
        let is_new = !limiter.is_flying(call);
        if is_new && run.is_running() && run.live().contains(&call.attempt) {
            if !breaker.lets_call(&(call.run.clone(), call.attempt)) && !run.has_permit(call.attempt, call.number) {
                return Some(Admission::Stop);
            }
            let opens_at = warm_at.or_else(|| limiter.opens_at(bounds, &limits, moment.now));
            if opens_at.is_none_or(|at| at > moment.now) {
                *soonest = soonest.iter().copied().chain(opens_at).min();
                return Some(Admission::Wait);
            }
        }
        let admission = hosted.step(|run| run.admit(call.attempt, call.number, bounds, moment));
        match admission {
            Admission::Free | Admission::Permitted if is_new => {
                limiter.start(call.clone(), bounds, &limits, moment.now);
                family.into_iter().for_each(|family| self.scheduler.warmth.start(family, call, moment.now));
            }
            Admission::Wait => drop(self.scheduler.short_of_money.insert(call.run.clone())),
            _ => {}
        }
        Some(admission)
    }
}
