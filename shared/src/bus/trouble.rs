//! The two ways that NATS fails which callers must tell from the rest: it is full, or it is away.

use std::{
    error::Error,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use async_nats::jetstream::{self, ErrorCode, context::PublishError};

use super::Bus;

/// How long a refusal is taken to describe the present. Whoever was refused tries again sooner.
const RECENT: Duration = Duration::from_secs(8);

#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "NATS has no room to store more ({0}); delete ended runs with `muster gc`, or a live one with `muster cancel RUN --delete`, or give it more space. What it has stored is safe"
)]
pub struct Full(String);

#[derive(Debug, thiserror::Error)]
#[error("NATS does not answer")]
pub struct Outage;

/// The last write that was refused for want of room.
#[derive(Clone, Default)]
pub(super) struct Refusal(Arc<Mutex<Option<(Instant, Full)>>>);

impl Bus {
    /// Turns a refusal for want of room into `Full`, and remembers it.
    pub(super) fn explain(&self, error: PublishError) -> anyhow::Error {
        let codes = [
            ErrorCode::STORAGE_RESOURCES_EXCEEDED,
            ErrorCode::INSUFFICIENT_RESOURCES,
            ErrorCode::ACCOUNT_RESOURCES_EXCEEDED,
            ErrorCode::STREAM_STORE_FAILED,
        ];
        let said = error.source().and_then(|source| source.downcast_ref::<jetstream::Error>());
        let Some(said) = said.filter(|said| codes.contains(&said.error_code())) else { return error.into() };
        let full = Full(said.to_string());
        *self.refusal.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((Instant::now(), full.clone()));
        full.into()
    }

    /// Set while this process's writes are being refused for want of room.
    pub fn full(&self) -> Option<Full> {
        let refusal = self.refusal.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        refusal.filter(|(at, _)| at.elapsed() < RECENT).map(|(_, full)| full)
    }
}
