//! The check that a subtask's output must pass, in a job with no repository.

use anyhow::Result;
use muster_types::{failure::Cause, spec::File, wire::Assignment};

use crate::{
    context::{AttemptContext, CommandSite},
    outcome::Halt,
    process::Folder,
    prompt::feedback,
};

/// One input's answer, or the whole subtask's.
pub struct Piece {
    /// The position of the input among the assignment's files.
    pub input: Option<usize>,
    /// The text itself for a string, and JSON for anything else.
    pub text: String,
}

/// Runs the step's check, if it has one, on each piece of the output.
pub async fn check_output(cx: &mut AttemptContext<'_>, folder: &Folder, pieces: &[Piece]) -> Result<(), Halt> {
    let Assignment { step, files, .. } = cx.assignment;
    let Some(check) = &step.check else { return Ok(()) };
    for piece in pieces {
        let files = piece.input.map_or(&files[..], |position| &files[position..=position]);
        let site = CommandSite::new(folder, files)?;
        let finished = cx.commands.execute("check", check, &site, piece.text.as_bytes()).await?;
        let what = if piece.input.is_some() { format!("check of `{}`", files[0].name) } else { "check".into() };
        site.verdict(Cause::CheckFailed, &what, check, &finished)
            .map_err(|(failure, raw)| Halt::Failed { failure, feedback: feedback(&piece.text, &raw) })?;
    }
    Ok(())
}

/// A scratch folder that holds the subtask's files and the job's assets.
pub async fn scratch_folder(cx: &AttemptContext<'_>) -> Result<Folder> {
    let Assignment { files, reads, assets, .. } = cx.assignment;
    let files: Vec<File> = files.iter().chain(reads).chain(assets).filter(|file| !file.row).cloned().collect();
    let contents = cx.store.get_all(files.iter().map(|file| &file.content).collect::<Vec<_>>()).await?;
    tokio::task::spawn_blocking(move || Folder::holding(&std::env::temp_dir(), &files, &contents)).await?
}
