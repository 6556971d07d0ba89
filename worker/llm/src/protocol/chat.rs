//! Chat Completions, as OpenAI and compatible servers speak it.

use std::sync::LazyLock;

use muster_jobfile::settings::StructuredOutput;
use muster_types::{ids::random_token, money::Tokens};
use regex::{Captures, Regex};
use serde_json::{Value, json};

use crate::{
    AssistantTurn, Exchange, TokenLogprob, Tool, ToolCall, ToolResult,
    exchange::{Reasoning, Stop, billed_output, count},
    prompt::append,
    request::Form,
    schema,
};

impl Reasoning {
    fn read(&mut self, message: &Value) {
        for field in ["reasoning_content", "reasoning"] {
            if let Some(piece) = message[field].as_str()
                && let Value::String(text) = self.fields.entry(field).or_insert("".into())
            {
                *text += piece;
            }
        }
        for piece in message["reasoning_details"].as_array().into_iter().flatten() {
            // Text streams in pieces, with its signature in the last. Encrypted blocks come whole.
            let goes_on = |last: &&mut Value| {
                let is_signed = last["signature"].as_str().is_some_and(|signature| !signature.is_empty());
                let is_same = last["type"] == piece["type"] && last["index"] == piece["index"];
                last.is_object() && is_same && !is_signed && piece["data"].is_null()
            };
            match self.details.last_mut().filter(goes_on) {
                Some(last) => {
                    ["text", "summary", "signature"].iter().for_each(|field| append(last, field, &piece[field]));
                    fill_in(last, piece);
                }
                None => self.details.push(piece.clone()),
            }
        }
    }
}

pub fn body(form: &mut Form<'_>) -> Value {
    let prompt = form.prompt;
    let result = |result: &ToolResult| json!({"role": "tool", "tool_call_id": result.id, "content": result.text});
    let mut messages = vec![json!({"role": "system", "content": prompt.system})];
    messages.extend(prompt.messages(|results| results.iter().map(result).collect()));
    // A server that gave reasoning with one turn wants the field in every turn.
    if messages.iter().any(|message| message.get("reasoning_content").is_some()) || form.needs_reasoning_field() {
        for turn in messages.iter_mut().filter(|message| message["role"] == "assistant") {
            fill_in(turn, &json!({"reasoning_content": ""}));
        }
    }
    // Some chat templates have no place for a system prompt.
    if !form.offers("system role") {
        messages.remove(0);
        messages[0]["content"] = format!("{}\n\n{}", prompt.system, prompt.user).into();
    }
    let has_system = messages[0]["role"] == "system";
    let mut body = schema::owning([("messages", messages.into()), ("stream", true.into())]);
    if form.offers("stream_options") {
        body["stream_options"] = json!({"include_usage": true});
    }
    if let Some([system, user]) = form.with_breakpoints("text").filter(|_| has_system) {
        body["messages"][0]["content"] = system;
        body["messages"][1]["content"] = user;
        form.cache_only_breakpoints(&mut body);
    }
    if prompt.wants_logprobs && form.offers("logprobs") {
        body["logprobs"] = true.into();
        // llama.cpp would give twenty for each token.
        body["top_logprobs"] = 1.into();
    }
    match (form.format, &prompt.schema) {
        (StructuredOutput::Schema, Some(schema)) => {
            body["response_format"] =
                schema::owning([("type", "json_schema".into()), ("json_schema", schema::for_openai(schema))]);
        }
        (StructuredOutput::Json, _) => body["response_format"] = json!({"type": "json_object"}),
        _ => {}
    }
    if !prompt.tools.is_empty() {
        body["tools"] = prompt.tools.iter().map(|tool| json!({"type": "function", "function": tool})).collect();
    }
    body
}

pub fn assistant_turn(Exchange { mut text, items, reasoning, .. }: Exchange, tools: &[Tool]) -> AssistantTurn {
    let items = if items.is_empty() { take_written_calls(&mut text, tools) } else { items.into_values().collect() };
    let mut message = json!({"role": "assistant", "content": text});
    let mut calls: Vec<ToolCall> = vec![];
    let mut native = vec![];
    for mut item in items {
        if item["id"].as_str().is_none_or(|id| id.is_empty() || calls.iter().any(|call| call.id == id)) {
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
    }
    if !reasoning.thinking.is_empty() {
        let thinking = json!({"type": "thinking", "thinking": [{"type": "text", "text": reasoning.thinking}]});
        let answer = (!text.is_empty()).then(|| json!({"type": "text", "text": text}));
        message["content"] = [thinking].into_iter().chain(answer).collect();
    }
    if !reasoning.details.is_empty() {
        message["reasoning_details"] = reasoning.details.into();
    }
    fill_in(&mut message, &reasoning.fields.into());
    AssistantTurn { text, calls, native: vec![message], ..AssistantTurn::default() }
}

/// A server reads tool calls out of its model's text, and leaves there any that are not quite in the form it expects.
fn take_written_calls(text: &mut String, tools: &[Tool]) -> Vec<Value> {
    static TAGGED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?sm)^<(?:tool_call|tools)>\s*(\{.*?\})\s*</(?:tool_call|tools)>").expect("the pattern is valid")
    });
    let mut calls = vec![];
    if tools.is_empty() {
        return calls;
    }
    let rest = TAGGED.replace_all(text, |found: &Captures<'_>| {
        let written: Value = serde_json::from_str(&found[1]).unwrap_or_default();
        let function = written.get("function").unwrap_or(&written);
        if function["arguments"].is_object() && tools.iter().any(|tool| function["name"] == tool.name) {
            calls.push(json!({"function": {"name": function["name"], "arguments": function["arguments"]}}));
            String::new()
        } else {
            found[0].to_owned()
        }
    });
    *text = rest.into_owned();
    calls
}

