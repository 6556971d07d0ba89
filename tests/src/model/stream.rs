//! Each API's event stream.

use std::io;

use axum::body::Body;
use bytes::Bytes;
use muster_shared::money::Tokens;
use serde_json::{Value, json};

use super::{Api, End};

pub fn body(api: Api, text: &str, end: End, tokens: Tokens) -> Body {
    let (head, tail) = text.split_at(muster_shared::text::floor_boundary(text, text.len() / 2));
    let (mut events, last) = match api {
        Api::Messages => messages([head, tail], end, tokens),
        Api::Responses => responses([head, tail], end, tokens),
        Api::Chat => chat([head, tail], end, tokens),
    };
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

fn messages(parts: [&str; 2], end: End, tokens: Tokens) -> Events {
    let plain = tokens.input - tokens.cache_read - tokens.cache_write;
    let usage = json!({"input_tokens": plain, "cache_read_input_tokens": tokens.cache_read, "cache_creation_input_tokens": tokens.cache_write, "output_tokens": 1});
    let mut events = vec![
        json!({"type": "message_start", "message": {"role": "assistant", "content": [], "usage": usage}}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": "{\"ok\": false}"}}),
        json!({"type": "ping"}),
        json!({"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": ""}}),
    ];
    events.extend(
        parts.map(
            |text| json!({"type": "content_block_delta", "index": 1, "delta": {"type": "text_delta", "text": text}}),
        ),
    );
    let reason = match end {
        End::CutOff => "max_tokens",
        End::Refused => "refusal",
        _ => "end_turn",
    };
    (
        events,
        vec![
            json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": tokens.output}}),
            json!({"type": "message_stop"}),
        ],
    )
}

fn responses(parts: [&str; 2], end: End, tokens: Tokens) -> Events {
    let mut events = vec![json!({"type": "response.created", "response": {"status": "in_progress"}})];
    events.extend(parts.map(|text| json!({"type": "response.output_text.delta", "delta": text})));
    let content = if end == End::Refused {
        json!({"type": "refusal", "refusal": parts.concat()})
    } else {
        json!({"type": "output_text", "text": parts.concat()})
    };
    let response = json!({
        "incomplete_details": (end == End::CutOff).then(|| json!({"reason": "max_output_tokens"})),
        "output": [{"type": "reasoning", "summary": []}, {"type": "message", "role": "assistant", "content": [content]}],
        "usage": {
            "input_tokens": tokens.input,
            "input_tokens_details": {"cached_tokens": tokens.cache_read, "cache_write_tokens": tokens.cache_write},
            "output_tokens": tokens.output,
        },
    });
    (
        events,
        vec![
            json!({"type": if end == End::CutOff { "response.incomplete" } else { "response.completed" }, "response": response}),
        ],
    )
}

fn chat(parts: [&str; 2], end: End, tokens: Tokens) -> Events {
    let field = if end == End::Refused { "refusal" } else { "content" };
    let events = parts
        .map(|text| json!({"choices": [{"index": 0, "delta": {field: text}, "finish_reason": null}], "usage": null}));
    let usage = json!({
        "prompt_tokens": tokens.input,
        "prompt_tokens_details": {"cached_tokens": tokens.cache_read, "cache_write_tokens": tokens.cache_write},
        "completion_tokens": tokens.output,
    });
    let finish = json!({"choices": [{"index": 0, "delta": {}, "finish_reason": if end == End::CutOff { "length" } else { "stop" }}]});
    (events.to_vec(), vec![finish, json!({"choices": [], "usage": usage}), json!("[DONE]")])
}
