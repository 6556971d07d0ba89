//! Runs in words, for people. Programs read the JSON report instead.

use std::{fmt, path::Path, time::Duration};

use indicatif::HumanCount;
pub use muster_export::figures::{cost, counts, seconds, spend, time};
use muster_export::{figures::share_right, savings};
use muster_types::{
    api::{PatchReport, ReviewItem},
    code::BranchReport,
    failure::Cause,
    ids::RunId,
    money::BudgetUnit,
    plan::Origin,
    report::{
        Analysis, AttemptLog, Confusion, FailureGroup, Findings, Progress, Report, Savings, StepReport, SubtaskReport,
        Support,
    },
    status::{RunStatus, Stage, Status},
    text,
};
use serde_json::value::RawValue;

use super::{branches, users};

/// The subtasks that `status` lists. `--json` has them all.
pub const MOST_LISTED: usize = 50;
/// For each cause of failure.
const MOST_REASONS: usize = 5;

fn took(progress: &Progress) -> Option<Duration> {
    let moment = |text: &str| humantime::parse_rfc3339(text).ok();
    moment(progress.ended_at.as_ref()?)?.duration_since(moment(&progress.started_at)?).ok()
}

/// Where the run stands, why, and what to do next.
pub fn ending(progress: &Progress) -> String {
    Ending::of(progress).to_string()
}

pub struct Ending {
    /// Where the run stands, and why.
    pub standing: String,
    /// The commands that go on from there, if any do.
    pub next: String,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line_end = if self.next.is_empty() { "" } else { "\n" };
        write!(f, "{}{line_end}{}", self.standing, self.next)
    }
}

impl Ending {
    pub fn of(progress: &Progress) -> Self {
        Self { standing: standing(progress, took(progress)), next: next_step(progress, None).unwrap_or_default() }
    }

    pub fn with_remarks(report: &Report) -> Self {
        let Report { progress, findings, .. } = report;
        let has_leavings = findings.base.is_some()
            && progress.planned_by.is_some()
            && matches!(progress.status, RunStatus::Partial | RunStatus::Failed | RunStatus::Cancelled);
        let fetch =
            has_leavings.then(|| format!("\nGet every patch, failed ones too, with: muster fetch {}", progress.run));
        let standing = split(&findings.branches)
            + &remarks(report)
            + &steps(findings)
            + &accuracy(findings)
            + &kept(findings)
            + &money_saved(report)
            + &savings::lines(findings).iter().map(|line| format!("{line}\n")).collect::<String>()
            + &forecast(report)
            + &findings.advice.iter().map(|advice| format!("{advice}\n")).collect::<String>()
            + &standing(progress, took(progress).map(|_| Duration::from_secs_f64(findings.analysis.seconds)));
        Self { standing, next: next_step(progress, Some(findings)).unwrap_or_default() + &fetch.unwrap_or_default() }
    }
}

pub fn split(all: &[BranchReport]) -> String {
    if all.is_empty() { String::new() } else { table(branches::HEADINGS, all.iter().map(branches::row)) }
}

fn steps(findings: &Findings) -> String {
    let describe = |step: &StepReport| {
        let failed = if step.failed > 0 { format!(" ({} failed)", step.failed) } else { String::new() };
        format!("{} made {}{failed}", step.name, text::count(step.records, "record"))
    };
    let all: Vec<String> = findings.steps.iter().map(describe).collect();
    if all.is_empty() { String::new() } else { format!("Steps: {}.\n", all.join("; ")) }
}

fn accuracy(findings: &Findings) -> String {
    let mut lines = String::new();
    for (field, accuracy) in findings.accuracy.iter().flatten() {
        let failed =
            if accuracy.failed > 0 { format!(", besides {} that failed", accuracy.failed) } else { String::new() };
        lines += &format!("Accuracy of {field}: {}{failed}.\n", share_right(accuracy));
        for Confusion { expected, got, count, example } in accuracy.confusions.iter().take(MOST_REASONS) {
            lines += &format!("  {count} × {got:?} for {expected:?}, such as `{example}`\n");
        }
    }
    lines
}

