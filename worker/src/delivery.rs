//! The life of one ticket: claim, work, report, ack. A delivery is not a lock; the claim is.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use muster_shared::{
    bus::Delivery,
    retry::Backoff,
    wire::{Claim, Ticket},
};
use tokio_util::sync::CancellationToken;

use crate::{Worker, attempt};

impl Worker {
    /// `cancel` makes the attempt stop and hand itself back.
    pub(crate) async fn take(self: Arc<Self>, delivery: Delivery, cancel: CancellationToken) {
        match delivery.ticket() {
            Ok(ticket) => {
                tokio::select! {
                    served = self.serve(&ticket, cancel) => if served.is_some() {
                        delivery.finish().await;
                    },
                    never = delivery.hold() => match never {},
                }
            }
            // Unacked, it goes to another worker.
            Err(error) => tracing::error!("cannot read a ticket: {error:#}"),
        }
    }

    /// `None` if it is unknown whether anyone has claimed the attempt, so that its ticket must live on.
    async fn serve(&self, ticket: &Ticket, cancel: CancellationToken) -> Option<()> {
        let claim = Claim {
            generation: ticket.generation,
            attempt: ticket.attempt,
            worker: self.name.clone(),
            nonce: rand::random(),
        };
        if !insist(ticket, &cancel, "claim", || self.bus.claim(&ticket.run, claim.clone())).await? {
            return Some(());
        }
        let _held = self.hold(ticket, cancel.clone());
        let done = attempt::run(self, ticket, &cancel).await;
        // The work is paid for, so it waits out any outage rather than be done again.
        insist(ticket, &cancel, "report", || async {
            self.bus.report(&ticket.run, done.store(&self.bus, ticket).await?).await
        })
        .await;
        Some(())
    }
}

/// Tries until it works. After `cancel`, the next failure is the last.
async fn insist<T, F: Future<Output = Result<T>>>(
    Ticket { run, attempt, .. }: &Ticket,
    cancel: &CancellationToken,
    what: &str,
    mut write: impl FnMut() -> F,
) -> Option<T> {
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
    let mut warned = None;
    loop {
        let error = match write().await {
            Ok(written) => return Some(written),
            Err(error) => format!("{error:#}"),
        };
        if warned.replace(error.clone()).as_ref() != Some(&error) {
            tracing::warn!(%run, attempt, "cannot write the {what}, and will keep trying: {error}");
        }
        cancel.run_until_cancelled(backoff.wait()).await?;
    }
}
