//! Reading a stream in order, with no gap and no repeat, through restarts and the loss of a node.
//!
//! The client's own ordered consumer takes a minute to notice that its node has gone.

use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use futures::{Stream, StreamExt, stream};

use crate::{Bus, Entry, JOURNAL, store::with_retries};

/// Two of these without a word from the server mean that the consumer is lost.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// A consumer that delivers nothing for this long is replaced: heartbeats do not show that its node keeps up.
const QUIET: Duration = Duration::from_secs(20);

/// How many messages to fetch ahead. A record of decisions may be a few hundred times the size of an input.
const INPUTS_AHEAD: usize = 500;
const RECORDS_AHEAD: usize = 32;

struct Follower {
    bus: Bus,
    filter: String,
    after: u64,
    /// The consumer's messages, and how many it has delivered.
    open: Option<(pull::Stream, u64)>,
}

impl Bus {
    /// The journal's messages that match `filter`, past the sequence `after`, as they come.
    pub(crate) fn follow(&self, filter: String, after: u64) -> impl Stream<Item = Result<Entry>> + use<> {
        stream::unfold(Follower { bus: self.clone(), filter, after, open: None }, |mut feed| async {
            Some((feed.next().await.context("cannot read the journal"), feed))
        })
    }
}

impl Follower {
    async fn next(&mut self) -> Result<Entry> {
        loop {
            let (mut messages, delivered) = match self.open.take() {
                Some(open) => open,
                None => (with_retries(|| self.open()).await?, 0),
            };
            if let Ok(Some(Ok(message))) = tokio::time::timeout(QUIET, messages.next()).await
                && let Some(info) = message.info().ok().filter(|info| info.consumer_sequence == delivered + 1)
            {
                self.after = info.stream_sequence;
                self.open = Some((messages, delivered + 1));
                return Entry::new(&message.subject, self.after, message.payload.clone());
            }
        }
    }

    async fn open(&self) -> Result<pull::Stream> {
        let config = pull::Config {
            filter_subject: self.filter.clone(),
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: self.after + 1 },
            ack_policy: AckPolicy::None,
            inactive_threshold: Duration::from_secs(10),
            num_replicas: 1,
            memory_storage: true,
            ..pull::Config::default()
        };
        let consumer = self.bus.jetstream.get_stream_no_info(JOURNAL).await?.create_consumer(config).await?;
        let ahead = if self.filter.ends_with(".decided") { RECORDS_AHEAD } else { INPUTS_AHEAD };
        Ok(consumer
            .stream()
            .max_messages_per_batch(ahead)
            .expires(HEARTBEAT * 5)
            .heartbeat(HEARTBEAT)
            .messages()
            .await?)
    }
}
