//! The coordinator's I/O: the driver that records and carries out the engine's decisions, and the HTTP API.
//!
//! This crate is internal to muster. Its Rust items are not an interface, and change freely.

mod abandon;
mod api;
mod backup;
mod driver;
mod gc;
mod observe;
pub mod page;
mod replay;
mod upkeep;
mod users;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use muster_bus::Bus;
use muster_jobfile::settings::Settings;
use tokio::{net::TcpListener, sync::watch};
use tokio_util::sync::CancellationToken;

pub use self::{
    abandon::abandon,
    api::openapi,
    backup::{backup, restore},
    users::Users,
};

#[derive(Default)]
pub struct Options {
    pub settings: Settings,
    /// Where those were read from. Its `users` are read again as they change.
    pub settings_file: Option<PathBuf>,
    pub users: Users,
    /// In place of the most that any job can need.
    pub request_bytes: Option<u64>,
    /// How long ended runs are kept, if not for ever.
    pub retain: Option<Duration>,
    /// What NATS can store, for the metrics.
    pub storage_bytes: Option<u64>,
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
        let metrics = Arc::new(observe::Metrics::new());
        let bus = self.bus.clone();
        let leading = self.leading();
        let Options { retain, storage_bytes, local, .. } = self.options;
        let users = self.options.users.clone();
        let settings_file = self.options.settings_file.clone();
        let election = driver::Election {
            bus: self.bus.clone(),
            alone: local,
            leading: self.leading,
            metrics: metrics.clone(),
            users: users.clone(),
        };
        let api = axum::serve(listener, api::router(self.bus, self.options, metrics.registry.clone()));
        tokio::select! {
            served = api => served.context("the API stopped"),
            never = upkeep::measure(&bus, &metrics.registry, storage_bytes), if !local => match never {},
            never = upkeep::retain(&bus, leading, retain.unwrap_or_default()), if retain.is_some() => match never {},
            never = users.follow(settings_file), if !local => match never {},
            () = election.run(stop) => Ok(()),
        }
    }
}
