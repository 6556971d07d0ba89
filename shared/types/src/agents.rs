//! Who edits in a code job: one agent, or a team under a strategy.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ids::{ModelName, Pool};

/// What a job calls muster's own agent.
pub const BUILT_IN: &str = "builtin";

/// AGENT, AGENT:PROVIDER/MODEL, or PROVIDER/MODEL for the built-in agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
#[schemars(rename = "Entrant")]
pub struct AgentSpec {
    /// `None` for the built-in agent.
    pub agent: Option<String>,
    /// In place of the worker model.
    pub model: Option<ModelName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    /// All work at once, and the first to pass wins.
    Race,
    /// All work to the end, and the success with the fewest iterations wins.
    Consensus,
    /// Each goes on from the one before, and the last reviews.
    Pipeline,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Team {
    pub strategy: Strategy,
    #[serde(rename = "entrants")]
    pub members: Vec<AgentSpec>,
}

impl FromStr for AgentSpec {
    type Err = InvalidAgent;

    fn from_str(text: &str) -> Result<Self, InvalidAgent> {
        let (agent, model) = match text.trim().split_once(':').filter(|(agent, _)| !agent.contains('/')) {
            Some((agent, model)) => (agent, Some(model.trim())),
            None if text.contains('/') => (BUILT_IN, Some(text.trim())),
            None => (text.trim(), None),
        };
        let odd = || InvalidAgent(text.into());
        agent.parse::<Pool>().map_err(|_| odd())?;
        let model = model.map(str::parse).transpose().map_err(|_| odd())?;
        Ok(Self { agent: (agent != BUILT_IN).then(|| agent.into()), model })
    }
}

impl TryFrom<String> for AgentSpec {
    type Error = InvalidAgent;

    fn try_from(text: String) -> Result<Self, InvalidAgent> {
        text.parse()
    }
}

impl fmt::Display for AgentSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.agent.as_deref().unwrap_or(BUILT_IN))?;
        self.model.iter().try_for_each(|model| write!(f, ":{model}"))
    }
}

impl From<AgentSpec> for String {
    fn from(entrant: AgentSpec) -> Self {
        entrant.to_string()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an agent; write one like codex, codex:openai/gpt-6.1-sol or builtin")]
pub struct InvalidAgent(String);
