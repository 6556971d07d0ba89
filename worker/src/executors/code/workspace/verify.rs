//! Whether the work in a workspace is accepted.

use std::{ffi::OsString, os::unix::ffi::OsStringExt};

use anyhow::Result;
use muster_git::records;
use muster_types::{
    failure::{Cause, Failure},
    pattern::name_of,
    text,
};

use super::{CheckRun, Workspace};
use crate::{context::AttemptContext, executors::code::complaints, outcome::Halt, prompt::with_feedback, repo::Change};

/// The lines that open and close a conflict which muster's own merge left.
const MARKERS: &str = "^(<<<<<<<|>>>>>>>)+ [0-9a-f]{40}";

impl Workspace<'_> {
    /// Passes only work that keeps to its files and passes its checks.
    pub async fn verify(&mut self, cx: &mut AttemptContext<'_>, output: &str) -> Result<(), Halt> {
        self.patch(cx).await?;
        if let Some((cause, why)) = self.objection().await? {
            return Err(with_feedback((Failure::new(cause, &why), why)));
        }
        if let Some(check) = &cx.assignment.step.check {
            self.check(cx, "check", check, output).await?;
        }
        match self.code.job_check.as_ref().filter(|_| self.code.is_at_fault) {
            Some(check) => self.refuse_same_failure(cx, check, output).await,
            None => Ok(()),
        }
    }

    /// The tree may lack other patches that are being made again, and fail for that. So work that was blamed is refused only for
    /// the errors that it was blamed for. The next join judges the rest.
    async fn refuse_same_failure(
        &mut self,
        cx: &mut AttemptContext<'_>,
        check: &str,
        output: &str,
    ) -> Result<(), Halt> {
        let CheckRun { verdict, printed, .. } = self.run_check(cx, "job's check", check, output).await?;
        let Err((failure, raw)) = verdict else { return Ok(()) };
        let Some(evidence) = &self.code.evidence else { return Err(with_feedback((failure, raw))) };
        let mut tree = self.start.tree.as_ref().unwrap_or(&self.cache.tree).clone();
        tree.apply(&self.changes);
        let complaints = complaints::read(&printed, &complaints::files_of(&self.cache, &tree));
        match complaints.iter().find(|complaint| evidence.contains(&complaint.key())) {
            Some(same) if same.file.is_some() => {
                let reason = format!("the job's check still fails: {}", same.shown());
                Err(with_feedback((Failure::new(failure.cause, reason), raw)))
            }
            None => Ok(()),
            Some(_) => Err(with_feedback((failure, raw))),
        }
    }

    async fn objection(&self) -> Result<Option<(Cause, String)>> {
        let shown = |change: &Change| self.cache.name_of(&change.path);
        let outside =
            self.changes.iter().filter(|change| !self.name(change).is_some_and(|name| self.scope.allows(&name)));
        let outside: Vec<String> = outside.map(shown).collect();
        if !outside.is_empty() {
            let names = text::some_of(outside.iter().map(String::as_str), 5);
            let own = self.scope.describe(5);
            let why = format!(
                "it changed {names}, and may write only {own}; add that to its `files` (or `each.writes`), or to .gitignore"
            );
            return Ok(Some((Cause::OutsideFiles, why)));
        }
        let in_lfs = if self.cache.base.has_lfs { self.worktree().in_lfs(&self.changes).await? } else { None };
        if let Some(change) = in_lfs.or(self.changes.iter().find(|change| change.is_of_submodule())) {
            let why =
                format!("it changed `{}`, and muster changes nothing in Git LFS or in a submodule", shown(change));
            return Ok(Some((Cause::OutsideFiles, why)));
        } else if !self.is_resumed || self.changes.is_empty() {
            return Ok(None);
        }
        let prefix = self.cache.base.prefix.len();
        let paths = self.changes.iter().map(|change| OsString::from_vec(change.path[prefix..].into()));
        let search = ["grep", "--cached", "-z", "-l", "-E", "-e", MARKERS, "--"].map(OsString::from);
        let found = self.worktree().git().output(&search.into_iter().chain(paths).collect::<Vec<_>>(), &[]).await?;
        let marked: Vec<String> = records(&found.stdout).map(name_of).collect();
        let why =
            format!("the markers of a conflict are still in {}", text::some_of(marked.iter().map(String::as_str), 5));
        Ok((!marked.is_empty()).then_some((Cause::Conflict, why)))
    }
}
