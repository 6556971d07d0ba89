//! Prometheus metrics, and the probes that are served beside them.

use axum::{Router, http::StatusCode, routing::get};
use prometheus::{
    HistogramOpts, HistogramVec, IntGauge, Opts, Registry, TextEncoder, core::Collector, exponential_buckets,
};

/// A registry that holds `muster_build_info`.
pub fn registry() -> Registry {
    let registry = Registry::new();
    let info = Opts::new("muster_build_info", "1, with the release and its wire version as labels.")
        .const_label("version", env!("CARGO_PKG_VERSION"))
        .const_label("wire", muster_types::wire::VERSION.to_string());
    register(&registry, IntGauge::with_opts(info)).set(1);
    registry
}

/// Adds a histogram of seconds to `registry`, with `count` buckets that double from `least`.
pub fn timer(registry: &Registry, name: &str, help: &str, labels: &[&str], least: f64, count: usize) -> HistogramVec {
    let with = |buckets| HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets), labels);
    register(registry, exponential_buckets(least, 2.0, count).and_then(with))
}

/// Adds a metric to `registry`.
pub fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("metric names are valid");
    registry.register(Box::new(metric.clone())).expect("metric names are distinct");
    metric
}

/// `/metrics`, `/healthz` and `/readyz`.
pub fn probes(registry: Registry, ready: impl Fn() -> bool + Clone + Send + Sync + 'static) -> Router {
    let metrics = move || async move {
        let text = TextEncoder::new().encode_to_string(&registry.gather()).unwrap_or_default();
        ([("content-type", prometheus::TEXT_FORMAT)], text)
    };
    let readiness = move || async move {
        if ready() { (StatusCode::OK, "ready\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
    };
    Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(readiness))
}
