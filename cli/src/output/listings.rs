//! Lists for people: of runs, of the review queue, of patches and of attempts.

use muster_types::{
    api::{PatchReport, ReviewItem},
    ids::RunId,
    report::{AttemptLog, Progress},
    status::RunStatus,
    text,
};
use serde_json::value::RawValue;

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
