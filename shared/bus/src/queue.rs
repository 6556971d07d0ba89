//! The work queue. It only carries tickets to workers: the journal says what they are worth,
//! so a ticket may be delivered twice, or be lost and published again.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_nats::jetstream::{
    AckKind, Message,
    consumer::{PullConsumer, pull},
    stream,
    stream::{RetentionPolicy, StorageType},
};
use futures::{Stream, StreamExt};
use muster_types::{
    codec,
    ids::Pool,
    wire::{Ticket, VERSION},
};

use crate::{Bus, WORK, store::with_retries};

/// How long a ticket waits for a worker that took it and went silent.
const ACK_WAIT: Duration = Duration::from_secs(10);

/// Each wire version has queues of its own, so a worker is never given a ticket that it would misread.
fn name(pool: &Pool, wire: u32) -> String {
    format!("{pool}_v{wire}")
}

fn subject(pool: &Pool, wire: u32) -> String {
    format!("muster.work.{}", name(pool, wire))
}

/// One pool's share of the queue.
pub struct Queue(PullConsumer);

/// A ticket in one worker's hands.
pub struct Delivery(Message);

impl Bus {
    /// A single server keeps it in memory if it may, which spares two synced writes for each ticket. It is then gone
    /// after a restart, so whoever misses it makes it again.
    pub(crate) async fn create_work_stream(&self) -> Result<stream::Stream> {
        let on_disk = stream::Config { retention: RetentionPolicy::WorkQueue, ..self.stream(WORK, "muster.work.*") };
        let in_memory = stream::Config { storage: StorageType::Memory, ..on_disk.clone() };
        if on_disk.num_replicas == 1
            && let Ok(stream) = self.jetstream.get_or_create_stream(in_memory).await
        {
            return Ok(stream);
        }
        Ok(self.jetstream.get_or_create_stream(on_disk).await?)
    }

    pub async fn publish(&self, pool: &Pool, ticket: &Ticket) -> Result<()> {
        let subject = subject(pool, VERSION);
        let payload = codec::encode(ticket);
        if self.append_once(&subject, payload.clone()).await.is_err() {
            with_retries(|| self.create_work_stream()).await?;
            self.append(&subject, payload).await?;
        }
        Ok(())
    }

    pub async fn queue(&self, pool: &Pool, wire: u32) -> Result<Queue> {
        let config = pull::Config {
            durable_name: Some(name(pool, wire)),
            filter_subject: subject(pool, wire),
            ack_wait: ACK_WAIT,
            // The defaults cap a pool at 1,000 attempts and 512 workers, and the second cannot be changed later.
            max_ack_pending: 1_000_000,
            max_waiting: 100_000,
            ..pull::Config::default()
        };
        let consumer = with_retries(|| async {
            Ok(self.create_work_stream().await?.get_or_create_consumer(&name(pool, wire), config.clone()).await?)
        });
        Ok(Queue(consumer.await.with_context(|| format!("cannot open the queue of the pool {pool}"))?))
    }

    /// The pools that have a queue, each with its wire version.
    pub async fn pools(&self) -> Result<Vec<(Pool, u32)>> {
        let mut names = self.jetstream.get_stream_no_info(WORK).await?.consumer_names();
        let mut pools = vec![];
        while let Some(name) = names.next().await {
            pools.extend(name?.rsplit_once("_v").and_then(|(pool, wire)| pool.parse().ok().zip(wire.parse().ok())));
        }
        Ok(pools)
    }

    /// Removes a pool that no worker will join again, with its tickets.
    pub async fn remove_pool(&self, pool: &Pool, wire: u32) -> Result<()> {
        let work = self.jetstream.get_stream_no_info(WORK).await?;
        work.purge().filter(subject(pool, wire)).await?;
        work.delete_consumer(&name(pool, wire)).await?;
        Ok(())
    }
}

impl Queue {
    /// Asks for up to `most` tickets, which arrive one by one for a few seconds. Nothing is
    /// fetched ahead, as the client's endless stream would, so a busy worker hoards no work.
    pub async fn pull(&self, most: usize) -> Result<impl Stream<Item = Result<Delivery>> + use<>> {
        let batch = self.0.batch().max_messages(most).expires(Duration::from_secs(3)).messages().await?;
        Ok(batch.map(|message| message.map(Delivery).map_err(|error| anyhow!(error))))
    }
}

impl Delivery {
    pub fn ticket(&self) -> Result<Ticket> {
        codec::decode(&self.0.payload)
    }

    /// Holds off redelivery for as long as it is polled.
    pub async fn hold(&self) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(ACK_WAIT / 3).await;
            self.send(AckKind::Progress).await;
        }
    }

    pub async fn finish(self) {
        self.send(AckKind::Ack).await;
    }

    async fn send(&self, ack: AckKind) {
        // A lost ack only causes a redelivery, which the claim turns away.
        if let Err(error) = self.0.ack_with(ack).await {
            tracing::debug!("an ack was lost: {error}");
        }
    }
}
