//! Each API's event stream.

use std::io;

use axum::body::Body;
use bytes::Bytes;
use muster_types::money::Tokens;
use serde_json::{Value, json};

use super::{Api, End, history::SEAL};

pub struct Said {
    pub api: Api,
    pub text: String,
    pub tools: Vec<(String, String)>,
    pub end: End,
    pub tokens: Tokens,
    pub is_flex: bool,
}

/// The answer with no stream, as a batch's results have it.
pub fn whole(&Said { api, ref text, end, tokens, .. }: &Said) -> Value {
    match api {
        Api::Messages => json!({
        "id": call_id(), "type": "message", "role": "assistant", "model": "m",
        "content": [{"type": "text", "text": text}],
        "stop_reason": if end == End::CutOff { "max_tokens" } else { "end_turn" },
        "usage": {"input_tokens": tokens.input, "output_tokens": tokens.output},
        }),
        Api::Responses => {
            let mut response = responses(halves(text), &[], end, tokens).1[0]["response"].take();
            response["status"] = if end == End::CutOff { "incomplete" } else { "completed" }.into();
            response
        }
        Api::Chat => {
            let message = json!({"role": "assistant", "content": text});
            let reason = if end == End::CutOff { "length" } else { "stop" };
            json!({
            "object": "chat.completion",
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {"prompt_tokens": tokens.input, "completion_tokens": tokens.output},
            })
        }
    }
}

pub fn body(&Said { api, ref text, ref tools, end, tokens, is_flex }: &Said) -> Body {
    let (mut events, mut last) = match api {
        Api::Messages => messages(halves(text), tools, end, tokens),
        Api::Responses => responses(halves(text), tools, end, tokens),
        Api::Chat => chat(halves(text), tools, end, tokens),
    };
    if is_flex {
        let holder = if api == Api::Responses { &mut last[0]["response"] } else { &mut last[0] };
        holder["service_tier"] = "flex".into();
    }
    match end {
        End::Dropped => {}
        End::Errored => {
            events.push(json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}))
        }
        _ => events.extend(last),
    }
    let frame = |event: &Value| match (event["type"].as_str(), event.as_str()) {
        (Some(kind), _) => format!("event: {kind}\ndata: {event}\n\n"),
        (_, Some(word)) => format!("data: {word}\n\n"),
        _ => format!(": a comment\r\ndata: {event}\r\n\r\n"),
    };
    let stream = Bytes::from(events.iter().map(frame).collect::<String>());
    // Small chunks split events and characters, as a network does.
    let size = (stream.len() / 100).max(7);
    let chunks: Vec<io::Result<Bytes>> = stream.chunks(size).map(|chunk| Ok(stream.slice_ref(chunk))).collect();
    let broken = (end == End::Dropped).then(|| Err(io::ErrorKind::ConnectionReset.into()));
    Body::from_stream(futures::StreamExt::then(
        futures::stream::iter(chunks.into_iter().chain(broken)),
        |chunk| async {
            if chunk.is_err() {
                // Lets the server send what came before.
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
            chunk
        },
    ))
}

/// The events up to the end of the text, and those that close the stream.
type Events = (Vec<Value>, Vec<Value>);

/// Each call's name and arguments.
type Tools = [(String, String)];

fn halves(text: &str) -> [&str; 2] {
    text.split_at(muster_types::text::floor_boundary(text, text.len() / 2)).into()
}

fn call_id() -> String {
    format!("call_{}", muster_types::ids::random_token())
}

