//! Sending a request, and reading the answer as it streams in.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use bytes::Bytes;
use futures::{Stream, StreamExt};
use muster_shared::{
    limits,
    money::Tokens,
    outcome::{Cause, Failure},
    settings::Api,
    wire::Allowance,
};
use reqwest::header::CONTENT_TYPE;
use serde_json::{Value, json};
use tokio::{sync::oneshot, time::Instant};

use super::{Provider, Request, Said, Tool, chat, error::Rejection, headers, limit::Limit, messages, responses};

/// A count of zero for the input or the output of a longer answer shows that the report is of only a part of the cost.
const MOST_UNCOUNTED_BYTES: u64 = 200;
/// What is read of an error. The rest of it is left unread.
const ERROR_BYTES: u64 = 256 << 10;
/// What is read of an answer: this much, and more for each token of its cap, since each may come as an event.
const ANSWER_BYTES: u64 = 64 << 20;
const BYTES_PER_EVENT: u64 = 512;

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
    pub(super) early_tokens: Tokens,
    /// The answer's blocks, items or tool calls, by their index in the stream.
    pub(super) items: BTreeMap<u64, Value>,
    pub(super) reasoning: chat::Reasoning,
    pub(super) stop: Option<Stop>,
    /// Set by the stream's last event.
    pub(super) closed: bool,
    pub(super) rejection: Option<Rejection>,
    /// Whether the server says that it is Ollama.
    pub(super) is_ollama: bool,
}

/// Why the model stopped.
pub(super) enum Stop {
    Finished,
    CutOff,
    Refused(String),
    /// What it wrote broke the schema, or was no tool call that the server could read.
    Malformed(String),
    /// The provider's error object, or a stop reason that muster does not know.
    Error(Value),
}

impl Stop {
    /// Reads the word with which any protocol ends an answer. Servers spell these in many ways.
    pub(super) fn named(reason: &str) -> Self {
        let word = reason.to_lowercase();
        let has = |parts: &[&str]| parts.iter().any(|part| word.contains(part));
        match word.as_str() {
            "stop" | "stop_sequence" | "eos" | "eos_token" | "end_turn" | "complete" => Self::Finished,
            "tool_calls" | "tool_call" | "tool_use" | "function_call" => Self::Finished,
            "length" | "model_length" | "max_tokens" | "max_output_tokens" => Self::CutOff,
            "model_context_window_exceeded" => {
                Self::Error(json!({"code": "context_length_exceeded", "message": "the answer filled the context"}))
            }
            _ if has(&["malformed", "schema_enforcement", "unexpected_tool"]) => Self::Malformed(reason.into()),
            _ if has(&[
                "content_filter",
                "safety",
                "recitation",
                "prohibited",
                "sensitive",
                "guardrail",
                "refusal",
            ]) =>
            {
                Self::Refused(format!("the provider stopped it with `{reason}`"))
            }
            _ => Self::Error(format!("the model stopped with `{reason}`").into()),
        }
    }
}

impl Exchange {
    pub fn recording(is_wanted: bool) -> Self {
        Self { raw: is_wanted.then(Raw::default), ..Self::default() }
    }

    /// The answer of an exchange that succeeded, in which the model was offered `tools`.
    pub fn said(self, api: Api, tools: &[Tool]) -> Said {
        let said = match api {
            Api::Messages => messages::said(self),
            Api::Responses => responses::said(self),
            Api::Chat => chat::said(self, tools),
        };
        Said { api: Some(api), ..said }
    }

    /// For an answer that was cut off: whether nearly all of its tokens went on thinking.
    pub fn was_all_thought(&self) -> bool {
        // A token has a byte or more, so the bytes bound the answer's share.
        let shown = self.answer_bytes();
        shown == 0 || self.tokens.is_some_and(|tokens| shown * 2 < tokens.output)
    }

    /// Those of its text and its tool calls, without any thinking.
    fn answer_bytes(&self) -> u64 {
        let is_thought =
            |item: &&Value| ["thinking", "redacted_thinking", "reasoning"].iter().any(|it| item["type"] == *it);
        let calls = self.items.values().filter(|item| !is_thought(item) && item["type"] != "text");
        let calls = calls.filter(|item| item["type"] != "message").map(|call| call.to_string().len());
        let answer = match self.text.trim_start().strip_prefix("<think>") {
            Some(rest) => rest.split_once("</think>").map_or("", |(_, answer)| answer),
            None => &self.text,
        };
        (answer.trim().len() + calls.sum::<usize>()) as u64
    }

    /// Takes in a usage report. A server that does not count sends zeros, and that is no proof of a free call.
    pub(super) fn count(&mut self, tokens: Tokens) {
        if tokens.total() > 0 {
            self.tokens = Some(tokens);
        }
    }

    fn has_output(&self) -> bool {
        !self.text.is_empty() || !self.items.is_empty() || !self.reasoning.is_empty()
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
        if self.has_output() {
            self.begun.take().map(|begun| begun.send(()));
        }
    }

    /// Reads an answer that was not streamed as the events that would have made its stream.
    fn read_whole(&mut self, api: Api, whole: Value) {
        if whole.is_array() || !whole["error"].is_null() && whole["usage"].is_null() {
            self.stop = Some(Stop::Error(whole));
            return;
        }
        let last = match api {
            Api::Messages => {
                for (block, index) in whole["content"].as_array().into_iter().flatten().zip(0..) {
                    self.read(api, &json!({"type": "content_block_start", "index": index, "content_block": block}));
                }
                json!({"type": "message_delta", "usage": whole["usage"], "delta": whole})
            }
            Api::Responses => {
                json!({"type": format!("response.{}", whole["status"].as_str().unwrap_or_default()), "response": whole})
            }
            Api::Chat => whole,
        };
        self.read(api, &last);
    }

