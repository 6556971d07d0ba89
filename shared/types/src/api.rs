//! The bodies of the HTTP API, other than the report.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    code::{Base, BranchReport},
    fault::Faults,
    ids::{AttemptId, RunId, UserName},
    money::Usd,
    users::UserRole,
};

/// All the code that a run has made.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Patches {
    pub base: Base,
    /// The result, once it has passed the job's check.
    pub branch: Option<Branch>,
    /// With `split`: the branches that together give the result. The bundle of its `attempt` holds them too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub branches: Vec<BranchReport>,
    pub patches: Vec<PatchReport>,
    /// What the branch changes. A long one is cut short, and has a line for each file.
    #[serde(default)]
    pub diff: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Branch {
    pub name: String,
    pub commit: String,
    /// The attempt whose bundle holds it. There is none if nothing changed.
    pub attempt: Option<AttemptId>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PatchReport {
    pub attempt: AttemptId,
    pub subtask: String,
    /// The attempt's, as in its log.
    pub status: String,
    pub commit: String,
    pub files: u32,
}

/// A page of a list. `next` is the `offset` of the following page, if there is one.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<usize>,
}

/// Each pair is a low and a high figure, for all that follows planning.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Estimate {
    pub subtasks: usize,
    pub calls: usize,
    pub tokens: [u64; 2],
    pub usd: Option<[Usd; 2]>,
    pub seconds: [f64; 2],
    /// What the figures rest on.
    pub assumptions: Vec<String>,
    /// Keys that would save real money.
    #[serde(default)]
    pub advice: Vec<String>,
    pub warnings: Vec<String>,
}

/// A result that waits for a person.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReviewItem {
    /// A subtask's id, or the name of the run's merge.
    pub item: String,
    /// The attempt that gave the result.
    #[serde(default)]
    pub attempt: AttemptId,
    /// The start of what was asked, with a row's values or the names of the files.
    #[serde(default)]
    pub question: String,
    /// `conflict`, which holds back all that depends on it, or `low_confidence`, which does not.
    pub kind: String,
    pub reason: String,
    /// What accepting it gives.
    pub output: Box<RawValue>,
    pub conflicts: Vec<String>,
    pub choices: Vec<ChoiceReport>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ChoiceReport {
    pub from: String,
    pub output: Box<RawValue>,
}

/// One of `accept`, `pick`, `edit` and `send_back` is given.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Reviewed")]
pub struct ReviewAnswer {
    pub item: String,
    /// The item's `attempt`, as it was seen. If it has another by now, nothing is done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<AttemptId>,
    pub accept: bool,
    /// The number of a choice, from 1.
    pub pick: Option<usize>,
    /// The new output: text, or the text of its JSON.
    pub edit: Option<String>,
    /// What its next attempt is told.
    pub send_back: Option<String>,
}

/// Which ended runs to delete.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Sweep")]
pub struct GcRequest {
    /// Only these. Empty means all.
    pub runs: Vec<RunId>,
    /// Only those that ended at least this long ago.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub older_than: Option<Duration>,
    /// Empty the cache of results, and delete no run.
    pub cache: bool,
    /// Say what would be deleted, and delete nothing.
    pub dry_run: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Swept")]
pub struct GcResult {
    pub deleted: Vec<RunId>,
    /// Those that are running, paused or too young.
    pub kept: Vec<RunId>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Access {
    /// False for a token that can only read.
    pub can_write: bool,
    /// On a fleet with `users`: whose the token is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<UserName>,
    #[serde(default)]
    pub role: Option<UserRole>,
    /// The size of the largest file that `POST /v1/files` takes.
    #[serde(default)]
    pub file_bytes: u64,
}

/// The start of a table that is to be a job's `rows`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct TablePreview {
    pub columns: Vec<String>,
    /// The first few, each with the start of its value in each column.
    pub rows: Vec<Vec<String>>,
    /// How many rows it has in all.
    pub count: usize,
}

/// The body of every error response.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub error: String,
    #[serde(default)]
    pub faults: Faults,
}
