//! Questions for the leading coordinator, over plain NATS.

use anyhow::{Context, Result};
use async_nats::Subject;
use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use serde::de::DeserializeOwned;

use super::Bus;
use crate::{codec, wire::Ask};

const SUBJECT: &str = "muster.ask";

/// Where an answer goes.
#[derive(Clone, Debug)]
pub struct Reply(pub Option<Subject>);

impl Bus {
    /// Fails at once if no coordinator leads, and after five seconds if it does not answer.
    pub async fn ask<T: DeserializeOwned>(&self, ask: &Ask) -> Result<T> {
        codec::decode(
            &self.client.request(SUBJECT, codec::encode(ask)).await.context("no coordinator answered")?.payload,
        )
    }

    /// Sends without waiting for an answer. The message may be lost.
    pub async fn tell(&self, ask: &Ask) {
        self.send(SUBJECT.into(), codec::encode(ask)).await;
    }

    pub async fn questions(&self) -> Result<BoxStream<'static, (Ask, Reply)>> {
        let messages = self.client.subscribe(SUBJECT).await?;
        // Once the server has seen the subscription, no question finds nobody listening.
        self.client.flush().await?;
        let questions = messages.filter_map(|message| async move {
            let ask =
                codec::decode(&message.payload).inspect_err(|error| tracing::warn!("ignoring a question: {error:#}"));
            Some((ask.ok()?, Reply(message.reply)))
        });
        Ok(questions.boxed())
    }

    /// The answer may be lost; whoever asked will ask again.
    pub async fn answer(&self, reply: Reply, answer: Bytes) {
        if let Some(subject) = reply.0 {
            self.send(subject, answer).await;
        }
    }

    async fn send(&self, subject: Subject, payload: Bytes) {
        if let Err(error) = self.client.publish(subject, payload).await {
            tracing::debug!("a message was lost: {error}");
        }
    }
}
