//! The job keys for tools, subagents, replanning and supervision.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Job,
    lenient::{List, list},
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Replan {
    /// How often the planner looks again. Default: 3.
    pub max_rounds: u32,
}

impl Default for Replan {
    fn default() -> Self {
        Self { max_rounds: 3 }
    }
}

/// A list that may be given as empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Tools(
    #[serde(deserialize_with = "list")]
    #[schemars(with = "List")]
    pub Vec<String>,
);

impl Job {
    /// Every tool that the job names.
    pub fn all_tools(&self) -> Vec<String> {
        let own = self.subtasks().flat_map(|subtask| &subtask.tools).flat_map(|tools| &tools.0);
        self.tools.iter().chain(own).cloned().collect()
    }
}
