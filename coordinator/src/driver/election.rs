//! Standing by, leading while the lease lasts, and handing over.

use std::{sync::Arc, time::Duration};

use muster_bus::{Bus, LEASE_TERM, Lease};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::Driver;
use crate::observe::Metrics;

const RENEWAL: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(500);

pub struct Election {
    pub bus: Bus,
    /// Whether no other coordinator can exist, so that a lease left by a dead one need not be waited out.
    pub alone: bool,
    pub leading: watch::Sender<bool>,
    pub metrics: Arc<Metrics>,
}

/// One unbroken hold on the lease.
pub(super) struct Term {
    pub name: String,
    pub epoch: u64,
    /// When the last renewal that succeeded was begun.
    renewed: watch::Receiver<Instant>,
}

impl Term {
    /// Whether the lease cannot yet have passed to another.
    pub fn is_current(&self) -> bool {
        self.renewed.borrow().elapsed() < LEASE_TERM
    }

    /// Whether NATS has answered lately.
    pub fn is_in_touch(&self) -> bool {
        self.renewed.borrow().elapsed() < RENEWAL * 3
    }
}

impl Election {
    pub async fn run(self, stop: CancellationToken) {
        let name = muster_service::process_name();
        let lease = Lease::new(self.bus.clone(), name.clone());
        stop.run_until_cancelled(async {
            let mut warned: Option<Instant> = None;
            loop {
                let asked = Instant::now();
                match if self.alone { lease.seize().await } else { lease.hold().await } {
                    Ok(Some(epoch)) => self.serve_term(&lease, name.clone(), epoch, asked).await,
                    Err(error) if warned.is_none_or(|at| at.elapsed() > LEASE_TERM) => {
                        tracing::warn!("cannot reach the lease: {error:#}");
                        warned = Some(asked);
                    }
                    Ok(None) | Err(_) => {}
                }
                sleep(POLL).await;
            }
        })
        .await;
        tracing::info!(was_leading = *self.leading.borrow(), "stopping");
        // If this fails, a standby waits out the term instead.
        let _ = timeout(RENEWAL, lease.release()).await;
    }

    async fn serve_term(&self, lease: &Lease, name: String, epoch: u64, asked: Instant) {
        let (renewals, renewed) = watch::channel(asked);
        let leading = Driver::lead(self.bus.clone(), Term { name, epoch, renewed }, self.metrics.clone(), || {
            tracing::info!(epoch, "leading");
            self.set_leading(true);
        });
        let renewing = async {
            loop {
                sleep(RENEWAL).await;
                let asked = Instant::now();
                let expiry = *renewals.borrow() + LEASE_TERM;
                match timeout_at(expiry, lease.hold()).await {
                    Ok(Ok(Some(_))) if asked < expiry => renewals.send_replace(asked),
                    _ => break,
                };
            }
        };
        tokio::select! {
            Err(error) = leading => tracing::error!("stepping down: {error:#}"),
            () = renewing => tracing::warn!("stepping down: the lease was not renewed in time"),
        }
        self.set_leading(false);
    }

    fn set_leading(&self, leading: bool) {
        self.leading.send_replace(leading);
        self.metrics.leader.set(leading.into());
    }
}
