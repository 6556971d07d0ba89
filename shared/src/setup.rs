//! What a run is given when it starts: the job, its files, and the models it resolved.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    api::JobFile,
    blob::Blob,
    breaker::BreakerSettings,
    code::{DIFF_BYTES, Repository},
    ids::ModelName,
    job::{Job, Role},
    money::Price,
    params::Params,
    pattern::Catalogue,
    plan::{Action, Plan, Step, Subtask},
    settings::RateLimits,
};

/// Cautious for prose and code, which run nearer 4, so that what is judged to fit a context does.
pub const BYTES_PER_TOKEN: u64 = 3;
/// The input assumed to fit a model whose context is unknown.
const ASSUMED_INPUT_TOKENS: u64 = 120_000;
/// muster's own wording around an instruction.
const FRAME_TOKENS: u64 = 400;
/// The tags around one file or result in a prompt.
pub const LABEL_BYTES: u64 = 64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub job: Job,
    pub files: Vec<File>,
    /// The positions of the job's `assets`.
    pub assets: Vec<u32>,
    pub models: BTreeMap<Role, Model>,
    pub breaker: BreakerSettings,
    #[serde(default)]
    pub repository: Option<Repository>,
    /// What was known at the start that a reader of the report should know.
    #[serde(default)]
    pub warnings: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_file: Option<JobFile>,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Model {
    pub name: ModelName,
    pub context: Option<u64>,
    pub price: Option<Price>,
    /// The job's cap, lowered to leave at least half of the context for input.
    pub max_output_tokens: u64,
    pub limits: RateLimits,
    #[serde(default, skip_serializing_if = "Params::is_empty")]
    pub params: Params,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub extra_body: Map<String, Value>,
    /// Whether nobody chose `max_output_tokens`, so that a worker may raise it for a model that thinks at length.
    #[serde(default)]
    pub has_default_cap: bool,
}

impl Model {
    pub fn cap_output(&mut self, most: u64) {
        self.max_output_tokens = self.context.map_or(most, |context| most.min(context / 2));
        self.has_default_cap = false;
    }

    /// The bytes of instruction, files and results that one call can take.
    pub fn room(&self) -> u64 {
        let input = self.context.map_or(ASSUMED_INPUT_TOKENS, |context| context.saturating_sub(self.max_output_tokens));
        (input - FRAME_TOKENS.min(input / 2)).saturating_mul(BYTES_PER_TOKEN)
    }

    /// The part of `room` that a code job's diff may take in its synthesis.
    pub fn diff_room(&self) -> u64 {
        (self.room() / 4).min(DIFF_BYTES)
    }
}

impl Setup {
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
    pub fn catalogue(&self) -> Catalogue<'_> {
        let count = self.repository.as_ref().map_or(self.files.len(), |repository| repository.tracked as usize);
        Catalogue::new(self.files[..count].iter().map(|file| file.name.as_str()))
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

    /// Says why a model cannot read this file, if it cannot.
    pub fn require_text(&self, index: u32) -> Result<(), String> {
        let file = self.file(index);
        file.text_bytes.map(drop).ok_or_else(|| not_text(&file.name, &self.job))
    }
}

/// The message for a file that the job's encoding does not read.
pub fn not_text(name: &str, job: &Job) -> String {
    format!(
        "`{name}` is not {} text; if it is text, name its encoding with the job key `encoding` (such as `encoding: windows-1252`), and if not, leave it out",
        job.encoding().name()
    )
}
