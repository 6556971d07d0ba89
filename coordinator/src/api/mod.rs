//! The HTTP API. It reads and writes only the journal, so a standby serves it as well as the leader.

mod access;
mod control;
mod patches;
mod people;
mod planned;
mod problem;
mod reading;
mod replays;
mod routes;
mod streamed;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    http::Method,
    middleware,
    routing::get,
};
use muster_shared::{bus::Bus, limits, service};
use prometheus::Registry;
use serde_json::Value;

use self::{problem::Refusal, replays::Replays, routes::Routes};
use crate::{Options, page};

pub struct Api {
    bus: Bus,
    options: Options,
    request_bytes: u64,
    replays: Replays,
}

type Shared = State<Arc<Api>>;

fn routes() -> Routes {
    let (get, post) = (|| Method::GET, || Method::POST);
    Routes::new()
        .add(post(), "/v1/runs", "Start a run", control::submit)
        .add(get(), "/v1/runs", "List runs, newest first", reading::list)
        .add(get(), "/v1/runs/{run}", "Get a run's report, without its inputs and subtasks", reading::report)
        .add(Method::DELETE, "/v1/runs/{run}", "Stop and delete a run", control::discard)
        .add(get(), "/v1/runs/{run}/progress", "Get where a run stands; cheap to poll", reading::progress)
        .add(get(), "/v1/runs/{run}/subtasks", "List the plan's subtasks, with their outputs", reading::subtasks)
        .add(get(), "/v1/runs/{run}/inputs", "List each input's fate", reading::inputs)
        .add(get(), "/v1/runs/{run}/logs", "List a subtask's attempts", reading::logs)
        .add(get(), "/v1/runs/{run}/graph", "Get a run's graph and timeline", reading::graph)
        .add(get(), "/v1/runs/{run}/models", "List the models that a run calls", reading::models)
        .add(get(), "/v1/runs/{run}/plan", "Get the job with its plan, and an estimate", planned::plan)
        .add(get(), "/v1/runs/{run}/patches", "List a code job's branch and patches", patches::patches)
        .add(get(), "/v1/runs/{run}/patches/{attempt}", "Get an attempt's git bundle", patches::bundle)
        .add(post(), "/v1/runs/{run}/cancel", "Stop a run, and keep what it has finished", control::cancel)
        .add(post(), "/v1/runs/{run}/resume", "Go on with a paused or cancelled run", control::resume)
        .add(post(), "/v1/runs/{run}/retry", "Run again what failed or was skipped", control::retry)
        .add(post(), "/v1/runs/{run}/approve", "Let a plan run", people::approve)
        .add(get(), "/v1/runs/{run}/review", "List the review queue", people::queue)
        .add(post(), "/v1/runs/{run}/review", "Settle an item of the review queue", people::review)
        .add(post(), "/v1/gc", "Delete ended runs, or empty the cache", control::gc)
        .add(get(), "/v1/access", "Get what the token may do", access::describe)
        .add(get(), "/v1/workers", "List the workers that the leader hears", reading::workers)
        .add(get(), "/v1/fleet", "Get the workers, pools, limits and breakers", reading::fleet)
}

pub fn openapi() -> Value {
    routes().document()
}

pub fn router(bus: Bus, options: Options, registry: Registry) -> Router {
    let request_bytes = options.request_bytes.unwrap_or(limits::REQUEST_BYTES);
    let api = Arc::new(Api { bus: bus.clone(), options, request_bytes, replays: Replays::default() });
    routes()
        .router
        .route("/v1/openapi.json", get(|| async { Json(openapi()) }))
        .layer(DefaultBodyLimit::max(request_bytes as usize))
        .layer(middleware::from_fn_with_state(api.clone(), access::guard))
        .route("/metrics/pools/{pool}", get(reading::demand))
        .with_state(api)
        .merge(page::router())
        .merge(service::probes(registry, move || bus.is_connected()))
}