fn kept(findings: &Findings) -> String {
    if findings.kept == 0 {
        String::new()
    } else {
        format!("Kept {} from the earlier run.\n", text::count(findings.kept, "result"))
    }
}

fn money_saved(report: &Report) -> String {
    let line = |it: Savings| {
        format!(
            "Cache: reused {}, which saved {}.\n",
            text::count(it.hits, "result"),
            cost(it.saved_tokens, it.saved_usd)
        )
    };
    report.findings.cache.filter(|savings| savings.hits > 0).map(line).unwrap_or_default()
}

fn forecast(report: &Report) -> String {
    match report.findings.forecast {
        Some(it) => {
            let unless = if report.findings.cache.is_some() { ", if the cache has none of the rest" } else { "" };
            let wait = if report.findings.delivery.is_some() { " besides the wait at the provider" } else { "" };
            format!(
                "Forecast for the whole run: about {}, {}{wait}{unless}.\n",
                cost(it.tokens, it.usd),
                seconds(it.seconds)
            )
        }
        None if report.progress.cause == Some(Cause::Piloted) => {
            "There is no forecast, since no subtask like the rest has a result.\n".into()
        }
        None => String::new(),
    }
}

/// What splitting the job has cost.
fn analysis(
    Analysis { tokens_by_role, coordination_share, seconds: running, critical_path_seconds, .. }: &Analysis,
) -> String {
    let roles = tokens_by_role.named().into_iter().filter(|(_, tokens)| *tokens > 0);
    let roles: Vec<String> = roles.map(|(role, tokens)| format!("{role} {}", HumanCount(tokens))).collect();
    let tokens = format!("Tokens: {}; {:.0}% on coordination.\n", roles.join(", "), coordination_share * 100.0);
    let time = format!("Time: {}, on a critical path of {}.\n", seconds(*running), seconds(*critical_path_seconds));
    if roles.is_empty() { time } else { tokens + &time }
}

fn standing(progress: &Progress, took: Option<Duration>) -> String {
    let run = &progress.run;
    let mut parts: Vec<String> = (progress.counts.total > 0).then(|| counts(&progress.counts)).into_iter().collect();
    parts.push(spend(&progress.usage));
    parts.extend(took.map(time));
    let mut lines = vec![format!("Run {run} {}: {}", progress.status, parts.join(" · "))];
    lines.extend(progress.reason.as_ref().map(|reason| format!("Reason: {reason}")));
    let uncollected = progress.waiting_batches.as_ref().filter(|_| progress.status != RunStatus::Running);
    lines.extend(uncollected.filter(|_| progress.cause != Some(Cause::BatchUnknown)).map(|waiting| {
        match waiting.cancelling {
            true => format!(
                "It is to end, and still has {waiting}. `muster cancel {run}` tries again to cancel and collect that."
            ),
            false => format!("It has {waiting}, which a resume collects."),
        }
    }));
    lines.join("\n")
}

