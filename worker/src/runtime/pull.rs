//! The pull loop. A worker asks only for as many tickets as it has slots free.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::Result;
use futures::StreamExt;
use muster_bus::Queue;
use muster_types::{retry::Backoff, wire};
use tokio::{task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::{Worker, process};

/// Time to end a command and write a report.
const HAND_BACK: Duration = process::GRACE.saturating_add(Duration::from_secs(2));
/// Time to tell the coordinator that the worker has gone, and to exit.
pub const LAST_HEARTBEAT_TIME: Duration = Duration::from_millis(300);

/// How a worker spends its time after a stop.
#[derive(Clone)]
pub struct Drain {
    finishing: Duration,
    handing_back: Duration,
    /// Ends the time for finishing early.
    hurry: CancellationToken,
    /// Whether only attempts that have a call in flight, or its answer, are worth waiting for.
    is_interruption: bool,
}

impl Drain {
    /// Starts no other call or command subtask, and lets what is paid for finish within `most`, or until `hurry`.
    pub fn interruption(most: Duration, hurry: CancellationToken) -> Self {
        Self { finishing: most, handing_back: HAND_BACK, hurry, is_interruption: true }
    }

    /// Lets attempts go on for as long as leaves time to hand them back and exit within `grace`.
    pub fn within(grace: Duration) -> Self {
        let time = grace.saturating_sub(LAST_HEARTBEAT_TIME * 2).max(grace / 2);
        let handing_back = HAND_BACK.min(time / 2);
        Self { finishing: time - handing_back, handing_back, hurry: CancellationToken::new(), is_interruption: false }
    }
}

pub async fn work(worker: &Arc<Worker>, stop: &CancellationToken) -> Result<()> {
    let mut attempts = JoinSet::new();
    let recall = CancellationToken::new();
    let drain = &worker.drain;
    stop.run_until_cancelled(pull(worker, &mut attempts, &recall)).await.transpose()?;
    while attempts.try_join_next().is_some() {}
    tracing::info!(attempts = attempts.len(), "draining");
    if drain.is_interruption {
        worker.host.interrupted.cancel();
    }
    let finished = drain.hurry.run_until_cancelled(timeout(drain.finishing, finish(&mut attempts))).await;
    if !matches!(finished, Some(Ok(()))) {
        recall.cancel();
        if timeout(drain.handing_back, finish(&mut attempts)).await.is_err() {
            tracing::warn!(
                attempts = attempts.len(),
                "leaving without reporting; the coordinator will find these attempts lost"
            );
        }
    }
    Ok(())
}

async fn finish(attempts: &mut JoinSet<()>) {
    while attempts.join_next().await.is_some() {}
}

async fn pull(worker: &Arc<Worker>, attempts: &mut JoinSet<()>, recall: &CancellationToken) -> Result<()> {
    let mut queue = worker.bus.queue(&worker.pool, wire::VERSION).await?;
    let mut backoff = None;
    loop {
        match pull_once(worker, &queue, attempts, recall).await {
            Ok(()) => backoff = None,
            Err(error) => {
                tracing::info!("cannot pull just now: {error:#}");
                let backoff =
                    backoff.get_or_insert_with(|| Backoff::new(Duration::from_millis(100), Duration::from_secs(3)));
                tokio::time::sleep(backoff.next_delay()).await;
                // The queue may have been deleted, and nothing else would make it again.
                queue = worker.bus.queue(&worker.pool, wire::VERSION).await.unwrap_or(queue);
            }
        }
    }
}

async fn pull_once(
    worker: &Arc<Worker>,
    queue: &Queue,
    attempts: &mut JoinSet<()>,
    recall: &CancellationToken,
) -> Result<()> {
    if attempts.len() >= worker.slots {
        attempts.join_next().await;
    }
    worker.wait_while_set_aside().await;
    while attempts.try_join_next().is_some() {}
    let mut deliveries = pin!(queue.pull(worker.slots - attempts.len()).await?);
    while let Some(delivery) = deliveries.next().await {
        attempts.spawn(worker.clone().take(delivery?, recall.child_token()));
    }
    Ok(())
}
