//! The report as a page that needs no other file and runs no script.

use indicatif::HumanCount;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use muster_coordinator::page::STYLE;
use muster_shared::report::{Analysis, Findings, Report, SubtaskReport};
use serde_json::value::RawValue;

use super::{as_text, summary};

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
    html! {
        .scroll { table {
            thead { tr { @for name in header { th { (name) } } } }
            tbody { @for row in rows { tr { (row) } } }
        } }
    }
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

pub fn report(Report { progress, findings, inputs, subtasks, .. }: &Report) -> String {
    let Findings { result, branch, conflicts, warnings, failures, analysis, citations, .. } = findings;
    let citations = citations.iter().flatten().map(|it| {
        html! { td { (it.source) } td { (it.quote.as_deref().unwrap_or_default()) } td { (format!("{:?}", it.status).to_lowercase()) } }
    });
    let citations: Vec<Markup> = citations.collect();
    let failed = failures.iter().map(|it| {
        html! { td { (badge(it.status)) } td { (it.cause.to_string()) } td { (it.count) } td { (it.subtasks.join(", ")) } td { (it.reason) } }
    });
    let fates = inputs.iter().flatten().map(|it| {
        html! {
            td { (it.name) }
            td { (badge(it.status)) @if it.degraded { " degraded" } }
            td { (it.subtask.as_deref().unwrap_or_default()) }
            td { (it.reason.as_deref().unwrap_or_default()) }
        }
    });
    let body = html! {
        h1 { (progress.task) }
        p.meta { (badge(progress.status)) " Run " code { (progress.run.to_string()) } ", started " (progress.started_at) }
        @if let Some(reason) = &progress.reason { p.notice { (reason) } }
        @for warning in warnings { p.notice { (warning) } }
        @for conflict in conflicts { p.notice { "Conflict: " (conflict) } }
        dl.tiles {
            (tile("Subtasks", summary::counts(&progress.counts)))
            (tile("Spend", summary::spend(&progress.usage)))
            @if let Some(it) = findings.cache { (tile("The cache saved", summary::cost(it.saved_tokens, it.saved_usd))) }
            @if let Some(it) = findings.forecast { (tile("Forecast", summary::cost(it.tokens, it.usd))) }
            @if let Some(branch) = branch { (tile("Branch", branch.clone())) }
        }
        @if let Some(result) = result { (section("Result", shown(result))) }
        @if !citations.is_empty() { (section("Citations", table(&["Source", "Quote", "Status"], citations))) }
        @if !failures.is_empty() { (section("Failures", table(&["Status", "Cause", "Count", "Subtasks", "First reason"], failed))) }
        (section("What splitting cost", costs(analysis)))
        @if inputs.iter().flatten().next().is_some() { (section("Inputs", table(&["Input", "Status", "Subtask", "Reason"], fates))) }
        (section("Subtasks", table(&["Subtask", "Status", "Attempts", "Cost", "Output"], subtasks.iter().flatten().map(subtask))))
    };
    page(&format!("muster: {}", progress.task), body)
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
            (tile("Time", summary::seconds(analysis.seconds)))
            (tile("Critical path", summary::seconds(analysis.critical_path_seconds)))
        }
    }
}

fn subtask(it: &SubtaskReport) -> Markup {
    html! {
        td { (it.id) }
        td { (badge(it.status)) }
        td { (it.attempts) }
        td { (summary::cost(it.cost.tokens, it.cost.usd)) }
        td {
            @if let Some(output) = &it.output {
                details { summary { (it.summary.as_deref().unwrap_or("Output")) } (shown(output)) }
            } @else { (it.reason.as_deref().unwrap_or_default()) }
        }
    }
}
