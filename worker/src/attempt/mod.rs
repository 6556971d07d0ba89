//! One attempt, from its assignment to its report.

mod agent;
mod answer;
mod asking;
mod calling;
mod checkpoint;
mod citing;
mod code;
mod critic;
mod merging;
mod planning;
mod prompt;
mod research;
mod reuse;
mod revising;
mod shell;

use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use muster_shared::{
    blob::{self, Blob},
    bus::{Bus, Outage},
    code::Blame,
    codec,
    git::Unusable,
    ids::Writer,
    job,
    outcome::{Cause, Doubt, Failure, Form, Outcome, Output, Product, Ruling},
    plan::Action,
    research::{Delegation, Task},
    reuse::Cached,
    setup::{File, Model},
    text,
    wire::{Ask, Assignment, Passage, Purpose, Report, Settlement, Ticket},
};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::{checkpoint::Kept, reuse::Seen};
use crate::Worker;

pub struct Attempt<'a> {
    pub worker: &'a Worker,
    pub ticket: &'a Ticket,
    pub assignment: &'a Assignment,
    pub cancel: &'a CancellationToken,
    pub calls: Vec<Settlement>,
    transcript: Vec<Passage>,
    kept: Kept,
    /// What its agent's tools looked at, and its edit as a diff. Both are for the cache.
    seen: Seen,
    edit: Option<Bytes>,
    /// What remains of the timeout. Only model calls and commands use it up.
    pub time_left: Duration,
}

/// Why an attempt stopped short of a result.
pub enum Halt {
    /// `feedback` is for the next attempt's prompt.
    Failed {
        failure: Failure,
        feedback: Option<String>,
    },
    Suspended,
    /// The patches that it was given have to be mended first.
    Blamed(Vec<Blame>),
    /// It goes on once subagents have done these.
    Delegated(Vec<Delegation>),
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Failed { failure, feedback: None }
    }
}

impl From<anyhow::Error> for Halt {
    fn from(error: anyhow::Error) -> Self {
        if error.is::<Outage>() {
            Self::Suspended
        } else if error.is::<Unusable>() {
            Failure::new(Cause::Unavailable, format!("{error}, on every worker of the pool")).into()
        } else {
            Failure::new(Cause::WorkerError, format!("{error:#}")).into()
        }
    }
}

/// A result, before it is stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct Made {
    output: Bytes,
    form: Form,
    summary: String,
    notes: String,
    conflicts: Vec<String>,
    signalled: bool,
    doubt: Option<Box<Doubt>>,
    ruling: Option<Box<Ruling>>,
    #[serde(default)]
    in_parts: bool,
    /// These two are of one run, so the cache leaves them out.
    #[serde(skip)]
    exhibit: Option<Box<Blob>>,
    #[serde(skip)]
    cached: Option<Box<Cached>>,
}

impl Made {
    fn plain(output: Bytes, form: Form) -> Self {
        let (summary, notes, conflicts, signalled, doubt, ruling, exhibit, cached) = Default::default();
        Self { output, form, summary, notes, conflicts, signalled, doubt, ruling, exhibit, cached, in_parts: false }
    }
}

/// An attempt that has ended, and has yet to be reported.
pub struct Done {
    result: Result<Made, Halt>,
    calls: Vec<Settlement>,
    transcript: Vec<Passage>,
    kept: Kept,
}

pub async fn run(worker: &Worker, ticket: &Ticket, cancel: &CancellationToken) -> Done {
    let assignment = match load(&worker.bus, ticket).await {
        Ok(assignment) => assignment,
        Err(error) => {
            return Done { result: Err(error.into()), calls: vec![], transcript: vec![], kept: Kept::default() };
        }
    };
    let mut attempt = Attempt {
        worker,
        ticket,
        assignment: &assignment,
        cancel,
        calls: vec![],
        transcript: vec![],
        kept: Kept::default(),
        seen: Seen::default(),
        edit: None,
        time_left: assignment.timeout,
    };
    let (run, subtask) = (&ticket.run, assignment.subtask.as_str());
    tracing::info!(%run, subtask, attempt = ticket.attempt, "attempt started");
    let mut result = attempt.work().await.map(|made| weigh(made, assignment.min_confidence));
    if let Err(Halt::Failed { failure, .. }) = &result
        && failure.cause.needs_an_operator()
        && worker.ask_to_be_set_aside(ticket, &failure.reason).await
    {
        attempt.log("worker set aside", &failure.reason);
        result = Err(Halt::Suspended);
    }
    let (outcome, cause) = match &result {
        Ok(_) => ("succeeded", None),
        Err(Halt::Failed { failure, .. }) => ("failed", Some(failure.cause.to_string())),
        Err(Halt::Suspended | Halt::Blamed(_) | Halt::Delegated(_)) => ("suspended", None),
    };
    tracing::info!(%run, subtask, attempt = ticket.attempt, outcome, cause, "attempt ended");
    Done { result, calls: attempt.calls, transcript: attempt.transcript, kept: attempt.kept }
}

