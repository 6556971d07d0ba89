//! The HTTP API. It reads and writes only the journal, so a standby serves it as well as the leader.

mod access;
mod control;
mod patches;
mod people;
mod planned;
mod problem;
mod reading;

use std::sync::Arc;

use axum::{
    Router,
    extract::{DefaultBodyLimit, State},
    middleware,
    routing::{get, post},
};
use muster_shared::{bus::Bus, limits, service};
use prometheus::Registry;

use self::{problem::Refusal, reading::Replays};
use crate::Options;

struct Api {
    bus: Bus,
    options: Options,
    request_bytes: u64,
    replays: Replays,
}

type Shared = State<Arc<Api>>;

pub fn router(bus: Bus, options: Options, registry: Registry) -> Router {
    let request_bytes = options.request_bytes.unwrap_or(limits::REQUEST_BYTES);
    let api = Arc::new(Api { bus: bus.clone(), options, request_bytes, replays: Replays::default() });
    Router::new()
        .route("/v1/runs", post(control::submit).get(reading::list))
        .route("/v1/runs/{run}", get(reading::report).delete(control::discard))
        .route("/v1/runs/{run}/progress", get(reading::progress))
        .route("/v1/runs/{run}/subtasks", get(reading::subtasks))
        .route("/v1/runs/{run}/inputs", get(reading::inputs))
        .route("/v1/runs/{run}/logs", get(reading::logs))
        .route("/v1/runs/{run}/models", get(reading::models))
        .route("/v1/runs/{run}/plan", get(planned::plan))
        .route("/v1/runs/{run}/patches", get(patches::list))
        .route("/v1/runs/{run}/patches/{attempt}", get(patches::bundle))
        .route("/v1/runs/{run}/cancel", post(control::cancel))
        .route("/v1/runs/{run}/resume", post(control::resume))
        .route("/v1/runs/{run}/retry", post(control::retry))
        .route("/v1/runs/{run}/approve", post(people::approve))
        .route("/v1/runs/{run}/review", get(people::queue).post(people::review))
        .route("/v1/gc", post(control::gc))
        .route("/v1/workers", get(reading::workers))
        .layer(DefaultBodyLimit::max(request_bytes as usize))
        .layer(middleware::from_fn_with_state(api.clone(), access::guard))
        .route("/metrics/pools/{pool}", get(reading::demand))
        .with_state(api)
        .merge(service::probes(registry, move || bus.is_connected()))
}
