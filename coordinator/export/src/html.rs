//! The report as a page that needs no other file and runs no script.

use indicatif::HumanCount;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use muster_types::{
    report::{Accuracy, Analysis, FailureGroup, Findings, Record, Report, StepReport, SubtaskReport},
    template, text,
};
use serde_json::value::RawValue;

use crate::{as_text, figures, savings};

/// That of the web page.
pub const STYLE: &str = include_str!("../../page/style.css");
/// A longer output is folded away.
const SHORT_OUTPUT: usize = 400;

pub fn page(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) }
                style { (PreEscaped(STYLE)) }
            }
            body { main { (body) } }
        }
    };
    page.into_string()
}

pub fn table(header: &[&str], rows: impl IntoIterator<Item = Markup>) -> Markup {
    // On a narrow screen, the style sheet puts these before the cells.
    let labels: String = header.iter().zip(1..).map(|(name, nth)| format!("--label-{nth}: '{name}: ';")).collect();
    html! { .scroll { table style=(labels) { thead { tr { @for name in header { th { (name) } } } } tbody { @for row in rows { tr { (row) } } } } } }
}

pub fn section(title: &str, body: Markup) -> Markup {
    html! { section { h2 { (title) } (body) } }
}

fn badge(status: impl ToString) -> Markup {
    html! { span class={ "badge " (status.to_string()) } { (status.to_string()) } }
}

fn tile(label: &str, value: String) -> Markup {
    html! { .tile { dt { (label) } dd { (value) } } }
}

/// Text as itself, and JSON with a line for each of its fields.
fn shown(value: &RawValue) -> Markup {
    let fields = serde_json::from_str::<indexmap::IndexMap<String, &RawValue>>(value.get());
    html! { pre { (fields.and_then(|fields| serde_json::to_string_pretty(&fields)).unwrap_or_else(|_| as_text(value))) } }
}

pub fn report(report: &Report, records: &[Record], diff: Option<&str>) -> String {
    let Report { progress, findings, subtasks, .. } = report;
    let Findings { result, branch, conflicts, warnings, failures, analysis, citations, .. } = findings;
    let citations = citations.iter().flatten().map(|it| {
        html! { td { (it.source) } td { (it.quote.as_deref().unwrap_or_default()) } td { (format!("{:?}", it.status).to_lowercase()) } }
    });
    let citations: Vec<Markup> = citations.collect();
    let inputs: Vec<&Record> =
        records.iter().filter(|record| record.input.is_some() || record.inputs.is_some()).collect();
    let body = html! {
        h1 { (progress.task) }
        p.meta { (badge(progress.status)) " Run " code { (progress.run.to_string()) } ", started " (progress.started_at) }
        @if let Some(reason) = &progress.reason { p.notice { (reason) } }
        @for warning in warnings { p.notice { (warning) } }
        @for conflict in conflicts { p.notice { "Conflict: " (conflict) } }
        dl.tiles {
            (tile("Subtasks", figures::counts(&progress.counts)))
            (tile("Spend", figures::spend(&progress.usage)))
            @if let Some(it) = findings.cache { (tile("The cache saved", figures::cost(it.saved_tokens, it.saved_usd))) }
            @if findings.kept > 0 { (tile("Kept", text::count(findings.kept, "result"))) }
            @if let Some(it) = findings.forecast { (tile("Forecast", figures::cost(it.tokens, it.usd))) }
            @if let Some(branch) = branch { (tile("Branch", branch.clone())) }
        }
        @for line in savings::lines(findings) { p { (line) } }
        @for (field, accuracy) in findings.accuracy.iter().flatten() { (accuracy_section(field, accuracy)) }
        @if !findings.steps.is_empty() {
            (section("Steps", table(&["Step", "Records", "Failed", "Tokens"], findings.steps.iter().map(step))))
        }
        @if let Some(result) = result { (section("Result", shown(result))) }
        @if let Some(diff) = diff { (section("Changes", coloured(diff))) }
        @if !citations.is_empty() { (section("Citations", table(&["Source", "Quote", "Status"], citations))) }
        @if !failures.is_empty() { (section("Failures", table(&["Status", "Cause", "Count", "Subtasks", "Reason"], failures.iter().flat_map(failure_rows)))) }
        (section("What splitting cost", costs(analysis)))
        @if !inputs.is_empty() { (section("Inputs", table(&["Input", "Status", "Subtask", "Output or reason"], inputs.into_iter().map(input)))) }
        (section("Subtasks", table(&["Subtask", "Status", "Attempts", "Cost", "Output"], subtasks.iter().flatten().map(subtask))))
    };
    page(&format!("muster: {}", progress.task), body)
}

