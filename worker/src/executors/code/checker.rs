//! Running the job's check on one tree after another.

use std::sync::Arc;

use muster_types::{
    failure::{Cause, Failure},
    wire::CodeContext,
};

use super::workspace::Workspace;
use crate::{
    context::AttemptContext,
    outcome::Halt,
    repo::{Cache, Start},
};

pub struct Checker<'a> {
    pub cache: Arc<Cache>,
    workspace: Workspace<'a>,
    check: &'a str,
}

pub struct Trial {
    /// `None` if the check passed.
    pub objection: Option<Failure>,
    /// All that it printed, with paths that start from the repository's top.
    pub printed: String,
    /// The tracked files that it changed.
    pub touched: Vec<String>,
}

impl<'a> Checker<'a> {
    /// In a worktree that holds nothing of any attempt's. `None` for a job with no check.
    pub async fn open(
        cx: &AttemptContext<'a>,
        cache: &Arc<Cache>,
        code: &'a CodeContext,
        start: &Start,
    ) -> Result<Option<Self>, Halt> {
        let Some(check) = &code.job_check else { return Ok(None) };
        let workspace = Workspace::open(cx, cache.clone(), code, start.clone(), false).await?;
        Ok(Some(Self { cache: cache.clone(), workspace, check }))
    }

    pub fn command(&self) -> &str {
        self.check
    }

    /// Each tree gets the whole `timeout`. One that hangs, or breaks the set-up, fails like any other.
    pub async fn run(&mut self, cx: &mut AttemptContext<'_>, start: &Start, which: &str) -> Result<Trial, Halt> {
        cx.log.add("checking", which);
        cx.timer.restart();
        self.workspace.move_to(start).await?;
        let checked = async {
            self.workspace.set_up(cx).await?;
            self.workspace.run_check(cx, "job's check", self.check, "").await
        }
        .await;
        match checked {
            Ok(run) => Ok(Trial {
                objection: run.verdict.err().map(|(failure, _)| failure),
                printed: run.printed,
                touched: run.touched,
            }),
            Err(Halt::Failed { failure, feedback }) if matches!(failure.cause, Cause::SetupFailed | Cause::Timeout) => {
                Ok(Trial { objection: Some(failure), printed: feedback.unwrap_or_default(), touched: vec![] })
            }
            Err(halt) => Err(halt),
        }
    }
}
