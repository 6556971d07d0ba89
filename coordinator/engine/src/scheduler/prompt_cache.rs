//! Letting one call fill a provider's prompt cache before the calls that start alike go.

use std::collections::BTreeMap;

use muster_types::{ids::RunId, time::Millis, wire::Call};

/// The others go after this long, even if the first has not begun to answer.
const LONGEST_WAIT: Millis = 10_000;
/// Providers keep a prefix for five minutes from its last use.
const KEPT: Millis = 4 * 60_000;

pub type PrefixGroup = (RunId, u32);

#[derive(Default)]
pub struct PromptCaches(BTreeMap<PrefixGroup, State>);

struct State {
    /// The call that is warming it, until that is answered.
    first: Option<Call>,
    /// When a call of the family last started.
    used_at: Millis,
}

impl PromptCaches {
    /// Until when at the latest a call of `family` has to wait, if it has to.
    pub fn held_until(&self, group: &PrefixGroup, now: Millis) -> Option<Millis> {
        let state = self.0.get(group).filter(|state| state.first.is_some())?;
        Some(state.used_at + LONGEST_WAIT).filter(|until| *until > now)
    }

    pub fn start(&mut self, group: PrefixGroup, call: &Call, now: Millis) {
        let is_cold = self.0.get(&group).is_none_or(|state| now > state.used_at + KEPT);
        self.0.insert(group, State { first: is_cold.then(|| call.clone()), used_at: now });
    }

    /// If `call` was to warm its family and failed, the next takes its place.
    pub fn finish(&mut self, call: &Call, is_answered: bool) {
        self.0.retain(|_, state| state.first.take_if(|first| first == call).is_none() || is_answered);
    }

    pub fn forget_cold(&mut self, now: Millis) {
        self.0.retain(|_, state| now <= state.used_at + KEPT);
    }
}
