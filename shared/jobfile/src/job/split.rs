//! The two ways in which a job can split itself: `each` and `plan`. Doc comments here are in `muster schema`.

use std::time::Duration;

use indexmap::IndexMap;
use muster_types::{
    agents::{AgentSpec, Strategy},
    ids::{ModelName, Pool},
    money::Budget,
    strict,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Batch, Tools, is_default,
    lenient::{List, list, optional_text},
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
    /// A table whose rows are the inputs, in place of `files`: .csv, .tsv, .xlsx, .parquet, .jsonl, or a .json array.
    /// Each row fills in `{column}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<String>,
    /// The sheet of an .xlsx table, by name. Default: the first.
    #[serde(default, deserialize_with = "optional_text", skip_serializing_if = "Option::is_none")]
    pub sheet: Option<String>,
    /// For a field of the output, the column with its right answer. No model sees it, and the report gives the accuracy.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub gold: IndexMap<String, String>,
    /// Inputs per subtask. `auto` groups small ones by size: up to 20, and 5 for an 8K context. Default: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<Batch>,
    /// With `repo`: `imports` does a Python, JavaScript or TypeScript file after those that it imports. Default: none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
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
    /// A name from `checks`, or a command of more than one word, that must pass on each output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// The most that each subtask may spend.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(deserialize_with = "strict::keys")]
    pub budget: Budget,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// A file starts from the patches of those that it imports. Files that import each other are one subtask.
    Imports,
}

/// A plan as a person or the planner writes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a plan: `subtasks`, and optionally `conventions`")]
#[schemars(rename = "PlanSpec")]
pub struct PlanDraft {
    /// What every model subtask is told of the whole job. In a planner's plan, it is the task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub background: Option<String>,
    /// Decisions that every subtask follows.
    #[serde(default, deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "List")]
    pub conventions: Vec<String>,
    /// The work to do.
    pub subtasks: Vec<SubtaskDraft>,
    /// Input files that no subtask is given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_alone: Vec<LeftAloneDraft>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "`files`, and the `reason` that they are left alone")]
#[schemars(rename = "LeftAloneSpec")]
pub struct LeftAloneDraft {
    /// Names, folders or globs.
    #[serde(deserialize_with = "list")]
    #[schemars(with = "List")]
    pub files: Vec<String>,
    /// Why the task does not apply to them. The report and the synthesis are told.
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a subtask: `id`, and `instruction` or `run`")]
#[schemars(rename = "SubtaskSpec")]
pub struct SubtaskDraft {
    /// Its name, which must be unique in the plan.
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
    /// Ids of other subtasks. It starts as soon as these have passed their checks.
    #[serde(default, deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "List")]
    pub depends_on: Vec<String>,
    /// Decisions that it follows beyond the plan's.
    #[serde(default, deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "List")]
    pub conventions: Vec<String>,
    /// Tells the model and its critic what finished means.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub done_when: Option<String>,
    /// A name from `checks`, or a command of more than one word, that must pass on the output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// A JSON Schema for the output. An unknown keyword is an error unless it starts with `x-`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<Value>,
    /// The tools that it may use. Default: the job's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Tools>,
    /// In place of the job's worker model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelName>,
    /// In place of the job's `agent` or `agents`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentSpec>,
    /// In place of the job's `agent` or `agents`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<AgentSpec>,
    /// How its `agents` share the work. Default: the job's.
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
    /// The most that it may spend.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(deserialize_with = "strict::keys")]
    pub budget: Budget,
    /// Rounds of work and check for its agent. Default: the job's.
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
