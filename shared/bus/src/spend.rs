//! What each user has spent each day. It is apart from their runs, so that deleting one gives no money back.

use std::time::Duration;

use anyhow::Result;
use async_nats::jetstream::stream::Config;
use bytes::Bytes;
use muster_types::{ids::UserName, time::Day};

use crate::{Bus, SPEND};

/// Only today's is needed, but a clock may be set back.
const KEPT: Duration = Duration::from_secs(35 * 24 * 3600);

fn subject(user: &UserName, day: Day) -> String {
    format!("muster.spend.{user}.{day}")
}

impl Bus {
    /// The day's record and its sequence, if there is one. The stream is made here, since only a fleet with users needs it.
    pub async fn spend(&self, user: &UserName, day: Day) -> Result<Option<(u64, Bytes)>> {
        let config = Config { max_messages_per_subject: 1, max_age: KEPT, ..self.stream(SPEND, "muster.spend.>") };
        self.jetstream.get_or_create_stream(config).await?;
        Ok(self.last(SPEND, &subject(user, day)).await?.map(|message| (message.sequence, message.payload)))
    }

    /// Replaces the record at the sequence `after`. `None` means that another coordinator wrote first.
    pub async fn record_spend(&self, user: &UserName, day: Day, after: u64, record: Bytes) -> Result<Option<u64>> {
        self.write_after(SPEND, &subject(user, day), after, record).await
    }
}
