//! An eval's cases. Doc comments here are in `muster schema case`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use muster_jobfile::{
    document::Document,
    job::{Batch, Job, PlanDraft, Roles, SubtaskDraft},
};
use muster_types::{fault::Faults, spec::Merge};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::exit::Exit;

const FILE: &str = "case.yaml";

/// The case's file in `folder`, with any ending that a job's may have.
fn file_in(folder: &Path) -> Option<PathBuf> {
    ["yaml", "yml", "json"]
        .map(|ending| folder.join(FILE).with_extension(ending))
        .into_iter()
        .find(|path| path.is_file())
}

/// A task, and how to tell that it was planned and done well.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a case: `job`, `check` and `parts`")]
pub struct Case {
    /// Such as migration, batch or research.
    #[serde(default)]
    pub kind: String,
    /// Its `repo` is a folder, which is copied to a scratch repository.
    pub job: Job,
    /// A command that no model sees. It gets the result on standard input, and exits with 0 for a success.
    pub check: String,
    /// What a good plan must cover.
    pub parts: Vec<Part>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a part: `name`, and `files`, `words` or both")]
pub struct Part {
    pub name: String,
    /// Names, folders or globs. Each of these files must be some subtask's.
    #[serde(default)]
    pub files: Vec<String>,
    /// Some subtask's instruction must hold one of these, in any case.
    #[serde(default)]
    pub words: Vec<String>,
}

pub struct Found {
    pub name: String,
    pub folder: PathBuf,
    pub document: Document,
    pub case: Case,
}

pub fn find(suites: &[PathBuf]) -> Result<Vec<Found>> {
    let mut cases: Vec<Found> = vec![];
    for suite in suites {
        let within = fs::read_dir(suite).into_iter().flatten().flatten().filter_map(|entry| file_in(&entry.path()));
        let mut paths: Vec<PathBuf> = match Some(suite.clone()).filter(|path| path.is_file()).or(file_in(suite)) {
            Some(only) => vec![only],
            None => within.collect(),
        };
        if paths.is_empty() {
            let why =
                format!("there is no case at {}; name a {FILE}, its folder, or a folder of those", suite.display());
            return Err(Exit::BadInput.error(why));
        }
        paths.sort();
        for path in paths {
            let found = read(&path)?;
            if cases.iter().any(|other| other.name == found.name) {
                return Err(Exit::BadInput.error(format!("two cases are named `{}`; rename one", found.name)));
            }
            cases.push(found);
        }
    }
    Ok(cases)
}

fn read(path: &Path) -> Result<Found> {
    let document = Document::read(path)?;
    let path = path.canonicalize()?;
    let case: Case = document.parse()?;
    let folder = path.parent().unwrap_or(&path).to_owned();
    let name = if path.with_extension("yaml").ends_with(FILE) { folder.file_name() } else { path.file_stem() };
    let mut faults = Faults::default();
    if case.check.trim().is_empty() {
        faults.add("check", "is empty; fill it in");
    } else if case.parts.is_empty() {
        faults.add("parts", "there are none; name what a good plan must cover");
    }
    for (at, _) in case.parts.iter().enumerate().filter(|(_, part)| part.files.is_empty() && part.words.is_empty()) {
        faults.add(format!("parts[{at}]"), "has no `files` and no `words`, so any plan would cover it; add some");
    }
    faults.into_result().map_err(|faults| document.reject(faults))?;
    Ok(Found { name: name.unwrap_or_default().to_string_lossy().into(), folder, document, case })
}

/// The same job for one agent on the worker model, with a result of the same form.
pub fn unsplit(mut job: Job) -> Job {
    job.tools.retain(|tool| tool != "delegate");
    let model = job.models.worker.take().or(job.model.take());
    job = Job { model, models: Roles::default(), replan: None, supervisor: None, critic: false, debate: None, ..job };
    job = Job { agents: vec![], strategy: None, judge: false, cancel_losers: false, plan_fallback: None, ..job };
    if let Some(each) = &mut job.each {
        each.samples = None;
        let can_batch = each.run.is_none() && (job.repo.is_some() || job.tools.is_empty());
        each.batch = can_batch.then_some(Batch::Of(u32::MAX.into())).or(each.batch);
        return job;
    }
    let files =
        job.files.iter().chain(job.subtasks().flat_map(|it| it.files.iter().chain(&it.reads))).cloned().collect();
    let check = job.check.as_deref().map(|check| job.check_command(check).to_owned());
    // In a repository, a subtask that names no files may write any.
    let (files, reads) = if job.repo.is_some() { (vec![], files) } else { (files, vec![]) };
    let whole = SubtaskDraft {
        id: WHOLE.into(),
        instruction: Some(job.task.clone()),
        check: check.is_some().then(|| WHOLE.into()),
        files,
        reads,
        ..SubtaskDraft::default()
    };
    job.checks.extend(check.map(|check| (WHOLE.into(), check)));
    let plan = Some(PlanDraft { subtasks: vec![whole], left_alone: vec![], ..job.plan.take().unwrap_or_default() });
    Job { plan, merge: Some(Merge::Collect), check: job.check.clone().filter(|_| job.repo.is_some()), ..job }
}

/// The id of the single agent's subtask.
pub const WHOLE: &str = "task";
