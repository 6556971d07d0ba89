//! Anthropic Messages.

use muster_jobfile::settings::StructuredOutput;
use muster_types::money::Tokens;
use serde_json::{Value, json};

use crate::{
    AssistantTurn, Exchange, Tool, ToolCall, ToolResult,
    exchange::{Stop, count},
    prompt::append,
    request::Form,
    schema,
};

pub const VERSION: &str = "2026-10-21";

pub fn body(form: &mut Form<'_>) -> Value {
    let prompt = form.prompt;
    let result = |it: &ToolResult| json!({"type": "tool_result", "tool_use_id": it.id, "content": it.text, "is_error": it.is_error});
    let results =
        |all: &[ToolResult]| vec![json!({"role": "user", "content": all.iter().map(result).collect::<Value>()})];
    let mut body = json!({
        "system": prompt.system,
        "messages": prompt.messages(results),
        "stream": true,
    });
    let marked = |text: &str| json!({"type": "text", "text": text, "cache_control": {"type": "ephemeral"}});
    if prompt.shared.is_some() && form.offers("cache_control") {
        body["system"] = json!([marked(&prompt.system)]);
        if let Some((start, rest)) = prompt.divided() {
            body["messages"][0]["content"] = json!([marked(start), {"type": "text", "text": rest}]);
        }
    }
    let schema = prompt.schema.as_ref().filter(|_| form.format == StructuredOutput::Schema);
    match schema.and_then(schema::for_anthropic) {
        Some(schema) => body["output_config"] = json!({"format": {"type": "json_schema", "schema": schema}}),
        // This protocol has no JSON mode.
        None => form.format = StructuredOutput::None,
    }
    if !prompt.tools.is_empty() {
        let tool = |it: &Tool| json!({"name": it.name, "description": it.description, "input_schema": it.parameters});
        body["tools"] = prompt.tools.iter().map(tool).collect();
        // Each call of a conversation repeats the one before, and the cache charges far less for that part.
        if form.offers("cache_control") {
            body["cache_control"] = json!({"type": "ephemeral"});
        }
    }
    body
}

pub fn assistant_turn(Exchange { text, items, .. }: Exchange) -> AssistantTurn {
    let mut calls = vec![];
    let mut blocks = vec![];
    for mut block in items.into_values() {
        let streamed = block.as_object_mut().and_then(|fields| fields.remove("partial_json"));
        if block["type"] == "tool_use" {
            let call = ToolCall::new(&block["id"], &block["name"], streamed.as_ref().unwrap_or(&block["input"]));
            block["input"] = call.read().ok().filter(Value::is_object).unwrap_or_else(|| json!({}));
            calls.push(call);
        }
        // The API gives empty text, and refuses to take it back.
        if block["text"].as_str().is_none_or(|text| !text.trim().is_empty()) {
            blocks.push(block);
        }
    }
    let native = (!blocks.is_empty()).then(|| json!({"role": "assistant", "content": blocks}));
    AssistantTurn { text, calls, native: native.into_iter().collect(), ..AssistantTurn::default() }
}

pub fn read(event: &Value, exchange: &mut Exchange) {
    match event["type"].as_str().unwrap_or_default() {
        "message_start" => update(&mut exchange.early_tokens, &event["message"]["usage"]),
        "content_block_start" if event["content_block"].is_object() => {
            exchange.text += event["content_block"]["text"].as_str().unwrap_or_default();
            exchange.items.insert(count(&event["index"]), event["content_block"].clone());
        }
        "content_block_delta" => {
            exchange.text += event["delta"]["text"].as_str().unwrap_or_default();
            let Some(block) = exchange.items.get_mut(&count(&event["index"])) else { return };
            for field in ["text", "thinking", "signature", "partial_json"] {
                append(block, field, &event["delta"][field]);
            }
        }
        "message_delta" => {
            update(&mut exchange.early_tokens, &event["usage"]);
            let Some(reason) = event["delta"]["stop_reason"].as_str() else { return };
            if event["usage"].is_object() {
                exchange.count(exchange.early_tokens);
            }
            exchange.stop = Some(match reason {
                "refusal" => Stop::Refused(
                    event["delta"]["stop_details"]["explanation"].as_str().unwrap_or("it gave no reason").into(),
                ),
                other => Stop::named(other),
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
    let cache_read = figure("cache_read_input_tokens", tokens.cache_read);
    let cache_write = figure("cache_creation_input_tokens", tokens.cache_write);
    *tokens = Tokens {
        input: plain.saturating_add(cache_read).saturating_add(cache_write),
        output: figure("output_tokens", tokens.output),
        cache_read,
        cache_write,
    };
}
