//! An outside agent's request, made one whose worst case is known: the job's model, a capped output, and nothing that
//! the provider would add to it or charge for on top.

use muster_shared::{
    settings::{Api, OutputCap},
    setup::Model,
};
use reqwest::header::HeaderMap;
use serde_json::{Map, Value, json};

use super::{Provider, Request};

/// These make the provider read more than the request holds.
const REFUSED: [&str; 4] = ["previous_response_id", "conversation", "prompt", "container"];
/// These multiply or add to the price of a call.
const DROPPED: [&str; 7] =
    ["n", "service_tier", "speed", "background", "web_search_options", "mcp_servers", "prediction"];
/// The kinds of tool that the agent runs itself.
const OWN_TOOLS: [&str; 4] = ["function", "custom", "namespace", "local_shell"];
const CAPS: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
/// Anthropic refuses less.
const LEAST_THINKING: u64 = 1024;

impl Provider {
    /// The error is for the agent.
    pub fn relayed(&self, model: &Model, api: Api, sent: &HeaderMap, body: &[u8]) -> Result<Request, String> {
        let body = bounded(body, api, self.output_cap, model.name.name(), model.max_output_tokens)?;
        let headers = sent.iter().filter(|(name, _)| ["anthropic-version", "anthropic-beta"].contains(&name.as_str()));
        let headers = headers.map(|(name, value)| (name.clone(), value.clone())).collect();
        Ok(Request { api, body: body.to_string().into(), headers })
    }
}

fn bounded(body: &[u8], api: Api, cap: OutputCap, model: &str, most: u64) -> Result<Value, String> {
    let mut body: Map<String, Value> = serde_json::from_slice(body).map_err(|_| "the request is not a JSON object")?;
    if let Some(key) = REFUSED.iter().find(|key| body.get(**key).is_some_and(|value| !value.is_null())) {
        return Err(format!("muster cannot bound the cost of a request with `{key}`"));
    }
    let most = CAPS.iter().filter_map(|key| body.get(*key)?.as_u64()).fold(most, u64::min);
    body.retain(|key, _| !DROPPED.contains(&key.as_str()) && !CAPS.contains(&key.as_str()));
    if let Some(Value::Array(tools)) = body.get_mut("tools") {
        tools.retain(|tool| tool["type"].as_str().is_none_or(|kind| OWN_TOOLS.contains(&kind)));
    }
    if body.get("thinking").and_then(|it| it["budget_tokens"].as_u64()).is_some_and(|budget| budget >= most) {
        if most / 2 < LEAST_THINKING {
            body.remove("thinking");
        } else {
            body["thinking"]["budget_tokens"] = (most / 2).into();
        }
    }
    let key = match (api, cap) {
        (Api::Responses, _) => "max_output_tokens",
        (Api::Chat, OutputCap::MaxCompletionTokens) => "max_completion_tokens",
        _ => "max_tokens",
    };
    body.extend([("model".into(), model.into()), (key.into(), most.into())]);
    if api == Api::Chat && body.get("stream") == Some(&Value::Bool(true)) {
        body.insert("stream_options".into(), json!({"include_usage": true}));
    }
    Ok(body.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_cannot_choose_what_a_call_may_cost() {
        let bound = |body: Value, api| bounded(body.to_string().as_bytes(), api, OutputCap::MaxTokens, "ours", 4000);
        let tools = json!([{"name": "edit"}, {"type": "web_search_20250305"}]);
        let greedy =
            json!({"model": "dear", "max_tokens": 64000, "n": 8, "tools": tools, "thinking": {"budget_tokens": 31999}});
        let expected = json!({"model": "ours", "max_tokens": 4000, "tools": [{"name": "edit"}], "thinking": {"budget_tokens": 2000}});
        assert_eq!(bound(greedy, Api::Messages), Ok(expected));
        assert_eq!(bound(json!({"max_output_tokens": 5}), Api::Responses).unwrap()["max_output_tokens"], 5);
        assert!(bound(json!({"previous_response_id": "r"}), Api::Responses).is_err());
    }
}