fn next_step(progress: &Progress, findings: Option<&Findings>) -> Option<String> {
    let failures = findings.map_or(&[][..], |findings| &findings.failures);
    let run = &progress.run;
    match (progress.status, progress.cause) {
        (RunStatus::Running, _) => Some(format!("Follow it with: muster watch {run}")),
        (RunStatus::Paused, Some(Cause::CostCeiling)) => {
            let can_finish = progress.stage == Stage::Working && progress.counts.succeeded > 0;
            let finish = can_finish.then(|| format!("\nOr merge what is done with: muster resume {run} --finish"));
            let is_in_tokens = progress.budget_reached == Some(BudgetUnit::Tokens);
            let flag = if is_in_tokens { "--budget-tokens N" } else { "--budget-usd X" };
            Some(format!("Go on with a new total: muster resume {run} {flag}{}", finish.unwrap_or_default()))
        }
        (RunStatus::Paused, Some(Cause::NeedsApproval)) => Some(format!(
            "See it with: muster approve {run} --show\nRun it with: muster approve {run} (or with --plan FILE, as you have edited it)"
        )),
        (RunStatus::Paused, Some(Cause::Piloted)) => {
            let needed = findings.and_then(|findings| findings.forecast?.budget_needed).unwrap_or_default();
            let usd = needed.usd.map(|usd| format!(" --budget-usd {:.2}", usd.to_dollars())).unwrap_or_default();
            let tokens = needed.tokens.map(|tokens| format!(" --budget-tokens {tokens}")).unwrap_or_default();
            Some(format!("Run the rest with: muster resume {run}{usd}{tokens}"))
        }
        (RunStatus::Paused, Some(Cause::NeedsReview)) => Some(format!("See the choices with: muster review {run}")),
        (RunStatus::Paused, Some(Cause::UnknownModel)) => Some(format!(
            "A run keeps its models, so another name needs a new run. Otherwise go on with: muster resume {run}"
        )),
        (RunStatus::Paused | RunStatus::Cancelled, _) => Some(format!("Go on with: muster resume {run}")),
        (RunStatus::Failed, _) if progress.planned_by.is_none() => {
            Some(format!("See why with: muster logs {run} plan"))
        }
        (RunStatus::Failed | RunStatus::Partial, _) => Some(remedy(progress, failures) + &revision(progress, findings)),
        (RunStatus::Succeeded, _) => None,
    }
}

/// A name is offered for pasting only if no shell would read anything into it.
fn is_plain(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/#".contains(c)) && !name.starts_with(['#', '-'])
}

/// How to go on with another instruction, model, schema or check.
fn revision(progress: &Progress, findings: Option<&Findings>) -> String {
    let starts_with_each = findings.and_then(|findings| findings.steps.first()).is_none_or(|step| step.kind == "each");
    if progress.planned_by != Some(Origin::Each) || !starts_with_each || progress.counts.succeeded == 0 {
        return String::new();
    }
    if progress.failed_stage.is_some() && findings.is_some_and(|findings| findings.base.is_some()) {
        return "\nA new run makes every patch again, unless it is given --keep.".into();
    }
    let here = std::env::current_dir().unwrap_or_default();
    let path = findings.and_then(|findings| findings.job_file.as_ref()).map(|file| Path::new(&file.path));
    let path = path.and_then(|path| path.strip_prefix(&here).unwrap_or(path).to_str()).filter(|path| is_plain(path));
    format!(
        "\nOr change the job, and pay only for what is left: muster run {} --keep {}",
        path.unwrap_or("JOB"),
        progress.run
    )
}

fn remedy(Progress { run, cause, failed_stage, .. }: &Progress, failures: &[FailureGroup]) -> String {
    let has = |wanted: Cause| *cause == Some(wanted) || failures.iter().any(|group| group.cause == wanted);

    let failed = failures
        .iter()
        .find(|group| group.status == Status::Failed && group.cause != Cause::Unreadable)
        .and_then(|group| group.subtasks.first());
    let subtask = failed_stage.as_deref().or(failed.filter(|id| is_plain(id)).map(String::as_str)).unwrap_or("SUBTASK");
    if *cause == Some(Cause::Unreadable) {
        return "A run keeps its files, so mending them needs a new run.".into();
    }
    let needs_another_job =
        |group: &FailureGroup| matches!(group.cause, Cause::MissingField | Cause::JqFailed | Cause::Unreadable);
    if failed.is_some() && failures.iter().filter(|group| group.status == Status::Failed).all(needs_another_job) {
        let lenient = if *cause == Some(Cause::TooManyFailures) {
            format!(" Finish the rest with: muster retry {run} --tolerate 1")
        } else {
            String::new()
        };
        return format!("Those would fail in the same way again.{lenient}");
    }
    let flags = [(Cause::Timeout, " --timeout TIME"), (Cause::Truncated, " --max-output-tokens N")];
    let flags: String = flags.into_iter().filter(|(cause, _)| has(*cause)).map(|(_, flag)| flag).collect();
    let kept = if has(Cause::ContextOverflow) {
        "\nA run keeps its plan and its models' `context`, so what overflowed needs a new run."
    } else {
        ""
    };
    let lenient = if *cause == Some(Cause::TooManyFailures) {
        format!("\nOr finish the rest, whatever fails, with: muster retry {run} --tolerate 1")
    } else {
        String::new()
    };
    format!(
        "See why with: muster logs {run} {subtask}\nRun what is missing with: muster retry {run}{flags}{lenient}{kept}"
    )
}

