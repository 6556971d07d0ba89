//! Questions for the leading coordinator, over plain NATS.

use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::{Request, RequestErrorKind, Subject};
use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use muster_types::{
    codec,
    wire::{LeaderRequest, ReplyTo},
};
use serde::de::DeserializeOwned;

use crate::Bus;

const SUBJECT: &str = "muster.ask";
/// For what workers ask again and again. A question that died with its leader must not outlast the takeover.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(3);
const PROBE_TIME: Duration = Duration::from_millis(500);

impl Bus {
    /// Fails at once if no coordinator leads, and after a few seconds if it does not answer.
    pub async fn ask<T: DeserializeOwned>(&self, ask: &LeaderRequest) -> Result<T> {
        use LeaderRequest::{Begin, Claim, Heartbeat, Permit};
        let is_repeated = matches!(ask, Claim { .. } | Permit { .. } | Begin { .. } | Heartbeat { .. });
        let request = Request::new().payload(codec::encode(ask));
        let request = if is_repeated { request.timeout(Some(ASK_AGAIN_AFTER)) } else { request };
        codec::decode(&self.client.send_request(SUBJECT, request).await.context("no coordinator answered")?.payload)
    }

    /// Whether NATS knows that no leader is connected. It cannot know that of one that is frozen or cut off.
    pub async fn has_no_leader(&self) -> bool {
        let request = Request::new().payload(codec::encode(&LeaderRequest::Workers {})).timeout(Some(PROBE_TIME));
        self.client
            .send_request(SUBJECT, request)
            .await
            .is_err_and(|error| error.kind() == RequestErrorKind::NoResponders)
    }

    /// Sends without waiting for an answer. The message may be lost.
    pub async fn tell(&self, ask: &LeaderRequest) {
        self.send(SUBJECT.into(), codec::encode(ask)).await;
    }

    pub async fn leader_requests(&self) -> Result<BoxStream<'static, (LeaderRequest, ReplyTo)>> {
        let messages = self.client.subscribe(SUBJECT).await?;
        // Once the server has seen the subscription, no question finds nobody listening.
        self.client.flush().await?;
        let questions = messages.filter_map(|message| async move {
            let ask =
                codec::decode(&message.payload).inspect_err(|error| tracing::warn!("ignoring a question: {error:#}"));
            Some((ask.ok()?, ReplyTo(message.reply.map(|subject| subject.to_string()))))
        });
        Ok(questions.boxed())
    }

    /// The answer may be lost; whoever asked will ask again.
    pub async fn answer(&self, reply: ReplyTo, answer: Bytes) {
        if let Some(subject) = reply.0 {
            self.send(subject.into(), answer).await;
        }
    }

    async fn send(&self, subject: Subject, payload: Bytes) {
        if let Err(error) = self.client.publish(subject, payload).await {
            tracing::debug!("a message was lost: {error}");
        }
    }
}
