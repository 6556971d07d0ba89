//! Heartbeats announce the worker and keep its attempts alive. Their answers carry cancellation.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Mutex, MutexGuard, PoisonError},
};

use muster_shared::{
    ids::{AttemptId, RunKey},
    wire::{self, Ask, HEARTBEAT, Holding, Ticket},
};
use tokio_util::sync::CancellationToken;

use crate::Worker;

type Attempts = BTreeMap<(RunKey, AttemptId), CancellationToken>;

/// The attempts that this worker has claimed and not yet reported.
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
        self.0.metrics.busy.dec();
    }
}

impl Worker {
    pub(crate) fn hold(&self, ticket: &Ticket, cancel: CancellationToken) -> Hold<'_> {
        let key = (ticket.run_key(), ticket.attempt);
        self.held.lock().insert(key.clone(), cancel);
        self.metrics.busy.inc();
        Hold(self, key)
    }

    pub(crate) async fn keep_beating(&self, stop: &CancellationToken) -> Infallible {
        loop {
            let draining = stop.is_cancelled();
            self.beat(draining).await;
            tokio::select! {
                () = tokio::time::sleep(HEARTBEAT) => {}
                () = stop.cancelled(), if !draining => {}
            }
        }
    }

    pub(crate) async fn beat(&self, draining: bool) {
        let mut holding = Holding::new();
        self.held.lock().keys().for_each(|(run, attempt)| holding.entry(run.clone()).or_default().push(*attempt));
        let worker = wire::Worker {
            name: self.name.clone(),
            pool: self.options.pool.clone(),
            slots: self.options.slots,
            draining,
            providers: self.providers.names(),
            commands: self.options.allow_commands,
            powers: self.options.settings.powers(),
            wire: wire::VERSION,
            trouble: self.bus.trouble(),
            set_aside: None,
        };
        // With no coordinator the work goes on: only a coordinator calls an attempt off.
        let unwanted: Holding = self.bus.ask(&Ask::Heartbeat { worker, holding }).await.unwrap_or_default();
        let held = self.held.lock();
        for (run, attempts) in unwanted {
            attempts
                .into_iter()
                .filter_map(|attempt| held.get(&(run.clone(), attempt)))
                .for_each(CancellationToken::cancel);
        }
    }
}