/// Warnings, conflicts, and what is missing, grouped by cause.
fn remarks(report: &Report) -> String {
    let mut lines: Vec<String> =
        report.findings.warnings.iter().map(|warning| format!("Warning: {warning}\n")).collect();
    if let Some(citations) = report.findings.citations.as_ref().filter(|citations| !citations.is_empty()) {
        let verified = citations.iter().filter(|citation| citation.status == Support::Verified).count();
        lines.push(format!("Citations: {verified} of {} verified.\n", citations.len()));
    }
    lines.extend(report.findings.conflicts.iter().map(|conflict| format!("Conflict: {conflict}\n")));
    for group in &report.findings.failures {
        lines.push(format!(
            "{} {} ({}): {}\n",
            group.count,
            group.status,
            group.cause,
            some_ids(&group.subtasks, group.count, 8)
        ));
        if group.reasons.len() < 2 {
            lines.push(format!("  {}\n", text::line(&group.reason, 400)));
            continue;
        }
        let shown = &group.reasons[..group.reasons.len().min(MOST_REASONS)];
        lines.extend(
            shown
                .iter()
                .map(|it| format!("  {}: {}\n", some_ids(&it.subtasks, it.count, 2), text::line(&it.reason, 400))),
        );
        let others = group.count - shown.iter().map(|it| it.count).sum::<usize>();
        lines.extend((others > 0).then(|| format!("  and {others} for other reasons\n")));
    }
    lines.concat()
}

/// The first few of `count` ids, of which `ids` may hold only some.
fn some_ids(ids: &[String], count: usize, most: usize) -> String {
    let shown = ids.len().min(most);
    let more = if count > shown { format!(" and {} more", count - shown) } else { String::new() };
    text::some_of(ids[..shown].iter().map(String::as_str), shown) + &more
}

pub fn status(report: &Report) -> String {
    let subtasks: Vec<&SubtaskReport> = report.subtasks.iter().flatten().collect();
    let more = report.progress.counts.total.saturating_sub(MOST_LISTED);
    let row = |subtask: &&SubtaskReport| {
        let said = subtask.reason.as_ref().or(subtask.summary.as_ref()).map_or("", |text| text);
        vec![
            text::line(&subtask.id, 200),
            format!(
                "{}{}",
                subtask.status,
                if subtask.degraded {
                    " (degraded)"
                } else if subtask.low_confidence {
                    " (low confidence)"
                } else if subtask.cached {
                    " (cached)"
                } else {
                    ""
                }
            ),
            subtask.attempts.to_string(),
            text::line(said, 100),
        ]
    };
    let mut text = format!("Task: {}\n{}\n", report.progress.task, users::actions(&report.findings.actions));
    if !subtasks.is_empty() {
        text += &table(["SUBTASK", "STATUS", "ATTEMPTS", "SUMMARY"], subtasks.iter().take(MOST_LISTED).map(row));
        text += &if more > 0 { format!("and {more} more; --json lists them all\n\n") } else { "\n".into() };
    }
    text + &analysis(&report.findings.analysis) + &Ending::with_remarks(report).to_string()
}

