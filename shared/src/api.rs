//! The bodies of the HTTP API, other than the report.

use std::{collections::BTreeMap, num::NonZeroU32, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    breaker::BreakerSettings,
    code::Base,
    fault::Faults,
    ids::{AttemptId, ModelName, Pool, RunId},
    job::{Job, PlanSpec},
    settings::ModelSettings,
};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    /// Chosen by the client, so that sending a submission again starts nothing new.
    pub run: Option<RunId>,
    pub job: Job,
    /// Every file that the job's patterns are to match.
    #[serde(default)]
    pub files: Vec<Upload>,
    /// For a job with `repo`. `files` then holds only its `assets` and `each.rows`.
    pub repository: Option<Snapshot>,
    /// In place of the job's `pool`.
    pub pool: Option<Pool>,
    /// Pause as soon as there is a plan.
    #[serde(default)]
    pub plan_only: bool,
    /// Run this many representative subtasks, then pause with a forecast.
    pub pilot: Option<NonZeroU32>,
    /// The `models` settings of a local run. A fleet refuses them: there, they are the operator's.
    #[serde(default)]
    pub models: BTreeMap<ModelName, ModelSettings>,
    /// The `breaker` settings of a local run.
    pub breaker: Option<BreakerSettings>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_file: Option<JobFile>,
}

/// Where a job was read from, so that a command can tell when that has been edited since.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobFile {
    /// On the machine that submitted the job.
    pub path: String,
    pub sha256: String,
}

/// A repository as it is at one commit.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Snapshot {
    pub base: Base,
    /// A git bundle that holds the commit and its whole tree.
    pub bundle: Upload,
    /// The name and size of each file in the job's folder.
    pub files: Vec<(String, u64)>,
    /// What the run will not see, for its report.
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// All the code that a run has made.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Patches {
    pub base: Base,
    /// The result, once it has passed the job's check.
    pub branch: Option<Branch>,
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

/// A file, with its contents in either `text` or `base64`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    base64: Option<String>,
    #[serde(default)]
    pub executable: bool,
}

impl Upload {
    pub fn new(name: String, bytes: &[u8], executable: bool) -> Self {
        Self { name, text: None, base64: Some(BASE64_STANDARD.encode(bytes)), executable }
    }

    /// Takes the contents out, if they were given in exactly one valid form.
    pub fn take_bytes(&mut self) -> Option<Bytes> {
        match (self.text.take(), self.base64.take()) {
            (Some(text), None) => Some(text.into()),
            (None, Some(base64)) => BASE64_STANDARD.decode(base64).ok().map(Bytes::from),
            _ => None,
        }
    }
}

/// A page of a list. `next` is the `offset` of the following page, if there is one.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<usize>,
}

/// A run's job with its plan written in, and what running it should cost.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Planned {
    pub job: Job,
    pub estimate: Estimate,
}

/// Each pair is a low and a high figure, for all that follows planning.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Estimate {
    pub subtasks: usize,
    pub calls: usize,
    pub tokens: [u64; 2],
    pub usd: Option<[f64; 2]>,
    pub seconds: [f64; 2],
    /// What the figures rest on.
    pub assumptions: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Approval {
    /// In place of the plan that waits.
    pub plan: Option<PlanSpec>,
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
pub struct Reviewed {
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
pub struct Sweep {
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
pub struct Swept {
    pub deleted: Vec<RunId>,
    /// Those that are running, paused or too young.
    pub kept: Vec<RunId>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Access {
    /// False for the token that can only read.
    pub can_write: bool,
}

/// The body of every error response.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub error: String,
    #[serde(default)]
    pub faults: Faults,
}
