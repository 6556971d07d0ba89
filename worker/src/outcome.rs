//! How an executor ends: with a result, or with the reason that it has none.

use bytes::Bytes;
use muster_bus::Outage;
use muster_git::Unusable;
use muster_types::{
    blob::Blob,
    failure::{Cause, Failure},
    output::Form,
    result::{CacheOutcome, ReviewFlag, Verdict},
    wire::{Delegation, PatchRejection},
};
use serde::{Deserialize, Serialize};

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
    /// These two are of one run, so the cache leaves them out.
    #[serde(skip)]
    pub diff: Option<Box<Blob>>,
    #[serde(skip)]
    pub cached: Option<Box<CacheOutcome>>,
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
        }
    }
}
