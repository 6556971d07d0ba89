//! What a successful attempt returns.

use serde::{Deserialize, Serialize};

use crate::{
    blob::Blob,
    cascade::CascadeResult,
    codec::is_default,
    ids::{ModelName, Pool},
    money::Amount,
    output::Output,
    steps::{InputFailure, Records},
    text,
};

/// What a successful attempt returns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptResult {
    pub output: Output,
    #[serde(default)]
    pub summary: String,
    #[serde(default)]
    pub notes: String,
    /// Disagreements that a merge found between the results it was given.
    #[serde(default)]
    pub conflicts: Vec<String>,
    /// Whether its agent ended by writing the done file.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub signalled: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "doubt")]
    pub review_flag: Option<Box<ReviewFlag>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "ruling")]
    pub verdict: Option<Box<Verdict>>,
    /// A code job's diff, for a subtask's critic or for the synthesis.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "exhibit")]
    pub diff: Option<Box<Blob>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached: Option<Box<CacheOutcome>>,
    /// Whether its worker had to answer for a file in parts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_parts: bool,
    /// How many of its inputs have the result of the run that `--keep` named.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kept: u32,
    /// The inputs of a batch that it has no result for. The leader gives each a subtask, and records none here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_inputs: Vec<InputFailure>,
    /// In a job with `steps`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub records: Option<Box<Records>>,
    /// The leader acts on this, and records none here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cascade: Option<Box<CascadeResult>>,
    /// A join's encoded `Landing`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub landing: Option<Box<Blob>>,
}

impl AttemptResult {
    /// Has its records name their origins by position in the run, and not by their place among the subtask's `files`.
    pub fn place_records(&mut self, files: &[u32]) {
        for record in self.records.iter_mut().flat_map(|records| &mut records.items) {
            record.from = record.from.map(|index| files[index as usize]);
        }
    }

    pub fn new(output: Output) -> Self {
        Self {
            output,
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
            cascade: None,
            landing: None,
        }
    }
}

/// Why a person should look at a result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReviewFlag {
    pub reason: String,
    /// The sides of a conflict that nothing could resolve. A result that has any does not count until it is reviewed.
    pub choices: Vec<Choice>,
}

impl ReviewFlag {
    /// Whether the result waits for a person before it counts.
    pub fn is_conflict(&self) -> bool {
        !self.choices.is_empty()
    }

    /// For a result that counts all the same.
    pub fn low_confidence(reason: &str) -> Option<Box<Self>> {
        Some(Box::new(Self { reason: text::line(reason, 1000), choices: vec![] }))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    /// Who gave it.
    pub from: String,
    pub output: Output,
}

/// What a critic, a supervisor or a replanning decided. One that has no ruling found nothing to change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The output says why.
    Rejected {},
    Redirected(Redirect),
    /// The output is the encoded `Plan`, as revised.
    Revised {},
    /// The position of the best of the diffs that it was shown.
    Chose {
        position: u32,
    },
}

/// What a supervisor changes about a subtask.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Redirect {
    pub instruction: Option<String>,
    pub model: Option<ModelName>,
    pub pool: Option<Pool>,
}

/// What the cache had to do with a result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CacheOutcome {
    Stored {
        key: String,
    },
    /// `saved` is what it cost when it was made.
    Reused {
        key: String,
        saved: Amount,
        /// In a batch, how many of its inputs that is for.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        inputs: Option<u32>,
    },
    NotStored {
        reason: String,
    },
}

impl CacheOutcome {
    pub fn key(&self) -> Option<&str> {
        match self {
            Self::Stored { key } | Self::Reused { key, .. } => Some(key),
            Self::NotStored { .. } => None,
        }
    }
}
