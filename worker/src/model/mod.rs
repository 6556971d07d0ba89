//! Model clients: one streaming HTTP exchange, and an adapter per protocol.

mod chat;
mod error;
mod headers;
mod messages;
mod prompt;
mod providers;
mod responses;
mod schema;

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use futures::StreamExt;
use muster_shared::{
    limits,
    money::Tokens,
    outcome::{Cause, Failure},
    settings::Api,
    setup::Model,
    wire::Allowance,
};
use reqwest::header::CONTENT_TYPE;
use serde_json::Value;
use tokio::time::Instant;

use self::providers::Provider;
pub use self::{
    prompt::{Prompt, Said, Tool, ToolCall, ToolResult, Turn},
    providers::{Providers, Unavailable},
    schema::{embed, object},
};

/// What has come of a call so far. It stays true if the call is dropped halfway.
#[derive(Default)]
pub struct Exchange {
    pub text: String,
    /// `None` while the provider may charge for the call and has not said how much.
    pub tokens: Option<Tokens>,
    pub retry_after: Option<Duration>,
    /// Each with the moment that it was heard.
    pub allowances: Vec<(Allowance, Instant)>,
    /// The input as the provider counted it, ahead of the final figures.
    early_tokens: Tokens,
    /// The answer's blocks, items or tool calls, by their index in the stream.
    items: BTreeMap<u64, Value>,
    /// What a chat server gave as the model's reasoning.
    reasoning: String,
    stop: Option<Stop>,
    /// Set by the stream's last event.
    closed: bool,
}

/// Why the model stopped.
enum Stop {
    Finished,
    CutOff,
    Refused(String),
    /// The provider's error object, or a stop reason that muster does not know.
    Error(Value),
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

fn broken(why: impl std::fmt::Display) -> Failure {
    Failure::new(Cause::ProviderError, why.to_string())
}

impl Provider {
    pub fn body(&self, model: &Model, prompt: &Prompt) -> Bytes {
        let body = match self.api {
            Api::Messages => messages::body(model, prompt),
            Api::Responses => responses::body(model, prompt),
            Api::Chat => chat::body(model, prompt, self.output_cap),
        };
        body.to_string().into()
    }

    /// The answer of an exchange that succeeded.
    pub fn said(&self, exchange: Exchange) -> Said {
        match self.api {
            Api::Messages => messages::said(exchange),
            Api::Responses => responses::said(exchange),
            Api::Chat => chat::said(exchange),
        }
    }

    /// Succeeds only if the model finished its answer.
    pub async fn send(&self, body: Bytes, exchange: &mut Exchange) -> Result<(), Failure> {
        let result = self.exchange(body, exchange).await;
        // Some servers quote the key in their errors, and a proxy may put those in an answer.
        exchange.text = self.redact(&exchange.text);
        result
            .map_err(|failure| Failure::new(failure.cause, format!("{}: {}", self.name, self.redact(&failure.reason))))
    }

    async fn exchange(&self, body: Bytes, exchange: &mut Exchange) -> Result<(), Failure> {
        let sent = self.request()?.header(CONTENT_TYPE, "application/json").body(body).send().await;
        let response = sent.map_err(|error| {
            exchange.tokens = (error.is_connect() || error.is_builder()).then(Tokens::default);
            broken(format_args!("no answer from {}: {}", self.place(), anyhow::Error::from(error).root_cause()))
        })?;
        self.recognise(response.headers());
        exchange.allowances =
            headers::allowances(response.headers()).map(|allowance| (allowance, Instant::now())).collect();
        if !response.status().is_success() {
            (exchange.tokens, exchange.retry_after) =
                (Some(Tokens::default()), headers::retry_after(response.headers()));
            let status = response.status().as_u16();
            let text = self.redact(&response.text().await.unwrap_or_default());
            return Err(error::classify(
                Some(status),
                &serde_json::from_str(&text).unwrap_or(Value::String(text)),
                self,
            ));
        }
        let is_json =
            response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
        if is_json && self.api == Api::Chat {
            chat::read(&response.json().await.map_err(|_| broken("the answer broke off, or is not JSON"))?, exchange);
        } else {
            self.read_events(response, exchange).await?;
        }
        match exchange.stop.take() {
            Some(Stop::Finished) => Ok(()),
            Some(Stop::CutOff) => {
                Err(Failure::new(Cause::Truncated, "the answer was cut off; raise max_output_tokens, or ask for less"))
            }
            Some(Stop::Refused(why)) => {
                Err(Failure::new(Cause::Refused, format!("the model refused to answer: {why}")))
            }
            Some(Stop::Error(error)) => Err(error::classify(None, &error, self)),
            None => Err(broken("the stream ended before the answer did")),
        }
    }

    async fn read_events(&self, response: reqwest::Response, exchange: &mut Exchange) -> Result<(), Failure> {
        let mut events = sse_stream::SseStream::from_bytes_stream(response.bytes_stream());
        let mut received = 0;
        // A stream that breaks is judged like one that ends: by whether the model had stopped.
        while let Some(Ok(event)) = events.next().await {
            match event.data.as_deref().map(str::trim) {
                None | Some("") => continue,
                Some("[DONE]") => exchange.closed = true,
                Some(data) => {
                    received += data.len() as u64;
                    let event =
                        serde_json::from_str(data).map_err(|_| broken("the stream holds an event that is not JSON"))?;
                    match self.api {
                        Api::Messages => messages::read(&event, exchange),
                        Api::Responses => responses::read(&event, exchange),
                        Api::Chat => chat::read(&event, exchange),
                    }
                }
            }
            if exchange.text.len() as u64 > limits::VALUE_BYTES || received > 4 * limits::VALUE_BYTES {
                exchange.stop = Some(Stop::CutOff);
                break;
            } else if exchange.closed || matches!(exchange.stop, Some(Stop::Error(_))) {
                // Reading to the end of the body lets the connection be used again.
                let _ = tokio::time::timeout(Duration::from_millis(50), events.next()).await;
                break;
            }
        }
        Ok(())
    }
}
