//! One attempt, from its assignment to its report.

use std::convert::Infallible;

use anyhow::Result;
use bytes::Bytes;
use muster_bus::Bus;
use muster_types::{
    blob,
    blob::Blob,
    codec,
    output::{Form, Output},
    result::{AttemptResult, ReviewFlag},
    steps::InputFailure,
    text,
    wire::{Assignment, AttemptReport, DeferredCall, DelegatedTask, Outcome, Purpose, Ticket},
};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::{
    Worker, cascade,
    context::{AttemptContext, Log, Store, Timer},
    outcome::{FailedInput, Halt, WorkResult},
    records, reuse,
};

/// An attempt that has ended, and has yet to be reported.
pub struct FinishedAttempt {
    pub report: AttemptReport,
    /// What must be stored before the report is.
    pub objects: Vec<(Blob, Bytes)>,
    pub is_claimed: bool,
}

impl FinishedAttempt {
    /// For one whose assignment could not be read.
    pub fn unread(ticket: &Ticket, error: anyhow::Error) -> Self {
        let outcome = match error.into() {
            Halt::Failed { failure, .. } => Outcome::Failed { failure, feedback: None },
            _ => Outcome::Suspended {},
        };
        let Ticket { generation, attempt, .. } = *ticket;
        let report = AttemptReport { generation, attempt, outcome, calls: vec![], transcript: None, checkpoint: None };
        Self { report, objects: vec![], is_claimed: false }
    }
}

/// `claim` is the nonce of a claim that has yet to be made.
pub async fn run(
    worker: &Worker,
    ticket: &Ticket,
    assignment: &Assignment,
    claim: Option<u64>,
    cancel: &CancellationToken,
) -> FinishedAttempt {
    let log = Log::default();
    let timer = Timer::new(assignment.timeout, cancel.clone());
    let mut cx = AttemptContext::new(&worker.host, ticket, assignment, &log, &timer);
    cx.gateway.claim = claim;
    let is_unpaid = assignment.model.is_none() && assignment.step.agent.is_none();
    let cancel_if_interrupted = async {
        worker.host.interrupted.cancelled().await;
        cancel.cancel();
        std::future::pending::<Infallible>().await
    };
    let result = tokio::select! {
        result = work(worker, &mut cx) => result,
        never = cancel_if_interrupted, if is_unpaid => match never {},
    };

    let report = AttemptReport {
        generation: ticket.generation,
        attempt: ticket.attempt,
        outcome: to_outcome(result, assignment, &mut cx.store),
        checkpoint: cx.store.checkpoint_with_sources().map(Box::new),
        calls: cx.gateway.calls,
        transcript: Some(cx.store.keep(codec::encode(&log.take_entries()), blob::PASSING)),
    };
    FinishedAttempt { report, objects: cx.store.into_unstored(), is_claimed: cx.gateway.claim.is_none() }
}

async fn work(worker: &Worker, cx: &mut AttemptContext<'_>) -> Result<WorkResult, Halt> {
    let Ticket { run, attempt, .. } = cx.ticket;
    let subtask = cx.assignment.subtask.as_str();
    tracing::info!(%run, subtask, attempt = attempt.0, "attempt started");
    let mut result = execute(worker, cx).await.map(|made| flag_low_confidence(made, cx.assignment.min_confidence));
    if let Err(Halt::Failed { failure, .. }) = &result
        && failure.cause.needs_an_operator()
        && worker.ask_to_be_set_aside(cx.ticket, &failure.reason).await
    {
        cx.log.add("worker set aside", &failure.reason);
        result = Err(Halt::Suspended);
    }
    let (outcome, cause) = match &result {
        Ok(_) => ("succeeded", None),
        Err(Halt::Failed { failure, .. }) => ("failed", Some(failure.cause.to_string())),
        Err(_) => ("suspended", None),
    };
    tracing::info!(%run, subtask, attempt = attempt.0, outcome, cause, "attempt ended");
    result
}

async fn execute(worker: &Worker, cx: &mut AttemptContext<'_>) -> Result<WorkResult, Halt> {
    let assignment = cx.assignment;
    if assignment.step.check.is_some() {
        cx.commands.require()?;
    }
    if assignment.purpose == (Purpose::Work {}) {
        records::check_fields(assignment)?;
    }
    let mut made = reuse::reuse_or_execute(cx, &worker.cache).await?;
    if let Some(task) = assignment.cascade {
        made = cascade::sort_answers(assignment, task, made)?;
    }
    match &assignment.records {
        Some(options) => records::with_records(cx, options, made),
        None => Ok(made),
    }
}

