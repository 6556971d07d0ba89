//! What a run is given when it starts: its compiled job, its files, and the models that it resolved.

mod file;
mod format_1;
mod job;
mod rows;

use std::{collections::BTreeMap, ops::Range};

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::format_1::JobFileKeys;
pub use self::{file::*, job::*, rows::*};
use crate::{
    breaker::BreakerSettings,
    code::Repository,
    codec,
    codec::is_default,
    ids::{ModelName, UserName},
    model::{Delivery, Model, Role},
    page::Page,
    pattern::FileIndex,
    plan::{Action, Plan, Step, Subtask},
    text,
    tools::SHELL,
};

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
    /// The table's, and then those that the run's steps have made so far.
    pub pages: Vec<RowPage>,
    pub gold: Gold,
    /// In a code job that is planned or ordered: the files that each file imports, by position.
    pub imports: BTreeMap<u32, Vec<u32>>,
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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pages: Vec<RowPage>,
    #[serde(default, skip_serializing_if = "is_default")]
    gold: Gold,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    imports: BTreeMap<u32, Vec<u32>>,
}

/// Reads only the job, as it was written, from an encoded spec.
#[derive(Deserialize)]
pub struct WrittenJob {
    pub job: serde_json::Value,
}

impl From<Stored<JobFileKeys>> for RunSpec {
    fn from(stored: Stored<JobFileKeys>) -> Self {
        let Stored {
            job,
            compiled,
            files,
            assets,
            models,
            breaker,
            repository,
            warnings,
            job_file,
            pages,
            gold,
            imports,
        } = stored;
        let job = compiled.unwrap_or_else(|| job.compile(models.contains_key(&Role::Synthesizer)));
        Self { job, files, assets, models, breaker, repository, warnings, job_file, pages, gold, imports }
    }
}

/// Where a job was read from, so that a command can tell when that has been edited since.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobFile {
    /// On the machine that submitted the job.
    pub path: String,
    pub sha256: String,
}

impl RunSpec {
    /// Its stored form, which also holds the job as it was `written`.
    pub fn encode(self, written: &impl Serialize, user: Option<&UserName>) -> Bytes {
        // The first release would not keep to a user's daily budget.
        let format = if self.needs_format_2() || user.is_some() { 2 } else { 1 };
        let Self { job, files, assets, models, breaker, repository, warnings, job_file, pages, gold, imports } = self;
        let compiled = Some(job);
        codec::encode_as(
            format,
            &Stored {
                job: written,
                compiled,
                files,
                assets,
                models,
                breaker,
                repository,
                warnings,
                job_file,
                pages,
                gold,
                imports,
            },
        )
    }

    /// A coordinator that cannot read a run's spec leaves the whole run to one that can.
    fn needs_format_2(&self) -> bool {
        let has_conversions = self.files.iter().any(|file| file.conversion.is_some());
        let has_pack = self.repository.as_ref().is_some_and(|repository| repository.pack.is_some());
        let has_new_keys = self.job.code_has(|code| code.containing.is_some() || code.squash || code.split.is_some());
        let has_shell = self.job.all_tools.iter().any(|tool| tool == SHELL);
        self.job.split.is_by_input() || has_conversions || self.has_discounts() || has_pack || has_new_keys || has_shell
    }

    /// Whether its job has a `delivery` other than live.
    pub fn has_discounts(&self) -> bool {
        self.models.values().any(|model| model.delivery != Delivery::Live)
    }

    /// Whether the work of `step` on `model` is one call that can wait for a provider's batch. An agent's is many.
    pub fn is_deferrable(&self, step: &Step, model: &Model) -> bool {
        model.delivery == Delivery::Batch && self.is_one_call(step)
    }

    pub fn is_one_call(&self, step: &Step) -> bool {
        self.repository.is_none() && matches!(step.action, Action::Instruction(_)) && step.tools.is_empty()
    }

