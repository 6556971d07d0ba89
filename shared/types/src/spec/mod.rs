//! What a run is given when it starts: its compiled job, its files, and the models that it resolved.

mod format_1;
mod job;

use std::collections::BTreeMap;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::format_1::JobFileKeys;
pub use self::job::*;
use crate::{
    blob::Blob,
    breaker::BreakerSettings,
    code::Repository,
    codec,
    ids::ModelName,
    model::{Model, Role},
    pattern::FileIndex,
    plan::{Action, Plan, Step, Subtask},
};

/// The tags around one file or result in a prompt.
pub const LABEL_BYTES: u64 = 64;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Stored<JobFileKeys>")]
pub struct RunSpec {
    pub job: CompiledJob,
    pub files: Vec<File>,
    /// The positions of the job's `assets`.
    pub assets: Vec<u32>,
    pub models: BTreeMap<Role, Model>,
    pub breaker: BreakerSettings,
    pub repository: Option<Repository>,
    /// What was known at the start that a reader of the report should know.
    pub warnings: Vec<String>,
    pub job_file: Option<JobFile>,
}

/// The stored form of a spec.
#[derive(Serialize, Deserialize)]
struct Stored<J> {
    /// As it was written, for `muster plan` and for coordinators of the first release.
    job: J,
    /// The first release stored none.
    #[serde(default)]
    compiled: Option<CompiledJob>,
    files: Vec<File>,
    assets: Vec<u32>,
    models: BTreeMap<Role, Model>,
    breaker: BreakerSettings,
    #[serde(default)]
    repository: Option<Repository>,
    #[serde(default)]
    warnings: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    job_file: Option<JobFile>,
}

/// Reads only the job, as it was written, from an encoded spec.
#[derive(Deserialize)]
pub struct WrittenJob {
    pub job: serde_json::Value,
}

impl From<Stored<JobFileKeys>> for RunSpec {
    fn from(stored: Stored<JobFileKeys>) -> Self {
        let Stored { job, compiled, files, assets, models, breaker, repository, warnings, job_file } = stored;
        let job = compiled.unwrap_or_else(|| job.compile(models.contains_key(&Role::Synthesizer)));
        Self { job, files, assets, models, breaker, repository, warnings, job_file }
    }
}

/// Where a job was read from, so that a command can tell when that has been edited since.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobFile {
    /// On the machine that submitted the job.
    pub path: String,
    pub sha256: String,
}

/// A file or a row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub name: String,
    /// A file's bytes as they were on disk; a row as a JSON object.
    pub content: Blob,
    /// Its size as UTF-8, if it is text.
    pub text_bytes: Option<u64>,
    pub executable: bool,
    pub row: bool,
    /// Whether the report accounts for it. Assets and files that are only consulted are not inputs.
    pub input: bool,
}

impl File {
    pub fn prompt_bytes(&self) -> u64 {
        self.text_bytes.unwrap_or(0) + self.name.len() as u64 + LABEL_BYTES
    }
}

impl RunSpec {
    /// Its stored form, which also holds the job as it was `written`.
    pub fn encode(self, written: &impl Serialize) -> Bytes {
        let Self { job, files, assets, models, breaker, repository, warnings, job_file } = self;
        let compiled = Some(job);
        codec::encode(&Stored {
            job: written,
            compiled,
            files,
            assets,
            models,
            breaker,
            repository,
            warnings,
            job_file,
        })
    }

    pub fn file(&self, index: u32) -> &File {
        &self.files[index as usize]
    }

    /// The role of the model that does `step`. A command or a team has none, and nor has a model that the run did not resolve.
    pub fn role_for(&self, step: &Step) -> Option<Role> {
        self.role_on(step.model.as_ref())
            .filter(|_| matches!(step.action, Action::Instruction(_)) && step.team.is_none())
    }

    /// That of `model`, or without one, of the worker model.
    pub fn role_on(&self, model: Option<&ModelName>) -> Option<Role> {
        model.map_or(self.models.contains_key(&Role::Worker).then_some(Role::Worker), |name| self.role_of(name))
    }

    pub fn role_of(&self, name: &ModelName) -> Option<Role> {
        self.models
            .iter()
            .find(|(role, model)| matches!(role, Role::Named(_)) && model.name == *name)
            .map(|(role, _)| *role)
    }

    /// The files that a plan may name.
    pub fn file_index(&self) -> FileIndex<'_> {
        let count = self.repository.as_ref().map_or(self.files.len(), |repository| repository.tracked as usize);
        FileIndex::new(self.files[..count].iter().map(|file| file.name.as_str()))
    }

    /// The inputs, with their positions.
    pub fn inputs(&self) -> impl Iterator<Item = (u32, &File)> {
        (0..).zip(&self.files).filter(|(_, file)| file.input)
    }

    /// About how many bytes a subtask's prompt holds before its dependencies' results.
    pub fn prompt_bytes(&self, plan: &Plan, subtask: &Subtask) -> u64 {
        plan.common_bytes()
            + plan.step(subtask).prompt_bytes()
            + self.own_bytes(subtask)
            + self.bytes_of(&subtask.reads)
    }

    /// Those of its own files, or of its part of one.
    pub fn own_bytes(&self, subtask: &Subtask) -> u64 {
        subtask.part.as_ref().map_or_else(|| self.bytes_of(&subtask.files), |part| part.text.size() + LABEL_BYTES)
    }

    pub fn bytes_of(&self, files: &[u32]) -> u64 {
        files.iter().map(|&file| self.file(file).prompt_bytes()).sum()
    }

    /// Fails if a model cannot read this file.
    pub fn require_text(&self, index: u32) -> Result<(), NotText> {
        let file = self.file(index);
        file.text_bytes
            .map(drop)
            .ok_or_else(|| NotText { name: file.name.clone(), encoding: self.job.encoding().name() })
    }
}

/// A file that the job's encoding does not read.
#[derive(Debug, thiserror::Error)]
#[error(
    "`{name}` is not {encoding} text; if it is text, name its encoding with the job key `encoding` (such as `encoding: windows-1252`), and if not, leave it out"
)]
pub struct NotText {
    pub name: String,
    pub encoding: &'static str,
}
