//! The coordinator's side of the gate: calls wait here, in order, for their model's rate limits
//! and their run's budget.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use muster_shared::{
    bus::Reply,
    ids::{Millis, ModelName, RunId},
    money::Tokens,
    wire::{Call, Settlement, Verdict},
};

use super::{Runs, moment};
use crate::{run::Admission, scheduler::Limiter};

#[derive(Default)]
pub struct Permits {
    waiting: Vec<Waiter>,
    limiters: BTreeMap<ModelName, Limiter>,
    wake_at: Option<Millis>,
}

struct Waiter {
    call: Call,
    bounds: Tokens,
    reply: Reply,
}

impl Permits {
    /// A worker that asks again keeps its place.
    pub fn ask(&mut self, call: Call, bounds: Tokens, reply: Reply) {
        match self.waiting.iter_mut().find(|waiter| waiter.call == call) {
            Some(waiter) => waiter.reply = reply,
            None => self.waiting.push(Waiter { call, bounds, reply }),
        }
    }

    pub fn settle(&mut self, runs: &mut Runs, call: &Call, tokens: Option<Tokens>, retry_after: Option<Duration>) {
        let Some(hosted) = runs.get_mut(&call.run) else { return };
        hosted.step(|run| run.settle(call.attempt, Settlement { call: call.number, tokens }));
        let Some(model) = hosted.run().model_of(call.attempt) else { return };
        let limiter = self.limiters.entry(model.name.clone()).or_default();
        limiter.finish(call, tokens, &model.limits);
        if let Some(wait) = retry_after {
            limiter.hold(wait, moment().now);
        }
    }

    /// Answers every waiter that can be. Returns the answers that need no record first.
    pub fn grant(&mut self, runs: &mut Runs, troubled: &BTreeSet<RunId>, now: Millis) -> Vec<(Reply, Verdict)> {
        let mut answers = vec![];
        self.wake_at = None;
        for waiter in std::mem::take(&mut self.waiting) {
            let call = &waiter.call;
            let hosted = runs.get_mut(&call.run);
            let model = hosted.as_ref().and_then(|hosted| hosted.run().model_of(call.attempt));
            let (Some((model, limits)), Some(hosted)) = (model.map(|model| (model.name.clone(), model.limits)), hosted)
            else {
                if !troubled.contains(&call.run) {
                    answers.push((waiter.reply, Verdict::Stop));
                }
                continue;
            };
            let limiter = self.limiters.entry(model).or_default();
            let asked_before = limiter.is_flying(call);
            let opens_at = limiter.opens_at(&limits);
            let wanted = hosted.run().is_running() && hosted.run().live().contains(&call.attempt);
            if wanted && !asked_before && opens_at.is_none_or(|at| at > now) {
                self.wake_at = self.wake_at.into_iter().chain(opens_at).min();
                self.waiting.push(waiter);
                continue;
            }
            let admission = hosted.step(|run| run.admit(call.attempt, call.number, &waiter.bounds, moment()));
            if !asked_before && matches!(admission, Admission::Free | Admission::Permitted) {
                limiter.start(call.clone(), &waiter.bounds, &limits, now);
            }
            match admission {
                Admission::Free => answers.push((waiter.reply, Verdict::Granted)),
                Admission::Permitted => hosted.grant_when_recorded(waiter.reply),
                Admission::Wait => self.waiting.push(waiter),
                Admission::Stop => answers.push((waiter.reply, Verdict::Stop)),
            }
        }
        answers
    }

    /// When a rate limit next lets a waiter go.
    pub fn wake_at(&self) -> Option<Millis> {
        self.wake_at
    }

    /// Frees the places of calls whose attempts ended without settling them.
    pub fn forget_the_dead(&mut self, runs: &Runs) {
        let is_live =
            |call: &Call| runs.get(&call.run).is_some_and(|hosted| hosted.run().live().contains(&call.attempt));
        self.limiters.values_mut().for_each(|limiter| limiter.retain(is_live));
    }
}
