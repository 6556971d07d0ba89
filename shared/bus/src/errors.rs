//! The ways that NATS fails which callers must tell from the rest: it is full, it is away, or it takes only small messages.

use std::{
    error::Error,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use async_nats::{
    jetstream,
    jetstream::{ErrorCode, context::PublishError},
};

use crate::Bus;

/// How long a refusal is taken to describe the present. Whoever was refused tries again sooner.
const RECENT: Duration = Duration::from_secs(8);

#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "NATS has no room to store more ({0}); delete ended runs with `muster gc`, or a live one with `muster cancel RUN --delete`, or give it more space. What it has stored is safe"
)]
pub struct StorageFull(String);

#[derive(Debug, thiserror::Error)]
#[error("NATS does not answer")]
pub struct Outage;

/// The default of NATS. Chunks and records are sized for it.
pub(crate) const LEAST_MAX_PAYLOAD: usize = 1 << 20;
/// Room for a message's headers, which count toward that.
const HEADER_BYTES: usize = 256;

#[derive(Debug, thiserror::Error)]
#[error("NATS has a max_payload of {0}, so larger writes must wait; raise it to the default of 1MB")]
pub struct SmallMessages(usize);
/// The last write that was refused for want of room.
#[derive(Clone, Default)]
pub(crate) struct LastStorageFull(Arc<Mutex<Option<(Instant, StorageFull)>>>);

impl Bus {
    /// Turns a refusal for want of room into `StorageFull`, and remembers it.
    pub(crate) fn explain(&self, error: PublishError) -> anyhow::Error {
        let codes = [
            ErrorCode::STORAGE_RESOURCES_EXCEEDED,
            ErrorCode::INSUFFICIENT_RESOURCES,
            ErrorCode::ACCOUNT_RESOURCES_EXCEEDED,
            ErrorCode::STREAM_STORE_FAILED,
        ];
        let said = error.source().and_then(|source| source.downcast_ref::<jetstream::Error>());
        let Some(said) = said.filter(|said| codes.contains(&said.error_code())) else { return error.into() };
        let full = StorageFull(said.to_string());
        *self.last_storage_full.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((Instant::now(), full.clone()));
        full.into()
    }

    /// A server can come back from a restart with a lower limit, and hangs up on a client that passes it.
    pub(crate) fn check_message_size(&self, bytes: usize) -> Result<(), SmallMessages> {
        let most = self.client.max_payload();
        if most < LEAST_MAX_PAYLOAD && bytes + HEADER_BYTES > most { Err(SmallMessages(most)) } else { Ok(()) }
    }

    /// Why NATS, though it answers, does not take all of this process's writes.
    pub fn trouble(&self) -> Option<String> {
        let small = self.check_message_size(LEAST_MAX_PAYLOAD).err().map(|small| small.to_string());
        small.or_else(|| self.full().map(|full| full.to_string()))
    }

    /// Set while this process's writes are being refused for want of room.
    pub fn full(&self) -> Option<StorageFull> {
        let last_storage_full = self.last_storage_full.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        last_storage_full.filter(|(at, _)| at.elapsed() < RECENT).map(|(_, full)| full)
    }
}
