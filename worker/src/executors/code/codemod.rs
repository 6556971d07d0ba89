//! A subtask that a command does in a worktree.

use std::sync::Arc;

use muster_types::{
    failure::{Cause, Failure},
    output::Form,
    pattern::name_of,
    wire::{Checkpoint, CodeContext},
};

use super::workspace::{Workspace, describe_conflict};
use crate::{
    context::AttemptContext,
    executors::command::run_for_output,
    outcome::{Halt, WorkResult},
    repo::{Cache, Composition},
};

pub async fn execute<'a>(
    cx: &mut AttemptContext<'a>,
    cache: Arc<Cache>,
    code: &'a CodeContext,
    composition: &Composition,
    command: &str,
) -> Result<WorkResult, Halt> {
    let start = cache.start_at(&composition.tree).await?;
    let mut workspace = Workspace::open(cx, cache.clone(), code, start, true).await?;
    workspace.set_up(cx).await?;
    let output = run_for_output(cx, command, &workspace.site(cx, command, true).await?).await;
    // What a command did before it failed or was called off is kept too.
    let patch = workspace.take_in(cx).await;
    // `setup` may have put the submodules' own files there.
    let submodule = code.setup.is_none().then(|| workspace.worktree().empty_submodules(&cache)).flatten();
    cx.store.checkpoint = patch.as_ref().ok().map(|patch| Checkpoint { patch: patch.clone(), ..Checkpoint::default() });
    let output = output?;
    patch?;
    if let Some(path) = submodule {
        let why = format!("it wrote in `{}`, and muster changes nothing in a submodule", name_of(path));
        return Err(Failure::new(Cause::OutsideFiles, why).into());
    }
    let earlier = cx.assignment.checkpoint.as_ref().and_then(|checkpoint| checkpoint.patch.as_ref());
    if let Some(earlier) = earlier.filter(|_| code.is_replay)
        && !workspace.repeats(earlier).await?
    {
        let remedy = "`muster retry` accepts that, and a job that names a `model` has it resolved";
        let why = format!("{}, on top of which its command makes another edit; {remedy}", describe_conflict(code));
        return Err(Failure::new(Cause::Conflict, why).into());
    }
    if cx.assignment.step.check.is_some() || code.is_at_fault {
        // A check must not pass on ignored files that the patch lacks.
        workspace.worktree().purge().await?;
    }
    workspace.verify(cx, &output).await?;
    let diff = workspace.diff_for_review(cx).await?;
    Ok(WorkResult { diff, ..WorkResult::plain(output.into(), Form::Text) })
}
