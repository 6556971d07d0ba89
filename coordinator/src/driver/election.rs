//! Standing by, leading while the lease lasts, and handing over.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use muster_bus::{Bus, LEASE_TERM, Lease};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::Driver;
use crate::{observe::Metrics, users::Users};

const RENEWAL: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(200);
/// A holder that has not renewed the lease for this long, and is not connected to NATS, has died. The first release
/// renews every two seconds.
const SILENCE: Duration = Duration::from_secs(3);
const RELEASE_TIME: Duration = Duration::from_secs(2);

pub struct Election {
    pub bus: Bus,
    /// Whether no other coordinator can exist, so that a lease left by a dead one need not be waited out.
    pub alone: bool,
    pub leading: watch::Sender<bool>,
    pub metrics: Arc<Metrics>,
    pub users: Users,
}

/// One unbroken hold on the lease.
pub(super) struct Term {
    pub name: String,
    pub epoch: u64,
    /// When the last renewal that succeeded was begun.
    renewed: watch::Receiver<Instant>,
}

impl Term {
    /// Whether the lease has yet to run out.
    pub fn is_current(&self) -> bool {
        self.renewed.borrow().elapsed() < LEASE_TERM
    }

    /// Whether NATS has answered so lately that the lease cannot have passed to another.
    pub fn is_in_touch(&self) -> bool {
        self.renewed.borrow().elapsed() < SILENCE
    }
}

impl Election {
    pub async fn run(self, stop: CancellationToken) {
        let name = muster_service::process_name();
        let lease = Lease::new(self.bus.clone(), name.clone());
        stop.run_until_cancelled(async {
            let mut warned: Option<Instant> = None;
            let mut seen = None;
            loop {
                let asked = Instant::now();
                match self.acquire(&lease, &mut seen).await {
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
        let _ = timeout(RELEASE_TIME, lease.release()).await;
    }

    /// `seen` is the lease's latest number, and when that was first seen.
    async fn acquire(&self, lease: &Lease, seen: &mut Option<(u64, Instant)>) -> Result<Option<u64>> {
        if self.alone {
            return lease.seize().await;
        } else if let Some(epoch) = lease.hold().await? {
            return Ok(Some(epoch));
        }
        let Some(latest) = lease.latest().await? else { return Ok(None) };
        seen.take_if(|(earlier, _)| *earlier != latest);
        let (_, since) = seen.get_or_insert((latest, Instant::now()));
        // A leader that is only busy keeps the whole term, so that two never take turns to load a large run.
        if since.elapsed() >= SILENCE && self.bus.has_no_leader().await {
            lease.take_after(latest).await
        } else {
            Ok(None)
        }
    }

    async fn serve_term(&self, lease: &Lease, name: String, epoch: u64, asked: Instant) {
        let (renewals, renewed) = watch::channel(asked);
        let leading = Driver::lead(
            self.bus.clone(),
            Term { name, epoch, renewed },
            self.metrics.clone(),
            self.users.clone(),
            || {
                tracing::info!(epoch, "leading");
                self.set_leading(true);
            },
        );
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
