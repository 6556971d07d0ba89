//! The two ways in which a job can split itself: `each` and `plan`. Doc comments here are in `muster schema`.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Batch, Entrant, Strategy, Tools, is_default,
    lenient::{List, list},
};
use crate::{
    ids::{ModelName, Pool},
    money::Budget,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "keys such as `instruction`, `run` or `rows`")]
pub struct Each {
    /// What a model does with each file or row. Default: the task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instruction: Option<String>,
    /// A shell command to run in place of a model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    /// A .csv, .tsv or .jsonl file. Each row is an input, and fills in {column}.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<String>,
    /// Inputs per subtask, or `auto` to group them by size. Default: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<Batch>,
    /// Give one answer for a file that is too big for the model, in place of one for each of its parts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub combine: bool,
    /// Files that every subtask also sees, such as a style guide.
    #[serde(default, deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "List")]
    pub reads: Vec<String>,
    /// With `repo`: what every subtask may write beyond its own files, such as their new names.
    #[serde(default, deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "List")]
    pub writes: Vec<String>,
    /// A JSON Schema for each input's output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<Value>,
    /// Ask this many times for each input, and take the majority.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub samples: Option<u32>,
    /// A command, or a name from `checks`, that must pass on each output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// The most that each subtask may spend.
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget: Budget,
}

/// A plan as a person or the planner writes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a plan: `subtasks`, and optionally `conventions`")]
pub struct PlanSpec {
    /// What every model subtask is told of the whole job. In a planner's plan, it is the task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub background: Option<String>,
    /// Decisions that every subtask follows.
    #[serde(default, deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "List")]
    pub conventions: Vec<String>,
    pub subtasks: Vec<SubtaskSpec>,
    /// Input files that no subtask is given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_alone: Vec<LeftAloneSpec>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "`files`, and the `reason` that they are left alone")]
pub struct LeftAloneSpec {
    #[serde(deserialize_with = "list")]
    #[schemars(with = "List")]
    pub files: Vec<String>,
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a subtask: `id`, and `instruction` or `run`")]
pub struct SubtaskSpec {
    pub id: String,
    /// What a model does. It sees the conventions, these files and its dependencies' results.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instruction: Option<String>,
    /// A shell command. Its dependencies' results come as JSON on standard input, and its standard output is the result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    /// The files that this subtask answers for. With `repo`, those that it may write; without any, it may write all.
    #[serde(default, deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "List")]
    pub files: Vec<String>,
    /// Makes this a rule: a subtask for each of `files`, with the id ID/FILE. What depends on ID waits for them all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub for_each_file: bool,
    /// Files that it only consults.
    #[serde(default, deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "List")]
    pub reads: Vec<String>,
    #[serde(default, deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "List")]
    pub depends_on: Vec<String>,
    /// Decisions that it follows beyond the plan's.
    #[serde(default, deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "List")]
    pub conventions: Vec<String>,
    /// Tells the model what finished means.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub done_when: Option<String>,
    /// A name from `checks`, or a command of more than one word, that must pass on the output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// A JSON Schema for the output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<Value>,
    /// Default: the job's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Tools>,
    /// In place of the job's worker model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelName>,
    /// In place of the job's `agent` or `agents`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<Entrant>,
    /// In place of the job's `agent` or `agents`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<Entrant>,
    /// Default: the job's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strategy: Option<Strategy>,
    /// Ask this many times, and take the majority.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub samples: Option<u32>,
    /// Whether the judge model must pass its result, against `done_when`. Default: the job's `critic`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub critic: Option<bool>,
    /// Whether the run fails without this subtask, whatever `tolerate` allows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub required: bool,
    /// The time for one attempt. Default: the job's.
    #[serde(default, with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget: Budget,
    /// Default: the job's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_iterations: Option<u32>,
    /// The fleet's pool of workers that does it. Default: the job's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<Pool>,
    /// The planner's mark for a part that another planner is to split.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub split: bool,
}
