//! The spans of a run, its plan and its attempts. The leader sends those of attempts too, since a lost one's worker cannot.

use muster_shared::{
    blob::Blob,
    ids::{AttemptId, Millis},
    report::{Progress, RunStatus},
    text,
    traces::{Part, Span, time},
};
use serde_json::{Value, json};

use crate::run::{Attempt, Ending, Run};

/// The subtasks that a plan's span lists.
const LISTED: usize = 200;

fn started(run: &Run, stint: u32) -> std::time::SystemTime {
    time(run.stints()[stint as usize])
}

pub fn stint(run: &Run, stint: u32, progress: &Progress, now: Millis) {
    let parent = (stint > 0).then_some(Part::Stint(0));
    let Some(mut span) = Span::new(run.id(), Part::Stint(stint), parent, started(run, stint)) else { return };
    if progress.planned_by.is_none() {
        plan(run, stint, now);
    }
    span.set("muster.status", progress.status.to_string());
    span.count("muster.subtasks", progress.counts.total);
    span.count("muster.subtasks.succeeded", progress.counts.succeeded);
    span.count("muster.usage.input_tokens", progress.usage.input_tokens);
    span.count("muster.usage.output_tokens", progress.usage.output_tokens);
    progress.usage.usd.into_iter().for_each(|usd| span.set("muster.usage.usd", usd));
    if let Some(cause) = progress.cause {
        span.set("muster.cause", cause.to_string());
        if progress.status == RunStatus::Failed {
            span.fail(cause);
        }
    }
    span.content("muster.task", &run.setup().job.task);
    span.content("muster.reason", progress.reason.as_deref().unwrap_or_default());
    span.send(if stint == 0 { "run" } else { "resume" }, time(now));
}

pub fn plan(run: &Run, stint: u32, now: Millis) {
    let Some(mut span) = Span::new(run.id(), Part::Plan(stint), Some(Part::Stint(stint)), started(run, stint)) else {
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

pub fn attempt(run: &Run, id: AttemptId, attempt: &Attempt, now: Millis) {
    let parent = if run.is_planning(id) { Part::Plan(attempt.stint) } else { Part::Stint(attempt.stint) };
    let Some(mut span) = Span::new(run.id(), Part::Attempt(id), Some(parent), time(attempt.started_at)) else { return };
    span.set("muster.subtask", run.name(attempt.node));
    span.count("muster.attempt", id);
    span.set("muster.pool", run.pool_of(&attempt.lane).to_string());
    attempt.worker.iter().for_each(|worker| span.set("muster.worker", worker.clone()));
    if let Some(ending) = &attempt.ending {
        span.set("muster.outcome", ending.word());
        ending.cause().into_iter().for_each(|cause| span.fail(cause));
        if let Ending::Failed { failure } = ending {
            span.content("muster.reason", &failure.reason);
        }
    }
    if let Some(product) = run.product_of(attempt).filter(|_| !run.is_planning(id)) {
        span.count("muster.result.bytes", product.output.blob.size());
        span.content("muster.result.summary", &product.summary);
        if let Blob::Inline(output) = &product.output.blob {
            span.content("muster.result", &String::from_utf8_lossy(output));
        }
    }
    span.send(format!("attempt {}", run.kind(attempt.node)), time(attempt.ended_at.unwrap_or(now)));
}
