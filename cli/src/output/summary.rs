//! Runs in words, for people. Programs read the JSON report instead.

use std::{fmt, time::Duration};

use indicatif::HumanCount;
use muster_export::{
    figures::{cost, counts, seconds, share_right, spend, time},
    savings,
};
use muster_types::{
    code::BranchReport,
    failure::Cause,
    report::{Analysis, Confusion, Findings, Progress, Report, Savings, StepReport, SubtaskReport, Support},
    status::RunStatus,
    text,
};

use super::{branches, hints, hints::Hint, listings::table, users};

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
    pub next: Vec<Hint>,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.standing)?;
        self.next.iter().try_for_each(|hint| write!(f, "\n{hint}"))
    }
}

impl Ending {
    pub fn of(progress: &Progress) -> Self {
        Self { standing: standing(progress, took(progress)), next: hints::of(progress, None) }
    }

    pub fn with_remarks(report: &Report) -> Self {
        let Report { progress, findings, .. } = report;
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
        Self { standing, next: hints::of(progress, Some(findings)) }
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
