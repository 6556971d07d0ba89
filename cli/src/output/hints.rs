//! How to go on from where a run stands. The Python package says the same hints in its own words.

use std::{fmt, path::Path};

use indexmap::IndexMap;
use muster_types::{
    failure::Cause,
    money::BudgetUnit,
    plan::Origin,
    report::{FailureGroup, Findings, Progress},
    status::{RunStatus, Stage, Status},
};
use serde::Serialize;

/// A sentence, or the words before a command.
#[derive(Serialize)]
pub struct Hint {
    text: &'static str,
    /// What follows `muster`, but for the flags.
    command: Vec<String>,
    /// By name, without the dashes. A value in capitals is for the user to fill in.
    flags: IndexMap<&'static str, Option<String>>,
}

impl Hint {
    fn new(text: &'static str, command: &[&str]) -> Self {
        Self { text, command: command.iter().map(|&word| word.into()).collect(), flags: IndexMap::new() }
    }

    fn with(self, flag: &'static str, value: &str) -> Self {
        self.with_any(flag, Some(value))
    }

    /// Leaves the flag out if there is no value.
    fn with_any(mut self, flag: &'static str, value: Option<impl ToString>) -> Self {
        self.flags.extend(value.map(|value| (flag, Some(value.to_string()))));
        self
    }

    fn with_switch(mut self, flag: &'static str) -> Self {
        self.flags.insert(flag, None);
        self
    }
}

impl fmt::Display for Hint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text)?;
        if !self.command.is_empty() {
            write!(f, ": muster {}", self.command.join(" "))?;
        }
        self.flags.iter().try_for_each(|(flag, value)| match value {
            Some(value) => write!(f, " --{flag} {value}"),
            None => write!(f, " --{flag}"),
        })
    }
}

pub fn of(progress: &Progress, findings: Option<&Findings>) -> Vec<Hint> {
    let run = &progress.run.to_string();
    let mut hints = match progress.status {
        RunStatus::Running => vec![Hint::new("Follow it with", &["watch", run])],
        RunStatus::Succeeded => vec![],
        RunStatus::Paused => after_pause(progress, findings),
        RunStatus::Cancelled => vec![Hint::new("Go on with", &["resume", run])],
        RunStatus::Failed if progress.planned_by.is_none() => vec![Hint::new("See why with", &["logs", run, "plan"])],
        RunStatus::Failed | RunStatus::Partial => {
            let failures = findings.map_or(&[][..], |findings| &findings.failures);
            remedies(progress, failures).into_iter().chain(revision(progress, findings)).collect()
        }
    };
    let has_leavings = findings.is_some_and(|findings| findings.base.is_some())
        && progress.planned_by.is_some()
        && matches!(progress.status, RunStatus::Partial | RunStatus::Failed | RunStatus::Cancelled);
    hints.extend(has_leavings.then(|| Hint::new("Get every patch, failed ones too, with", &["fetch", run])));
    hints
}

fn after_pause(progress: &Progress, findings: Option<&Findings>) -> Vec<Hint> {
    let run = &progress.run.to_string();
    let resume = |text| Hint::new(text, &["resume", run]);
    match progress.cause {
        Some(Cause::CostCeiling) => {
            let is_in_tokens = progress.budget_reached == Some(BudgetUnit::Tokens);
            let (flag, amount) = if is_in_tokens { ("budget-tokens", "N") } else { ("budget-usd", "X") };
            let can_finish = progress.stage == Stage::Working && progress.counts.succeeded > 0;
            let finish = can_finish.then(|| resume("Or merge what is done with").with_switch("finish"));
            [resume("Go on with a new total").with(flag, amount)].into_iter().chain(finish).collect()
        }
        Some(Cause::NeedsApproval) => vec![
            Hint::new("See it with", &["approve", run]).with_switch("show"),
            Hint::new("Run it with", &["approve", run]),
            Hint::new("Or as you have edited it, with", &["approve", run]).with("plan", "FILE"),
        ],
        Some(Cause::Piloted) => {
            let needed = findings.and_then(|findings| findings.forecast?.budget_needed).unwrap_or_default();
            let usd = needed.usd.map(|usd| format!("{:.2}", usd.to_dollars()));
            vec![resume("Run the rest with").with_any("budget-usd", usd).with_any("budget-tokens", needed.tokens)]
        }
        Some(Cause::NeedsReview) => vec![Hint::new("See the choices with", &["review", run])],
        Some(Cause::UnknownModel) => {
            vec![resume("A run keeps its models, so another name needs a new run. Otherwise go on with")]
        }
        _ => vec![resume("Go on with")],
    }
}