/// A subagent's assignment is the task that its parent wrote.
pub async fn load(bus: &Bus, ticket: &Ticket) -> Result<Assignment> {
    let mut assignment: Assignment = bus.get_record(&ticket.run, &ticket.assignment).await?;
    bus.load_rows(&ticket.run, &mut assignment.files).await?;
    for row in &mut assignment.files {
        row.hide_columns(&assignment.hidden_columns)?;
    }
    records::spell_fields(&mut assignment)?;
    let Purpose::Delegated { task } = &assignment.purpose else { return Ok(assignment) };
    let DelegatedTask { step, sources } = bus.get_record(&ticket.run, task).await?;
    Ok(Assignment {
        purpose: Purpose::Work {},
        step,
        files: sources,
        encoding: None,
        cites: false,
        may_split: false,
        ..assignment
    })
}

/// Marks a result that gives its own `confidence` as less than `least`. A batch is as sure as its least sure answer.
fn flag_low_confidence(made: WorkResult, least: Option<f64>) -> WorkResult {
    let Some(least) = least.filter(|_| made.review_flag.is_none()) else { return made };
    let Ok(output) = serde_json::from_slice::<Value>(&made.output) else { return made };
    let answers: Vec<(String, &Value)> = match (made.form, output.as_object()) {
        (Form::PerInput, Some(all)) => {
            all.iter().map(|(name, it)| (format!("the confidence of `{name}`"), it)).collect()
        }
        _ => vec![("its confidence".into(), &output)],
    };
    let stated = answers.into_iter().filter_map(|(what, answer)| Some((what, answer["confidence"].as_f64()?)));
    let lowest = stated.filter(|(_, stated)| *stated < least).min_by(|one, other| one.1.total_cmp(&other.1));
    let Some((what, stated)) = lowest else { return made };
    let review_flag = ReviewFlag::low_confidence(&format!("{what} is {stated}, and min_confidence is {least}"));
    WorkResult { review_flag, ..made }
}

/// The coordinator holds all of this in memory but the output, so the rest is cut short. The transcript has it whole.
fn to_outcome(result: Result<WorkResult, Halt>, assignment: &Assignment, store: &mut Store<'_>) -> Outcome {
    let clip = |text: &String, most: usize| text::clip(text, most).into_owned();
    match result {
        Ok(made) => Outcome::Succeeded(AttemptResult {
            output: Output { blob: store.keep(made.output, blob::HELD), form: made.form },
            summary: clip(&made.summary, 800),
            notes: clip(&made.notes, 2000),
            conflicts: made.conflicts.iter().take(100).map(|conflict| clip(conflict, 2000)).collect(),
            signalled: made.signalled,
            review_flag: made.review_flag,
            verdict: made.verdict,
            diff: made.diff,
            cached: made.cached,
            in_parts: made.in_parts,
            kept: made.kept,
            records: made.records,
            cascade: made.cascade,
            landing: made.landing,
            failed_inputs: made
                .failed_inputs
                .into_iter()
                .map(|FailedInput { index, failure, feedback }| InputFailure {
                    index,
                    failure,
                    feedback: feedback.map(|feedback| store.keep(feedback.into(), blob::HELD)),
                })
                .collect(),
        }),
        Err(Halt::Failed { failure, feedback }) => {
            Outcome::Failed { failure, feedback: feedback.map(|feedback| store.keep(feedback.into(), blob::HELD)) }
        }
        Err(Halt::Suspended) => Outcome::Suspended {},
        Err(Halt::Delegated(tasks)) => Outcome::Delegated { tasks },
        Err(Halt::Blamed(rejections)) => Outcome::Blamed { rejections },
        Err(Halt::Deferred { request, bounds, asked }) => Outcome::Deferred(DeferredCall {
            request: store.keep(request, 0),
            bounds,
            shared_prefix: assignment.shared_prefix,
            asked,
        }),
        Err(Halt::Batch(news)) => Outcome::Batch(news),
    }
}
