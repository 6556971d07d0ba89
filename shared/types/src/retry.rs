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

/// The delay after a subtask's `failures`th failure: about 0.5 s, doubling up to 30 s.
/// The caller supplies the randomness, from 0 to 1, so that the run state machine needs none.
pub fn delay_after(failures: u32, jitter: f64) -> Duration {
    let mut backoff = Backoff::with_jitter(Duration::from_millis(500), Duration::from_secs(30), 0.0);
    let delay = (0..failures.clamp(1, 10)).map(|_| backoff.next_delay()).last().unwrap_or_default();
    Duration::from_millis((delay.as_millis() as f64 * (0.5 + jitter)) as u64)
}
