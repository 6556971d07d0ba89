//! Questions for the leading coordinator, over plain NATS.

use anyhow::{Context, Result};
use async_nats::Subject;
use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use muster_types::{
    codec,
    wire::{LeaderRequest, ReplyTo},
};
use serde::de::DeserializeOwned;

use crate::Bus;

const SUBJECT: &str = "muster.ask";

impl Bus {
    /// Fails at once if no coordinator leads, and after five seconds if it does not answer.
    pub async fn ask<T: DeserializeOwned>(&self, ask: &LeaderRequest) -> Result<T> {
        codec::decode(
            &self.client.request(SUBJECT, codec::encode(ask)).await.context("no coordinator answered")?.payload,
        )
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
