//! What the coordinator gives a worker to do.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{BatchAnswer, BatchTask, Checkpoint, CodeContext, DelegationResult, ResearchContext, SourceRead};
use crate::{
    blob::Blob,
    breaker::BreakerSettings,
    cascade::CascadeTask,
    ids::{AttemptId, Generation, RunId, RunKey},
    model::Model,
    money::Amount,
    output::Output,
    plan::{Part, Plan, PlanScope, Step},
    spec::{File, Merge},
    status::Status,
    steps::{RecordOptions, ReduceContext},
};

/// An entry of the work queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub run: RunId,
    #[serde(default)]
    pub generation: Generation,
    pub attempt: AttemptId,
    /// An encoded `Assignment`.
    pub assignment: Blob,
}

impl Ticket {
    pub fn run_key(&self) -> RunKey {
        RunKey { id: self.run.clone(), generation: self.generation }
    }
}

/// All that an attempt may see.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub subtask: String,
    /// Which try this is, from 1.
    pub number: u32,
    pub purpose: Purpose,
    /// Its `check` is a command here, never a name.
    pub step: Step,
    pub conventions: Vec<String>,
    pub files: Vec<File>,
    pub part: Option<Part>,
    pub reads: Vec<File>,
    pub assets: Vec<File>,
    pub results: Vec<DependencyResult>,
    pub encoding: Option<String>,
    pub model: Option<Model>,
    pub timeout: Duration,
    /// What went wrong in an earlier attempt.
    pub feedback: Option<Blob>,
    #[serde(default)]
    pub checkpoint: Option<Checkpoint>,
    #[serde(default)]
    pub code: Option<Box<CodeContext>>,
    #[serde(default)]
    #[serde(rename = "patience")]
    pub limits: AttemptLimits,
    #[serde(default)]
    pub research: Option<ResearchContext>,
    /// What became of all that its earlier attempts delegated, oldest first.
    #[serde(default)]
    #[serde(rename = "helped")]
    pub delegation_results: Vec<DelegationResult>,
    /// Whether its answer is to cite its sources.
    #[serde(default)]
    pub cites: bool,
    #[serde(default)]
    pub min_confidence: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caching: Option<CacheOptions>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "sharing")]
    pub shared_prefix: Option<SharedPrefix>,
    /// The plan's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub background: Option<String>,
    /// Whether a planner will read the summary of its result.
    #[serde(default)]
    pub wants_summary: bool,
    /// Whether inputs that are too much for the model may be answered in parts.
    #[serde(default)]
    pub may_split: bool,
    /// Whether each input of a batch may succeed or fail by itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_input: bool,
    /// Columns of its rows that hold the right answers. The worker drops them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hidden_columns: Vec<String>,
    /// An encoded `Vec<Kept>`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<Blob>,
    /// Set if its result is to become records.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub records: Option<RecordOptions>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reduce: Option<ReduceContext>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cascade: Option<CascadeTask>,
    /// Whether it hands its call back for a provider's batch, and does not make it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub defers: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch_answer: Option<BatchAnswer>,
}

impl Assignment {
    /// Whether nothing that it does can be seen or charged for before it asks for a permit.
    pub fn starts_with_a_call(&self) -> bool {
        let is_plain = self.purpose == (Purpose::Work {}) && self.code.is_none() && self.step.tools.is_empty();
        // An answer that is already there is put through its check.
        let has_answer = self.caching.is_some() || self.kept.is_some() || self.batch_answer.is_some();
        self.model.is_some() && is_plain && !has_answer && self.checkpoint.is_none()
    }

    /// Whether its model is a cascade's cheap one, which has to say how sure it is.
    pub fn wants_confidence(&self) -> bool {
        matches!(self.cascade, Some(CascadeTask::Try { .. })) && self.step.schema.is_some()
    }
}

/// When an attempt gives up.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptLimits {
    pub iterations: u32,
    /// How long one call may be refused for its rate.
    pub rate_limit: Duration,
    pub breaker: BreakerSettings,
}

impl Default for AttemptLimits {
    fn default() -> Self {
        Self { iterations: 10, rate_limit: Duration::from_secs(30 * 60), breaker: BreakerSettings::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// Split the job that this encoded `RunSpec` holds, or the part of it that `brief` gives.
    Plan {
        #[serde(rename = "setup")]
        spec: Blob,
        #[serde(default)]
        #[serde(rename = "brief")]
        scope: Option<PlanScope>,
    },
    /// Do a subtask of the plan.
    Work {},
    /// Shorten a share of the results that are too much for one later call.
    Condense {},
    /// Write the final answer. Both texts are cut to fit the model, and so is a code job's diff.
    Synthesize {
        plan: String,
        missing: String,
        #[serde(default)]
        diff: Option<Blob>,
    },
    /// Run the job's `check` on the collected results, or with `of_answer`, on the one result that it is given.
    Check {
        #[serde(default)]
        of_answer: bool,
    },
    /// Join the patches, and run the job's `check` on them. With `bisect`, find the patch at fault if it fails.
    Join { bisect: bool },
    /// Make the joined tree pass the job's `check`.
    Repair {},
    /// Do the encoded `DelegatedTask`, which takes the place of the assignment's step.
    Delegated { task: Blob },
    /// Choose among the results, which `asked` were asked for.
    Merge { rule: Merge, asked: u32, debate: u32 },
    /// Judge the last of the results against the step.
    Criticize {
        #[serde(rename = "exhibit")]
        diff: Option<Blob>,
    },
    /// Choose the best of these diffs.
    Choose {
        #[serde(rename = "exhibits")]
        diffs: Vec<Blob>,
    },
    /// Revise `plan`: after a round, or for the subtask at `trouble`, which is about to fail.
    Revise {
        #[serde(rename = "setup")]
        spec: Blob,
        plan: Box<Plan>,
        #[serde(rename = "standings")]
        states: Vec<SubtaskState>,
        #[serde(rename = "trouble")]
        failing: Option<u32>,
    },
    /// Check the citations in the results against these, and against the assignment's files.
    Cite { readings: Vec<SourceRead> },
    /// Send, poll, collect or delete a provider's batch.
    Batch(Box<BatchTask>),
}

/// A result that an attempt is given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DependencyResult {
    pub subtask: String,
    pub output: Output,
    /// The share of its bytes to read, where the whole is too much.
    pub range: Option<(u64, u64)>,
}

/// Given to an attempt whose result may come from the cache, and go into it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CacheOptions {
    /// A hash of the job's task, with the name of the run's user.
    pub task: String,
    /// What its subtask is known to have cost so far, which a later run saves too.
    pub spent: Amount,
    /// For a critic: the key of the result that it judges.
    pub judged: Option<String>,
}

/// The last part of its prompt that a subtask has in common with others.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SharedPrefix {
    System,
    References,
    /// It comes before the subtask's own files.
    Instruction,
    Results,
}

/// Where one of a plan's subtasks stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubtaskState {
    pub status: Status,
    /// Its summary, or what went wrong.
    #[serde(rename = "said")]
    pub summary: String,
    /// Whether it may be changed or dropped.
    pub is_open: bool,
}