    /// For a position that is no row's.
    pub fn file(&self, position: u32) -> &File {
        &self.files[position as usize]
    }

    /// The file, the row or the record at `position`.
    pub fn item(&self, position: u32) -> File {
        self.page_with(position).map_or_else(|| self.file(position).clone(), |page| page.row(position))
    }

    pub fn name(&self, position: u32) -> String {
        self.page_with(position).map_or_else(|| self.file(position).name.clone(), |page| page.name(position))
    }

    /// The first few names of `positions`, and how many more there are.
    pub fn some_names(&self, positions: &[u32], most: usize) -> String {
        let names: Vec<String> = positions.iter().take(most).map(|&position| self.name(position)).collect();
        let unnamed = std::iter::repeat_n("", positions.len() - names.len());
        text::some_of(names.iter().map(String::as_str).chain(unnamed), most)
    }

    fn page_with(&self, position: u32) -> Option<&RowPage> {
        let after = self.pages.partition_point(|page| page.first_position <= position);
        self.pages[..after].last()
    }

    /// The first position that is not in use.
    pub fn end_position(&self) -> u32 {
        self.pages.last().map_or(self.files.len() as u32, RowPage::end_position)
    }

    /// Adds the rows or records of `source`, which has `earlier` already.
    pub fn add_pages(&mut self, source: &str, earlier: u32, is_input: bool, pages: Vec<Page>) {
        let start = self.end_position();
        for page in pages {
            let first_position = self.end_position();
            let first_number = earlier + 1 + first_position - start;
            self.pages.push(RowPage { source: source.into(), first_number, first_position, is_input, page });
        }
    }

    /// Forgets the records from `position` on.
    pub fn truncate_pages(&mut self, position: u32) {
        self.pages.retain(|page| page.first_position < position);
    }

    /// The positions of the table's rows.
    pub fn table_rows(&self) -> Range<u32> {
        let start = self.files.len() as u32;
        let table = &self.pages[..self.pages.partition_point(|page| page.is_input)];
        start..table.last().map_or(start, RowPage::end_position)
    }

    /// All that the report accounts for.
    pub fn input_positions(&self) -> impl Iterator<Item = u32> {
        let files = (0..).zip(&self.files).filter(|(_, file)| file.input);
        files.map(|(position, _)| position).chain(self.table_rows())
    }

    /// The inputs that no model can read, with the reason.
    pub fn unreadable_inputs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.files.iter().filter(|file| file.input).filter_map(|file| Some((file.name.as_str(), file.unreadable()?)))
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

    /// The input files that can be read, with their positions.
    pub fn inputs(&self) -> impl Iterator<Item = (u32, &File)> {
        (0..).zip(&self.files).filter(|(_, file)| file.input && file.unreadable().is_none())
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
        files.iter().map(|&position| self.item_bytes(position)).sum()
    }

    /// About how many bytes of a prompt the file, the row or the record takes.
    pub fn item_bytes(&self, position: u32) -> u64 {
        let Some(page) = self.page_with(position) else { return self.file(position).prompt_bytes() };
        let (start, end) = page.range(position);
        u64::from(end - start) + page.source.len() as u64 + LABEL_BYTES
    }

    /// Fails if a model cannot read this file.
    pub fn require_text(&self, index: u32) -> Result<(), NotText> {
        let file = self.file(index);
        let name = file.name.clone();
        match (file.unreadable(), file.text_bytes) {
            (Some(reason), _) => Err(NotText::Unreadable { name, reason: reason.into() }),
            (None, None) => Err(NotText::Encoding { name, encoding: self.job.encoding().name() }),
            (None, Some(_)) => Ok(()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum NotText {
    #[error(
        "`{name}` is not {encoding} text; if it is text, name its encoding with the job key `encoding` (such as `encoding: windows-1252`), and if not, leave it out"
    )]
    Encoding { name: String, encoding: &'static str },
    #[error("`{name}` cannot be read: {reason}")]
    Unreadable { name: String, reason: String },
}
