//! Attempts that a command does, and the checks that results must pass.

use std::ffi::OsString;

use anyhow::Result;
use muster_shared::{
    blob::Blob,
    job::conform,
    outcome::{self, Cause, Failure, Form},
    script::Script,
    setup::File,
    template::{self, Row},
    wire::{Assignment, Purpose},
};

use super::{Attempt, Halt, Made, asking::Piece, prompt::feedback};
use crate::process::{Finished, Folder, Running};

/// Where a command runs, and what fills in its placeholders.
pub(super) struct Site<'a> {
    pub folder: &'a Folder,
    pub files: Vec<OsString>,
    pub row: Row,
}

impl<'a> Site<'a> {
    pub fn new(folder: &'a Folder, files: &[File]) -> Result<Self> {
        let row = match files {
            [File { row: true, content: Blob::Inline(json), .. }] => template::row(json)?,
            _ => Row::new(),
        };
        Ok(Self { folder, row, files: files.iter().filter(|file| !file.row).map(|file| (&file.name).into()).collect() })
    }

    /// How the command failed, if it did: for people, and raw for a model.
    pub fn verdict(
        &self,
        cause: Cause,
        what: &str,
        command: &str,
        finished: &Finished,
    ) -> Result<(), (Failure, String)> {
        let Some(how) = finished.failure() else { return Ok(()) };
        let whole = format!("{what} {how}\n{}", finished.printed().replace(&self.folder.name(), ""));

        let hint = match self.folder.is_confined {
            true if finished.is_denied() => {
                " (a command may write only in its worktree, in $TMPDIR, and under `commands.writable`)"
            }
            true if finished.is_not_found() => " (a command sees only what is committed, and the job's `assets`)",
            false if finished.is_not_found() => {
                " (a command sees only its subtask's `files` and `reads`, and the job's `assets`)"
            }
            _ => "",
        };
        let reason = match finished.excerpt().as_str() {
            "" => format!("the {what} {how}{hint}"),
            said => format!("the {what} {how}: {said}{hint}"),
        };
        Err((
            Failure::new(cause, reason).signed(&whole),
            format!("The {what} {how}.\n$ {command}\n{}", finished.printed()),
        ))
    }
}

impl Attempt<'_> {
    pub(super) async fn run_command(&mut self, command: &str) -> Result<Made, Halt> {
        let folder = self.folder().await?;
        let text = self.produce(command, &Site::new(&folder, &self.assignment.files)?).await?;
        let pieces = [Piece { input: None, text }];
        self.check(&folder, &pieces).await?;
        let [Piece { text, .. }] = pieces;
        Ok(Made::plain(text.into(), Form::Text))
    }

    /// Runs the step's command on its dependencies' results, and gives its output.
    pub(super) async fn produce(&mut self, command: &str, site: &Site<'_>) -> Result<String, Halt> {
        let Assignment { results, step, purpose, code, .. } = self.assignment;
        let contents = self.fetch(results.iter().map(|source| &source.output.blob).collect::<Vec<_>>()).await?;
        let stdin = outcome::collect(
            results
                .iter()
                .zip(&contents)
                .map(|(source, bytes)| (source.subtask.as_str(), source.output.form, &bytes[..])),
        )?;
        let (what, cause) = if let Purpose::Check { .. } = purpose {
            ("check", Cause::CheckFailed)
        } else {
            ("command", Cause::CommandFailed)
        };
        let stdin =
            if *purpose == (Purpose::Check { of_answer: true }) { &contents.concat() } else { stdin.get().as_bytes() };
        let finished = self.execute(what, command, site, stdin).await?;
        site.verdict(cause, what, command, &finished).map_err(|(failure, _)| failure)?;
        let bad = |why: String| Halt::from(Failure::new(Cause::BadOutput, why));
        let text = match String::from_utf8(finished.stdout) {
            _ if cause == Cause::CheckFailed => String::new(),
            Ok(text) => text,
            // A codemod's result is its patch, and what it prints is incidental.
            Err(error) if code.is_some() => String::from_utf8_lossy(error.as_bytes()).into_owned(),
            Err(_) => {
                return Err(bad(
                    "the command's output is not UTF-8 text; convert it, with iconv or base64 for example".into(),
                ));
            }
        };
        step.schema.iter().try_for_each(|schema| conform(&text, schema)).map_err(bad)?;
        Ok(text)
    }

    /// Runs the step's check, if it has one, on each piece of the output.
    pub(super) async fn check(&mut self, folder: &Folder, pieces: &[Piece]) -> Result<(), Halt> {
        let Assignment { step, files, .. } = self.assignment;
        let Some(check) = &step.check else { return Ok(()) };
        for piece in pieces {
            let files = piece.input.map_or(&files[..], |position| &files[position..=position]);
            let site = Site::new(folder, files)?;
            let finished = self.execute("check", check, &site, piece.text.as_bytes()).await?;
            let what = if piece.input.is_some() { format!("check of `{}`", files[0].name) } else { "check".into() };
            site.verdict(Cause::CheckFailed, &what, check, &finished)
                .map_err(|(failure, raw)| Halt::Failed { failure, feedback: feedback(&piece.text, &raw) })?;
        }
        Ok(())
    }

    /// A scratch folder that holds the subtask's files and the job's assets.
    pub(super) async fn folder(&self) -> Result<Folder> {
        let Assignment { files, reads, assets, .. } = self.assignment;
        let files: Vec<File> = files.iter().chain(reads).chain(assets).filter(|file| !file.row).cloned().collect();
        let contents = self.fetch(files.iter().map(|file| &file.content).collect::<Vec<_>>()).await?;
        tokio::task::spawn_blocking(move || Folder::holding(&std::env::temp_dir(), &files, &contents)).await?
    }

    /// What tells a command or an agent where it is.
    pub(crate) fn variables(&self) -> [(String, String); 3] {
        [
            ("MUSTER_RUN".into(), self.ticket.run.to_string()),
            ("MUSTER_SUBTASK".into(), self.assignment.subtask.replace('\0', "")),
            ("MUSTER_ATTEMPT".into(), self.assignment.number.to_string()),
        ]
    }

    pub(super) async fn execute(
        &mut self,
        what: &str,
        command: &str,
        site: &Site<'_>,
        stdin: &[u8],
    ) -> Result<Finished, Halt> {
        self.require_commands()?;
        let mut script =
            Script::new(command, &site.files, &site.row).map_err(|why| Failure::new(Cause::CommandFailed, why))?;
        script.variables.extend(self.variables());
        self.log(what, command);
        let mut running = Running::start(&script, site.folder, stdin, &self.worker.options.settings.commands).await?;
        let ended = self.timed(running.wait()).await;
        let finished = running.finish().await;
        self.log(&format!("{what} output"), &finished.printed());
        ended.map(|()| finished)
    }
}
