//! What has come of a call so far, in no protocol's terms.

use std::{collections::BTreeMap, time::Duration};

use muster_types::{
    failure::{Cause, Failure},
    money::Tokens,
    wire::AnnouncedLimit,
};
use serde_json::{Map, Value, json};
use tokio::{sync::oneshot, time::Instant};

use crate::{TokenLogprob, rejection::Rejection};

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
    /// Whether the provider says that it served the call on its flex tier.
    pub is_flex: bool,
    /// Filled in only if it is there at the start.
    pub raw: Option<Raw>,
    /// Each with the moment that it was heard.
    pub announced_limits: Vec<(AnnouncedLimit, Instant)>,
    /// Told when the model begins its answer.
    pub begun: Option<oneshot::Sender<()>>,
    /// The input as the provider counted it, ahead of the final figures.
    pub(crate) early_tokens: Tokens,
    /// The answer's blocks, items or tool calls, by their index in the stream.
    pub(crate) items: BTreeMap<u64, Value>,
    pub(crate) reasoning: Reasoning,
    pub(crate) logprobs: Vec<TokenLogprob>,
    pub(crate) stop: Option<Stop>,
    /// Set by the stream's last event.
    pub(crate) closed: bool,
    pub(crate) rejection: Option<Rejection>,
    /// Whether the server says that it is Ollama.
    pub(crate) is_ollama: bool,
}

/// A model's reasoning, in each form that some server gives and wants back as it came.
#[derive(Default)]
pub(crate) struct Reasoning {
    /// `reasoning_content` and `reasoning`, even if they are empty.
    pub fields: Map<String, Value>,
    /// OpenRouter's `reasoning_details`.
    pub details: Vec<Value>,
    /// The text of Mistral's `thinking` parts.
    pub thinking: String,
}

impl Reasoning {
    pub fn is_empty(&self) -> bool {
        self.fields.values().all(|text| text == "") && self.details.is_empty() && self.thinking.is_empty()
    }
}

/// Why the model stopped.
pub(crate) enum Stop {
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
    pub(crate) fn named(reason: &str) -> Self {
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

    /// For an answer that was cut off: whether nearly all of its tokens went on thinking.
    pub fn was_all_thought(&self) -> bool {
        // A token has a byte or more, so the bytes bound the answer's share.
        let shown = self.answer_bytes();
        shown == 0 || self.tokens.is_some_and(|tokens| shown * 2 < tokens.output)
    }

    /// Those of its text and its tool calls, without any thinking.
    pub(crate) fn answer_bytes(&self) -> u64 {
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
    pub(crate) fn count(&mut self, tokens: Tokens) {
        if tokens.total() > 0 {
            self.tokens = Some(tokens);
        }
    }

    pub(crate) fn has_output(&self) -> bool {
        !self.text.is_empty() || !self.items.is_empty() || !self.reasoning.is_empty()
    }

    pub(crate) fn record(&mut self, text: impl FnOnce() -> String) {
        if let Some(raw) = &mut self.raw {
            raw.body += &text();
        }
    }
}

pub(crate) fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// Some servers leave reasoning out of the output's count, and bill it all the same. It shows in the total.
pub(crate) fn billed_output(usage: &Value, input: u64, output: u64) -> u64 {
    output.max(count(&usage["total_tokens"]).saturating_sub(input))
}

pub(crate) fn broken(why: impl std::fmt::Display) -> Failure {
    Failure::new(Cause::ProviderError, why.to_string())
}