fn messages(parts: [&str; 2], tools: &Tools, end: End, tokens: Tokens) -> Events {
    let plain = tokens.input - tokens.cache_read - tokens.cache_write;
    let usage = json!({"input_tokens": plain, "cache_read_input_tokens": tokens.cache_read, "cache_creation_input_tokens": tokens.cache_write, "output_tokens": 1});
    let mut events = vec![
        json!({"type": "message_start", "message": {"id": call_id(), "role": "assistant", "content": [], "usage": usage}}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": "{\"ok\": false}"}}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "signature_delta", "signature": SEAL}}),
        json!({"type": "ping"}),
        json!({"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": ""}}),
    ];
    events.extend(
        parts.map(
            |text| json!({"type": "content_block_delta", "index": 1, "delta": {"type": "text_delta", "text": text}}),
        ),
    );
    for ((name, arguments), index) in tools.iter().zip(2..) {
        let block = json!({"type": "tool_use", "id": call_id(), "name": name, "input": {}});
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        let delta = |part| json!({"type": "input_json_delta", "partial_json": part});
        events.extend(
            halves(arguments).map(|part| json!({"type": "content_block_delta", "index": index, "delta": delta(part)})),
        );
    }
    events.extend((0..tools.len() + 2).map(|index| json!({"type": "content_block_stop", "index": index})));
    let reason = match end {
        End::CutOff => "max_tokens",
        End::Refused => "refusal",
        _ if tools.is_empty() => "end_turn",
        _ => "tool_use",
    };
    (
        events,
        vec![
            json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": tokens.output}}),
            json!({"type": "message_stop"}),
        ],
    )
}

fn responses(parts: [&str; 2], tools: &Tools, end: End, tokens: Tokens) -> Events {
    let mut events = vec![json!({"type": "response.created", "response": {"status": "in_progress"}})];
    let content = if end == End::Refused {
        json!({"type": "refusal", "refusal": parts.concat()})
    } else {
        json!({"type": "output_text", "text": parts.concat()})
    };
    let call = |(name, arguments): &(String, String)| json!({"type": "function_call", "call_id": call_id(), "name": name, "arguments": arguments});
    let mut output = vec![json!({"type": "reasoning", "summary": [], "encrypted_content": SEAL})];
    output.extend(
        (tools.is_empty() || parts != ["", ""])
            .then(|| json!({"type": "message", "role": "assistant", "content": [content]})),
    );
    output.extend(tools.iter().map(call));
    for (index, item) in output.iter_mut().enumerate() {
        let id = format!("item_{index}");
        item["id"] = json!(id);
        events.push(json!({"type": "response.output_item.added", "output_index": index, "item": item}));
        if item["type"] == "message" {
            events.extend(parts.map(|text| json!({"type": "response.output_text.delta", "item_id": id, "output_index": index, "delta": text})));
        }
        item["status"] = json!("completed");
        events.push(json!({"type": "response.output_item.done", "output_index": index, "item": item}));
    }
    let response = json!({
        "id": "response",
        "incomplete_details": (end == End::CutOff).then(|| json!({"reason": "max_output_tokens"})),
        "output": output,
        "usage": {
            "input_tokens": tokens.input,
            "input_tokens_details": {"cached_tokens": tokens.cache_read, "cache_write_tokens": tokens.cache_write},
            "output_tokens": tokens.output,
            "total_tokens": tokens.total(),
        },
    });
    (
        events,
        vec![
            json!({"type": if end == End::CutOff { "response.incomplete" } else { "response.completed" }, "response": response}),
        ],
    )
}

fn chat(parts: [&str; 2], tools: &Tools, end: End, tokens: Tokens) -> Events {
    let field = if end == End::Refused { "refusal" } else { "content" };
    let mut deltas = parts.map(|text| json!({field: text})).to_vec();
    for ((name, arguments), index) in tools.iter().zip(0..) {
        let [head, tail] = halves(arguments);
        let first =
            json!({"index": index, "id": call_id(), "type": "function", "function": {"name": name, "arguments": head}});
        deltas.extend(
            [first, json!({"index": index, "function": {"arguments": tail}})].map(|call| json!({"tool_calls": [call]})),
        );
    }
    let events = deltas
        .iter()
        .map(|delta| json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}], "usage": null}));
    let reason = if tools.is_empty() { "stop" } else { "tool_calls" };
    let usage = json!({
        "prompt_tokens": tokens.input,
        "prompt_tokens_details": {"cached_tokens": tokens.cache_read, "cache_write_tokens": tokens.cache_write},
        "completion_tokens": tokens.output,
    });
    let finish = json!({"choices": [{"index": 0, "delta": {}, "finish_reason": if end == End::CutOff { "length" } else { reason }}]});
    (events.collect(), vec![finish, json!({"choices": [], "usage": usage}), json!("[DONE]")])
}
