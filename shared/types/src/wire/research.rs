//! What research adds to attempts: the sources that they read, and the work that they delegate.

use serde::{Deserialize, Serialize};

use crate::{
    blob::Blob,
    failure::Failure,
    output::Output,
    plan::Step,
    spec::{File, Subagents},
};

/// A source that an attempt read, or tried to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceRead {
    /// A URL, a file's name, or `mcp:SERVER/TOOL`.
    pub source: String,
    /// As UTF-8, or why it could not be had.
    pub text: Result<Blob, String>,
}

/// What an attempt with tools is given, beyond the rest of its assignment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResearchContext {
    /// The encoded `RunSpec`, for the job's files.
    #[serde(rename = "setup")]
    pub spec: Blob,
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
    /// An encoded `DelegatedTask`.
    pub task: Blob,
    /// What it is about, for people.
    pub units: Vec<String>,
    /// How many of the units that were delegated together with it may still go missing.
    pub spare: u32,
    /// What its tools need of a worker.
    #[serde(rename = "powers")]
    pub capabilities: Vec<String>,
}

/// All that a subagent sees.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DelegatedTask {
    pub step: Step,
    /// In UTF-8.
    pub sources: Vec<File>,
}

/// What became of a delegation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DelegationResult {
    pub key: String,
    pub result: Result<Output, Failure>,
}
