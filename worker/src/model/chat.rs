//! Chat Completions, as OpenAI and compatible servers speak it.

use std::collections::btree_map::Entry;

use muster_shared::{ids::random_token, money::Tokens, settings::OutputCap, setup::Model};
use serde_json::{Value, json};

use super::{Exchange, Prompt, Said, Stop, ToolCall, ToolResult, count, prompt::append, schema};

pub fn body(model: &Model, prompt: &Prompt, cap: OutputCap) -> Value {
    let cap = match cap {
        OutputCap::MaxTokens => "max_tokens",
        OutputCap::MaxCompletionTokens => "max_completion_tokens",
    };
    let result = |result: &ToolResult| json!({"role": "tool", "tool_call_id": result.id, "content": result.text});
    let mut messages = vec![json!({"role": "system", "content": prompt.system})];
    messages.extend(prompt.messages(|results| results.iter().map(result).collect()));
    let mut body = schema::owning([
        ("model", model.name.name().into()),
        ("messages", messages.into()),
        (cap, model.max_output_tokens.into()),
        ("stream", true.into()),
        ("stream_options", json!({"include_usage": true})),
    ]);
    if let Some(schema) = &prompt.schema {
        body["response_format"] =
            schema::owning([("type", "json_schema".into()), ("json_schema", schema::for_openai(schema))]);
    }
    if !prompt.tools.is_empty() {
        body["tools"] = prompt.tools.iter().map(|tool| json!({"type": "function", "function": tool})).collect();
    }
    body
}

pub fn said(Exchange { text, items, reasoning, .. }: Exchange) -> Said {
    let (mut message, mut calls, mut native) = (json!({"role": "assistant", "content": text}), vec![], vec![]);
    for mut item in items.into_values() {
        if item["id"].as_str().is_none_or(str::is_empty) {
            item["id"] = random_token()[..9].into();
        }
        let call = ToolCall::new(&item["id"], &item["function"]["name"], &item["function"]["arguments"]);
        // Servers parse the history's arguments, and refuse the whole request for any that are not JSON.
        let is_json = serde_json::from_str::<Value>(&call.arguments).is_ok_and(|arguments| arguments.is_object());
        item["function"]["arguments"] = if is_json { &call.arguments } else { "{}" }.into();
        item["type"] = "function".into();
        item.as_object_mut().map(|fields| fields.remove("index"));
        calls.push(call);
        native.push(item);
    }
    if !native.is_empty() {
        message["tool_calls"] = native.into();
        if !reasoning.is_empty() {
            message["reasoning_content"] = reasoning.into();
        }
    }
    Said { text, calls, native: vec![message] }
}

/// Reads a chunk, or the whole answer of a server that does not stream.
pub fn read(event: &Value, exchange: &mut Exchange) {
    if !event["error"].is_null() {
        exchange.stop = Some(Stop::Error(event.clone()));
        return;
    }
    let usage = &event["usage"];
    if usage["prompt_tokens"].is_u64() {
        let cache = &usage["prompt_tokens_details"];
        let (input, output) = (count(&usage["prompt_tokens"]), count(&usage["completion_tokens"]));
        exchange.tokens = Some(Tokens {
            input,
            output,
            cache_read: count(&cache["cached_tokens"]),
            cache_write: count(&cache["cache_write_tokens"]),
        });
    }
    let choice = &event["choices"][0];
    let message = choice.get("delta").unwrap_or(&choice["message"]);
    exchange.text += message["content"].as_str().unwrap_or_default();
    exchange.reasoning += message["reasoning_content"].as_str().unwrap_or_default();
    for piece in message["tool_calls"].as_array().into_iter().flatten().filter(|piece| piece["function"].is_object()) {
        // A server that does not stream gives whole calls, and no index.
        match exchange.items.entry(piece["index"].as_u64().unwrap_or(exchange.items.len() as u64)) {
            Entry::Vacant(call) => drop(call.insert(piece.clone())),
            Entry::Occupied(call) => {
                append(&mut call.into_mut()["function"], "arguments", &piece["function"]["arguments"])
            }
        }
    }
    match (&mut exchange.stop, message["refusal"].as_str().filter(|refusal| !refusal.is_empty())) {
        (Some(Stop::Refused(why)), more) => *why += more.unwrap_or_default(),
        (stop, Some(why)) => *stop = Some(Stop::Refused(why.into())),
        (stop @ None, None) => {
            *stop = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()).map(|reason| match reason {
                "stop" | "eos" | "end_turn" | "tool_calls" => Stop::Finished,
                "length" | "model_length" => Stop::CutOff,
                "content_filter" => Stop::Refused("the provider's content filter stopped it".into()),
                other => Stop::Error(format!("the model stopped with `{other}`").into()),
            });
        }
        (Some(_), None) => {}
    }
}
