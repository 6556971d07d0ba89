//! The join: the patches as commits in a fixed order, the job's check on the result, and its split into branches.
//!
//! It changes nothing outside this worker until its report is accepted, and gives the same commits every time,
//! so it is safe to repeat.

mod blame;
mod experiments;
mod history;
mod minimal;
mod patches;
mod rejections;
mod renames;
mod split;

use std::{collections::BTreeSet, sync::Arc};

use muster_types::{
    code,
    code::{DIFF_BYTES, Landing},
    codec,
    output::Form,
    text,
    wire::{Checkpoint, CodeContext},
};

use self::{history::History, patches::JoinedPatches};
use super::{checker::Checker, workspace::keep_patch};
use crate::{
    context::AttemptContext,
    outcome::{Halt, WorkResult},
    repo::{Cache, Commits, Composition, Start, Tree},
};

pub async fn execute<'a>(
    cx: &mut AttemptContext<'a>,
    cache: Arc<Cache>,
    code: &'a CodeContext,
    composition: &Composition,
    may_blame: bool,
) -> Result<WorkResult, Halt> {
    let join = code.join.clone().unwrap_or_default();
    let patches = JoinedPatches::new(&cache, code, composition, &join.dependencies);
    let history =
        History::write(cx, &cache, &patches.accepted, composition, join.squash || join.split.is_some()).await?;
    let head = history.commits.ids.last().unwrap_or(&cache.base.commit);
    keep_commits(cx, &cache, &history.commits, &[], &composition.tree).await?;

    let mut warnings = vec![];
    let whole = Start { commit: head.clone(), tree: Some(composition.tree.clone()) };
    let mut checker = Checker::open(cx, &cache, code, &whole).await?;
    if let Some(checker) = &mut checker {
        let trial = checker.run(cx, &whole, "the joined tree").await?;
        if trial.objection.is_some() {
            return Err(rejections::explain(cx, checker, &patches, &whole, trial, &join.unfinished, may_blame).await?);
        }
        let touched = text::some_of(trial.touched.iter().map(String::as_str), 5);
        warnings.extend(
            (!touched.is_empty())
                .then(|| format!("The job's check changed {touched} as it passed. The branch lacks those changes.")),
        );
    }

    let mut landing = Landing::default();
    if let Some(expression) = &join.containing {
        let names = still_matching(cx, &cache, &composition.tree, expression).await?;
        let shown = text::some_of(names.iter().map(String::as_str), 5);
        let remedy = "--keep does such a file again only if it fails a `check` under `each`";
        warnings.extend((!names.is_empty()).then(|| format!("`containing` still matches {shown}. {remedy}.")));
        landing.still_matching = Some(names);
    }
    if let Some(by) = join.split {
        let split = split::divide(cx, &cache, checker.as_mut(), &patches, by).await?;
        keep_commits(cx, &cache, &history.commits, &split.commits, &composition.tree).await?;
        warnings.extend(split.warnings);
        landing.branches = split.branches;
    }
    let diff =
        if history.commits.ids.is_empty() { "No file was changed.".into() } else { account(&cache, head).await? };
    Ok(WorkResult {
        notes: warnings.join("\n"),
        diff: Some(Box::new(cx.store.keep(diff.into(), 0))),
        landing: (join.containing.is_some() || join.split.is_some())
            .then(|| Box::new(cx.store.keep(codec::encode(&landing), 0))),
        ..WorkResult::plain(codec::encode(&history.by_subtask), Form::Text)
    })
}

/// Makes the branch the attempt's patch. Its bundle holds `others` too.
async fn keep_commits(
    cx: &mut AttemptContext<'_>,
    cache: &Cache,
    branch: &Commits,
    others: &[Commits],
    tree: &Tree,
) -> Result<(), Halt> {
    if !branch.ids.is_empty() {
        let patch = Some(keep_patch(cx, cache.bundle(branch, others, tree.changed_files()).await?));
        cx.store.checkpoint = Some(Checkpoint { patch, ..Checkpoint::default() });
    }
    Ok(())
}

/// The inputs and the new files that match the job's `containing` in `tree`.
async fn still_matching(
    cx: &AttemptContext<'_>,
    cache: &Cache,
    tree: &Tree,
    expression: &str,
) -> anyhow::Result<Vec<String>> {
    let expression = code::containing(expression)?;
    let encoding = muster_types::spec::encoding(cx.assignment.encoding.as_deref());
    // Each input matched at the start, so only those that have changed need to be read.
    let mut matching: BTreeSet<String> = cx.assignment.files.iter().map(|file| file.name.clone()).collect();
    let mut changed = vec![];
    for change in cache.tree.towards(tree) {
        let name = cache.name_of(&change.path);
        if matching.remove(&name) || change.old.is_none() {
            changed.extend(change.new.map(|entry| (name, entry.id)));
        }
    }
    let ids: Vec<&str> = changed.iter().map(|(_, id)| id.as_str()).collect();
    cache
        .read_blobs(&ids, |at, file| {
            matching.extend(code::contains(&expression, file, encoding).then(|| changed[at].0.clone()))
        })
        .await?;
    Ok(matching.into_iter().collect())
}

/// What the synthesis is shown of the changes up to `head`. Where the diff is long, it also has a line for each file.
async fn account(cache: &Cache, head: &str) -> Result<String, Halt> {
    let most = DIFF_BYTES as usize;
    let diff = cache.shown_diff(head).await?;
    if diff.len() <= most {
        return Ok(diff);
    }
    let stat = cache.diff_stat(head).await?;
    let stat = format!("Lines added and removed:\n{}\n", text::clip(&stat, most / 2));
    Ok(format!("{stat}{}", text::clip(&diff, most - stat.len())))
}
