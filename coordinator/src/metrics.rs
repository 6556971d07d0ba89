//! The coordinator's Prometheus metrics. They count decisions once those are recorded.

use muster_shared::service::register;
use prometheus::{Histogram, HistogramOpts, IntCounterVec, IntGauge, Opts, Registry, exponential_buckets};

use crate::run::Decision;

pub struct Metrics {
    pub registry: Registry,
    pub leader: IntGauge,
    pub journal_write: Histogram,
    runs: IntCounterVec,
    attempts: IntCounterVec,
    tokens: IntCounterVec,
}

impl Metrics {
    pub fn new() -> Self {
        let registry = Registry::new();
        let counter = |name: &str, help: &str, label: &str| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), &[label]))
        };
        let write = HistogramOpts::new("muster_journal_write_seconds", "The time to record one batch of decisions.");
        Self {
            leader: register(&registry, IntGauge::new("muster_leader", "1 while this coordinator leads.")),
            journal_write: register(
                &registry,
                exponential_buckets(0.0005, 2.0, 15).and_then(|buckets| Histogram::with_opts(write.buckets(buckets))),
            ),
            runs: counter("muster_runs_ended_total", "Runs that ended.", "status"),
            attempts: counter("muster_attempts_ended_total", "Attempts that reported or were lost.", "outcome"),
            tokens: counter("muster_tokens_total", "Tokens that providers metered.", "direction"),
            registry,
        }
    }

    pub fn count(&self, decision: &Decision) {
        match decision {
            Decision::Ended { status, .. } => self.runs.with_label_values(&[status.to_string()]).inc(),
            Decision::Accepted { .. } => self.attempts.with_label_values(&["succeeded"]).inc(),
            Decision::Closed { ending, .. } => self.attempts.with_label_values(&[ending.word()]).inc(),
            Decision::Settled { charge, metered: true, .. } => {
                self.tokens.with_label_values(&["input"]).inc_by(charge.tokens.input);
                self.tokens.with_label_values(&["output"]).inc_by(charge.tokens.output);
            }
            _ => {}
        }
    }
}