/// Reads a chunk, or the whole answer of a server that does not stream.
pub fn read(event: &Value, exchange: &mut Exchange) {
    let choice = &event["choices"][0];
    for usage in [&event["usage"], &event["x_groq"]["usage"], &choice["usage"]] {
        exchange.count(tokens(usage));
    }
    exchange.is_ollama |= event["system_fingerprint"] == "fp_ollama";
    exchange.is_flex |= event["service_tier"] == "flex";
    exchange.logprobs.extend(TokenLogprob::list(&choice["logprobs"]["content"]));
    if let Some(failed) = [event, choice].into_iter().find(|part| !part["error"].is_null()) {
        exchange.stop = Some(Stop::Error(failed.clone()));
        return;
    }
    let message = choice.get("delta").filter(|delta| delta.is_object()).unwrap_or(&choice["message"]);
    read_content(&message["content"], exchange);
    exchange.reasoning.read(message);
    for piece in message["tool_calls"].as_array().into_iter().flatten().filter(|piece| piece.is_object()) {
        read_call(piece, exchange);
    }
    match (&mut exchange.stop, message["refusal"].as_str().filter(|refusal| !refusal.is_empty())) {
        (Some(Stop::Refused(why)), more) => *why += more.unwrap_or_default(),
        (stop, Some(why)) => *stop = Some(Stop::Refused(why.into())),
        (stop @ (None | Some(Stop::Finished)), None) => {
            // A gateway calls whatever it does not know an error, and gives the provider's own word beside it.
            let field = if choice["finish_reason"] == "error" { "native_finish_reason" } else { "finish_reason" };
            if let Some(reason) =
                choice[field].as_str().or(choice["finish_reason"].as_str()).filter(|it| !it.is_empty())
            {
                *stop = Some(Stop::named(reason));
            }
        }
        (Some(_), None) => {}
    }
}

fn tokens(usage: &Value) -> Tokens {
    let counts_output = usage["completion_tokens"].is_u64() || usage["total_tokens"].is_u64();
    if !usage["prompt_tokens"].is_u64() || !counts_output {
        return Tokens::default();
    }
    let input = count(&usage["prompt_tokens"]);
    let details = &usage["prompt_tokens_details"];
    Tokens {
        input,
        output: billed_output(usage, input, count(&usage["completion_tokens"])),
        cache_read: count(&details["cached_tokens"]).max(count(&usage["prompt_cache_hit_tokens"])),
        cache_write: count(&details["cache_write_tokens"]),
    }
}

/// Content is text, a part, or a list of parts.
fn read_content(content: &Value, exchange: &mut Exchange) {
    match content {
        Value::Array(parts) => parts.iter().for_each(|part| read_content(part, exchange)),
        part if part["type"] == "thinking" => exchange.reasoning.thinking += &text_of(&part["thinking"]),
        part if part["type"] == "refusal" => exchange.stop = Some(Stop::Refused(text_of(&part["refusal"]))),
        part if part["type"].as_str().is_none_or(|kind| ["text", "output_text"].contains(&kind)) => {
            exchange.text += &text_of(part)
        }
        _ => {}
    }
}

fn text_of(content: &Value) -> String {
    match content {
        Value::Array(parts) => parts.iter().map(text_of).collect(),
        part => part.as_str().or(part["text"].as_str()).unwrap_or_default().into(),
    }
}

/// Adds a piece to its tool call. Servers leave out `index`, or give every call the same one, or repeat the id.
fn read_call(piece: &Value, exchange: &mut Exchange) {
    let id = piece["id"].as_str().filter(|id| !id.is_empty());
    let is_named = piece["function"]["name"].as_str().is_some_and(|name| !name.is_empty());
    let has_arguments = !piece["function"]["arguments"].is_null() && piece["function"]["arguments"] != "";
    let same_index = |call: &&mut Value| piece["index"].is_null() || call["index"] == piece["index"];
    let goes_on = |call: &&mut Value| {
        let is_another = id.zip(call["id"].as_str()).is_some_and(|(id, other)| id != other && !other.is_empty());
        let is_whole = || match &call["function"]["arguments"] {
            Value::String(text) => serde_json::from_str::<Value>(text).is_ok(),
            other => other.is_object(),
        };
        !(is_named && (is_another || has_arguments && is_whole()))
    };
    match exchange.items.values_mut().rev().find(same_index).filter(goes_on) {
        Some(call) => {
            append(&mut call["function"], "arguments", &piece["function"]["arguments"]);
            fill_in(&mut call["function"], &piece["function"]);
            fill_in(call, piece);
        }
        None => {
            let mut call = piece.clone();
            if !call["function"].is_object() {
                call["function"] = json!({});
            }
            exchange.items.insert(exchange.items.len() as u64, call);
        }
    }
}

/// Gives `object` each field of `more` that it lacks or has empty.
fn fill_in(object: &mut Value, more: &Value) {
    for (name, value) in more.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        if object[name].is_null() || object[name] == "" {
            object[name] = value.clone();
        }
    }
}