/// A subagent's assignment is the task that its parent wrote.
async fn load(bus: &Bus, ticket: &Ticket) -> Result<Assignment> {
    let assignment: Assignment = bus.get_record(&ticket.run, &ticket.assignment).await?;
    let Purpose::Delegated { task } = &assignment.purpose else { return Ok(assignment) };
    let Task { step, sources } = bus.get_record(&ticket.run, task).await?;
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

/// Marks a result that gives its own `confidence` as less than `least`.
fn weigh(made: Made, least: Option<f64>) -> Made {
    let stated =
        least.and_then(|_| serde_json::from_slice::<serde_json::Value>(&made.output).ok()?["confidence"].as_f64());
    match stated.zip(least).filter(|(stated, least)| stated < least && made.doubt.is_none()) {
        Some((stated, least)) => Made {
            doubt: Doubt::low_confidence(&format!("its confidence is {stated}, and min_confidence is {least}")),
            ..made
        },
        None => made,
    }
}

impl<'a> Attempt<'a> {
    pub fn model(&self) -> Result<&'a Model> {
        self.assignment.model.as_ref().context("the assignment names no model")
    }

    async fn work(&mut self) -> Result<Made, Halt> {
        if self.assignment.step.check.is_some() {
            self.require_commands()?;
        }
        if self.assignment.model.is_none() {
            let begin = Ask::Begin {
                run: self.ticket.run_key(),
                attempt: self.ticket.attempt,
                worker: self.worker.name.clone(),
            };
            self.get_leave(&begin).await?;
        }
        match &self.assignment.caching {
            Some(caching) => Box::pin(self.reuse_or_make(caching)).await,
            None => self.make().await,
        }
    }

    async fn make(&mut self) -> Result<Made, Halt> {
        let Assignment { step, purpose, code, .. } = self.assignment;
        // Each state is large, and unboxed would be part of every attempt's.
        match (code, purpose, &step.action) {
            (Some(code), ..) => Box::pin(self.work_on(code)).await,
            (None, Purpose::Plan { setup, .. }, _) => Box::pin(self.plan(setup)).await,
            (None, Purpose::Revise { setup, plan, standings, trouble }, _) => {
                Box::pin(self.revise(setup, plan, standings, *trouble)).await
            }
            (None, Purpose::Merge { rule, asked, debate }, _) => Box::pin(self.merge(*rule, *asked, *debate)).await,
            (None, Purpose::Criticize { exhibit }, _) => Box::pin(self.criticize(exhibit.as_ref())).await,
            (None, Purpose::Choose { exhibits }, _) => Box::pin(self.choose(exhibits)).await,
            (None, Purpose::Cite { readings }, _) => Box::pin(self.check_citations(readings)).await,
            (None, _, Action::Run(command)) => Box::pin(self.run_command(command)).await,
            (None, _, Action::Instruction(instruction)) if !step.tools.is_empty() => {
                Box::pin(self.research(instruction)).await
            }
            (None, _, Action::Instruction(instruction)) => Box::pin(self.ask(instruction)).await,
        }
    }

    pub fn require_commands(&self) -> Result<(), Failure> {
        let name = &self.worker.name;
        let why =
            || format!("the worker {name} may not run commands; start every worker of its pool with --allow-commands");
        if self.worker.options.allow_commands { Ok(()) } else { Err(Failure::new(Cause::Unavailable, why())) }
    }

    /// Runs `work` until the attempt is cancelled or out of time.
    pub async fn timed<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Halt> {
        let started = Instant::now();
        let result =
            self.cancel.run_until_cancelled(tokio::time::timeout(self.time_left, work)).await.ok_or(Halt::Suspended)?;
        self.time_left = self.time_left.saturating_sub(started.elapsed());
        let limit = humantime::format_duration(self.assignment.timeout);
        result.map_err(|_| {
            Failure::new(
                Cause::Timeout,
                format!("the attempt timed out after {limit}; raise `timeout` if it needs longer"),
            )
            .into()
        })
    }

    /// Adds to what `muster logs` shows.
    pub fn log(&mut self, title: &str, text: &str) {
        if !text.is_empty() {
            self.transcript.push(Passage { title: title.into(), text: text::clip(text, 1 << 20).into_owned() });
        }
    }

    async fn fetch(&self, blobs: impl IntoIterator<Item = &Blob>) -> Result<Vec<Bytes>> {
        let reads: Vec<_> = blobs.into_iter().map(|blob| self.worker.bus.get(&self.ticket.run, blob)).collect();
        stream::iter(reads).buffered(16).try_collect().await
    }

    /// The assignment's results, as text.
    async fn results(&self) -> Result<Vec<String>> {
        let blobs: Vec<_> = self.assignment.results.iter().map(|source| &source.output.blob).collect();
        self.fetch(blobs).await?.into_iter().map(|bytes| Ok(String::from_utf8(bytes.into())?)).collect()
    }

    /// The files as text.
    async fn read(&self, files: &[File]) -> Result<Vec<String>> {
        let contents = self.fetch(files.iter().map(|file| &file.content).collect::<Vec<_>>()).await?;
        let decode = |(file, bytes): (&File, Bytes)| {
            let encoding = job::encoding(self.assignment.encoding.as_deref().filter(|_| !file.row));
            Ok(text::decode(&bytes, encoding).with_context(|| file.name.clone())?.into_owned())
        };
        files.iter().zip(contents).map(decode).collect()
    }

    /// What went wrong in an earlier attempt.
    async fn feedback(&self) -> Result<Option<String>> {
        Ok(self.fetch(&self.assignment.feedback).await?.pop().map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }
}

impl Done {
    /// Stores the large values, and gives the report that refers to them. Safe to repeat.
    pub async fn store(&self, bus: &Bus, ticket: &Ticket) -> Result<Report> {
        let writer = Writer::attempt(ticket.attempt);
        let put = |bytes: Bytes, inline_limit: usize| bus.put(&ticket.run, &writer, bytes, inline_limit);
        self.kept.store(bus, &ticket.run).await?;
        let outcome = match &self.result {
            // The coordinator holds all but the output in memory. The transcript has them whole.
            Ok(made) => Outcome::Succeeded(Product {
                output: Output { blob: put(made.output.clone(), blob::HELD).await?, form: made.form },
                summary: text::clip(&made.summary, 800).into_owned(),
                notes: text::clip(&made.notes, 2000).into_owned(),
                conflicts: made
                    .conflicts
                    .iter()
                    .take(100)
                    .map(|conflict| text::clip(conflict, 2000).into_owned())
                    .collect(),
                signalled: made.signalled,
                doubt: made.doubt.clone(),
                ruling: made.ruling.clone(),
                exhibit: made.exhibit.clone(),
                cached: made.cached.clone(),
                in_parts: made.in_parts,
            }),
            Err(Halt::Failed { failure, feedback: Some(feedback) }) => Outcome::Failed {
                failure: failure.clone(),
                feedback: Some(put(feedback.clone().into(), blob::HELD).await?),
            },
            Err(Halt::Failed { failure, feedback: None }) => {
                Outcome::Failed { failure: failure.clone(), feedback: None }
            }
            Err(Halt::Suspended) => Outcome::Suspended {},
            Err(Halt::Delegated(tasks)) => Outcome::Delegated { tasks: tasks.clone() },
            Err(Halt::Blamed(blames)) => Outcome::Blamed { blames: blames.clone() },
        };
        let transcript = Some(put(codec::encode(&self.transcript), blob::PASSING).await?);
        Ok(Report {
            generation: ticket.generation,
            attempt: ticket.attempt,
            outcome,
            calls: self.calls.clone(),
            transcript,
            checkpoint: self.kept.last().map(Box::new),
        })
    }
}
