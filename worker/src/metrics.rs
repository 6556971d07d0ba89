//! The worker's Prometheus metrics.

use muster_shared::service::register;
use prometheus::{HistogramOpts, HistogramVec, IntGauge, Registry, exponential_buckets};

pub struct Metrics {
    pub registry: Registry,
    pub busy: IntGauge,
    pub calls: HistogramVec,
}

impl Metrics {
    pub fn new(slots: usize) -> Self {
        let registry = Registry::new();
        register(&registry, IntGauge::new("muster_worker_slots", "Attempts that this worker can hold at once."))
            .set(slots as i64);
        let calls = HistogramOpts::new("muster_model_call_seconds", "The duration of model calls.");
        let calls = exponential_buckets(0.1, 2.0, 14)
            .and_then(|buckets| HistogramVec::new(calls.buckets(buckets), &["model", "outcome"]));
        Self {
            busy: register(&registry, IntGauge::new("muster_worker_busy_slots", "Attempts that this worker holds.")),
            calls: register(&registry, calls),
            registry,
        }
    }
}
