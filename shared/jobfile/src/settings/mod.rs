//! The settings file. Doc comments here become the descriptions in `muster schema settings`.

pub mod agents;
mod commands;
mod models;
mod providers;
mod users;

use std::{collections::BTreeMap, net::IpAddr, path::Path, time::Duration};

use ipnet::IpNet;
use muster_types::{
    breaker::BreakerSettings,
    fault::Faults,
    ids::{ModelName, Pool},
    limits,
    model::Delivery,
    strict,
    tools::agent_capability,
};
use schemars::JsonSchema;
use serde::Deserialize;

use self::agents::Agent;
pub use self::{
    commands::{CommandSettings, Sandbox},
    models::{ModelSettings, check_models},
    providers::{Api, HeaderSetting, OutputCap, ProviderSettings, StructuredOutput},
    users::User,
};
use crate::document::{Document, Rejected};

/// What an operator grants. The coordinator reads `model`, `models`, `breaker` and `users`, and workers the rest.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "settings: keys such as `providers` and `models`")]
pub struct Settings {
    /// The model for jobs that name none.
    pub model: Option<ModelName>,
    /// Model servers, by the name that comes before the slash. `anthropic` and `openai` exist already.
    pub providers: BTreeMap<String, ProviderSettings>,
    /// Context sizes, prices and limits, by provider/name.
    pub models: BTreeMap<ModelName, ModelSettings>,
    /// What commands, checks and outside agents may see, write and use.
    pub commands: CommandSettings,
    /// When to stop trying a subtask or a model that keeps failing.
    #[serde(deserialize_with = "strict::keys")]
    pub breaker: BreakerSettings,
    /// Limits on the `fetch` tool.
    pub fetch: FetchSettings,
    /// The size of the result cache.
    pub cache: CacheSettings,
    /// MCP servers, which jobs name as mcp:NAME.
    pub mcp: BTreeMap<String, McpSettings>,
    /// Outside coding agents. aider, amp, claude, codex, cursor, gemini and opencode exist already.
    pub agents: BTreeMap<String, Agent>,
    /// Named tokens, each with a role, pools and a daily budget. A change to these needs no restart.
    pub users: Vec<User>,
}

/// The results that jobs with `cache` keep for later runs.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "`max_mib`")]
pub struct CacheSettings {
    /// Past this, the oldest are dropped. Default: 512.
    pub max_mib: u32,
}

impl Default for CacheSettings {
    fn default() -> Self {
        Self { max_mib: 512 }
    }
}

/// The limits on the `fetch` tool.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "keys such as `allow_private` and `timeout`")]
pub struct FetchSettings {
    /// Addresses that are not public and may be fetched all the same, such as 10.1.0.0/16 or 127.0.0.1/32.
    #[schemars(with = "Vec<String>")]
    #[serde(deserialize_with = "networks")]
    pub allow_private: Vec<IpNet>,
    /// The largest page. Default: 5000000.
    pub max_bytes: usize,
    /// The most redirects to follow for one page. Default: 5.
    pub max_redirects: usize,
    /// For one page, redirects included. Default: 30s.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub timeout: Duration,
}

impl Default for FetchSettings {
    fn default() -> Self {
        Self { allow_private: vec![], max_bytes: 5_000_000, max_redirects: 5, timeout: Duration::from_secs(30) }
    }
}

fn networks<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<IpNet>, D::Error> {
    let network = |text: String| {
        let unknown =
            || serde::de::Error::custom(format!("`{text}` is not an address; write one like 10.1.0.0/16 or 127.0.0.1"));
        text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| unknown())
    };
    Vec::deserialize(deserializer)?.into_iter().map(network).collect()
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an MCP server: `command`, or `url`")]
pub struct McpSettings {
    /// A program and its arguments, which speaks on its standard input and output.
    #[serde(default)]
    pub command: Vec<String>,
    /// The environment variables that the program inherits, beyond the usual ones such as PATH and HOME.
    #[serde(default)]
    pub env: Vec<String>,
    /// The address of a server that speaks streamable HTTP.
    pub url: Option<String>,
    /// The environment variable that holds that server's bearer token.
    pub token_env: Option<String>,
    /// For starting it, and for one call. Default: 60s.
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
}

impl Settings {
    /// For each provider that sets `delivery`.
    pub fn deliveries(&self) -> BTreeMap<String, Vec<Delivery>> {
        self.providers.iter().filter_map(|(name, provider)| Some((name.clone(), provider.delivery.clone()?))).collect()
    }

    /// Reads the file, or gives the defaults where there is none.
    pub fn load(path: Option<&Path>) -> Result<Self, Rejected> {
        let Some(path) = path else { return Ok(Self::default()) };
        let document = Document::read(path)?;
        let settings = document.parse::<Option<Self>>()?.unwrap_or_default();
        // No line is shown, since it may hold a key.
        for (name, provider) in &settings.providers {
            if let Some(key) = provider.misplaced_secret() {
                return Err(Rejected(format!(
                    "{}: providers.{name}.{key}: is not a variable's name; put the key in an environment variable, and name that",
                    path.display()
                )));
            }
        }
        if let Some(index) = users::misplaced_token(&settings.users) {
            return Err(Rejected(format!(
                "{}: users[{index}].token_env: is not a variable's name; put the token in an environment variable, and name that",
                path.display()
            )));
        }
        settings.validate().map_err(|faults| document.reject(faults))?;
        Ok(settings)
    }

    /// What a worker with these settings announces, beyond its providers.
    pub fn capabilities(&self) -> Vec<String> {
        let installed = self.all_agents().into_iter().filter(|(_, agent)| agent.program().is_some());
        self.mcp
            .keys()
            .map(|name| format!("mcp:{name}"))
            .chain(installed.map(|(name, _)| agent_capability(&name)))
            .collect()
    }

    fn validate(&self) -> Result<(), Faults> {
        let mut faults = Faults::default();
        for (name, server) in &self.mcp {
            if name.parse::<Pool>().is_err() {
                faults.add(format!("mcp.{name}"), "is not a server's name; use 1 to 64 letters, digits, `-` or `_`");
            } else if server.command.is_empty() == server.url.is_none() {
                faults.add(format!("mcp.{name}"), "needs either a `command` or a `url`; give one");
            } else if !server.url.as_deref().is_none_or(is_http_url) {
                faults.add(format!("mcp.{name}.url"), "is not a URL; start it with http:// or https://");
            }
        }
        if self.fetch.max_bytes as u64 > limits::VALUE_BYTES {
            faults.add("fetch.max_bytes", format!("is out of range; use up to {}", limits::VALUE_BYTES));
        }
        if self.cache.max_mib == 0 {
            faults.add("cache.max_mib", "is out of range; use 1 or more");
        }
        for (name, provider) in &self.providers {
            provider.check(&mut faults, name);
        }
        check_models(&mut faults, &self.models);
        self.check_agents(&mut faults);
        users::check(&mut faults, &self.users);
        self.commands.check(&mut faults);
        let BreakerSettings { failures_in_a_row, same_error, cooldown } = self.breaker;
        for (key, count) in [("failures_in_a_row", failures_in_a_row), ("same_error", same_error)] {
            if count == 0 {
                faults.add(format!("breaker.{key}"), "is out of range; use 1 or more");
            }
        }
        if cooldown.as_secs() > 86_400 {
            faults.add("breaker.cooldown", "is out of range; use a time up to a day, such as 30s");
        }
        faults.into_result()
    }
}

pub fn is_http_url(url: &str) -> bool {
    url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}