pub fn runs(runs: &[Progress]) -> String {
    let row = |run: &Progress| {
        let lead = if run.usage.unmetered_calls > 0 { "at most " } else { "" };
        let cost = run.usage.usd.map_or("unknown".into(), |usd| format!("{lead}{}", usd));
        let why = run.cause.filter(|_| run.status == RunStatus::Paused).map(|cause| format!(" ({cause})"));
        vec![
            run.run.to_string(),
            format!("{}{}", run.status, why.unwrap_or_default()),
            format!("{}/{}", run.counts.succeeded, run.counts.total),
            cost,
            text::line(&run.task, 60),
        ]
    };
    if runs.iter().all(|run| run.submitted_by.is_none()) {
        return table(["RUN", "STATUS", "DONE", "COST", "TASK"], runs.iter().map(row));
    }
    let with_user = |run: &Progress| {
        let mut cells = row(run);
        cells.insert(1, run.submitted_by.as_ref().map(ToString::to_string).unwrap_or_default());
        cells
    };
    table(["RUN", "USER", "STATUS", "DONE", "COST", "TASK"], runs.iter().map(with_user))
}

/// With `whole`, no output is cut short.
pub fn queue(items: &[(RunId, ReviewItem)], whole: bool) -> String {
    let shown =
        |output: &RawValue| if whole { super::as_text(output) } else { text::line(&super::as_text(output), 200) };
    let mut text = String::new();
    for (run, ReviewItem { item, kind, question, reason, output, conflicts, choices, .. }) in items {
        text += &format!("{run} {} ({}): {reason}\n", text::line(item, 200), kind.replace('_', " "));
        text += &format!("  Asked: {}\n", text::line(question, if whole { usize::MAX } else { 200 }));
        conflicts
            .iter()
            .filter(|_| whole || choices.len() > 1)
            .take(if whole { 100 } else { 5 })
            .for_each(|it| text += &format!("  {it}\n"));
        if choices.is_empty() {
            text += &format!("  Result: {}\n", shown(output));
        }
        for (choice, number) in choices.iter().zip(1..) {
            text += &format!("  {number}. From {}: {}\n", choice.from, shown(&choice.output));
        }
    }
    text
}

pub fn patches(patches: &[PatchReport], refs: &[String]) -> String {
    let row = |(patch, name): (&PatchReport, &String)| {
        vec![name.clone(), patch.status.clone(), patch.files.to_string(), text::line(&patch.subtask, 200)]
    };
    table(["REF", "ATTEMPT", "FILES", "SUBTASK"], patches.iter().zip(refs).map(row))
}

pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows: Vec<Vec<String>> = [header.map(String::from).to_vec()].into_iter().chain(rows).collect();
    let widths: Vec<usize> =
        (0..N).map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)).collect();
    let line = |row: &Vec<String>| {
        row.iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect::<String>()
            .trim_end()
            .to_owned()
            + "\n"
    };
    rows.iter().map(line).collect()
}

pub fn attempts(attempts: &[AttemptLog]) -> String {
    let mut text = String::new();
    for (attempt, number) in attempts.iter().zip(1..) {
        let worker = attempt.worker.as_ref().map(|worker| format!(" on {worker}")).unwrap_or_default();
        let model = attempt.model.as_ref().map(|model| format!(", with {model}")).unwrap_or_default();
        text += &format!("=== attempt {number}: {}, started {}{worker}{model}\n", attempt.status, attempt.started_at);
        if let Some((cause, reason)) = attempt.cause.zip(attempt.reason.as_ref()) {
            text += &format!("{cause}: {reason}\n");
        }
        for passage in &attempt.transcript {
            text += &format!("--- {}\n{}\n", passage.title, passage.text.trim_end());
        }
    }
    text
}
