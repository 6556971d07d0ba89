//! Work that is done input by input: a job's `each`, or each of its `steps`.

use serde::{Deserialize, Serialize};

use crate::{blob::Blob, failure::Failure, page::Page};

/// A plan has two `Step`s for each of these: one for a lone input, and one for a batch.
pub const STEPS_PER_JOB_STEP: usize = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobStep {
    /// Empty for a job's own `each`.
    pub name: String,
    pub kind: StepKind,
    pub capacity: Capacity,
    pub reads: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    Each {},
    Jq {},
    /// Its step for a batch answers for a part of a group that is too large for one call.
    Reduce {
        by: Option<String>,
    },
}

impl StepKind {
    /// Its key in a job file.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Each {} => "each",
            Self::Jq {} => "jq",
            Self::Reduce { .. } => "reduce",
        }
    }
}

impl JobStep {
    /// The position, among a plan's steps, of the one for a lone input of the job's step `number`.
    pub fn single(number: usize) -> u32 {
        (number * STEPS_PER_JOB_STEP) as u32
    }

    pub fn batched(number: usize) -> u32 {
        Self::single(number) + 1
    }

    pub fn is_reduce(&self) -> bool {
        matches!(self.kind, StepKind::Reduce { .. })
    }
}

/// How much goes into one subtask.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    pub inputs: u64,
    /// The bytes that a batch is filled to.
    pub target: u64,
    /// The bytes that one input may take before it must be split.
    pub room: u64,
}

impl Capacity {
    /// Puts `inputs`, each a position and its bytes, into batches in order.
    pub fn batches(&self, inputs: impl IntoIterator<Item = (u32, u64)>) -> Vec<Vec<u32>> {
        let mut batches: Vec<Vec<u32>> = vec![];
        let mut used = 0;
        for (position, bytes) in inputs {
            match batches.last_mut() {
                Some(batch) if (batch.len() as u64) < self.inputs && bytes.saturating_add(used) <= self.target => {
                    batch.push(position);
                    used += bytes;
                }
                _ => {
                    batches.push(vec![position]);
                    used = bytes;
                }
            }
        }
        batches
    }
}

/// What an earlier run accepted for an input that has not changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    pub input: String,
    /// As JSON.
    pub output: Blob,
    /// In a code job, its change as a diff.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edit: Option<Blob>,
}

/// One input of a batch that has no result, though others may.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputFailure {
    /// Its place among the subtask's files.
    pub index: usize,
    pub failure: Failure,
    pub feedback: Option<Blob>,
}

/// What a worker needs to know of the next step, to describe the records that it makes for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecordOptions {
    pub group_by: Option<String>,
    /// The fields that its instruction names.
    pub shown: Vec<String>,
}

/// The records that one subtask of a step has made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Records {
    pub pages: Vec<Page>,
    pub items: Vec<RecordFacts>,
}

/// All that the coordinator knows of a record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordFacts {
    /// What it was made from, unless that is all of its subtask's inputs. A worker gives the place among those, and a
    /// decision the position in the run.
    pub from: Option<u32>,
    /// Of what the next step shows a model.
    pub hash: u64,
    /// Its value of the field that the next step groups by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

/// What a `reduce` is told beyond its records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReduceContext {
    pub by: Option<String>,
    /// It has only some of its group, and its answer will be combined with others.
    pub is_partial: bool,
    /// Its records are such answers.
    pub combines: bool,
    /// The inputs that failed in earlier steps, in words.
    pub missing: String,
}
