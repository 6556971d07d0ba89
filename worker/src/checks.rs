//! The check that a subtask's output must pass, in a job with no repository.

use anyhow::Result;
use muster_types::{failure::Cause, spec::File, wire::Assignment};

use crate::{
    context::{AttemptContext, CommandSite},
    outcome::Halt,
    process::Folder,
    prompt::feedback,
};

/// Runs the step's check, if it has one, on `text`: a string itself, and JSON for anything else. That is the answer for the
/// whole subtask, or for the one of its files at `input`.
pub async fn check_output(
    cx: &mut AttemptContext<'_>,
    folder: Option<&Folder>,
    input: Option<usize>,
    text: &str,
) -> Result<(), Halt> {
    let Assignment { step, files, .. } = cx.assignment;
    let Some((check, folder)) = step.check.as_ref().zip(folder) else { return Ok(()) };
    let files = input.map_or(&files[..], |position| &files[position..=position]);
    let site = CommandSite::new(folder, files)?;
    let finished = cx.commands.execute("check", check, &site, text.as_bytes()).await?;
    // A reason without the input's name lets the report group inputs that fail alike.
    let what = if input.is_some() && !cx.assignment.by_input {
        format!("check of `{}`", files[0].name)
    } else {
        "check".into()
    };
    site.verdict(Cause::CheckFailed, &what, check, &finished)
        .map_err(|(failure, raw)| Halt::Failed { failure, feedback: feedback(text, &raw) })
}

/// `None` for a step that has no check.
pub async fn folder_for_check(cx: &AttemptContext<'_>) -> Result<Option<Folder>> {
    if cx.assignment.step.check.is_some() { scratch_folder(cx).await.map(Some) } else { Ok(None) }
}

/// A scratch folder that holds the subtask's files and the job's assets.
pub async fn scratch_folder(cx: &AttemptContext<'_>) -> Result<Folder> {
    let Assignment { files, reads, assets, .. } = cx.assignment;
    let files: Vec<File> = files.iter().chain(reads).chain(assets).filter(|file| !file.row).cloned().collect();
    let contents = cx.store.get_all(files.iter().map(|file| &file.content).collect::<Vec<_>>()).await?;
    tokio::task::spawn_blocking(move || Folder::holding(&std::env::temp_dir(), &files, &contents)).await?
}
