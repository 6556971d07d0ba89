//! The worker's Prometheus metrics.

use muster_service::{register, timer};
use prometheus::{HistogramVec, IntGauge, Registry};

pub struct Metrics {
    pub registry: Registry,
    pub busy: IntGauge,
    pub calls: HistogramVec,
    pub permit_wait: HistogramVec,
}

impl Metrics {
    pub fn new(slots: usize) -> Self {
        let registry = muster_service::registry();
        register(&registry, IntGauge::new("muster_worker_slots", "Attempts that this worker can hold at once."))
            .set(slots as i64);
        let calls = "The duration of model calls. The outcome is answered, interrupted or a cause.";
        let waits = "The wait for rate limits and budgets before a call.";
        Self {
            busy: register(&registry, IntGauge::new("muster_worker_busy_slots", "Attempts that this worker holds.")),
            calls: timer(&registry, "muster_model_call_seconds", calls, &["model", "outcome"], 0.1, 14),
            permit_wait: timer(&registry, "muster_permit_wait_seconds", waits, &["model"], 0.01, 16),
            registry,
        }
    }
}
