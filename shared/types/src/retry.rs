//! Exponential backoff. The only module that uses the `backoff` crate; `deny.toml` says why.

use std::time::Duration;

use backoff::{ExponentialBackoff, ExponentialBackoffBuilder, backoff::Backoff as _};

/// Delays that double from `first` up to `longest`.
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    /// With jitter, for I/O that is tried again in place.
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self::with_jitter(first, longest, 0.5)
    }

    fn with_jitter(first: Duration, longest: Duration, jitter: f64) -> Self {
        let mut builder = ExponentialBackoffBuilder::new();
        builder.with_initial_interval(first).with_max_interval(longest).with_multiplier(2.0);
        Self(builder.with_randomization_factor(jitter).with_max_elapsed_time(None).build())
    }

    pub fn next_delay(&mut self) -> Duration {
        self.0.next_backoff().unwrap_or(self.0.max_interval)
    }
}

/// The `nth` of the delays that double from `first` up to `longest`, counted from 1, with no jitter.
pub fn nth_delay(first: Duration, longest: Duration, nth: u32) -> Duration {
    let mut backoff = Backoff::with_jitter(first, longest, 0.0);
    (0..nth.max(1)).map(|_| backoff.next_delay()).last().unwrap_or_default()
}
