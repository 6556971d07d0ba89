//! One model's rate limits, across the whole fleet.

use std::{collections::BTreeMap, time::Duration};

use muster_shared::{ids::Millis, money::Tokens, settings::RateLimits, setup::BYTES_PER_TOKEN, wire::Call};

const MINUTE: f64 = 60_000.0;

#[derive(Default)]
pub struct Limiter {
    /// The calls in flight, with the tokens that each is assumed to take.
    flying: BTreeMap<Call, u64>,
    /// The end of the wait that the provider last asked for.
    held_until: Millis,
    /// When the calls and the tokens granted so far will have been paid off at their rates.
    requests_clear_at: f64,
    tokens_clear_at: f64,
}

impl Limiter {
    pub fn is_flying(&self, call: &Call) -> bool {
        self.flying.contains_key(call)
    }

    /// The earliest that another call may start, or `None` until one in flight has ended.
    pub fn opens_at(&self, limits: &RateLimits) -> Option<Millis> {
        let has_room = limits.concurrency.is_none_or(|most| (self.flying.len() as u64) < most);
        has_room.then(|| self.held_until.max(self.requests_clear_at.max(self.tokens_clear_at) as Millis))
    }

    /// Calls are spaced evenly, because providers enforce a minute's limit over seconds.
    pub fn start(&mut self, call: Call, bounds: &Tokens, limits: &RateLimits, now: Millis) {
        let assumed = bounds.input / BYTES_PER_TOKEN + bounds.output;
        self.flying.insert(call, assumed);
        if let Some(rate) = limits.requests_per_minute {
            self.requests_clear_at = self.requests_clear_at.max(now as f64) + MINUTE / rate as f64;
        }
        if let Some(rate) = limits.tokens_per_minute {
            self.tokens_clear_at = self.tokens_clear_at.max(now as f64) + assumed as f64 * MINUTE / rate as f64;
        }
    }

    /// Ends a call, and corrects the pace by what it really took.
    pub fn finish(&mut self, call: &Call, tokens: Option<Tokens>, limits: &RateLimits) {
        if let (Some(assumed), Some(tokens), Some(rate)) = (self.flying.remove(call), tokens, limits.tokens_per_minute)
        {
            self.tokens_clear_at += (tokens.total() as f64 - assumed as f64) * MINUTE / rate as f64;
        }
    }

    pub fn hold(&mut self, wait: Duration, now: Millis) {
        self.held_until = self.held_until.max(now + wait.as_millis() as Millis);
    }

    /// Forgets calls whose settlement will never come.
    pub fn retain(&mut self, is_live: impl Fn(&Call) -> bool) {
        self.flying.retain(|call, _| is_live(call));
    }
}
