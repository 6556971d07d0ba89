//! One run of one case, and its check.

use std::{path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use muster_git::Git;
use muster_jobfile::{job::Job, submission::Planned};
use muster_types::{fault::Faults, report::Report, status::RunStatus, text};
use muster_worker::process::{Group, inherit};
use serde_json::value::RawValue;
use tempfile::TempDir;
use tokio::process::Command;

use super::{
    case::{Found, WHOLE},
    results::Trial,
    scoring::{PlanScore, score},
};
use crate::{
    commands::{Link, start},
    exit::{Exit, Refused},
    job, output, repo,
    repo::Delivery,
};

const CHECK_TIME: Duration = Duration::from_secs(600);

/// A job that is ready to submit.
pub struct Prepared {
    pub loaded: job::Loaded,
    /// A code job's repository, which is its own.
    scratch: Option<TempDir>,
}

/// How a trial's run stopped. One that was refused has no report.
pub struct Ran {
    pub trial: Trial,
    pub report: Option<Report>,
    /// Why its check could not be run.
    pub unchecked: Option<anyhow::Error>,
}

pub async fn prepare(found: &Found, mut job: Job) -> Result<Prepared> {
    let placed = |faults: Faults| found.document.reject(faults.under("job"));
    let scratch = match &job.repo {
        Some(path) => Some(copy(&repo::locate(path, &found.folder).map_err(placed)?).await?),
        None => None,
    };
    let base = scratch.as_ref().map_or(Ok(found.folder.clone()), |scratch| scratch.path().canonicalize())?;
    job.repo = job.repo.map(|_| base.to_string_lossy().into());
    Ok(Prepared { loaded: job::with_files(job, &base).await.map_err(placed)?, scratch })
}

async fn copy(project: &Path) -> Result<TempDir> {
    let scratch = tempfile::Builder::new().prefix("muster-eval-").tempdir()?;
    let git =
        Git::isolated(scratch.path()).configured("user.name", "muster").configured("user.email", "muster@localhost");
    git.run(&["init", "-q"]).await?;
    let from = git.clone().within(project).with("GIT_DIR", scratch.path().join(".git")).with("GIT_WORK_TREE", project);
    from.run(&["add", "--all"]).await?;
    git.run(&["commit", "-q", "--allow-empty", "-m", "Start"]).await?;
    git.run(&["reset", "-q", "--hard"]).await?;
    Ok(scratch)
}

impl Prepared {
    pub fn files(&self) -> Vec<String> {
        let tracked =
            self.loaded.submission.repository.iter().flat_map(|snapshot| &snapshot.files).map(|(name, _)| name);
        tracked.chain(self.loaded.submission.files.iter().map(|file| &file.name)).cloned().collect()
    }

    pub async fn run(self, link: &mut Link, found: &Found, slots: u16, plan_only: bool) -> Result<Ran> {
        let files = self.files();
        let Self { loaded, scratch } = self;
        let submission = &loaded.submission;
        let as_written = score(&submission.job, &found.case.parts, &files);
        let is_planned = submission.job.needs_planner();
        let unrun = Trial {
            completion: (!plan_only).then_some(0.0),
            success: (!plan_only).then_some(false),
            ..Trial::default()
        };
        let mut going = match start::begin(link, loaded, slots, plan_only).await {
            Ok(going) => going,
            Err(error) if error.downcast_ref().is_some_and(is_about_plan) => {
                let reason = Some(text::line(&error.to_string(), 600));
                return Ok(Ran {
                    trial: Trial { status: "refused".into(), reason, plan: Some(as_written), ..unrun },
                    report: None,
                    unchecked: None,
                });
            }
            Err(error) => return Err(error),
        };
        going.follow().await?;
        let client = &going.client;
        let run = &going.run;
        let report = client.head(run).await?;
        let progress = &report.progress;
        if matches!(progress.status, RunStatus::Paused | RunStatus::Running) {
            client.post::<serde::de::IgnoredAny>(&format!("runs/{run}/cancel"), &()).await?;
        }
        let plan = match progress.planned_by {
            Some(_) if is_planned => {
                let Planned { job, .. } = client.get(&format!("runs/{run}/plan"), &[]).await?;
                score(&job, &found.case.parts, &files)
            }
            Some(_) => as_written,
            None => PlanScore::default(),
        };
        let mut trial = Trial {
            run: Some(run.clone()),
            status: progress.status.to_string(),
            reason: progress.reason.clone().filter(|_| !plan_only || progress.planned_by.is_none()),
            planned_by: progress.planned_by,
            plan: Some(plan),
            completion: unrun
                .completion
                .map(|_| progress.counts.succeeded as f64 / progress.counts.total.max(1) as f64),
            success: unrun.success,
            tokens: progress.usage.input_tokens + progress.usage.output_tokens,
            usd: progress.usage.usd,
            seconds: report.findings.analysis.seconds,
        };
        let mut unchecked = None;
        if matches!(progress.status, RunStatus::Succeeded | RunStatus::Partial) {
            if let Some(folder) = scratch.as_ref().map(TempDir::path) {
                let branch = Delivery::prepare(client, run, Some(folder)).await?.branch(None).await?;
                Git::isolated(folder).run(&["checkout", "-q", &branch.context("the run has no branch")?]).await?;
            }
            let result = report.findings.result.as_deref().map(as_input).unwrap_or_default();
            match check(found, scratch.as_ref().map_or(&found.folder, TempDir::path), &result).await {
                Ok(objection) => {
                    trial.success = Some(objection.is_none());
                    trial.reason = objection.or(trial.reason);
                }
                Err(error) => unchecked = Some(error),
            }
        }
        Ok(Ran { trial, report: Some(report), unchecked })
    }
}

/// A result as its check gets it. The single agent's is its one subtask's.
fn as_input(result: &RawValue) -> String {
    let collected = serde_json::from_str::<IndexMap<String, &RawValue>>(result.get()).unwrap_or_default();
    output::as_text(collected.get(WHOLE).filter(|_| collected.len() == 1).unwrap_or(&result))
}

/// Says why the result fails, if it does.
async fn check(found: &Found, folder: &Path, result: &str) -> Result<Option<String>> {
    let input = tempfile::NamedTempFile::new()?;
    let printed = tempfile::NamedTempFile::new()?;
    std::fs::write(&input, result)?;
    let mut command = Command::new("/bin/sh");
    let group = Group::new()?;
    let output = printed.reopen()?;
    inherit(&mut command, &[]);
    command.args(["-c", &found.case.check]).current_dir(folder).env("MUSTER_CASE", &found.folder);
    let mut child =
        group.spawn(command.stdin(Stdio::from(input.reopen()?)).stdout(output.try_clone()?).stderr(output))?;
    let status = tokio::time::timeout(CHECK_TIME, child.wait()).await.ok().transpose()?;
    let said = text::line(&text::clip(&String::from_utf8_lossy(&std::fs::read(&printed)?), 500), 600);
    match status.map(|status| status.code()) {
        Some(Some(0)) => Ok(None),
        Some(Some(126 | 127)) => Err(Exit::BadInput.error(format!("the check of `{}` cannot run: {said}", found.name))),
        Some(code) => Ok(Some(
            format!("the check exited with {}: {said}", code.map_or("a signal".into(), |code| code.to_string()))
                .trim_end_matches([':', ' '])
                .into(),
        )),
        None => Ok(Some("the check did not end in time".into())),
    }
}

fn is_about_plan(refusal: &Refused) -> bool {
    refusal.faults.0.first().is_some_and(|fault| fault.key.split(['.', '[']).next() == Some("plan"))
}
