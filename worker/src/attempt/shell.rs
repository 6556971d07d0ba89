//! Attempts that a command does, and the checks that results must pass.

use anyhow::Result;
use bytes::Bytes;
use muster_shared::{
    blob::Blob,
    outcome::{self, Cause, Failure, Form},
    script::Script,
    setup::File,
    template::{self, Row},
    text,
    wire::{Assignment, Purpose},
};

use super::{Attempt, Halt, Made, answer::conform, asking::Piece, prompt::feedback};
use crate::process::{Finished, Folder, Running};

impl Attempt<'_> {
    pub(super) async fn run_command(&mut self, command: &str) -> Result<Made, Halt> {
        let Assignment { results, files, step, purpose, .. } = self.assignment;
        let contents = self.fetch(results.iter().map(|source| &source.output.blob).collect::<Vec<_>>()).await?;
        let stdin = outcome::collect(
            results
                .iter()
                .zip(&contents)
                .map(|(source, bytes)| (source.subtask.as_str(), source.output.form, &bytes[..])),
        )?;
        let folder = self.folder().await?;
        let (what, cause) = if *purpose == (Purpose::Check {}) {
            ("check", Cause::CheckFailed)
        } else {
            ("command", Cause::CommandFailed)
        };
        let finished = self.execute(what, command, &folder, files, stdin.get().as_bytes()).await?;
        if let Some(how) = finished.failure() {
            return Err(failure(cause, what, &how, &finished, &folder).into());
        } else if cause == Cause::CheckFailed {
            return Ok(Made::plain(Bytes::new(), Form::Text));
        }
        let bad = |why: String| Halt::from(Failure::new(Cause::BadOutput, why));
        let text = String::from_utf8(finished.stdout).map_err(|_| {
            bad("the command's output is not UTF-8 text; convert it, with iconv or base64 for example".into())
        })?;
        if let Some(schema) = &step.schema {
            conform(&text, schema).map_err(bad)?;
        }
        let pieces = [Piece { input: None, text }];
        self.check(&folder, &pieces).await?;
        let [Piece { text, .. }] = pieces;
        Ok(Made::plain(text.into(), Form::Text))
    }

    /// Runs the step's check, if it has one, on each piece of the output.
    pub(super) async fn check(&mut self, folder: &Folder, pieces: &[Piece]) -> Result<(), Halt> {
        let Assignment { step, files, .. } = self.assignment;
        let Some(check) = &step.check else { return Ok(()) };
        for piece in pieces {
            let files = piece.input.map_or(&files[..], |position| &files[position..=position]);
            let finished = self.execute("check", check, folder, files, piece.text.as_bytes()).await?;
            if let Some(how) = finished.failure() {
                let what = if piece.input.is_some() { format!("check of `{}`", files[0].name) } else { "check".into() };
                let raw = format!("The {what} {how}.\n$ {check}\n{}", finished.printed());
                return Err(Halt::Failed {
                    failure: failure(Cause::CheckFailed, &what, &how, &finished, folder),
                    feedback: feedback(&piece.text, &raw),
                });
            }
        }
        Ok(())
    }

    /// A scratch folder that holds the subtask's files and the job's assets.
    pub(super) async fn folder(&self) -> Result<Folder> {
        let Assignment { files, reads, assets, .. } = self.assignment;
        let files: Vec<File> = files.iter().chain(reads).chain(assets).filter(|file| !file.row).cloned().collect();
        let contents = self.fetch(files.iter().map(|file| &file.content).collect::<Vec<_>>()).await?;
        tokio::task::spawn_blocking(move || Folder::holding(&files, &contents)).await?
    }

    async fn execute(
        &mut self,
        what: &str,
        command: &str,
        folder: &Folder,
        files: &[File],
        stdin: &[u8],
    ) -> Result<Finished, Halt> {
        let row = match files {
            [File { row: true, content: Blob::Inline(json), .. }] => {
                template::row(json).map_err(anyhow::Error::from)?
            }
            _ => Row::new(),
        };
        let names = files.iter().filter(|file| !file.row).map(|file| file.name.as_str());
        let mut script = Script::new(command, names, &row).map_err(|why| Failure::new(Cause::CommandFailed, why))?;
        script.variables.extend([
            ("MUSTER_RUN".into(), self.ticket.run.to_string()),
            ("MUSTER_SUBTASK".into(), self.assignment.subtask.replace('\0', "")),
        ]);
        script.variables.push(("MUSTER_ATTEMPT".into(), self.assignment.number.to_string()));
        self.log(what, command);
        let mut running = Running::start(&script, folder, stdin, &self.worker.options.settings.commands.env).await?;
        let ended = self.timed(running.wait()).await;
        let finished = running.finish().await;
        self.log(&format!("{what} output"), &finished.printed());
        ended.map(|()| finished)
    }
}

fn failure(cause: Cause, what: &str, how: &str, finished: &Finished, folder: &Folder) -> Failure {
    let whole = format!("{what} {how}\n{}", finished.printed().replace(&folder.name(), ""));
    Failure::new(cause, explain(what, how, finished)).signed(&whole)
}

fn explain(what: &str, how: &str, finished: &Finished) -> String {
    let said = if finished.stderr.trim_ascii().is_empty() { &finished.stdout } else { &finished.stderr };
    let said = String::from_utf8_lossy(said);
    let hint = if finished.is_not_found() {
        " (a command sees only its subtask's `files` and `reads`, and the job's `assets`)"
    } else {
        ""
    };
    match said.trim() {
        "" => format!("the {what} {how}{hint}"),
        said => format!("the {what} {how}: {}{hint}", text::clip(said, 600)),
    }
}
