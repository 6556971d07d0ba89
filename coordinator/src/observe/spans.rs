//! The spans of a run, its plan and its attempts. The leader sends those of attempts too, since a lost one's worker cannot.

use muster_engine::{
    decision::AttemptEnd,
    report::history,
    state::{Attempt, RunState},
};
use muster_service::traces::{Part, Span, time};
use muster_types::{blob::Blob, ids::AttemptId, report::Progress, status::RunStatus, text, time::Millis};
use serde_json::{Value, json};

/// The subtasks that a plan's span lists.
const LISTED: usize = 200;

fn started(run: &RunState, active_period: u32) -> std::time::SystemTime {
    time(run.active_periods()[active_period as usize])
}

pub fn active_period(run: &RunState, active_period: u32, progress: &Progress, now: Millis) {
    let parent = (active_period > 0).then_some(Part::ActivePeriod(0));
    let Some(mut span) = Span::new(run.id(), Part::ActivePeriod(active_period), parent, started(run, active_period))
    else {
        return;
    };
    if progress.planned_by.is_none() {
        plan(run, active_period, now);
    }
    span.set("muster.status", progress.status.to_string());
    span.count("muster.subtasks", progress.counts.total);
    span.count("muster.subtasks.succeeded", progress.counts.succeeded);
    span.count("muster.usage.input_tokens", progress.usage.input_tokens);
    span.count("muster.usage.output_tokens", progress.usage.output_tokens);
    progress.usage.usd.into_iter().for_each(|usd| span.set("muster.usage.usd", usd.to_dollars()));
    if let Some(cause) = progress.cause {
        span.set("muster.cause", cause.to_string());
        if progress.status == RunStatus::Failed {
            span.fail(cause);
        }
    }
    span.content("muster.task", &run.job().task);
    span.content("muster.reason", progress.reason.as_deref().unwrap_or_default());
    span.send(if active_period == 0 { "run" } else { "resume" }, time(now));
}

pub fn plan(run: &RunState, active_period: u32, now: Millis) {
    let Some(mut span) = Span::new(
        run.id(),
        Part::Plan(active_period),
        Some(Part::ActivePeriod(active_period)),
        started(run, active_period),
    ) else {
        return;
    };
    if let Some(plan) = run.plan() {
        let entries = plan.subtasks.iter().take(LISTED).map(|subtask| {
            let depends_on = subtask.depends_on.iter().take(LISTED).map(|&other| &*plan.subtasks[other as usize].id);
            let mut entry = json!({"id": subtask.id, "depends_on": depends_on.collect::<Value>()});
            if span.takes_content() {
                entry["instruction"] = text::clip(plan.step(subtask).action.text(), 500).into();
            }
            entry
        });
        let listed = entries.collect::<Value>().to_string();
        span.set("muster.plan", listed);
        span.set("muster.plan.planned_by", json!(plan.origin).as_str().unwrap_or_default().to_owned());
        span.count("muster.subtasks", plan.subtasks.len());
        span.content("muster.plan.conventions", &plan.conventions.join("\n"));
    }
    span.send("plan", time(now));
}

pub fn attempt(run: &RunState, id: AttemptId, attempt: &Attempt, now: Millis) {
    let parent =
        if run.is_planning(id) { Part::Plan(attempt.active_period) } else { Part::ActivePeriod(attempt.active_period) };
    let Some(mut span) = Span::new(run.id(), Part::Attempt(id), Some(parent), time(attempt.started_at)) else { return };
    span.set("muster.subtask", run.name(attempt.node));
    span.count("muster.attempt", id.0);
    span.set("muster.pool", run.pool_for(&attempt.requirements).to_string());
    attempt.worker.iter().for_each(|worker| span.set("muster.worker", worker.clone()));
    if let Some(end) = &attempt.end {
        span.set("muster.outcome", end.word());
        end.cause().into_iter().for_each(|cause| span.fail(cause));
        if let AttemptEnd::Failed { failure } = end {
            span.content("muster.reason", &failure.reason);
        }
    }
    if let Some(result) = history::result_of(run, attempt).filter(|_| !run.is_planning(id)) {
        span.count("muster.result.bytes", result.output.blob.size());
        span.content("muster.result.summary", &result.summary);
        if let Blob::Inline(output) = &result.output.blob {
            span.content("muster.result", &String::from_utf8_lossy(output));
        }
    }
    span.send(format!("attempt {}", history::kind_word(run, attempt.node)), time(attempt.ended_at.unwrap_or(now)));
}
