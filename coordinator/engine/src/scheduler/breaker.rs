//! The circuit breaker of one model or MCP server, as one pool reaches it.

use std::collections::VecDeque;

use muster_types::{
    breaker::{BreakerSettings, ErrorSignature},
    time::Millis,
};

use super::AttemptKey;

#[derive(Default)]
pub struct Breaker {
    state: State,
    in_a_row: usize,
    /// Each answer forgives the oldest, so that a long run's rare faults never add up.
    errors: VecDeque<ErrorSignature>,
}

#[derive(Clone, Debug, Default, PartialEq)]
enum State {
    #[default]
    Closed,
    Open {
        until: Millis,
    },
    /// This attempt is the one more try.
    Trying(AttemptKey),
    /// That try failed. Only a user who starts or resumes a run brings another.
    Dead,
}

impl Breaker {
    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    pub fn is_dead(&self) -> bool {
        self.state == State::Dead
    }

    pub fn word(&self) -> &'static str {
        match self.state {
            State::Closed => "closed",
            State::Open { .. } => "open",
            State::Trying(_) => "trying",
            State::Dead => "dead",
        }
    }

    /// When an open breaker allows its one more try.
    pub fn cools_at(&self) -> Option<Millis> {
        if let State::Open { until } = self.state { Some(until) } else { None }
    }

    pub fn lets_dispatch(&self, now: Millis) -> bool {
        self.is_closed() || self.cools_at().is_some_and(|at| at <= now)
    }

    pub fn dispatched(&mut self, attempt: &AttemptKey) {
        if !self.is_closed() {
            self.state = State::Trying(attempt.clone());
        }
    }

    pub fn lets_call(&self, attempt: &AttemptKey) -> bool {
        self.is_closed() || matches!(&self.state, State::Trying(trying) if trying == attempt)
    }

    pub fn answered(&mut self) {
        self.state = State::Closed;
        self.in_a_row = 0;
        self.errors.pop_front();
    }

    /// `is_news` is false for a subtask's second fault in a row, which may be that subtask's own.
    pub fn faulted(
        &mut self,
        attempt: &AttemptKey,
        error: ErrorSignature,
        is_news: bool,
        settings: &BreakerSettings,
        now: Millis,
    ) {
        match &self.state {
            State::Trying(trying) if trying == attempt => self.state = State::Dead,
            State::Closed if is_news => {
                self.in_a_row += 1;
                if settings.trips(self.in_a_row, self.errors.iter().copied(), error) {
                    self.state = State::Open { until: settings.cools_at(now) };
                    self.errors.clear();
                } else {
                    self.errors.push_back(error);
                }
            }
            _ => {}
        }
    }

    pub fn allow_retry(&mut self) {
        if self.is_dead() {
            self.state = State::Open { until: 0 };
        }
    }

    /// A try that ended without reaching the model does not count as one.
    pub fn retain(&mut self, is_live: impl Fn(&AttemptKey) -> bool) {
        if matches!(&self.state, State::Trying(trying) if !is_live(trying)) {
            self.state = State::Open { until: 0 };
        }
    }
}

#[cfg(test)]
mod tests {
    use muster_types::ids::AttemptId;

    use super::*;

    fn attempt(number: u32) -> AttemptKey {
        ("run".parse().unwrap(), AttemptId(number))
    }

    /// A letter is a fault with that error, and a dot is an answer.
    fn after(history: &str) -> Breaker {
        let mut breaker = Breaker::default();
        for (event, number) in history.chars().zip(0..) {
            match event {
                '.' => breaker.answered(),
                error => breaker.faulted(
                    &attempt(number),
                    ErrorSignature::of(&error.to_string()),
                    true,
                    &BreakerSettings::default(),
                    0,
                ),
            }
        }
        breaker
    }

    #[test]
    fn it_trips_on_three_in_a_row_or_five_of_the_same_but_not_on_rare_faults() {
        let closed = ["ab", "abc", "aa.aa.aa.a", "aa.aa.aa.aa", "ab.cd.ef.gh", &"a.".repeat(100), "abc."]
            .map(|history| after(history).is_closed());
        assert_eq!(closed, [true, false, true, false, true, true, true]);
    }

    #[test]
    fn after_its_cooldown_it_allows_exactly_one_more_try() {
        let mut breaker = after("aaa");
        assert_eq!([29_999, 30_000].map(|now| breaker.lets_dispatch(now)), [false, true]);
        breaker.dispatched(&attempt(7));
        assert_eq!(
            [breaker.lets_dispatch(30_000), breaker.lets_call(&attempt(6)), breaker.lets_call(&attempt(7))],
            [false, false, true]
        );

        breaker.faulted(&attempt(7), ErrorSignature::of("a"), false, &BreakerSettings::default(), 30_000);
        assert!(breaker.is_dead() && !breaker.lets_dispatch(Millis::MAX));
    }
}
