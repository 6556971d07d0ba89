//! A pull request's title and body. All that a user or a model wrote is in code spans, where GitHub reads no markup,
//! no mention and no closing keyword.

use std::collections::HashSet;

use muster_export::figures;
use muster_jobfile::job::Job;
use muster_types::{
    code::BranchReport,
    report::{Cost, HelperReport, Report, SubtaskReport},
    status::{Metering, RunStatus, Status},
    text,
};

use super::branches;

/// GitHub takes a body of 65,536 characters.
const TABLE_BYTES: usize = 40_000;
const MOST_LISTED: usize = 20;

/// A zero-width space keeps an @ from being a mention.
pub fn title(job: &Job) -> String {
    let first = job.task.lines().map(|line| line.trim_start_matches(['#', ' '])).find(|line| !line.trim().is_empty());
    text::line(first.unwrap_or("muster"), 200).replace('@', "@\u{200b}")
}

/// `issue` is the number of the one that it resolves.
pub fn body(report: &Report, job: &Job, issue: Option<u64>) -> String {
    let Report { progress, findings, subtasks, .. } = report;
    let is_whole = progress.status == RunStatus::Succeeded;
    let origin = match issue {
        Some(number) => Some(format!("{} #{number}.", if is_whole { "Closes" } else { "Part of" })),
        None => job.source.as_ref().map(|source| format!("The task is from {}.", code(source, 500))),
    };
    let counts = figures::counts(&progress.counts);
    let spend = figures::spend(&progress.usage);
    let ending = format!(
        "The muster run `{}` {}: {counts} · {spend}.",
        progress.run,
        if is_whole { "succeeded" } else { "is partial" }
    );
    let subtasks = subtasks.as_deref().unwrap_or_default();
    let sections = [
        origin,
        Some(ending),
        Some(table(subtasks)),
        Some(list("Checks", checks(job, subtasks)).unwrap_or("No check ran: the job has none.".into())),
        list("Warnings", findings.warnings.iter().map(|warning| code(warning, 400)).collect()),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n") + "\n"
}

/// That of one branch of a split. `stacked_on` is the branch that it goes into, unless that is the run's own base.
pub fn branch_body(
    report: &Report,
    job: &Job,
    issue: Option<u64>,
    branch: &BranchReport,
    stacked_on: Option<&str>,
) -> String {
    let Report { progress, findings, subtasks, .. } = report;
    let files: HashSet<&String> = branch.files.iter().collect();
    let own = subtasks.iter().flatten().filter(|subtask| subtask.files.iter().any(|file| files.contains(file)));
    let own: Vec<SubtaskReport> = own.cloned().collect();
    let share = format!(
        "This changes {}. It is one of {} from the muster run `{}`.",
        text::count(files.len(), "file"),
        branches::count(findings.branches.len()),
        progress.run
    );
    let sections = [
        issue.map(|number| format!("Part of #{number}.")),
        Some(share),
        stacked_on.map(|base| format!("It needs {}, so merge that first.", code(base, 300))),
        list("Owners", branch.owners.iter().map(|owner| code(owner, 200)).collect()),
        (!own.is_empty()).then(|| table(&own)),
        Some(list("Checks", checks(job, &own)).unwrap_or("No check ran: the job has none.".into())),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n") + "\n"
}

fn table(subtasks: &[SubtaskReport]) -> String {
    let mut table = String::from("| Subtask | Agent | Status | Iterations | Cost | Note |\n|---|---|---|---|---|---|");
    // What is missing must not be what is left out of a long table.
    let mut subtasks: Vec<&SubtaskReport> = subtasks.iter().collect();
    subtasks.sort_by_key(|subtask| subtask.status == Status::Succeeded);
    for (done, subtask) in subtasks.iter().enumerate() {
        if table.len() > TABLE_BYTES {
            return table + &format!("\n\nand {} more.", subtasks.len() - done);
        }
        let who = subtask
            .strategy
            .map(|it| format!("{it:?}").to_lowercase())
            .or(subtask.agent.as_ref().map(|it| code(&it.to_string(), 80)));
        let note = subtask.reason.as_ref().or(subtask.summary.as_ref());
        table += &row(code(&subtask.id, 100), who, subtask.status.to_string(), subtask.iterations, subtask.cost, note);
        for HelperReport { agent, status, iterations, cost, reason, won, .. } in &subtask.helpers {
            if let Some(agent) = agent {
                let status = format!("{status}{}", if *won { ", taken" } else { "" });
                table +=
                    &row("↳".into(), Some(code(&agent.to_string(), 80)), status, *iterations, *cost, reason.as_ref());
            }
        }
    }
    table
}

fn row(
    name: String,
    who: Option<String>,
    status: String,
    iterations: Option<u32>,
    cost: Cost,
    note: Option<&String>,
) -> String {
    let known = format!("{} tokens{}", cost.tokens, cost.usd.map(|usd| format!(", {}", usd)).unwrap_or_default());
    let cost = match cost.metering {
        Metering::Exact if cost.unmetered.is_some() => format!("at most {known}"),
        Metering::Exact => known,
        Metering::Reported => format!("{known} (reported)"),
        Metering::Unknown if cost.tokens > 0 => format!("{known}, besides an unknown cost"),
        Metering::Unknown => "unknown".into(),
    };
    let iterations = iterations.map(|count| count.to_string());
    let note = note.map(|note| code(note, 200));
    let [who, iterations, note] = [who, iterations, note].map(Option::unwrap_or_default);
    format!("\n| {name} | {who} | {status} | {iterations} | {cost} | {note} |")
}

/// A run has a branch only if the job's check passed on it, and a subtask succeeds only if its own did.
fn checks(job: &Job, subtasks: &[SubtaskReport]) -> Vec<String> {
    let specs: std::collections::HashMap<&str, _> =
        job.subtasks().map(|spec| (spec.id.as_str(), &spec.check)).collect();
    let mut passes = indexmap::IndexMap::<&str, usize>::new();
    for subtask in subtasks.iter().filter(|subtask| subtask.status == Status::Succeeded) {
        let check = specs.get(subtask.id.as_str()).copied().or(job.each.as_ref().map(|each| &each.check));
        check.into_iter().flatten().for_each(|check| *passes.entry(job.check_command(check)).or_default() += 1);
    }
    let own = passes
        .into_iter()
        .map(|(check, count)| format!("{} passed for {}.", code(check, 300), text::count(count, "subtask")));
    job.check
        .iter()
        .map(|check| format!("{} passed on this branch.", code(job.check_command(check), 300)))
        .chain(own)
        .collect()
}

fn list(heading: &str, lines: Vec<String>) -> Option<String> {
    let more = lines.len().checked_sub(MOST_LISTED + 1).map(|more| format!("and {} more.", more + 1));
    let lines: String = lines.into_iter().take(MOST_LISTED).chain(more).map(|line| format!("\n- {line}")).collect();
    (!lines.is_empty()).then(|| format!("**{heading}**\n{lines}"))
}

/// One line in a code span. A backtick would end that, and a bar its table cell.
fn code(words: &str, most: usize) -> String {
    format!("` {} `", text::line(words, most).replace('`', "'").replace('|', "¦"))
}
