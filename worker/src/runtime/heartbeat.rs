//! Heartbeats announce the worker and keep its attempts alive. Their answers carry cancellation.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    convert::Infallible,
    sync::{Mutex, MutexGuard, PoisonError},
};

use muster_types::{
    ids::{AttemptId, RunKey},
    wire,
    wire::{HEARTBEAT, HeldAttempts, LeaderRequest, Ticket},
};
use tokio_util::sync::CancellationToken;

use crate::Worker;

type Attempts = BTreeMap<(RunKey, AttemptId), CancellationToken>;

/// The attempts that this worker has taken and not yet reported.
#[derive(Default)]
pub struct Held(Mutex<Attempts>);

impl Held {
    fn lock(&self) -> MutexGuard<'_, Attempts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Keeps an attempt in the heartbeats until it is dropped.
pub struct Hold<'a>(&'a Worker, (RunKey, AttemptId));

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.held.lock().remove(&self.1);
        self.0.host.metrics.busy.dec();
    }
}

impl Worker {
    /// `None` if it holds the attempt already, from an earlier delivery.
    pub(super) fn hold(&self, ticket: &Ticket, cancel: CancellationToken) -> Option<Hold<'_>> {
        let key = (ticket.run_key(), ticket.attempt);
        match self.held.lock().entry(key.clone()) {
            Entry::Occupied(_) => return None,
            Entry::Vacant(place) => place.insert(cancel),
        };
        self.host.metrics.busy.inc();
        Some(Hold(self, key))
    }

    pub(super) async fn send_heartbeats(&self, stop: &CancellationToken) -> Infallible {
        loop {
            let draining = stop.is_cancelled();
            self.send_heartbeat(draining).await;
            tokio::select! {
                () = tokio::time::sleep(HEARTBEAT) => {}
                () = stop.cancelled(), if !draining => {}
            }
        }
    }

    pub(super) async fn send_heartbeat(&self, draining: bool) {
        let mut holding = HeldAttempts::new();
        self.held.lock().keys().for_each(|(run, attempt)| holding.entry(run.clone()).or_default().push(*attempt));
        let worker = wire::WorkerInfo {
            name: self.host.name.clone(),
            pool: self.pool.clone(),
            slots: self.slots,
            draining,
            providers: self.host.providers.names(),
            commands: self.host.allow_commands,
            strict_sandbox: self.host.settings.commands.is_strict(),
            capabilities: self.host.settings.capabilities(),
            wire: wire::VERSION,
            format: muster_types::codec::FORMAT,
            trouble: self.bus.trouble(),
            set_aside: None,
        };
        // With no coordinator the work goes on: only a coordinator calls an attempt off.
        let unwanted: HeldAttempts =
            self.bus.ask(&LeaderRequest::Heartbeat { worker, holding }).await.unwrap_or_default();
        let held = self.held.lock();
        for (run, attempts) in unwanted {
            attempts
                .into_iter()
                .filter_map(|attempt| held.get(&(run.clone(), attempt)))
                .for_each(CancellationToken::cancel);
        }
    }
}
