//! Looking after the store: measuring it, and deleting runs that are past their retention.

use std::{convert::Infallible, time::Duration};

use muster_bus::Bus;
use muster_service::register;
use muster_types::api::GcRequest;
use prometheus::{IntGauge, Registry};
use tokio::{sync::watch, time::sleep};

use crate::gc;

pub async fn measure(bus: &Bus, registry: &Registry, size: Option<u64>) -> Infallible {
    let gauge = |name: &str, help: &str| register(registry, IntGauge::new(name, help));
    let used = gauge("muster_storage_used_bytes", "The size of one copy of the journal and the objects.");
    let full = gauge("muster_storage_full", "1 while NATS refuses this coordinator's writes for want of room.");
    if let Some(size) = size {
        gauge("muster_storage_size_bytes", "What NATS can store, as --storage-mib gives it.").set(size as i64);
    }
    loop {
        if let Ok(bytes) = bus.stored_bytes().await {
            used.set(bytes as i64);
        }
        full.set(bus.full().is_some().into());
        sleep(Duration::from_secs(5)).await;
    }
}

pub async fn retain(bus: &Bus, leading: watch::Receiver<bool>, age: Duration) -> Infallible {
    let sweep = GcRequest { older_than: Some(age), ..GcRequest::default() };
    let mut waited = Duration::ZERO;
    let step = Duration::from_secs(1);
    let interval = (age / 2).min(Duration::from_secs(600));
    loop {
        sleep(step).await;
        waited += step;
        // Nobody can lead on a full store, which is when this matters most.
        if waited >= interval && (*leading.borrow() || bus.full().is_some()) {
            waited = Duration::ZERO;
            if let Err(error) = gc::sweep(bus, &sweep).await {
                tracing::warn!("cannot delete old runs: {error:#}");
            }
        }
    }
}
