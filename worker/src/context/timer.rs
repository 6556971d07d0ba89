//! An attempt's `timeout`, and its cancellation. Only model calls, tools and commands use up its time.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use muster_types::failure::{Cause, Failure};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::outcome::Halt;

pub struct Timer {
    /// Makes the attempt stop and hand itself back.
    pub cancel: CancellationToken,
    limit: Duration,
    left: Mutex<Duration>,
}

impl Timer {
    pub fn new(limit: Duration, cancel: CancellationToken) -> Self {
        Self { cancel, limit, left: Mutex::new(limit) }
    }

    pub(super) fn left(&self) -> Duration {
        *self.left.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn set_left(&self, left: Duration) {
        *self.left.lock().unwrap_or_else(PoisonError::into_inner) = left;
    }

    /// Gives what follows the whole `timeout` again.
    pub fn restart(&self) {
        self.set_left(self.limit);
    }

    /// Runs `work` until the attempt is cancelled or out of time.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Result<T, Halt> {
        let started = Instant::now();
        let left = self.left();
        let result = self.cancel.run_until_cancelled(tokio::time::timeout(left, work)).await.ok_or(Halt::Suspended)?;
        self.set_left(left.saturating_sub(started.elapsed()));
        result.map_err(|_| {
            let limit = humantime::format_duration(self.limit);
            Failure::new(
                Cause::Timeout,
                format!("the attempt timed out after {limit}; raise `timeout` if it needs longer"),
            )
            .into()
        })
    }
}