fn remedies(Progress { run, cause, failed_stage, .. }: &Progress, failures: &[FailureGroup]) -> Vec<Hint> {
    if *cause == Some(Cause::Unreadable) {
        return vec![Hint::new("A run keeps its files, so mending them needs a new run.", &[])];
    }
    let run = &run.to_string();
    let has = |wanted: Cause| *cause == Some(wanted) || failures.iter().any(|group| group.cause == wanted);
    let lenient =
        |text| (*cause == Some(Cause::TooManyFailures)).then(|| Hint::new(text, &["retry", run]).with("tolerate", "1"));
    let failed_groups = || failures.iter().filter(|group| group.status == Status::Failed);
    let failed = failed_groups().find(|group| group.cause != Cause::Unreadable).and_then(|it| it.subtasks.first());
    let needs_another_job =
        |group: &FailureGroup| matches!(group.cause, Cause::MissingField | Cause::JqFailed | Cause::Unreadable);
    if failed.is_some() && failed_groups().all(needs_another_job) {
        let hopeless = Hint::new("Those would fail in the same way again.", &[]);
        return [hopeless].into_iter().chain(lenient("Finish the rest with")).collect();
    }

    let subtask = failed_stage.as_deref().or(failed.filter(|id| is_plain(id)).map(String::as_str)).unwrap_or("SUBTASK");
    let retry = Hint::new("Run what is missing with", &["retry", run])
        .with_any("timeout", has(Cause::Timeout).then_some("TIME"))
        .with_any("max-output-tokens", has(Cause::Truncated).then_some("N"));
    let mut hints = vec![Hint::new("See why with", &["logs", run, subtask]), retry];
    hints.extend(lenient("Or finish the rest, whatever fails, with"));
    let overflowed = "A run keeps its plan and its models' `context`, so what overflowed needs a new run.";
    hints.extend(has(Cause::ContextOverflow).then(|| Hint::new(overflowed, &[])));
    hints
}

/// How to go on with another instruction, model, schema or check.
fn revision(progress: &Progress, findings: Option<&Findings>) -> Option<Hint> {
    let starts_with_each = findings.and_then(|findings| findings.steps.first()).is_none_or(|step| step.kind == "each");
    if progress.planned_by != Some(Origin::Each) || !starts_with_each || progress.counts.succeeded == 0 {
        return None;
    }
    if progress.failed_stage.is_some() && findings.is_some_and(|findings| findings.base.is_some()) {
        return Some(Hint::new("A new run makes every patch again, unless it is given --keep.", &[]));
    }
    let here = std::env::current_dir().unwrap_or_default();
    let path = findings.and_then(|findings| findings.job_file.as_ref()).map(|file| Path::new(&file.path));
    let path = path.and_then(|path| path.strip_prefix(&here).unwrap_or(path).to_str()).filter(|path| is_plain(path));
    let hint = Hint::new("Or change the job, and pay only for what is left", &["run", path.unwrap_or("JOB")]);
    Some(hint.with("keep", &progress.run.to_string()))
}

/// A name is offered for pasting only if no shell would read anything into it.
fn is_plain(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/#".contains(c)) && !name.starts_with(['#', '-'])
}