/// A row for each of the group's commonest reasons, and one for the rest.
fn failure_rows(group: &FailureGroup) -> Vec<Markup> {
    let row = |count: usize, subtasks: &[String], reason: &str| {
        html! { td { (badge(group.status)) } td { (group.cause.to_string()) } td { (count) } td { (subtasks.join(", ")) } td { (reason) } }
    };
    let mut rows: Vec<Markup> = group.reasons.iter().map(|it| row(it.count, &it.subtasks, &it.reason)).collect();
    let others = group.count - group.reasons.iter().map(|it| it.count).sum::<usize>();
    rows.extend((others > 0).then(|| row(others, &[], "Other reasons, which the lists below give.")));
    rows
}

fn accuracy_section(field: &str, accuracy: &Accuracy) -> Markup {
    let confusions = accuracy
        .confusions
        .iter()
        .map(|it| html! { td { (it.expected) } td { (it.got) } td { (it.count) } td { (it.example) } });
    let body = html! {
        p { (figures::share_right(accuracy)) }
        @if !accuracy.confusions.is_empty() { (table(&["Expected", "Got", "Count", "Example"], confusions)) }
    };
    section(&format!("Accuracy of {field}"), body)
}

fn step(it: &StepReport) -> Markup {
    html! { td { (it.name) } td { (it.records) } td { (it.failed) } td { (HumanCount(it.tokens).to_string()) } }
}

fn input(record: &Record) -> Markup {
    let several = || text::some_of(record.inputs.iter().flatten().map(String::as_str), 20);
    let row = record.row.as_ref().and_then(|row| template::row(row.get().as_bytes()).ok()).unwrap_or_default();
    html! {
        td {
            (record.input.clone().unwrap_or_else(several))
            @for (column, value) in &row { .value { small { (column) ": " } (value) } }
        }
        td { (badge(record.status)) @if record.degraded { " degraded" } }
        td { (record.subtask.as_deref().unwrap_or_default()) }
        td {
            @match &record.output {
                Some(output) if output.get().len() <= SHORT_OUTPUT => { .value { (as_text(output)) } }
                Some(output) => { details { summary { (text::line(&as_text(output), 100)) } (shown(output)) } }
                None => { (record.reason.as_deref().unwrap_or_default()) }
            }
        }
    }
}

fn coloured(diff: &str) -> Markup {
    html! {
        pre {
            @for line in diff.split_inclusive('\n') {
                @match line.chars().next() {
                    Some('+') => span.added { (line) },
                    Some('-') => span.removed { (line) },
                    _ => (line),
                }
            }
        }
    }
}

fn costs(analysis: &Analysis) -> Markup {
    html! {
        dl.tiles {
            @for (role, tokens) in analysis.tokens_by_role.named().into_iter().filter(|(_, tokens)| *tokens > 0) {
                (tile(&format!("Tokens: {role}"), HumanCount(tokens).to_string()))
            }
            (tile("Coordination", format!("{:.0}%", analysis.coordination_share * 100.0)))
            (tile("Context per subtask", format!("{:.0} tokens", analysis.context_growth_per_subtask)))
            (tile("Repeated requests", analysis.repeated_requests.to_string()))
            (tile("Time", figures::seconds(analysis.seconds)))
            (tile("Critical path", figures::seconds(analysis.critical_path_seconds)))
        }
    }
}

fn subtask(it: &SubtaskReport) -> Markup {
    html! {
        td { (it.id) }
        td { (badge(it.status)) }
        td { (it.attempts) }
        td { (figures::subtask_cost(&it.cost)) }
        td {
            @if let Some(output) = &it.output {
                details { summary { (it.summary.as_deref().unwrap_or("Output")) } (shown(output)) }
            } @else { (it.reason.as_deref().unwrap_or_default()) }
        }
    }
}
