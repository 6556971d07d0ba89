//! Limits that a provider states in its headers: so much remains, until such a time.

use std::collections::{BTreeMap, VecDeque};

use muster_types::{
    money::Tokens,
    time::Millis,
    wire::{AnnouncedLimit, Unit},
};

use super::Started;

/// A reset further off than this may be that of a bucket which refills all the while, so a call goes to find out.
const LONGEST_WAIT: Millis = 60_000;
const SHORTEST_PERIOD: Millis = 1000;

#[derive(Default)]
pub struct Announced {
    windows: BTreeMap<Unit, Window>,
    held_until: Millis,
}

struct Window {
    limit: Option<u64>,
    /// What remained once the call with the serial `as_of` was counted.
    remaining: u64,
    as_of: u64,
    resets_at: Millis,
    /// The longest time to a reset that has been announced.
    period: Millis,
}

fn cost(unit: Unit, tokens: &Tokens) -> u64 {
    match unit {
        Unit::Requests => 1,
        Unit::Tokens => tokens.total(),
        Unit::InputTokens => tokens.input,
        Unit::OutputTokens => tokens.output,
    }
}

impl Announced {
    pub fn receive(&mut self, allowance: &AnnouncedLimit, serial: u64, now: Millis) {
        let known = self.windows.get(&allowance.unit);
        if known.is_none_or(|window| window.as_of < serial) {
            let wait =
                allowance.resets_in.map_or(SHORTEST_PERIOD, |time| time.as_millis().min(LONGEST_WAIT.into()) as Millis);
            let period = known.map_or(SHORTEST_PERIOD, |window| window.period).max(wait);
            let AnnouncedLimit { unit, limit, remaining, .. } = *allowance;
            self.windows.insert(unit, Window { limit, remaining, as_of: serial, resets_at: now + wait, period });
            self.held_until = 0;
        }
    }

    /// When a call of `tokens` fits every window. `latest` is the serial of the last call to start.
    pub fn opens_at(&mut self, tokens: &Tokens, recent: &VecDeque<Started>, latest: u64, now: Millis) -> Millis {
        self.windows.retain(|_, window| now < window.resets_at || window.limit.is_some());
        self.held_until = 0;
        for (unit, window) in &mut self.windows {
            if let Some(limit) = window.limit.filter(|_| now >= window.resets_at) {
                window.remaining = limit;
                window.as_of = latest;
                window.resets_at = now + window.period;
            }
            let since = recent.iter().rev().take_while(|call| call.serial > window.as_of);
            let used = since.map(|call| cost(*unit, &call.tokens)).fold(0, u64::saturating_add);
            // A call that is assumed to take more than the whole limit goes when the window is whole.
            let wanted = cost(*unit, tokens).min(window.limit.unwrap_or(u64::MAX));
            if used.saturating_add(wanted) > window.remaining {
                self.held_until = self.held_until.max(window.resets_at);
            }
        }
        self.held_until
    }

    /// What `opens_at` last found.
    pub fn held_until(&self) -> Millis {
        self.held_until
    }
}
