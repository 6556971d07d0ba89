//! The model servers that workers may call. Doc comments here are in `muster schema settings`.

use std::collections::BTreeMap;

use http::header::{HeaderName, HeaderValue};
use muster_types::{fault::Faults, model::Delivery};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_http_url;

/// HTTP itself sets these.
const RESERVED_HEADERS: [&str; 3] = ["content-length", "content-type", "transfer-encoding"];

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a provider: `api` and `base_url`")]
pub struct ProviderSettings {
    /// The protocol. Default: `chat`, for a provider of your own.
    pub api: Option<Api>,
    /// The address, such as `http://127.0.0.1:8080/v1`.
    pub base_url: Option<String>,
    /// The environment variable that holds the key. Without it, a provider of your own is sent no key.
    pub api_key_env: Option<String>,
    /// What a chat server calls the output cap. Default: `max_tokens`; `openai` is sent both names until it refuses
    /// one.
    pub output_cap: Option<OutputCap>,
    /// Sent with every request. Write a secret as `{env: VARIABLE}`, which also keeps it out of logs.
    #[serde(default)]
    pub headers: BTreeMap<String, HeaderSetting>,
    /// The most that the server is asked to enforce. A model that refuses it is asked for less. Default: `schema`.
    #[serde(default)]
    pub structured_output: StructuredOutput,
    /// What it offers at half price, as the vendor of its `api` does: `batch`, `flex` or both. Default: both for `openai`,
    /// `batch` for `anthropic`, and neither for a provider of your own.
    pub delivery: Option<Vec<Delivery>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    /// Anthropic Messages.
    Messages,
    /// OpenAI Responses.
    Responses,
    /// Chat Completions, which most compatible servers speak.
    Chat,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutputCap {
    MaxTokens,
    MaxCompletionTokens,
}

/// How a server is asked for JSON. muster checks every answer itself in any case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StructuredOutput {
    /// Only the prompt asks for it.
    None,
    /// The server is asked for any JSON object.
    Json,
    /// The server is sent the answer's JSON Schema.
    #[default]
    Schema,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "a header's value: text in quotes, or {env: VARIABLE}")]
pub enum HeaderSetting {
    Text(String),
    Number(u64),
    Switch(bool),
    /// The environment variable that holds a secret value.
    Variable {
        env: String,
    },
}

impl ProviderSettings {
    /// The key that should name a variable, and seems to hold the secret itself.
    pub(super) fn misplaced_secret(&self) -> Option<String> {
        let is_name = |variable: &String| variable.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !self.api_key_env.iter().all(is_name) {
            return Some("api_key_env".into());
        }
        self.headers.iter().find_map(|(header, value)| match value {
            HeaderSetting::Variable { env } if !is_name(env) => Some(format!("headers.{header}.env")),
            _ => None,
        })
    }

    pub(super) fn check(&self, faults: &mut Faults, name: &str) {
        match &self.base_url {
            None if !["anthropic", "openai"].contains(&name) => {
                faults.add(format!("providers.{name}"), "has no `base_url`; add one, such as http://127.0.0.1:8080/v1");
            }
            Some(url) if !is_http_url(url) => {
                faults.add(format!("providers.{name}.base_url"), "is not a URL; start it with http:// or https://");
            }
            _ => {}
        }
        for (header, value) in &self.headers {
            let key = format!("providers.{name}.headers.{header}");
            if HeaderName::try_from(header).is_err() {
                faults.add(key, "is not a header's name; use letters, digits and `-`");
            } else if RESERVED_HEADERS.contains(&header.to_lowercase().as_str()) {
                faults.add(key, "is a header that muster sets itself; remove it");
            } else if matches!(value, HeaderSetting::Text(text) if text.contains("${")) {
                faults.add(key, "would be sent as it is; to send a variable's value, write {env: VARIABLE}");
            } else if matches!(value, HeaderSetting::Text(text) if HeaderValue::try_from(text).is_err()) {
                faults.add(key, "holds a line break or a control character; remove that");
            }
        }
    }
}
