//! How an executor ends: with a result, or with the reason that it has none.

use bytes::Bytes;
use muster_bus::Outage;
use muster_git::Unusable;
use muster_types::{
    blob::Blob,
    cascade::CascadeResult,
    failure::{Cause, Failure},
    money::Tokens,
    output::Form,
    result::{CacheOutcome, ReviewFlag, Verdict},
    steps::Records,
    text,
    wire::{Assignment, BatchNews, Delegation, PatchRejection},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Why an attempt stopped short of a result.
pub enum Halt {
    /// `feedback` is for the next attempt's prompt.
    Failed {
        failure: Failure,
        feedback: Option<String>,
    },
    Suspended,
    /// The patches that it was given have to be mended first.
    Blamed(Vec<PatchRejection>),
    /// It goes on once subagents have done these.
    Delegated(Vec<Delegation>),
    /// It goes on once a provider's batch has answered this request.
    Deferred {
        request: Bytes,
        bounds: Tokens,
        asked: Vec<usize>,
    },
    /// It has been to the provider about a batch.
    Batch(Box<BatchNews>),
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
pub struct WorkResult {
    pub output: Bytes,
    pub form: Form,
    pub summary: String,
    pub notes: String,
    pub conflicts: Vec<String>,
    pub signalled: bool,
    pub review_flag: Option<Box<ReviewFlag>>,
    pub verdict: Option<Box<Verdict>>,
    #[serde(default)]
    pub in_parts: bool,
    /// How sure a cascade's cheap model is of each input's answer, from 0 to 1.
    #[serde(default)]
    pub confidences: Vec<f64>,
    /// The rest are of one run, so the cache leaves them out.
    #[serde(skip)]
    pub diff: Option<Box<Blob>>,
    #[serde(skip)]
    pub cached: Option<Box<CacheOutcome>>,
    /// How many of its inputs have the result of the run that `--keep` named.
    #[serde(skip)]
    pub kept: u32,
    #[serde(skip)]
    pub failed_inputs: Vec<FailedInput>,
    #[serde(skip)]
    pub records: Option<Box<Records>>,
    #[serde(skip)]
    pub cascade: Option<Box<CascadeResult>>,
    #[serde(skip)]
    pub landing: Option<Box<Blob>>,
}

impl WorkResult {
    pub fn plain(output: Bytes, form: Form) -> Self {
        Self {
            output,
            form,
            summary: String::new(),
            notes: String::new(),
            conflicts: vec![],
            signalled: false,
            review_flag: None,
            verdict: None,
            diff: None,
            cached: None,
            in_parts: false,
            kept: 0,
            failed_inputs: vec![],
            records: None,
            confidences: vec![],
            cascade: None,
            landing: None,
        }
    }
}

/// One input of a batch that has no result, though others may.
#[derive(Clone)]
pub struct FailedInput {
    /// Its place among the assignment's files.
    pub index: usize,
    pub failure: Failure,
    pub feedback: Option<String>,
}

/// One input's result as JSON, or why it has none.
pub type InputAnswer = Result<String, FailedInput>;

/// Fails if what went wrong is not the input's own.
pub fn input_answer(index: usize, result: Result<String, Halt>) -> Result<InputAnswer, Halt> {
    match result {
        Err(Halt::Failed { failure, feedback }) if matches!(failure.cause, Cause::BadOutput | Cause::CheckFailed) => {
            Ok(Err(FailedInput { index, failure, feedback }))
        }
        other => other.map(Ok),
    }
}

/// `remarks` with the `answers` for each of a batch's inputs. It fails if none has a result, or if one has none and the
/// inputs may not fail by themselves.
pub fn batch_result(
    assignment: &Assignment,
    answers: Vec<InputAnswer>,
    remarks: WorkResult,
) -> Result<WorkResult, Halt> {
    let mut entries = vec![];
    let mut failed_inputs = vec![];
    for (file, answer) in assignment.files.iter().zip(answers) {
        match answer {
            Ok(json) => entries.push(format!("{}:{json}", Value::from(file.name.as_str()))),
            Err(failed) => failed_inputs.push(failed),
        }
    }
    if let Some(first) = failed_inputs.first().filter(|_| entries.is_empty() || !assignment.by_input) {
        return Err(Halt::Failed { failure: first.failure.clone(), feedback: first.feedback.clone() });
    }
    let summary = if remarks.summary.is_empty() {
        format!("Answered for {}.", text::count(entries.len(), "input"))
    } else {
        remarks.summary
    };
    let output = format!("{{{}}}", entries.join(",")).into();
    Ok(WorkResult { output, form: Form::PerInput, summary, failed_inputs, ..remarks })
}
