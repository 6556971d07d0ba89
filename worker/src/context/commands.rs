//! Running an attempt's commands and checks.

use std::{ffi::OsString, time::Duration};

use anyhow::Result;
use muster_jobfile::script::Script;
use muster_types::{
    blob::Blob,
    failure::{Cause, Failure},
    spec::File,
    template,
    template::Row,
    wire::{Assignment, Ticket},
};

use super::{Log, Timer};
use crate::{
    host::Host,
    outcome::Halt,
    process::{Finished, Folder, Running},
};

pub struct Commands<'a> {
    pub(super) host: &'a Host,
    pub(super) ticket: &'a Ticket,
    pub(super) assignment: &'a Assignment,
    pub(super) log: &'a Log,
    pub(super) timer: &'a Timer,
}

impl Commands<'_> {
    /// Fails on a worker that may not run commands.
    pub fn require(&self) -> Result<(), Failure> {
        let name = &self.host.name;
        let why =
            || format!("the worker {name} may not run commands; start every worker of its pool with --allow-commands");
        if self.host.allow_commands { Ok(()) } else { Err(Failure::new(Cause::Unavailable, why())) }
    }

    /// What tells a command or an agent where it is.
    pub fn variables(&self) -> [(String, String); 3] {
        [
            ("MUSTER_RUN".into(), self.ticket.run.to_string()),
            ("MUSTER_SUBTASK".into(), self.assignment.subtask.replace('\0', "")),
            ("MUSTER_ATTEMPT".into(), self.assignment.number.to_string()),
        ]
    }

    pub async fn execute(
        &self,
        what: &str,
        command: &str,
        site: &CommandSite<'_>,
        stdin: &[u8],
    ) -> Result<Finished, Halt> {
        let script =
            Script::new(command, &site.files, &site.row).map_err(|why| Failure::new(Cause::CommandFailed, why))?;
        self.log.add(what, command);
        self.run_script(what, script, site.folder, stdin, Duration::MAX).await
    }

    /// Runs an agent's own command as it is written. It is ended after `limit`, and the attempt goes on.
    pub async fn execute_for_agent(&self, command: &str, folder: &Folder, limit: Duration) -> Result<Finished, Halt> {
        self.log.add("shell", command);
        let script = Script { text: command.into(), arguments: vec![], variables: vec![] };
        self.run_script("shell", script, folder, &[], limit).await
    }

    async fn run_script(
        &self,
        what: &str,
        mut script: Script,
        folder: &Folder,
        stdin: &[u8],
        limit: Duration,
    ) -> Result<Finished, Halt> {
        self.require()?;
        script.variables.extend(self.variables());
        let mut running = Running::start(&script, folder, stdin, &self.host.settings.commands, None).await?;
        let ended = self.timer.run(tokio::time::timeout(limit, running.wait())).await;
        let finished = running.finish().await;
        self.log.add(&format!("{what} output"), &finished.printed());
        ended.map(|_| finished)
    }
}

/// Where a command runs, and what fills in its placeholders.
pub struct CommandSite<'a> {
    pub folder: &'a Folder,
    pub files: Vec<OsString>,
    pub row: Row,
}

impl<'a> CommandSite<'a> {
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
            _ if finished.is_sandboxed && finished.is_denied() => {
                " (this worker's sandbox has no network, and only the command's own files, the system's, and `commands.readable` and `commands.writable`)"
            }
            true if finished.is_denied() => {
                " (a command may write only in its worktree, in $TMPDIR, and under `commands.writable`)"
            }
            true if finished.is_not_found() => " (a command sees only what is committed, and the job's `assets`)",
            false if finished.is_not_found() => {
                " (a command sees only its subtask's `files` and `reads`, and the job's `assets`)"
            }
            _ => "",
        };
        let reason = match finished.excerpt().replace(&format!("{}/", self.folder.start.display()), "").as_str() {
            "" => format!("the {what} {how}{hint}"),
            said => format!("the {what} {how}: {said}{hint}"),
        };
        Err((
            Failure::new(cause, reason).signed(&whole),
            format!("The {what} {how}.\n$ {command}\n{}", finished.printed()),
        ))
    }
}
