//! Chat Completions, as OpenAI and compatible servers speak it.

use muster_shared::{money::Tokens, settings::OutputCap, setup::Model};
use serde_json::{Value, json};

use super::{Exchange, Prompt, Stop, count, schema};

pub fn body(model: &Model, prompt: &Prompt, cap: OutputCap) -> Value {
    let cap = match cap {
        OutputCap::MaxTokens => "max_tokens",
        OutputCap::MaxCompletionTokens => "max_completion_tokens",
    };
    json!({
        "model": model.name.name(),
        "messages": [{"role": "system", "content": prompt.system}, {"role": "user", "content": prompt.user}],
        cap: model.max_output_tokens,
        "response_format": {"type": "json_schema", "json_schema": schema::for_openai(&prompt.schema)},
        "stream": true,
        "stream_options": {"include_usage": true},
    })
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
    match (&mut exchange.stop, message["refusal"].as_str().filter(|refusal| !refusal.is_empty())) {
        (Some(Stop::Refused(why)), more) => *why += more.unwrap_or_default(),
        (stop, Some(why)) => *stop = Some(Stop::Refused(why.into())),
        (stop @ None, None) => {
            *stop = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()).map(|reason| match reason {
                "stop" | "eos" | "end_turn" => Stop::Finished,
                "length" | "model_length" => Stop::CutOff,
                "content_filter" => Stop::Refused("the provider's content filter stopped it".into()),
                other => Stop::Error(format!("the model stopped with `{other}`").into()),
            });
        }
        (Some(_), None) => {}
    }
}
