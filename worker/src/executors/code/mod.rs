//! Attempts in a code job. Success is decided by the diff and the checks.

mod checker;
mod codemod;
mod commit_message;
mod complaints;
mod edit;
mod join;
mod outside_agent;
mod plan;
mod workspace;

use std::sync::Arc;

use muster_types::{
    failure::{Cause, Failure},
    pattern::name_of,
    plan::Action,
    text,
    wire::{AcceptedPatch, Checkpoint, CodeContext, PatchRejection, Purpose},
};

use self::workspace::Workspace;
use crate::{
    context::AttemptContext,
    outcome::{Halt, WorkResult},
    repo::{Cache, Composition, Tree},
};

/// Keeps a report within one message. The next join finds any more.
const MOST_REJECTIONS: usize = 200;

pub async fn execute<'a>(cx: &mut AttemptContext<'a>, code: &'a CodeContext) -> Result<WorkResult, Halt> {
    let cache = cx.host.repos.open(&cx.host.backend, &cx.ticket.run, &code.repository).await?;
    let patches = starting_patches(cx, &cache, code).await?;
    let composition = cache.compose(&patches).await?;
    if !composition.clashes.is_empty() {
        return Err(reject_conflicts(cx, &patches, &composition));
    }
    match (&cx.assignment.purpose, &cx.assignment.step.action) {
        (Purpose::Plan { spec, scope }, _) => plan::execute(cx, cache, code, spec, scope.as_ref()).await,
        (Purpose::Join { bisect }, _) => join::execute(cx, cache, code, &composition, *bisect).await,
        (_, Action::Jq(_)) => Err(anyhow::anyhow!("a job with `repo` has no `steps`").into()),
        (_, Action::Run(command)) => codemod::execute(cx, cache, code, &composition, command).await,
        (_, Action::Instruction(instruction)) => edit::execute(cx, cache, code, &composition, instruction).await,
    }
}

/// A later patch of one of its own files is left out, since the new patch has to apply before that.
async fn starting_patches<'a>(
    cx: &AttemptContext<'_>,
    cache: &Cache,
    code: &'a CodeContext,
) -> Result<Vec<&'a AcceptedPatch>, Halt> {
    let mut patches: Vec<&AcceptedPatch> = code.patches.iter().collect();
    let earlier = cx.assignment.checkpoint.as_ref().and_then(|checkpoint| checkpoint.patch.as_ref());
    if let Some(earlier) = earlier.filter(|_| !code.later_patches.is_empty()) {
        let mut avoided = cache.changes(earlier).await?.to_vec();
        for later in &code.later_patches {
            let changes = cache.changes(&later.patch).await?;
            match changes.iter().any(|change| avoided.iter().any(|own| own.meets(&change.path))) {
                true => avoided.extend(changes.iter().cloned()),
                false => patches.push(later),
            }
        }
    }
    Ok(patches)
}

/// The tree that the attempt starts from, unless its patches conflict.
pub async fn starting_tree(cx: &AttemptContext<'_>, code: &CodeContext) -> Result<Option<(Arc<Cache>, Tree)>, Halt> {
    let cache = cx.host.repos.open(&cx.host.backend, &cx.ticket.run, &code.repository).await?;
    let composition = cache.compose(&starting_patches(cx, &cache, code).await?).await?;
    Ok(composition.clashes.is_empty().then_some((cache, composition.tree)))
}

/// Makes an earlier run's edit again. It stands only if its checks pass here too.
pub async fn reapply_edit<'a>(
    cx: &mut AttemptContext<'a>,
    code: &'a CodeContext,
    edit: Option<&[u8]>,
    made: WorkResult,
) -> Result<Option<WorkResult>, Halt> {
    let Some((cache, tree)) = starting_tree(cx, code).await? else { return Ok(None) };
    let start = cache.start_at(&tree).await?;
    let mut workspace = Workspace::open(cx, cache, code, start, true).await?;
    workspace.set_up(cx).await?;
    if let Some(edit) = edit
        && workspace.redo(edit).await.is_err()
    {
        return Ok(None);
    }
    match workspace.verify(cx, &String::from_utf8_lossy(&made.output)).await {
        Err(Halt::Failed { failure, .. }) if failure.cause != Cause::Timeout => return Ok(None),
        verdict => verdict?,
    }
    cx.store.checkpoint = Some(Checkpoint { patch: workspace.patch(cx).await?, ..Checkpoint::default() });
    Ok(Some(WorkResult { diff: workspace.diff_for_review(cx).await?, ..made }))
}

fn reject_conflicts(cx: &mut AttemptContext<'_>, patches: &[&AcceptedPatch], composition: &Composition) -> Halt {
    let rejections = composition.clashes.iter().take(MOST_REJECTIONS).map(|(position, clash, rivals)| {
        let accepted = &patches[*position];
        let rivals = rivals.iter().map(|&rival| &patches[rival]);
        let paths: Vec<String> = clash.paths.iter().map(|path| name_of(path)).collect();
        let reason = format!(
            "its patch conflicts in {} with the work of {}",
            text::some_of(paths.iter().map(String::as_str), 3),
            if rivals.len() == 0 {
                "other subtasks".into()
            } else {
                text::some_of(rivals.clone().map(|it| it.subtask.as_str()), 3)
            }
        );
        cx.log.add(&format!("conflict of {}", accepted.subtask), &clash.account);
        let failure = Failure::new(Cause::Conflict, reason);
        let rivals = rivals.map(|rival| rival.node).collect();
        PatchRejection {
            node: accepted.node,
            commit: accepted.patch.commit.clone(),
            failure,
            rivals,
            feedback: None,
            evidence: None,
        }
    });
    Halt::Blamed(rejections.collect())
}
