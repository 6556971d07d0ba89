//! Model clients: one streaming HTTP exchange, and an adapter per protocol.

mod chat;
mod error;
mod headers;
mod messages;
mod prompt;
mod providers;
mod relayed;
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
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use serde_json::{Value, json};
use tokio::{sync::oneshot, time::Instant};

pub use self::{
    prompt::{Prompt, Said, Tool, ToolCall, ToolResult, Turn},
    providers::{Provider, Providers, Unavailable},
    schema::{embed, object},
};

/// What is sent to a provider.
pub struct Request {
    pub api: Api,
    pub body: Bytes,
    /// In place of muster's own of the same names.
    pub headers: HeaderMap,
}

/// An answer as the provider gave it, for an outside agent.
#[derive(Default)]
pub struct Raw {
    /// 0 if none came.
    pub status: u16,
    pub is_stream: bool,
    pub body: String,
}

/// What has come of a call so far. It stays true if the call is dropped halfway.
#[derive(Default)]
pub struct Exchange {
    pub text: String,
    /// `None` while the provider may charge for the call and has not said how much.
    pub tokens: Option<Tokens>,
    pub retry_after: Option<Duration>,
    /// Filled in only if it is there at the start.
    pub raw: Option<Raw>,
    /// Each with the moment that it was heard.
    pub allowances: Vec<(Allowance, Instant)>,
    /// Told when the model begins its answer.
    pub begun: Option<oneshot::Sender<()>>,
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

impl Exchange {
    pub fn recording(is_wanted: bool) -> Self {
        Self { raw: is_wanted.then(Raw::default), ..Self::default() }
    }

    fn record(&mut self, text: impl FnOnce() -> String) {
        if let Some(raw) = &mut self.raw {
            raw.body += &text();
        }
    }

    fn read(&mut self, api: Api, event: &Value) {
        match api {
            Api::Messages => messages::read(event, self),
            Api::Responses => responses::read(event, self),
            Api::Chat => chat::read(event, self),
        }
        if !self.text.is_empty() || !self.items.is_empty() || !self.reasoning.is_empty() {
            self.begun.take().map(|begun| begun.send(()));
        }
    }

    /// Reads an answer that was not streamed as the event that would have ended its stream.
    fn read_whole(&mut self, api: Api, whole: Value) {
        let event = match api {
            Api::Messages => json!({"type": "message_delta", "usage": whole["usage"], "delta": whole}),
            Api::Responses => {
                json!({"type": format!("response.{}", whole["status"].as_str().unwrap_or_default()), "response": whole})
            }
            Api::Chat => whole,
        };
        self.read(api, &event);
    }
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
    pub fn request(&self, model: &Model, prompt: &Prompt) -> Request {
        let body = match self.api {
            Api::Messages => messages::body(model, prompt),
            Api::Responses => responses::body(model, prompt),
            Api::Chat => chat::body(model, prompt, self.output_cap),
        };
        Request {
            api: self.api,
            body: serde_json::to_vec(&body).expect("a value is JSON").into(),
            headers: HeaderMap::new(),
        }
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
    pub async fn send(&self, request: &Request, exchange: &mut Exchange) -> Result<(), Failure> {
        let result = self.exchange(request, exchange).await;
        // Some servers quote the key in their errors, and a proxy may put those in an answer.
        exchange.text = self.redact(&exchange.text);
        exchange.raw.iter_mut().for_each(|raw| raw.body = self.redact(&raw.body));
        result
            .map_err(|failure| Failure::new(failure.cause, format!("{}: {}", self.name, self.redact(&failure.reason))))
    }

    async fn exchange(&self, request: &Request, exchange: &mut Exchange) -> Result<(), Failure> {
        let sent = self.post(request)?.send().await;
        let response = sent.map_err(|error| {
            exchange.tokens = (error.is_connect() || error.is_builder()).then(Tokens::default);
            broken(format_args!("no answer from {}: {}", self.place(), anyhow::Error::from(error).root_cause()))
        })?;
        self.recognise(response.headers());
        exchange.allowances =
            headers::allowances(response.headers()).map(|allowance| (allowance, Instant::now())).collect();
        let is_json =
            response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
        if let Some(raw) = &mut exchange.raw {
            (raw.status, raw.is_stream) = (response.status().as_u16(), response.status().is_success() && !is_json);
        }
        if !response.status().is_success() {
            (exchange.tokens, exchange.retry_after) =
                (Some(Tokens::default()), headers::retry_after(response.headers()));
            let status = response.status().as_u16();
            let text = self.redact(&response.text().await.unwrap_or_default());
            exchange.record(|| text.clone());
            return Err(error::classify(
                Some(status),
                &serde_json::from_str(&text).unwrap_or(Value::String(text)),
                self,
            ));
        }
        if is_json && (request.api == Api::Chat || exchange.raw.is_some()) {
            let whole: Value = response.json().await.map_err(|_| broken("the answer broke off, or is not JSON"))?;
            exchange.record(|| whole.to_string());
            exchange.read_whole(request.api, whole);
        } else {
            Self::read_events(request.api, response, exchange).await?;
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

    async fn read_events(api: Api, response: reqwest::Response, exchange: &mut Exchange) -> Result<(), Failure> {
        let mut events = sse_stream::SseStream::from_bytes_stream(response.bytes_stream());
        let mut received = 0;
        // A stream that breaks is judged like one that ends: by whether the model had stopped.
        while let Some(Ok(event)) = events.next().await {
            if let Some(data) = &event.data {
                let name = || event.event.as_ref().map(|name| format!("event: {name}\n")).unwrap_or_default();
                exchange.record(|| format!("{}data: {}\n\n", name(), data.replace('\n', "\ndata: ")));
            }
            match event.data.as_deref().map(str::trim) {
                None | Some("") => continue,
                Some("[DONE]") => exchange.closed = true,
                Some(data) => {
                    received += data.len() as u64;
                    let event =
                        serde_json::from_str(data).map_err(|_| broken("the stream holds an event that is not JSON"))?;
                    exchange.read(api, &event);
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
