//! The coordinator's side of the gate: calls wait here, in order, for their model's rate limits
//! and their run's budget.

use muster_types::{
    ids::RunKey,
    time::Millis,
    wire::{Call, CallBounds, Permission, ReplyTo, Settlement},
};

use super::{LeaderCore, claims::Asker, find};
use crate::{
    assignment::prompt_cache,
    policy::{Moment, budget, budget::Admission},
    run::Run,
    state::CallId,
};

pub struct Waiter {
    pub call: Call,
    bounds: CallBounds,
    reply: ReplyTo,
    /// Whether it carries a claim, which must be recorded before the call.
    is_claim: bool,
}

impl LeaderCore {
    /// A worker that asks again keeps its place.
    pub(super) fn ask_permit(&mut self, call: Call, bounds: CallBounds, asker: Asker, reply: ReplyTo, moment: Moment) {
        let run = RunKey { id: call.run.clone(), generation: call.generation };
        let is_claim = asker.nonce.is_some();
        if !self.is_holder(&run, call.attempt, asker, moment) {
            return self.refuse(&run.id, reply);
        }
        match self.waiters.iter_mut().find(|waiter| waiter.call == call) {
            Some(waiter) => waiter.reply = reply,
            None => self.waiters.push(Waiter { call, bounds, reply, is_claim }),
        }
    }

    pub(super) fn settle_again(&mut self, call: Call, settlement: Settlement, moment: Moment) {
        let Some(loaded) = find(&mut self.runs, &call.run, call.generation) else { return };
        loaded.decide(moment, |state| budget::settle(state, call.attempt, settlement));
        if let Some((limiter, _)) = self.scheduler.limiter_and_breaker(loaded.state(), call.attempt) {
            limiter.forget(&call);
        }
    }

    /// Answers every waiter that can be. Returns when a rate limit next lets one go.
    pub(super) fn grant(&mut self, moment: Moment) -> Option<Millis> {
        let mut opens_at = None;
        self.scheduler.short_of_money.clear();
        self.daily.asking.clear();
        for waiter in std::mem::take(&mut self.waiters) {
            // Its worker asks again, by when the run may be back.
            if self.unloaded.contains(&waiter.call.run) {
                continue;
            }
            match self.consider(&waiter, moment, &mut opens_at).unwrap_or(Admission::Stop) {
                Admission::Free if !waiter.is_claim => self.answer(waiter.reply, &Permission::Granted),
                Admission::Stop => self.answer(waiter.reply, &Permission::Stop),
                Admission::Wait | Admission::NeedsAllowance(_) => self.waiters.push(waiter),
                Admission::Free | Admission::Permitted => {
                    self.runs.entry(waiter.call.run).and_modify(|loaded| loaded.grant_when_recorded(waiter.reply));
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
        let loaded = find(&mut self.runs, &call.run, call.generation)?;
        let id = CallId { attempt: call.attempt, number: call.number };
        let allowance = self.daily.allowance(loaded.state(), self.epoch, moment.now);
        let is_held = self.scheduler.over_daily_budget.contains_key(&call.run);
        let admit = |run: &mut Run| {
            let admission = run.admit(id, *bounds, allowance, moment);
            self.daily.note(&call.run, admission, is_held)
        };
        // No model's limits apply to an outside agent that makes its own calls.
        let CallBounds::Tokens(bounds) = bounds else { return Some(loaded.step(admit)) };
        let run = loaded.state();
        let limits = loaded.state().attempt_model(call.attempt)?.limits;
        let group = (call.number == 0)
            .then(|| prompt_cache::group_to_warm(run, call.attempt))
            .flatten()
            .map(|group| (call.run.clone(), group));
        let warm_at = group.as_ref().and_then(|group| self.scheduler.prompt_caches.held_until(group, moment.now));
        let (limiter, breaker) = self.scheduler.limiter_and_breaker(run, call.attempt)?;
        let is_new = !limiter.is_in_flight(call);
        if is_new && run.is_running() && run.live().contains(&call.attempt) {
            if !breaker.lets_call(&(call.run.clone(), call.attempt)) && !run.ledger().is_held(id) {
                return Some(Admission::Stop);
            }
            let opens_at = warm_at.or_else(|| limiter.opens_at(bounds, &limits, moment.now));
            if opens_at.is_none_or(|at| at > moment.now) {
                *soonest = soonest.iter().copied().chain(opens_at).min();
                return Some(Admission::Wait);
            }
        }
        let admission = loaded.step(admit);
        match admission {
            Admission::Free | Admission::Permitted if is_new => {
                limiter.start(call.clone(), bounds, &limits, moment.now);
                group.into_iter().for_each(|group| self.scheduler.prompt_caches.start(group, call, moment.now));
            }
            Admission::Wait | Admission::NeedsAllowance(_) => {
                self.scheduler.short_of_money.insert(call.run.clone());
            }
            _ => {}
        }
        Some(admission)
    }
}
