//! The join: a commit per subtask, in a fixed order, and the job's check on the result.
//!
//! It changes nothing outside this worker until its report is accepted, and gives the same commits every time,
//! so it is safe to repeat.

use std::{collections::BTreeMap, sync::Arc};

use muster_types::{
    blob,
    code::DIFF_BYTES,
    codec,
    failure::{Cause, Failure},
    output::Form,
    text,
    wire::{AcceptedPatch, Checkpoint, CodeContext, PatchRejection},
};

use super::{
    commit_message::commit_message,
    workspace::{Workspace, keep_patch},
};
use crate::{
    context::AttemptContext,
    outcome::{Halt, WorkResult},
    prompt::failure_alone,
    repo::{Cache, Change, Composition, Start},
};

/// Why a tree does not pass, for people and for a model.
type Objection = (Failure, Option<String>);

type Commit = (String, Vec<Change>);

pub async fn execute<'a>(
    cx: &mut AttemptContext<'a>,
    cache: Arc<Cache>,
    code: &'a CodeContext,
    composition: &Composition,
    bisect: bool,
) -> Result<WorkResult, Halt> {
    let patches: Vec<&AcceptedPatch> = composition.steps.iter().map(|(position, _)| &code.patches[*position]).collect();
    let (steps, lasts) = plan_commits(cx, &cache, &patches, composition).await?;
    let steps: Vec<_> = steps.iter().map(|(message, changes)| (message.as_str(), &changes[..])).collect();
    let commits = cache.commit(&steps).await?;
    let ids = || lasts.iter().map(|&at| &commits.ids[at]);
    if !patches.is_empty() {
        let patch = Some(keep_patch(cx, cache.bundle(&commits, composition.tree.changed_files()).await?));
        cx.store.checkpoint = Some(Checkpoint { patch, ..Checkpoint::default() });
    }
    let diff = match ids().next_back() {
        Some(head) => account(&cache, head).await?,
        None => "No file was changed.".into(),
    };
    let diff = Some(Box::new(cx.store.keep(diff.into(), 0)));
    let mut touched = vec![];
    if let Some(check) = &cx.assignment.step.check {
        let states: Vec<&String> = [&code.repository.base.commit].into_iter().chain(ids()).collect();
        touched = check_joined_tree(cx, cache, code, check, &states, if bisect { &patches } else { &[] }).await?;
    }
    let made: BTreeMap<&str, &String> = patches.iter().map(|accepted| accepted.subtask.as_str()).zip(ids()).collect();
    let names = text::some_of(touched.iter().map(String::as_str), 5);
    let warning = format!("The job's check changed {names} as it passed. The branch lacks those changes.");
    let notes = if touched.is_empty() { String::new() } else { warning };
    Ok(WorkResult { notes, diff, ..WorkResult::plain(codec::encode(&made), Form::Text) })
}

/// Each commit's message and changes, and the position of each link's last. A pipeline has one for each stage.
async fn plan_commits(
    cx: &AttemptContext<'_>,
    cache: &Cache,
    patches: &[&AcceptedPatch],
    composition: &Composition,
) -> Result<(Vec<Commit>, Vec<usize>), Halt> {
    let mut commits = vec![];
    let mut lasts = vec![];
    let mut tree = cache.tree.clone();
    for (accepted, (_, changes)) in patches.iter().zip(&composition.steps) {
        let mut reached = None;
        for stage in &accepted.stages {
            let own = cache.changes(&stage.patch).await?;
            let mut next = tree.clone();
            next.apply(&own);
            let step = reached.as_ref().unwrap_or(&tree).towards(&next);
            // A stage whose files another subtask has changed since is left to the merged commit that follows.
            if !step.is_empty() && own.iter().all(|change| tree.takes(change)) {
                commits.push((commit_message(&cx.ticket.run, stage, step.len()), step));
                reached = Some(next);
            }
        }
        tree.apply(changes);
        match reached.map(|reached| reached.towards(&tree)) {
            Some(rest) if rest.is_empty() => {}
            rest => {
                let changes = rest.unwrap_or_else(|| changes.clone());
                commits.push((commit_message(&cx.ticket.run, accepted, changes.len()), changes));
            }
        }
        lasts.push(commits.len() - 1);
    }
    Ok((commits, lasts))
}

/// Passes if the last of `states` does, and gives the files that the check changed. The first is the base, and
/// `suspects` are the patches that made the rest.
async fn check_joined_tree<'a>(
    cx: &mut AttemptContext<'a>,
    cache: Arc<Cache>,
    code: &'a CodeContext,
    check: &str,
    states: &[&String],
    suspects: &[&AcceptedPatch],
) -> Result<Vec<String>, Halt> {
    let mut good = 0;
    let mut bad = states.len() - 1;
    let mut workspace =
        Workspace::open(cx, cache, code, Start { commit: states[bad].clone(), tree: None }, false).await?;
    let Some(mut objection) = try_tree(cx, &mut workspace, check, "the joined tree").await? else {
        return Ok(std::mem::take(&mut workspace.touched));
    };
    let is_bisectable = !suspects.is_empty() && {
        workspace.move_to(states[good]).await?;
        try_tree(cx, &mut workspace, check, "the base").await?.is_none()
    };
    if !is_bisectable {
        let (failure, feedback) = objection;
        let also = if suspects.is_empty() { "" } else { ", as it does on the base" };
        let reason = format!("on the joined tree{also}, {}", failure.reason);
        return Err(Halt::Failed { failure: Failure::new(failure.cause, reason), feedback });
    }
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        workspace.move_to(states[middle]).await?;
        match try_tree(cx, &mut workspace, check, &format!("the tree up to {}", suspects[middle - 1].subtask)).await? {
            Some(found) => (bad, objection) = (middle, found),
            None => good = middle,
        }
    }
    let AcceptedPatch { node, patch, subtask, .. } = suspects[bad - 1];
    let (failure, feedback) = objection;
    cx.log.add("at fault", subtask);
    let failure = Failure::new(Cause::CheckFailed, format!("once its patch is joined, {}", failure.reason));
    let feedback = feedback.map(|feedback| cx.store.keep(feedback.into(), blob::HELD));
    Err(Halt::Blamed(vec![PatchRejection {
        node: *node,
        commit: patch.commit.clone(),
        failure,
        rivals: vec![],
        feedback,
    }]))
}

/// Each tree gets the whole `timeout`. One that hangs, or breaks the set-up, fails like any other.
async fn try_tree(
    cx: &mut AttemptContext<'_>,
    workspace: &mut Workspace<'_>,
    check: &str,
    which: &str,
) -> Result<Option<Objection>, Halt> {
    cx.log.add("checking", which);
    cx.timer.restart();
    let checked = async {
        workspace.set_up(cx).await?;
        workspace.check(cx, "job's check", check, "").await
    }
    .await;
    match checked {
        Ok(_) => Ok(None),
        Err(Halt::Failed { failure, feedback })
            if matches!(failure.cause, Cause::CheckFailed | Cause::SetupFailed | Cause::Timeout) =>
        {
            let feedback =
                feedback.or_else(|| failure_alone(&format!("$ {check}\nThe job's check did not end in time.")));
            Ok(Some((failure, feedback)))
        }
        Err(halt) => Err(halt),
    }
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
