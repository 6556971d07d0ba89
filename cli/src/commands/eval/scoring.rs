//! Scoring a plan on its own, whether or not muster would run it.

use std::collections::{BTreeMap, BTreeSet};

use muster_jobfile::job::{Job, SubtaskDraft};
use muster_types::{
    pattern::{FileIndex, normalise},
    plan::ANYWHERE,
};
use serde::{Deserialize, Serialize};

use super::case::Part;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PlanScore {
    /// The share of the parts that it covers.
    pub coverage: f64,
    /// The share of its files, and of the parts that have only words, that more than one subtask takes on.
    pub overlap: f64,
    /// Coverage, less the share of it that overlaps.
    pub score: f64,
    pub missing: Vec<String>,
    pub shared: Vec<String>,
}

/// `files` are the names of the job's.
pub fn score(job: &Job, parts: &[Part], files: &[String]) -> PlanScore {
    // `each` gives every input to one subtask, so one that has them all scores the same.
    let each = job.each.as_ref().map(|each| SubtaskDraft {
        instruction: Some(each.instruction.as_ref().or(each.run.as_ref()).unwrap_or(&job.task).clone()),
        files: job.files.iter().chain(&each.rows).cloned().collect(),
        ..SubtaskDraft::default()
    });
    let whole = job.is_whole().then(|| job.whole_plan().subtasks).into_iter().flatten();
    let subtasks: Vec<SubtaskDraft> = job.subtasks().cloned().chain(each).chain(whole).collect();
    let file_index = FileIndex::new(files.iter().map(String::as_str));
    // A pattern that matches nothing stands for files that are yet to be made.
    let named = |patterns: &[String]| -> BTreeSet<String> {
        let one = |pattern: &String| match file_index.select(pattern) {
            found if found.is_empty() => vec![normalise(pattern)],
            found => found.into_iter().map(|at| files[at as usize].clone()).collect(),
        };
        patterns.iter().flat_map(one).collect()
    };
    let mut takers = BTreeMap::<String, usize>::new();
    let mut dealt_with = BTreeSet::new();
    for subtask in &subtasks {
        let roams = job.repo.is_some() && subtask.files.is_empty();
        let own = if roams { named(&[ANYWHERE.into()]) } else { named(&subtask.files) };
        own.iter().for_each(|file| *takers.entry(file.clone()).or_default() += 1);
        dealt_with.extend(own.into_iter().chain(named(&subtask.reads).into_iter().filter(|_| job.repo.is_none())));
    }
    let mut missing = vec![];
    for part in parts {
        let mentions = |subtask: &&SubtaskDraft| {
            let text = subtask.instruction.as_ref().or(subtask.run.as_ref()).map(|text| text.to_lowercase());
            text.is_some_and(|text| part.words.iter().any(|word| text.contains(&word.to_lowercase())))
        };
        let mentioned = subtasks.iter().filter(mentions).count();
        takers.extend((part.files.is_empty() && mentioned > 0).then(|| (part.name.clone(), mentioned)));
        if !named(&part.files).is_subset(&dealt_with) || mentioned == 0 && !part.words.is_empty() {
            missing.push(part.name.clone());
        }
    }
    let shared: Vec<String> = takers.iter().filter(|(_, count)| **count > 1).map(|(name, _)| name.clone()).collect();
    let coverage = 1.0 - missing.len() as f64 / parts.len() as f64;
    let overlap = shared.len() as f64 / takers.len().max(1) as f64;
    PlanScore { coverage, overlap, score: coverage * (1.0 - overlap), missing, shared }
}
