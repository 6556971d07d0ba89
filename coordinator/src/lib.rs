//! The coordinator: the run state machine, the scheduler, the driver that records and carries out
//! their decisions, and the HTTP API.
//!
//! This crate is internal to muster. Its Rust items are not an interface, and change freely.

mod abandon;
mod api;
mod gc;
mod intake;
mod leader;
mod metrics;
mod replay;
mod run;
mod scheduler;

use std::sync::Arc;

use anyhow::{Context, Result};
use muster_shared::{bus::Bus, settings::Settings};
use tokio::{net::TcpListener, sync::watch};
use tokio_util::sync::CancellationToken;

pub use self::{abandon::abandon, intake::DEFAULT_MODEL};

pub struct Options {
    pub settings: Settings,
    /// The API's bearer token.
    pub token: Option<String>,
    /// Set in local mode, where this is the only coordinator and its clients are its operators.
    pub local: bool,
}

/// A coordinator, leading or standing by.
pub struct Coordinator {
    bus: Bus,
    options: Options,
    leading: watch::Sender<bool>,
}

impl Coordinator {
    pub fn new(bus: Bus, options: Options) -> Self {
        Self { bus, options, leading: watch::Sender::new(false) }
    }

    /// Turns true while this coordinator leads and answers workers.
    pub fn leading(&self) -> watch::Receiver<bool> {
        self.leading.subscribe()
    }

    /// Serves the API, and leads whenever it holds the lease, until `stop`.
    pub async fn serve(self, listener: TcpListener, stop: CancellationToken) -> Result<()> {
        let metrics = Arc::new(metrics::Metrics::new());
        let election = leader::Election {
            bus: self.bus.clone(),
            alone: self.options.local,
            leading: self.leading,
            metrics: metrics.clone(),
        };
        let api = axum::serve(listener, api::router(self.bus, self.options, metrics.registry.clone()));
        tokio::select! {
            served = api => served.context("the API stopped"),
            () = election.run(stop) => Ok(()),
        }
    }
}
