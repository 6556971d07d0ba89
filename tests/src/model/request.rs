//! Reading a request, and refusing what the vendors' own servers are documented to refuse.

use std::sync::Arc;

use axum::http::HeaderMap;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{Api, Call, history};
use crate::KEY;

pub fn read(path: &str, headers: &HeaderMap, body: &Value) -> Result<Call, String> {
    let require = |holds: bool, what: &str| if holds { Ok(()) } else { Err(format!("the request must {what}")) };
    require(headers.get("authorization").is_some_and(|key| *key == format!("Bearer {KEY}")), "carry the key")?;
    require(body["stream"] == true, "stream")?;
    let model = body["model"].as_str().unwrap_or_default();
    let is_gpt_6 = model.starts_with("gpt-6");
    if let Some(key) = ["temperature", "top_p", "top_k"].into_iter().find(|key| body.get(key).is_some())
        && (path == "/v1/messages" || is_gpt_6)
    {
        return Err(format!("`{key}` is not supported with this model"));
    } else if is_gpt_6 && path == "/v1/chat/completions" {
        check_chat_with_gpt_6(body)?;
    }
    let has_breakpoints =
        body["prompt_cache_options"].is_object() || body.to_string().contains("prompt_cache_breakpoint");
    require(is_gpt_6 || !has_breakpoints, "have no prompt_cache_breakpoint for this model")?;
    // Responses takes the system prompt as `instructions`, or as a first message.
    let first_user = usize::from(path == "/v1/chat/completions" || body["input"][0]["role"] == "developer");
    let (api, system, user, cap, format) = match path {
        "/v1/messages" => {
            require(headers.contains_key("anthropic-version"), "name a version")?;
            (
                Api::Messages,
                &body["system"],
                &body["messages"][0]["content"],
                &body["max_tokens"],
                &body["output_config"]["format"],
            )
        }
        "/v1/responses" => (
            Api::Responses,
            body.get("instructions").unwrap_or(&body["input"][0]["content"]),
            &body["input"][first_user]["content"],
            &body["max_output_tokens"],
            &body["text"]["format"],
        ),
        "/v1/chat/completions" => {
            require(body["stream_options"]["include_usage"] == true, "ask for usage")?;
            let cap = body.get("max_completion_tokens").unwrap_or(&body["max_tokens"]);
            (
                Api::Chat,
                &body["messages"][0]["content"],
                &body["messages"][1]["content"],
                cap,
                &body["response_format"]["json_schema"],
            )
        }
        other => return Err(format!("there is no {other}")),
    };
    if api == Api::Messages && !format.is_null() || format["strict"] == true {
        check_schema(&format["schema"], api)?;
        let unions = format["schema"].to_string().matches(r#""anyOf":"#).count();
        let is_small = unions <= 16 && format["schema"].to_string().len() < 8000;
        require(api != Api::Messages || is_small, "have a smaller schema: the compiled grammar is too large")?;
    }
    let text = |value: &Value| match value.as_array() {
        Some(blocks) => Ok(blocks.iter().filter_map(|block| block["text"].as_str()).collect::<String>()),
        None => value.as_str().map(str::to_owned).ok_or("the request lacks a model or a prompt"),
    };
    let blocks = [system, user].into_iter().filter_map(Value::as_array).flatten();
    let marked = blocks.take_while(|block| {
        block["cache_control"]["type"] == "ephemeral" || block["prompt_cache_breakpoint"]["mode"] == "explicit"
    });
    let max_output_tokens = cap.as_u64().ok_or("the request must cap its output")?;
    let messages = body.get("input").unwrap_or(&body["messages"]).as_array().ok_or("the request lacks messages")?;
    let name = |tool: &Value| {
        let (tool, schema) = match api {
            Api::Messages => (tool, "input_schema"),
            Api::Responses => (tool, "parameters"),
            Api::Chat => (&tool["function"], "parameters"),
        };
        let is_object = tool[schema]["type"] == "object"
            && ["anyOf", "oneOf", "allOf"].iter().all(|it| tool[schema].get(it).is_none());
        tool["name"].as_str().filter(|_| is_object).map(Into::into).ok_or("a tool is misshapen")
    };
    Ok(Call {
        tools: body["tools"].as_array().into_iter().flatten().map(name).collect::<Result<_, _>>()?,
        attached: user
            .as_array()
            .into_iter()
            .flatten()
            .filter(|block| block.get("text").is_none())
            .map(|block| attachment(api, block))
            .collect::<Result<_, _>>()?,
        heard: history::read(api, &messages[first_user + 1..])?,
        bytes: body.to_string().len(),
        api,
        model: text(&body["model"])?,
        system: text(system)?,
        user: text(user)?,
        marked: marked.map(|block| block["text"].as_str().unwrap()).collect(),
        schema: format["schema"].clone(),
        max_output_tokens,
        body: Arc::new(body.clone()),
        headers: headers.clone(),
        earlier: 0,
        is_batched: false,
    })
}

/// The media type and the bytes of a content part that is not text.
fn attachment(api: Api, part: &Value) -> Result<(String, Vec<u8>), String> {
    fn from_url(url: &Value) -> Option<(&str, &str)> {
        url.as_str()?.strip_prefix("data:")?.split_once(";base64,")
    }
    let source = &part["source"];
    let inline = || source["media_type"].as_str().zip(source["data"].as_str()).filter(|_| source["type"] == "base64");
    let (is_pdf, found) = match (api, part["type"].as_str()) {
        (Api::Messages, Some("document")) => (true, inline()),
        (Api::Messages, Some("image")) => (false, inline()),
        (Api::Responses, Some("input_file")) if part["filename"].is_string() => (true, from_url(&part["file_data"])),
        (Api::Responses, Some("input_image")) => (false, from_url(&part["image_url"])),
        (Api::Chat, Some("file")) if part["file"]["filename"].is_string() => {
            (true, from_url(&part["file"]["file_data"]))
        }
        (Api::Chat, Some("image_url")) => (false, from_url(&part["image_url"]["url"])),
        _ => (false, None),
    };
    let types: &[&str] =
        if is_pdf { &["application/pdf"] } else { &["image/png", "image/jpeg", "image/webp", "image/gif"] };
    let (media_type, data) =
        found.filter(|(media_type, _)| types.contains(media_type)).ok_or("a content part is misshapen")?;
    Ok((media_type.into(), BASE64_STANDARD.decode(data).map_err(|error| error.to_string())?))
}

fn check_chat_with_gpt_6(body: &Value) -> Result<(), String> {
    if body.get("max_tokens").is_some() {
        Err("Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.".into())
    } else if body.get("tools").is_some() {
        Err("Function tools with reasoning_effort are not supported in /v1/chat/completions. Please use /v1/responses instead.".into())
    } else {
        Ok(())
    }
}

pub fn read_any(path: &str, headers: &HeaderMap, body: &Value) -> Result<Call, String> {
    if path == "/v1/chat/completions" && body["model"].as_str().is_some_and(|model| model.starts_with("gpt-6")) {
        check_chat_with_gpt_6(body)?;
    }
    let (api, cap) = match path {
        "/v1/messages" => (Api::Messages, body["max_tokens"].as_u64()),
        "/v1/responses" => (Api::Responses, body["max_output_tokens"].as_u64()),
        _ => (Api::Chat, body["max_completion_tokens"].as_u64()),
    };
    Ok(Call {
        api,
        max_output_tokens: cap
            .filter(|_| headers["authorization"] == format!("Bearer {KEY}"))
            .ok_or("no cap, or no key")?,
        model: body["model"].as_str().unwrap_or_default().into(),
        system: String::new(),
        marked: String::new(),
        user: body.to_string().replace("Instruction: ", "Instruction "),
        schema: Value::Null,
        tools: vec![],
        heard: vec![],
        attached: vec![],
        bytes: body.to_string().len(),
        body: Arc::new(body.clone()),
        headers: headers.clone(),
        earlier: 0,
        is_batched: false,
    })
}

fn check_schema(schema: &Value, api: Api) -> Result<(), String> {
    let anthropic = ["minimum", "maximum", "multipleOf", "minLength", "maxLength", "maxItems"]
        .into_iter()
        .filter(|_| api == Api::Messages);
    if let Some(keyword) =
        ["oneOf", "not", "allOf", "if"].into_iter().chain(anthropic).find(|keyword| schema.get(keyword).is_some())
    {
        return Err(format!("the schema may not use {keyword}"));
    }
    if api == Api::Messages && schema["type"].is_array() && schema.get("enum").is_some() {
        return Err("an enum must match its declared type".into());
    }
    let properties = schema["properties"].as_object();
    if schema["type"] == "object" {
        let all_required = schema["required"].as_array().map(Vec::len) == properties.map(|properties| properties.len());
        if schema["additionalProperties"] != false || api != Api::Messages && !all_required {
            return Err("the schema's objects must be closed".into());
        }
    }
    let inner = properties.into_iter().flat_map(|properties| properties.values()).chain(schema.get("items"));
    inner.chain(schema["anyOf"].as_array().into_iter().flatten()).try_for_each(|inner| check_schema(inner, api))
}
