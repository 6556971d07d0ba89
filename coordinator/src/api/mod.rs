//! The HTTP API. It reads and writes only the journal, so a standby serves it as well as the leader.

mod control;
mod planned;
mod problem;
mod reading;

use std::sync::Arc;

use axum::{
    Router,
    extract::{DefaultBodyLimit, Request, State},
    http::{StatusCode, header},
    middleware::{self, Next},
    response::Response,
    routing::{get, post},
};
use muster_shared::{bus::Bus, limits, service};
use prometheus::Registry;
use subtle::ConstantTimeEq;

use self::{problem::Refusal, reading::Replays};
use crate::Options;

struct Api {
    bus: Bus,
    options: Options,
    replays: Replays,
}

type Shared = State<Arc<Api>>;

pub fn router(bus: Bus, options: Options, registry: Registry) -> Router {
    let api = Arc::new(Api { bus: bus.clone(), options, replays: Replays::default() });
    Router::new()
        .route("/v1/runs", post(control::submit).get(reading::list))
        .route("/v1/runs/{run}", get(reading::report))
        .route("/v1/runs/{run}/progress", get(reading::progress))
        .route("/v1/runs/{run}/subtasks", get(reading::subtasks))
        .route("/v1/runs/{run}/inputs", get(reading::inputs))
        .route("/v1/runs/{run}/logs", get(reading::logs))
        .route("/v1/runs/{run}/models", get(reading::models))
        .route("/v1/runs/{run}/plan", get(planned::plan))
        .route("/v1/runs/{run}/cancel", post(control::cancel))
        .route("/v1/runs/{run}/resume", post(control::resume))
        .route("/v1/runs/{run}/retry", post(control::retry))
        .route("/v1/gc", post(control::gc))
        .route("/v1/workers", get(reading::workers))
        .layer(DefaultBodyLimit::max(limits::REQUEST_BYTES as usize))
        .layer(middleware::from_fn_with_state(api.clone(), authorise))
        .with_state(api)
        .merge(service::probes(registry, move || bus.is_connected()))
}

async fn authorise(State(api): Shared, request: Request, next: Next) -> Result<Response, Refusal> {
    let given =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    match &api.options.token {
        Some(token) if !given.is_some_and(|given| given.ct_eq(token.as_bytes()).into()) => Err(Refusal::new(
            StatusCode::UNAUTHORIZED,
            "the token is missing or wrong; set MUSTER_TOKEN to the coordinator's",
        )),
        // With no token, any web page could post to loopback. Browsers name its origin when it does.
        None if request.headers().contains_key(header::ORIGIN) => Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "a web page may use the API only with a token; set MUSTER_TOKEN on the coordinator",
        )),
        _ => Ok(next.run(request).await),
    }
}
