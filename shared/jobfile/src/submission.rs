//! The bodies of the HTTP API that hold a job or a plan.

use std::{collections::BTreeMap, num::NonZeroU32};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use muster_types::{
    api::Estimate,
    breaker::BreakerSettings,
    code::Base,
    ids::{ModelName, Pool, RunId},
    spec::JobFile,
    strict,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    job::{Job, PlanDraft},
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
    #[serde(default, deserialize_with = "strict::optional_keys")]
    pub breaker: Option<BreakerSettings>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_file: Option<JobFile>,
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

/// A run's job with its plan written in, and what running it should cost.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Planned", bound = "")]
pub struct Planned<J = Job> {
    /// The coordinator passes it on as it is stored, with any keys of a later release.
    #[schemars(with = "Job", description = "")]
    pub job: J,
    pub estimate: Estimate,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Approval {
    /// In place of the plan that waits.
    pub plan: Option<PlanDraft>,
}