    async fn read_events(&mut self, api: Api, body: impl Stream<Item = reqwest::Result<Bytes>>) -> Result<(), Failure> {
        let mut events = pin!(sse_stream::SseStream::from_bytes_stream(body));
        // A stream that breaks is judged like one that ends: by whether the model had stopped.
        while let Some(Ok(event)) = events.next().await {
            if let Some(data) = &event.data {
                let name = || event.event.as_ref().map(|name| format!("event: {name}\n")).unwrap_or_default();
                self.record(|| format!("{}data: {}\n\n", name(), data.replace('\n', "\ndata: ")));
            }
            match event.data.as_deref().map(str::trim) {
                None | Some("") => continue,
                Some("[DONE]") => self.closed = true,
                Some(data) => {
                    let event =
                        serde_json::from_str(data).map_err(|_| broken("the stream holds an event that is not JSON"))?;
                    self.read(api, &event);
                }
            }
            if self.text.len() as u64 > limits::VALUE_BYTES {
                self.stop = Some(Stop::CutOff);
                break;
            } else if self.closed || matches!(self.stop, Some(Stop::Error(_))) {
                // Reading to the end of the body lets the connection be used again.
                let _ = tokio::time::timeout(Duration::from_millis(50), events.next()).await;
                break;
            }
        }
        Ok(())
    }
}

pub(super) fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// Some servers leave reasoning out of the output's count, and bill it all the same. It shows in the total.
pub(super) fn billed_output(usage: &Value, input: u64, output: u64) -> u64 {
    output.max(count(&usage["total_tokens"]).saturating_sub(input))
}

fn broken(why: impl std::fmt::Display) -> Failure {
    Failure::new(Cause::ProviderError, why.to_string())
}

impl Provider {
    /// Succeeds only if the model finished its answer.
    pub async fn send(&self, request: &Request, exchange: &mut Exchange) -> Result<(), Failure> {
        let result = self.exchange(request, exchange).await;
        let is_long = exchange.answer_bytes() > MOST_UNCOUNTED_BYTES;
        exchange.tokens.take_if(|tokens| is_long && (tokens.input == 0 || tokens.output == 0));
        // Some servers quote the key in their errors, and a proxy may put those in an answer.
        exchange.text = self.redact(&exchange.text);
        exchange.raw.iter_mut().for_each(|raw| raw.body = self.redact(&raw.body));
        result.map_err(|mut failure| {
            failure.reason = format!("{}: {}", self.name, self.redact(&failure.reason));
            failure
        })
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
        let status = response.status();
        if let Some(raw) = &mut exchange.raw {
            raw.status = status.as_u16();
            raw.is_stream = status.is_success() && !is_json;
        }
        if !status.is_success() {
            exchange.retry_after = headers::retry_after(response.headers());
            let text = self.redact(&String::from_utf8_lossy(&Limit::new(ERROR_BYTES).read_whole(response).await));
            exchange.record(|| text.clone());
            let body = serde_json::from_str(&text).unwrap_or(Value::String(text));
            return Err(self.reject(Rejection::read(Some(status.as_u16()), &body), request, exchange));
        }
        if response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html")) {
            return Err(broken(format_args!("{} answers with a web page; check the address", self.place())));
        }
        let limit = Limit::new((ANSWER_BYTES + request.cap * BYTES_PER_EVENT).min(4 * limits::VALUE_BYTES));
        let read = if is_json {
            let whole = serde_json::from_slice::<Value>(&limit.read_whole(response).await);
            whole.map_err(|_| broken("the answer broke off, or is not JSON")).map(|whole| {
                exchange.record(|| whole.to_string());
                exchange.read_whole(request.api, whole);
            })
        } else {
            exchange.read_events(request.api, limit.read(response)).await
        };
        if limit.is_passed() {
            return Err(broken(format_args!(
                "the answer passed {} without ending, and was cut off",
                limits::size(limit.bytes)
            )));
        }
        read?;
        let is_within_cap = exchange.tokens.is_some_and(|tokens| tokens.output < request.cap);
        match exchange.stop.take() {
            Some(Stop::Finished) => Ok(()),
            // Some servers give no reason. A stream that they closed, short of the cap, was not cut off.
            None if exchange.closed && is_within_cap && exchange.has_output() => Ok(()),
            None => Err(broken("the stream ended before the answer did")),
            Some(Stop::CutOff) => {
                Err(Failure::new(Cause::Truncated, "the answer was cut off; raise max_output_tokens, or ask for less"))
            }
            Some(Stop::Refused(why)) => {
                Err(Failure::new(Cause::Refused, format!("the model refused to answer: {why}")))
            }
            Some(Stop::Malformed(why)) => {
                Err(Failure::new(Cause::BadOutput, format!("the server could not use the model's answer: {why}")))
            }
            Some(Stop::Error(error)) => Err(self.reject(Rejection::read(None, &error), request, exchange)),
        }
    }

    fn reject(&self, rejection: Rejection, request: &Request, exchange: &mut Exchange) -> Failure {
        let failure = rejection.failure(self);
        if exchange.tokens.is_none() && !exchange.has_output() && rejection.is_free(request.api) {
            exchange.tokens = Some(Tokens::default());
        }
        exchange.rejection = Some(rejection);
        failure
    }
}
