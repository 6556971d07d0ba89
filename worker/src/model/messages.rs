//! Anthropic Messages.

use muster_shared::{money::Tokens, setup::Model};
use serde_json::{Value, json};

use super::{Exchange, Prompt, Stop, schema};

pub const VERSION: &str = "2026-10-21";

pub fn body(model: &Model, prompt: &Prompt) -> Value {
    let mut body = json!({
        "model": model.name.name(),
        "system": prompt.system,
        "messages": [{"role": "user", "content": prompt.user}],
        "max_tokens": model.max_output_tokens,
        "stream": true,
    });
    if let Some(schema) = schema::for_anthropic(&prompt.schema) {
        body["output_config"] = json!({"format": {"type": "json_schema", "schema": schema}});
    }
    body
}

pub fn read(event: &Value, exchange: &mut Exchange) {
    match event["type"].as_str().unwrap_or_default() {
        "message_start" => update(&mut exchange.early_tokens, &event["message"]["usage"]),
        "content_block_start" if event["content_block"]["type"] == "text" => {
            exchange.text += event["content_block"]["text"].as_str().unwrap_or_default()
        }
        "content_block_delta" if event["delta"]["type"] == "text_delta" => {
            exchange.text += event["delta"]["text"].as_str().unwrap_or_default()
        }
        "message_delta" => {
            update(&mut exchange.early_tokens, &event["usage"]);
            let Some(reason) = event["delta"]["stop_reason"].as_str() else { return };
            exchange.tokens = event["usage"].is_object().then_some(exchange.early_tokens);
            exchange.stop = Some(match reason {
                "end_turn" | "stop_sequence" => Stop::Finished,
                "max_tokens" | "model_context_window_exceeded" => Stop::CutOff,
                "refusal" => Stop::Refused(
                    event["delta"]["stop_details"]["explanation"].as_str().unwrap_or("it gave no reason").into(),
                ),
                other => Stop::Error(format!("the model stopped with `{other}`").into()),
            });
        }
        "message_stop" => exchange.closed = true,
        "error" => exchange.stop = Some(Stop::Error(event.clone())),
        _ => {}
    }
}

/// Each figure is a running total, and `input_tokens` leaves out what the cache handled.
fn update(tokens: &mut Tokens, usage: &Value) {
    let figure = |name: &str, so_far: u64| usage[name].as_u64().unwrap_or(so_far);
    let plain =
        figure("input_tokens", tokens.input.saturating_sub(tokens.cache_read).saturating_sub(tokens.cache_write));
    let (cache_read, cache_write) = (
        figure("cache_read_input_tokens", tokens.cache_read),
        figure("cache_creation_input_tokens", tokens.cache_write),
    );
    *tokens = Tokens {
        input: plain.saturating_add(cache_read).saturating_add(cache_write),
        output: figure("output_tokens", tokens.output),
        cache_read,
        cache_write,
    };
}
