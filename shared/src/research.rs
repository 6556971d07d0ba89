//! What research adds to attempts: the sources that they read, and the work that they delegate.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    blob::Blob,
    job::Subagents,
    outcome::{Failure, Output},
    plan::Step,
    setup::File,
};

/// A source that an attempt read, or tried to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    /// A URL, a file's name, or `mcp:SERVER/TOOL`.
    pub source: String,
    /// As UTF-8, or why it could not be had.
    pub text: Result<Blob, String>,
}

/// What an attempt with tools is given, beyond the rest of its assignment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Research {
    /// The encoded `Setup`, for the job's files.
    pub setup: Blob,
    pub subagents: Subagents,
    pub tolerate: f64,
    /// How many agents are above this one.
    pub depth: u32,
    /// The bytes that one call of a subagent can take.
    pub room: u64,
}

/// A narrow task that an attempt hands to a subagent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delegation {
    /// The same for the same task.
    pub key: String,
    /// An encoded `Task`.
    pub task: Blob,
    /// What it is about, for people.
    pub units: Vec<String>,
    /// How many of the units that were delegated together with it may still go missing.
    pub spare: u32,
    /// What its tools need of a worker.
    pub powers: Vec<String>,
}

/// All that a subagent sees.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub step: Step,
    /// In UTF-8.
    pub sources: Vec<File>,
}

/// What became of a delegation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Helped {
    pub key: String,
    pub result: Result<Output, Failure>,
}

/// One citation in a run's result, as code found it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Citation {
    pub source: String,
    pub quote: Option<String>,
    pub status: Support,
    /// The subtask whose output has it, where the result is not one answer.
    pub subtask: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Support {
    Verified,
    /// Nothing in the run read the source.
    Unread,
    /// The source was read, and the quotation is not in it.
    Misquoted,
}
