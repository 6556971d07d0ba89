//! The worker: it pulls attempts, calls models, runs commands and reports. It keeps nothing that matters.
//!
//! This crate is internal to muster. Its Rust items are not an interface, and change freely.

mod aside;
mod attempt;
mod delivery;
mod gate;
mod heartbeat;
mod metrics;
mod model;
mod outside;
pub mod process;
mod pull;
mod repo;
mod spans;
mod tools;

use std::sync::{Arc, atomic::AtomicBool};

use anyhow::Result;
use muster_shared::{bus::Bus, ids::Pool, service, settings::Settings};
use prometheus::Registry;
use tokio_util::sync::CancellationToken;

use self::{heartbeat::Held, metrics::Metrics, repo::Repos, tools::Servers};
pub use self::{
    model::{Finding, Providers, Unavailable},
    pull::Drain,
    tools::Fetcher,
};

pub struct Options {
    pub pool: Pool,
    /// How many attempts it works on at once.
    pub slots: usize,
    pub allow_commands: bool,
    pub drain: Drain,
    pub settings: Settings,
}

pub struct Worker {
    name: String,
    bus: Bus,
    options: Options,
    providers: Providers,
    held: Held,
    metrics: Metrics,
    repos: Repos,
    fetcher: Fetcher,
    servers: Servers,
    /// Set once it has given the cache the size in its settings.
    has_sized_cache: AtomicBool,
    is_set_aside: AtomicBool,
}

impl Worker {
    pub fn new(bus: Bus, options: Options) -> Self {
        service::allow_many_files();
        let providers = Providers::new(&options.settings);
        Self {
            name: service::process_name(),
            bus,
            providers,
            held: Held::default(),
            metrics: Metrics::new(options.slots),
            repos: Repos::default(),
            has_sized_cache: AtomicBool::new(false),
            is_set_aside: AtomicBool::new(false),
            fetcher: Fetcher::new(&options.settings.fetch),
            servers: Servers::new(&options.settings.mcp),
            options,
        }
    }

    pub fn registry(&self) -> Registry {
        self.metrics.registry.clone()
    }

    /// Works until `stop`, then finishes or hands back what it holds.
    pub async fn run(self, stop: CancellationToken) -> Result<()> {
        let worker = Arc::new(self);
        let (pool, slots) = (&worker.options.pool, worker.options.slots);
        tracing::info!(name = worker.name, %pool, slots, providers = ?worker.providers.names(), "working");
        tokio::select! {
            result = pull::work(&worker, &stop) => result?,
            never = worker.keep_beating(&stop) => match never {},
            never = worker.repos.keep_tidy() => match never {},
        }
        // Lets the coordinator forget this worker now. It would soon in any case.
        let _ = tokio::time::timeout(pull::FAREWELL, worker.beat(true)).await;
        tokio::task::spawn_blocking(move || worker.repos.remove()).await?;
        Ok(())
    }
}
