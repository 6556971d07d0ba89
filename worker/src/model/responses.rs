//! OpenAI Responses.

use muster_shared::{money::Tokens, setup::Model};
use serde_json::{Value, json};

use super::{Exchange, Prompt, Stop, count, schema};

pub fn body(model: &Model, prompt: &Prompt) -> Value {
    let mut format = schema::for_openai(&prompt.schema);
    format["type"] = "json_schema".into();
    json!({
        "model": model.name.name(),
        "instructions": prompt.system,
        "input": [{"role": "user", "content": prompt.user}],
        "max_output_tokens": model.max_output_tokens,
        "text": {"format": format},
        "store": false,
        "stream": true,
    })
}

pub fn read(event: &Value, exchange: &mut Exchange) {
    match event["type"].as_str().unwrap_or_default() {
        "response.output_text.delta" => exchange.text += event["delta"].as_str().unwrap_or_default(),
        "response.refusal.done" => {
            exchange.stop = Some(Stop::Refused(event["refusal"].as_str().unwrap_or_default().into()))
        }
        "response.completed" | "response.incomplete" | "response.failed" => {
            finish(&event["response"], event["type"] == "response.completed", exchange)
        }
        "error" => exchange.stop = Some(Stop::Error(event.clone())),
        _ => {}
    }
}

fn finish(response: &Value, completed: bool, exchange: &mut Exchange) {
    exchange.closed = true;
    let usage = &response["usage"];
    if usage["input_tokens"].is_u64() {
        let cache = &usage["input_tokens_details"];
        let (input, output) = (count(&usage["input_tokens"]), count(&usage["output_tokens"]));
        exchange.tokens = Some(Tokens {
            input,
            output,
            cache_read: count(&cache["cached_tokens"]),
            cache_write: count(&cache["cache_write_tokens"]),
        });
    }
    // A model may comment before it answers, so the last message is the answer.
    let message = response["output"].as_array().into_iter().flatten().rfind(|item| item["type"] == "message");
    let parts = message.and_then(|message| message["content"].as_array());
    if let Some(parts) = parts {
        exchange.text = parts.iter().filter_map(|part| part["text"].as_str()).collect();
    }
    let refusal = parts.into_iter().flatten().find_map(|part| part["refusal"].as_str());
    exchange.stop.get_or_insert(match (refusal, response["incomplete_details"]["reason"].as_str()) {
        (Some(why), _) => Stop::Refused(why.into()),
        (_, Some("content_filter")) => Stop::Refused("the provider's content filter stopped it".into()),
        (_, Some("max_output_tokens")) => Stop::CutOff,
        (_, Some(other)) => Stop::Error(format!("the model stopped with `{other}`").into()),
        (None, None) if completed => Stop::Finished,
        (None, None) => Stop::Error(response["error"].clone()),
    });
}
