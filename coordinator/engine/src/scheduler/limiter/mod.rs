//! One model's rate limits across the whole fleet: those in the settings, those that the
//! provider's headers announce, and those that only its refusals reveal.

mod announced;
mod learned;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use muster_types::{
    ids::ModelName,
    model::{BYTES_PER_TOKEN, RateLimits},
    money::Tokens,
    overview::ModelLimits,
    time::Millis,
    wire::{AnnouncedLimit, Call, CallOutcome},
};

use self::{announced::Announced, learned::Learned};
use super::AttemptKey;

const MINUTE: f64 = 60_000.0;
/// How far ahead of their permits attempts are dispatched, in milliseconds.
const LOOKAHEAD: f64 = 1500.0;
const REMEMBERED_CALLS: usize = 2000;

#[derive(Default)]
pub struct Limiter {
    /// The calls in flight, as they started.
    in_flight: BTreeMap<Call, Started>,
    /// The latest calls that were not refused, oldest first.
    recent: VecDeque<Started>,
    started: u64,
    /// Attempts that are on their way to a call.
    expected: BTreeSet<AttemptKey>,
    /// When the calls and the tokens granted so far will have been paid off at the rates in the settings.
    requests_clear_at: f64,
    tokens_clear_at: f64,
    /// The mean time between calls that `tokens_per_minute` has imposed lately.
    token_spacing: f64,
    /// The limits that the latest call came with.
    set: RateLimits,
    announced: Announced,
    learned: Learned,
}

#[derive(Clone, Copy)]
struct Started {
    /// From 1, in the order of starting.
    serial: u64,
    at: Millis,
    /// What it is assumed to take, until it is known.
    tokens: Tokens,
}

fn assumed(bounds: &Tokens) -> Tokens {
    Tokens { input: bounds.input / BYTES_PER_TOKEN, ..*bounds }
}

impl Limiter {
    pub fn is_in_flight(&self, call: &Call) -> bool {
        self.in_flight.contains_key(call)
    }

    pub fn expect(&mut self, attempt: AttemptKey) {
        self.expected.insert(attempt);
    }

    pub fn unexpect(&mut self, attempt: &AttemptKey) {
        self.expected.remove(attempt);
    }

    pub fn describe(&self, model: &ModelName, now: Millis) -> ModelLimits {
        let learned = RateLimits {
            requests_per_minute: self.learned.spacing(now).map(|spacing| (MINUTE / spacing) as u64),
            tokens_per_minute: None,
            concurrency: self.learned.concurrency().map(|most| most as u64),
        };
        ModelLimits {
            model: model.clone(),
            in_flight: self.in_flight.len(),
            set: self.set,
            learned,
            held: self.is_held(now),
        }
    }

    pub fn expected(&self) -> &BTreeSet<AttemptKey> {
        &self.expected
    }

    fn concurrency(&self, limits: &RateLimits) -> Option<usize> {
        limits.concurrency.map(|most| most as usize).into_iter().chain(self.learned.concurrency()).min()
    }

    /// The earliest that a call within `bounds` may start, or `None` until one in flight has ended.
    pub fn opens_at(&mut self, bounds: &Tokens, limits: &RateLimits, now: Millis) -> Option<Millis> {
        self.learned.conclude(&self.recent, self.started, now);
        let announced = self.announced.opens_at(&assumed(bounds), &self.recent, self.started, now);
        let set = self.requests_clear_at.max(self.tokens_clear_at) as Millis;
        let has_place = self.concurrency(limits).is_none_or(|most| self.in_flight.len() < most);
        has_place.then(|| set.max(announced).max(self.learned.opens_at()))
    }

    /// Whether the provider has asked for a wait that is not about to end.
    pub fn is_held(&self, now: Millis) -> bool {
        self.learned.opens_at().max(self.announced.held_until()) > now + LOOKAHEAD as Millis
    }

    /// How many more attempts could start a call soon. Any more would only hold slots that other work could use.
    pub fn room(&self, limits: &RateLimits, now: Millis) -> usize {
        let spacings = [
            limits.requests_per_minute.map(|rate| MINUTE / rate as f64),
            self.learned.spacing(now),
            Some(self.token_spacing),
        ];
        let by_pace = (LOOKAHEAD / spacings.into_iter().flatten().fold(0.0, f64::max) + 1.0) as usize;
        // A few spare attempts stand ready for the places that come free.
        let by_places = self.concurrency(limits).map(|most| (most + most / 4 + 1).saturating_sub(self.in_flight.len()));
        let soon = if self.is_held(now) { 0 } else { by_pace.min(by_places.unwrap_or(usize::MAX)) };
        soon.saturating_sub(self.expected.len())
    }

    /// Calls are spaced evenly, because providers enforce a minute's limit over seconds.
    pub fn start(&mut self, call: Call, bounds: &Tokens, limits: &RateLimits, now: Millis) {
        self.started += 1;
        self.set = *limits;
        let started = Started { serial: self.started, at: now, tokens: assumed(bounds) };
        self.expected.remove(&(call.run.clone(), call.attempt));
        self.in_flight.insert(call, started);
        if self.recent.len() == REMEMBERED_CALLS {
            self.recent.pop_front();
        }
        self.recent.push_back(started);
        self.learned.start(now);
        if let Some(rate) = limits.requests_per_minute {
            self.requests_clear_at = self.requests_clear_at.max(now as f64) + MINUTE / rate as f64;
        }
        if let Some(rate) = limits.tokens_per_minute {
            let spacing = started.tokens.total() as f64 * MINUTE / rate as f64;
            self.tokens_clear_at = self.tokens_clear_at.max(now as f64) + spacing;
            self.token_spacing += (spacing - self.token_spacing) / self.started.min(10) as f64;
        }
    }

    /// Ends a call, and corrects the pace by what it took and what the provider said.
    pub fn finish(
        &mut self,
        call: &Call,
        tokens: Tokens,
        outcome: CallOutcome,
        announced_limits: &[AnnouncedLimit],
        limits: &RateLimits,
        now: Millis,
    ) {
        // A call that an earlier leader granted is taken for the oldest of all.
        let started = self.in_flight.remove(call).unwrap_or(Started { serial: 0, at: now, tokens });
        if let Some(rate) = limits.tokens_per_minute {
            self.tokens_clear_at += (tokens.total() as f64 - started.tokens.total() as f64) * MINUTE / rate as f64;
        }
        let position = self.recent.binary_search_by_key(&started.serial, |other| other.serial).ok();
        if let CallOutcome::Throttled { wait } = outcome {
            position.and_then(|position| self.recent.remove(position));
            self.expect((call.run.clone(), call.attempt));
            self.learned.refused(started.serial, wait, self.in_flight.len(), now);
        } else {
            position.into_iter().for_each(|position| self.recent[position].tokens = tokens);
            self.learned.accepted();
        }
        announced_limits.iter().for_each(|allowance| self.announced.receive(allowance, started.serial, now));
    }

    /// Frees the place of a call that has ended, if its settlement has not.
    pub fn forget(&mut self, call: &Call) {
        self.in_flight.remove(call);
    }

    /// Forgets attempts whose call or settlement will never come.
    pub fn retain(&mut self, is_live: impl Fn(&AttemptKey) -> bool) {
        self.in_flight.retain(|call, _| is_live(&(call.run.clone(), call.attempt)));
        self.expected.retain(is_live);
    }
}
