//! The bodies of the HTTP API that hold a job or a plan.

use std::{collections::BTreeMap, num::NonZeroU32};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use muster_types::{
    api::Estimate,
    blob::Object,
    breaker::BreakerSettings,
    code::Base,
    ids::{ModelName, Pool, RunId, Writer},
    model::Delivery,
    plan::Origin,
    report::{Progress, Record, WaitingBatches},
    spec::{Attachment, JobFile},
    status::Status,
    strict,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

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
    /// The `delivery` of each provider that has one in the settings of a local run.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub deliveries: BTreeMap<String, Vec<Delivery>>,
    /// The `breaker` settings of a local run.
    #[serde(default, deserialize_with = "strict::optional_keys")]
    pub breaker: Option<BreakerSettings>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_file: Option<JobFile>,
    /// An earlier run's results as JSON Lines, each as `Earlier`. An input that has not changed keeps its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep: Option<Upload>,
    /// What the client noticed as it read the files, for the report.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// A repository as it is at one commit.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Snapshot {
    pub base: Base,
    /// A git bundle that holds the commit, and all of its tree that is not in `pack`.
    pub bundle: Upload,
    /// A git pack that runs share. It is sent in pieces as a file of the run `muster-repositories`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pack: Option<Stored>,
    /// For a job with `containing`: those of its files that match.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub matching: Option<Vec<String>>,
    /// For a job that is planned or has `each.order`: the files that each file imports.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub imports: BTreeMap<String, Vec<String>>,
    /// The name and size of each file in the job's folder.
    pub files: Vec<(String, u64)>,
    /// What the run will not see, for its report.
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// A file, with its contents in one of `text`, `base64` and `stored`.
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stored: Option<Stored>,
    /// What a model is given for a document, or what the rows of a table are read from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub converted: Option<Converted>,
}

/// Contents that were sent in pieces before the submission. The coordinator does not read them through, so the client
/// describes them.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stored {
    pub sha256: String,
    pub size: u64,
    /// Its size as UTF-8, if it is text.
    pub text_bytes: Option<u64>,
    /// Whether it is text of only white space.
    #[serde(default)]
    pub is_blank: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Converted {
    /// As UTF-8: a document as Markdown, a sheet as CSV, or Parquet as JSON Lines.
    Text(Box<Upload>),
    Attachment(Attachment),
    /// With the reason.
    Unreadable(String),
}

/// What an earlier run accepted for one input.
#[derive(Serialize, Deserialize)]
pub struct Earlier {
    pub input: String,
    /// That of a file. A code job's client leaves out the files that have changed, and gives none.
    pub sha256: Option<String>,
    pub row: Option<Box<RawValue>>,
    pub output: Box<RawValue>,
    /// In a code job, its change as a diff, in Base64.
    pub edit: Option<String>,
}

impl Earlier {
    /// `None` for an input that has no result.
    pub fn of(Record { input, status, row, output, sha256, .. }: Record) -> Option<Self> {
        (status == Status::Succeeded).then_some(Self { input: input?, sha256, row, output: output?, edit: None })
    }
}

/// Why a run's results cannot be offered to another.
#[derive(Debug, thiserror::Error)]
pub enum Unkeepable {
    #[error("the run {0} was not of a job with `each` or `steps`, so it has no result for each input")]
    NotByInput(RunId),
    #[error("the run {0} has {1}, which would be paid for again; resume or cancel it first")]
    Waiting(RunId, WaitingBatches),
}

pub fn check_keepable(Progress { run, planned_by, waiting_batches, .. }: &Progress) -> Result<(), Unkeepable> {
    match waiting_batches {
        _ if *planned_by != Some(Origin::Each) => Err(Unkeepable::NotByInput(run.clone())),
        Some(waiting) => Err(Unkeepable::Waiting(run.clone(), waiting.clone())),
        None => Ok(()),
    }
}

impl Submission {
    /// For a new run, with nothing but its job and its files.
    pub fn new(job: Job, files: Vec<Upload>) -> Self {
        Self {
            run: Some(RunId::generate()),
            job,
            files,
            repository: None,
            pool: None,
            plan_only: false,
            pilot: None,
            models: BTreeMap::new(),
            deliveries: BTreeMap::new(),
            breaker: None,
            job_file: None,
            keep: None,
            warnings: vec![],
        }
    }

    pub fn pool(&self) -> Pool {
        self.pool.clone().or(self.job.pool.clone()).unwrap_or_default()
    }

    /// All that it expects to have been sent ahead.
    pub fn stored(&self) -> impl Iterator<Item = (&str, &Stored)> {
        let bundle = self.repository.iter().map(|snapshot| &snapshot.bundle);
        let uploads = self.files.iter().chain(&self.keep).chain(bundle).flat_map(|upload| {
            let text = if let Some(Converted::Text(text)) = &upload.converted { Some(&**text) } else { None };
            [upload].into_iter().chain(text)
        });
        uploads.filter_map(|upload| Some((upload.name.as_str(), upload.stored.as_ref()?)))
    }
}

impl Stored {
    pub fn object(&self, writer: Writer) -> Object {
        Object { writer, sha256: self.sha256.clone(), size: self.size }
    }
}

impl Upload {
    pub fn new(name: String, bytes: &[u8], executable: bool) -> Self {
        Self { base64: Some(BASE64_STANDARD.encode(bytes)), executable, ..Self::empty(name) }
    }

    pub fn stored(name: String, stored: Stored, executable: bool) -> Self {
        Self { executable, stored: Some(stored), ..Self::empty(name) }
    }

    pub fn empty(name: String) -> Self {
        Self { name, text: None, base64: None, executable: false, stored: None, converted: None }
    }

    pub fn has_contents(&self) -> bool {
        self.text.is_some() || self.base64.is_some() || self.stored.is_some()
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
