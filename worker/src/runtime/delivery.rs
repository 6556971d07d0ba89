//! The life of one ticket: claim, work, report, ack. A delivery is not a lock; the claim is.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use muster_bus::Delivery;
use muster_types::{
    retry::Backoff,
    wire::{Claim, LeaderRequest, Permission, Ticket},
};
use tokio_util::sync::CancellationToken;

use super::{attempt, attempt::FinishedAttempt};
use crate::Worker;

const LAST_ANSWER_TIME: Duration = Duration::from_secs(3);

impl Worker {
    /// `cancel` makes the attempt stop and hand itself back.
    pub(super) async fn take(self: Arc<Self>, delivery: Delivery, cancel: CancellationToken) {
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
        let Some(_held) = self.hold(ticket, cancel.clone()) else { return Some(()) };
        let nonce = rand::random();
        let finished = match attempt::load(&self.bus, ticket).await {
            Err(error) => FinishedAttempt::unread(ticket, error),
            // Its claim goes with its request for a permit, which saves a question and a write.
            Ok(assignment) if assignment.starts_with_a_call() => {
                attempt::run(self, ticket, &assignment, Some(nonce), &cancel).await
            }
            Ok(assignment) => match self.claim(ticket, nonce, &cancel).await? {
                Permission::Granted => attempt::run(self, ticket, &assignment, None, &cancel).await,
                Permission::Stop => return Some(()),
            },
        };
        if !finished.is_claimed && self.claim(ticket, nonce, &cancel).await? == Permission::Stop {
            return Some(());
        }
        // The work is paid for, so it waits out any outage rather than be done again.
        write_until_stored(ticket, &cancel, || async {
            for (blob, bytes) in &finished.objects {
                self.bus.store(&ticket.run, blob, bytes.clone()).await?;
            }
            self.bus.report(&ticket.run, finished.report.clone()).await
        })
        .await;
        Some(())
    }

    /// `None` if the worker is stopping, and no leader answers.
    async fn claim(&self, ticket: &Ticket, nonce: u64, cancel: &CancellationToken) -> Option<Permission> {
        let worker = self.host.name.clone();
        let claim = Claim { generation: ticket.generation, attempt: ticket.attempt, worker, nonce };
        let request = LeaderRequest::Claim { run: ticket.run.clone(), claim };
        // The leader may be recording the claim, so a stop waits for the answer that is on its way.
        let stopped = async {
            cancel.run_until_cancelled(self.host.interrupted.cancelled()).await;
            tokio::time::sleep(LAST_ANSWER_TIME).await;
        };
        tokio::select! {
            permission = self.host.wait_for_answer(&request) => Some(permission),
            () = stopped => None,
        }
    }
}

/// Tries until it works. After `cancel`, the next failure is the last.
async fn write_until_stored<F: Future<Output = Result<()>>>(
    Ticket { run, attempt, .. }: &Ticket,
    cancel: &CancellationToken,
    mut write: impl FnMut() -> F,
) -> Option<()> {
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
    let mut warned = None;
    loop {
        let error = match write().await {
            Ok(()) => return Some(()),
            Err(error) => format!("{error:#}"),
        };
        if warned.replace(error.clone()).as_ref() != Some(&error) {
            tracing::warn!(%run, attempt = attempt.0, "cannot write the report, and will keep trying: {error}");
        }
        cancel.run_until_cancelled(tokio::time::sleep(backoff.next_delay())).await?;
    }
}
