//! A model call as a span, under OpenTelemetry's conventions for generative AI.

use std::time::{Duration, SystemTime};

use muster_llm::{Exchange, Prompt};
use muster_service::traces::{Part, Span, TEXT_BYTES};
use muster_types::{model::Model, text, wire::Call};
use serde_json::json;

pub struct CallSpan<'a> {
    pub call: &'a Call,
    pub model: &'a Model,
    pub cap: u64,
    pub prompt: &'a Prompt,
    pub exchange: &'a Exchange,
    pub error: Option<String>,
}

impl CallSpan<'_> {
    /// For a call that has just ended.
    pub fn send(self, duration: Duration) {
        let Self { call, model, cap, prompt, exchange, error } = self;
        let now = SystemTime::now();
        let part = Part::Call(call.attempt, call.number);
        let parent = Part::Attempt(call.attempt);
        let Some(mut span) = Span::new(&call.run, part, Some(parent), now - duration) else { return };
        span.set("gen_ai.operation.name", "chat");
        span.set("gen_ai.provider.name", model.name.provider().to_owned());
        span.set("gen_ai.request.model", model.name.name().to_owned());
        span.count("gen_ai.request.max_tokens", cap);
        span.set("gen_ai.output.type", if prompt.schema.is_some() { "json" } else { "text" });
        if let Some(tokens) = exchange.tokens {
            span.count("gen_ai.usage.input_tokens", tokens.input);
            span.count("gen_ai.usage.output_tokens", tokens.output);
            span.count("gen_ai.usage.cache_read.input_tokens", tokens.cache_read);
            span.count("gen_ai.usage.cache_write.input_tokens", tokens.cache_write);
        }
        if span.takes_content() {
            let parts = |text: &str| json!([{"type": "text", "content": text::clip(text, TEXT_BYTES)}]);
            let finish = if error.is_none() { "stop" } else { "error" };
            let answer = json!([{"role": "assistant", "parts": parts(&exchange.text), "finish_reason": finish}]);
            span.set("gen_ai.system_instructions", parts(&prompt.system).to_string());
            span.set("gen_ai.input.messages", json!([{"role": "user", "parts": parts(&prompt.user)}]).to_string());
            span.set("gen_ai.output.messages", answer.to_string());
        }
        error.into_iter().for_each(|error| span.fail(error));
        span.send(format!("chat {}", model.name.name()), now);
    }
}
