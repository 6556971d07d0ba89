//! An outside agent's request, made one whose worst case is known: the job's model, a capped output, and nothing that
//! the provider would add to it or charge for on top.

use muster_jobfile::settings::Api;
use muster_types::model::Model;
use reqwest::header::HeaderMap;
use serde_json::{Map, Value, json};

use crate::{Provider, Request, request::is_gpt_from};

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

/// Why a request's worst case cannot be known.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unbounded {
    #[error("the request is not a JSON object")]
    NotJson,
    #[error("muster cannot bound the cost of a request with `{0}`")]
    Key(&'static str),
}

impl Provider {
    pub fn relayed(
        &self,
        model: &Model,
        api: Api,
        sent: &HeaderMap,
        body: &[u8],
        cap: u64,
    ) -> Result<Request, Unbounded> {
        let (body, cap) = bounded(body, api, cap)?;
        let headers = sent.iter().filter(|(name, _)| ["anthropic-version", "anthropic-beta"].contains(&name.as_str()));
        let headers = headers.map(|(name, value)| (name.clone(), value.clone())).collect();
        Ok(Request { headers, ..self.finish(model, api, body, cap) })
    }

    /// The protocol that an outside agent should speak, if it can. It cannot change in the middle of its work, so
    /// OpenAI's newer models are taken to need Responses wherever `openai` leads, unless the settings say otherwise.
    pub fn api_for_agents(&self, model: &Model) -> Api {
        let needs_responses = self.name == "openai" && !self.has_chosen_api && is_gpt_from(model, (5, 4));
        if needs_responses { Api::Responses } else { self.api_for_tools(model) }
    }
}

/// The body without any cap, and the cap that it is to have.
fn bounded(body: &[u8], api: Api, most: u64) -> Result<(Value, u64), Unbounded> {
    let mut body: Map<String, Value> = serde_json::from_slice(body).map_err(|_| Unbounded::NotJson)?;
    if let Some(key) = REFUSED.iter().find(|key| body.get(**key).is_some_and(|value| !value.is_null())) {
        return Err(Unbounded::Key(key));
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
    if api == Api::Chat && body.get("stream") == Some(&Value::Bool(true)) {
        body.insert("stream_options".into(), json!({"include_usage": true}));
    }
    Ok((body.into(), most))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_cannot_choose_what_a_call_may_cost() {
        let bound = |body: Value, api| bounded(body.to_string().as_bytes(), api, 4000);
        let tools = json!([{"name": "edit"}, {"type": "web_search_20250305"}]);
        let greedy =
            json!({"model": "dear", "max_tokens": 64000, "n": 8, "tools": tools, "thinking": {"budget_tokens": 31999}});
        let expected = json!({"model": "dear", "tools": [{"name": "edit"}], "thinking": {"budget_tokens": 2000}});
        assert_eq!(bound(greedy, Api::Messages), Ok((expected, 4000)));
        assert_eq!(bound(json!({"max_output_tokens": 5}), Api::Responses).unwrap().1, 5);
        assert!(bound(json!({"previous_response_id": "r"}), Api::Responses).is_err());
    }
}
