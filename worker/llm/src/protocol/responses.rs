//! OpenAI Responses.

use muster_jobfile::settings::StructuredOutput;
use muster_types::{blob::sha256, money::Tokens};
use serde_json::{Value, json};

use crate::{
    AssistantTurn, Exchange, TokenLogprob, Tool, ToolCall, ToolResult,
    exchange::{Stop, billed_output, count},
    request::Form,
    schema,
};

pub fn body(form: &mut Form<'_>) -> Value {
    let prompt = form.prompt;
    let result = |it: &ToolResult| json!({"type": "function_call_output", "call_id": it.id, "output": it.text});
    let mut input = prompt.messages(|results| results.iter().map(result).collect());
    let mut body = json!({"store": false, "stream": true});
    match form.with_breakpoints("input_text") {
        // `instructions` cannot carry a breakpoint.
        Some([system, user]) => {
            input[0]["content"] = user;
            input.insert(0, json!({"role": "developer", "content": system}));
            form.cache_only_breakpoints(&mut body);
        }
        None => body["instructions"] = prompt.system.as_str().into(),
    }
    body["input"] = input.into();
    if prompt.shared.is_some() && form.offers("prompt_cache_key") {
        // The key sends the calls that share a prefix to the same cache.
        let start = format!("{}{}", prompt.system, prompt.divided().unwrap_or_default().0);
        body["prompt_cache_key"] = sha256(start.as_bytes())[..32].into();
    }
    if prompt.wants_logprobs && form.offers("logprobs") {
        body["include"] = json!(["message.output_text.logprobs"]);
    }
    match (form.format, &prompt.schema) {
        (StructuredOutput::Schema, Some(schema)) => {
            body["text"]["format"] = schema::for_openai(schema);
            body["text"]["format"]["type"] = "json_schema".into();
        }
        (StructuredOutput::Json, _) => {
            body["text"]["format"] = json!({"type": "json_object"});
            // JSON mode needs that word in the input, and `instructions` are not part of it.
            if let Value::Array(input) = &mut body["input"] {
                input.push(json!({"role": "user", "content": "Answer in JSON."}));
            }
        }
        _ => {}
    }
    if !prompt.tools.is_empty() {
        // Strict mode has no optional parameters.
        let tool = |Tool { name, description, parameters }: &Tool| json!({"type": "function", "name": name, "description": description, "parameters": parameters, "strict": false});
        body["tools"] = prompt.tools.iter().map(tool).collect();
        // Nothing is stored with the provider, so the reasoning has to travel with the conversation.
        if form.offers("encrypted") {
            body["include"] = json!(["reasoning.encrypted_content"]);
        }
    }
    body
}

pub fn assistant_turn(Exchange { text, items, .. }: Exchange) -> AssistantTurn {
    let calls = items.values().filter(|item| item["type"] == "function_call");
    let calls = calls.map(|item| ToolCall::new(&item["call_id"], &item["name"], &item["arguments"])).collect();
    let mut native: Vec<Value> = items.into_values().collect();
    // The API refuses reasoning that nothing follows.
    while native.pop_if(|item| item["type"] == "reasoning").is_some() {}
    AssistantTurn { text, calls, native, ..AssistantTurn::default() }
}

pub fn read(event: &Value, exchange: &mut Exchange) {
    match event["type"].as_str().unwrap_or_default() {
        "response.output_text.delta" => exchange.text += event["delta"].as_str().unwrap_or_default(),
        "response.output_item.done" => {
            let index = event["output_index"].as_u64().unwrap_or(exchange.items.len() as u64);
            exchange.items.insert(index, event["item"].clone());
        }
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
    exchange.is_flex = response["service_tier"] == "flex";
    let usage = &response["usage"];
    if usage["input_tokens"].is_u64() {
        let cache = &usage["input_tokens_details"];
        let input = count(&usage["input_tokens"]);
        exchange.count(Tokens {
            input,
            output: billed_output(usage, input, count(&usage["output_tokens"])),
            cache_read: count(&cache["cached_tokens"]),
            cache_write: count(&cache["cache_write_tokens"]),
        });
    }
    if exchange.items.is_empty() {
        exchange.items.extend((0..).zip(response["output"].as_array().into_iter().flatten().cloned()));
    }
    // A model may comment before it answers, so the last message is the answer.
    let message = response["output"].as_array().into_iter().flatten().rfind(|item| item["type"] == "message");
    let parts = message.and_then(|message| message["content"].as_array());
    if let Some(parts) = parts {
        exchange.text = parts.iter().filter_map(|part| part["text"].as_str()).collect();
        exchange.logprobs = parts.iter().flat_map(|part| TokenLogprob::list(&part["logprobs"])).collect();
    }
    let refusal = parts.into_iter().flatten().find_map(|part| part["refusal"].as_str());
    exchange.stop.get_or_insert(match (refusal, response["incomplete_details"]["reason"].as_str()) {
        (Some(why), _) => Stop::Refused(why.into()),
        (_, Some(reason)) => Stop::named(reason),
        (None, None) if completed => Stop::Finished,
        (None, None) => Stop::Error(response["error"].clone()),
    });
}
