//! The HTTP API. It reads and writes only the journal, so a standby serves it as well as the leader.

mod access;
mod accuracy;
mod body;
mod control;
mod copy;
mod export;
mod files;
mod listing;
mod paging;
mod patches;
mod planned;
mod problem;
mod reading;
mod record_reader;
mod records;
mod replays;
mod review;
mod routes;
mod sort_key;
mod streamed;
mod table;
mod uploads;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    middleware,
    routing::get,
};
use muster_bus::Bus;
use muster_types::limits;
use prometheus::Registry;
use tokio::sync::Semaphore;

pub use self::routes::openapi;
use self::{problem::ApiError, replays::Replays};
use crate::{Options, page};

/// Of each kind of heavy request. Others wait their turn.
const AT_ONCE: usize = 2;

pub struct Api {
    bus: Bus,
    options: Options,
    request_bytes: u64,
    replays: Replays,
    /// For reading a file that was sent whole, which may take much memory.
    conversions: Semaphore,
    /// For going through all of a run's records.
    scans: Semaphore,
}

type Shared = State<Arc<Api>>;

pub fn router(bus: Bus, options: Options, registry: Registry) -> Router {
    let request_bytes = options.request_bytes.unwrap_or(limits::REQUEST_BYTES);
    let api = Arc::new(Api {
        bus: bus.clone(),
        options,
        request_bytes,
        replays: Replays::default(),
        conversions: Semaphore::new(AT_ONCE),
        scans: Semaphore::new(AT_ONCE),
    });
    let document = Arc::new(openapi());
    Router::from(routes::table())
        .route("/v1/openapi.json", get(async || Json(document)))
        .layer(DefaultBodyLimit::max(request_bytes as usize))
        .layer(middleware::from_fn_with_state(api.clone(), access::guard))
        .route("/metrics/pools/{pool}", get(reading::demand))
        .with_state(api)
        .merge(page::router())
        .merge(muster_service::probes(registry, move || bus.is_connected()))
}
