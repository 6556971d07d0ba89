//! The two operations that everything stored is built on: read a subject's last message, and
//! write after a known one.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use async_nats::jetstream::{
    message::{PublishMessage, StreamMessage},
    stream::LastRawMessageErrorKind,
};
use bytes::Bytes;
use futures::TryStreamExt;
use muster_types::retry::Backoff;
use tokio::time::Instant;

use crate::{Bus, Outage, StorageFull};

/// Long enough to ride out a restart or an election.
const RETRY_FOR: Duration = Duration::from_secs(20);

/// Tries `operation` again until it works, NATS is full, or patience runs out.
pub(crate) async fn with_retries<T, F: Future<Output = Result<T>>>(mut operation: impl FnMut() -> F) -> Result<T> {
    let deadline = Instant::now() + RETRY_FOR;
    let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));
    loop {
        match operation().await {
            Err(error) if error.is::<StorageFull>() => return Err(error),
            Err(error) if Instant::now() < deadline => tracing::debug!("trying NATS again: {error:#}"),
            Err(error) => {
                // Each of the client's errors repeats the text of its source.
                let said = format!("{error:#}");
                let mut seen = BTreeSet::new();
                let once: Vec<&str> = said.split(": ").filter(|part| seen.insert(*part)).collect();
                return Err(anyhow::Error::msg(once.join(": ")).context(Outage));
            }
            result => return result,
        }
        tokio::time::sleep(backoff.next_delay()).await;
    }
}

impl Bus {
    /// Answered by the stream's leader. A direct get could come from a replica that lags.
    pub(crate) async fn last(&self, stream: &str, subject: &str) -> Result<Option<StreamMessage>> {
        with_retries(|| self.last_once(stream, subject)).await
    }

    pub(crate) async fn last_once(&self, stream: &str, subject: &str) -> Result<Option<StreamMessage>> {
        match self.jetstream.get_stream_no_info(stream).await?.get_last_raw_message_by_subject(subject).await {
            Ok(message) => Ok(Some(message)),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read from the NATS stream {stream}")),
        }
    }

    /// Writes `payload` if the subject's last message has the sequence `after` (0 for none).
    /// Returns the new sequence, or `None` if someone else wrote first.
    pub(crate) async fn write_after(
        &self,
        stream: &str,
        subject: &str,
        after: u64,
        payload: Bytes,
    ) -> Result<Option<u64>> {
        self.check_message_size(payload.len())?;
        with_retries(|| async {
            let message = PublishMessage::build().payload(payload.clone()).expected_last_subject_sequence(after);
            let error = match async { self.jetstream.send_publish(subject.to_owned(), message).await?.await }.await {
                Ok(ack) => return Ok(Some(ack.sequence)),
                Err(error) => self.explain(error),
            };
            // No error says who won: a timeout may hide a success, and a conflict may be with our own earlier try.
            match Box::pin(self.last_once(stream, subject)).await? {
                Some(last) if last.sequence != after => Ok((last.payload == payload).then_some(last.sequence)),
                None if after != 0 => Ok(None),
                _ if error.is::<StorageFull>() => Err(error),
                _ => Err(error).with_context(|| format!("cannot write to the NATS stream {stream}")),
            }
        })
        .await
    }

    /// Writes `payload` at least once.
    pub(crate) async fn append(&self, subject: &str, payload: Bytes) -> Result<u64> {
        self.check_message_size(payload.len())?;
        with_retries(|| self.append_once(subject, payload.clone())).await
    }

    pub(crate) async fn append_once(&self, subject: &str, payload: Bytes) -> Result<u64> {
        self.check_message_size(payload.len())?;
        let sent = async { self.jetstream.publish(subject.to_owned(), payload).await?.await };
        Ok(sent.await.map_err(|error| self.explain(error))?.sequence)
    }

    /// The subjects of `stream` that match `filter` and hold a message.
    pub(crate) async fn subjects(&self, stream: &str, filter: &str) -> Result<Vec<String>> {
        with_retries(|| async {
            let stream = self.jetstream.get_stream_no_info(stream).await?;
            Ok(stream.info_with_subjects(filter).await?.map_ok(|(subject, _)| subject).try_collect().await?)
        })
        .await
    }
}
