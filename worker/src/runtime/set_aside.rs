//! A worker with a fault of its own, such as a wrong key, takes no work, so that the rest of its pool can carry on.

use std::sync::atomic::Ordering;

use muster_types::wire::{HEARTBEAT, LeaderRequest, Ticket};

use crate::Worker;

impl Worker {
    /// Returns whether the coordinator has set it aside. If not, the fault is the run's to hear of.
    pub(super) async fn ask_to_be_set_aside(&self, ticket: &Ticket, reason: &str) -> bool {
        let unable = LeaderRequest::Unable {
            run: ticket.run_key(),
            attempt: ticket.attempt,
            worker: self.host.name.clone(),
            reason: reason.into(),
        };
        let is_set_aside = self.bus.ask(&unable).await.unwrap_or(false);
        if is_set_aside && !self.is_set_aside.swap(true, Ordering::Relaxed) {
            tracing::warn!(name = self.host.name, "set aside, while the rest of the pool carries on: {reason}");
        }
        is_set_aside
    }

    pub(super) async fn wait_while_set_aside(&self) {
        while self.is_set_aside.load(Ordering::Relaxed) {
            tokio::time::sleep(HEARTBEAT).await;
            if let Ok(false) = self.bus.ask(&LeaderRequest::IsSetAside { worker: self.host.name.clone() }).await {
                self.is_set_aside.store(false, Ordering::Relaxed);
                tracing::info!("taking work again");
            }
        }
    }
}
