//! The worker's life: it pulls tickets, claims them, runs their attempts, reports, and sends heartbeats.

mod attempt;
mod delivery;
mod heartbeat;
mod pull;
mod set_aside;

use std::sync::{Arc, atomic::AtomicBool};

use anyhow::Result;
use muster_bus::Bus;
use muster_jobfile::settings::Settings;
use muster_types::ids::Pool;
use prometheus::Registry;
use tokio_util::sync::CancellationToken;

use self::heartbeat::Held;
pub use self::pull::Drain;
use crate::{cache::ResultCache, host::Host};

pub struct Options {
    pub pool: Pool,
    /// How many attempts it works on at once.
    pub slots: usize,
    pub allow_commands: bool,
    pub drain: Drain,
    pub settings: Settings,
}

pub struct Worker {
    bus: Bus,
    host: Host,
    pool: Pool,
    slots: usize,
    drain: Drain,
    cache: ResultCache,
    held: Held,
    is_set_aside: AtomicBool,
}

impl Worker {
    pub fn new(bus: Bus, options: Options) -> Self {
        let Options { pool, slots, allow_commands, drain, settings } = options;
        muster_service::allow_many_files();
        Self {
            host: Host::new(Arc::new(bus.clone()), settings, allow_commands, slots),
            cache: ResultCache::new(bus.clone()),
            bus,
            pool,
            slots,
            drain,
            held: Held::default(),
            is_set_aside: AtomicBool::new(false),
        }
    }

    pub fn registry(&self) -> Registry {
        self.host.metrics.registry.clone()
    }

    /// Works until `stop`, then finishes or hands back what it holds.
    pub async fn run(self, stop: CancellationToken) -> Result<()> {
        let worker = Arc::new(self);
        let pool = &worker.pool;
        let slots = worker.slots;
        tracing::info!(name = worker.host.name, %pool, slots, providers = ?worker.host.providers.names(), "working");
        tokio::select! {
            result = pull::work(&worker, &stop) => result?,
            never = worker.send_heartbeats(&stop) => match never {},
            never = worker.host.repos.keep_tidy() => match never {},
        }
        // Lets the coordinator forget this worker now. It would soon in any case.
        let _ = tokio::time::timeout(pull::LAST_HEARTBEAT_TIME, worker.send_heartbeat(true)).await;
        worker.host.repos.finish_resets().await;
        tokio::task::spawn_blocking(move || worker.host.repos.remove()).await?;
        Ok(())
    }
}
