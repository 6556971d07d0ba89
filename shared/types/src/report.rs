//! The report: what a run did with every subtask and input. Programs rely on these field names.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    agents::{AgentSpec, Strategy},
    code::BranchReport,
    failure::Cause,
    ids::{ModelName, RunId, UserName},
    model::Delivery,
    money::{Budget, BudgetUnit, Usd},
    plan::Origin,
    spec::JobFile,
    status::{Counts, Metering, RunStatus, Stage, Status},
    users::UserAction,
    wire::TranscriptEntry,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// All input, cached or not.
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// `None` when a price is unknown.
    pub usd: Option<Usd>,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    pub calls: u64,
    /// Calls that the provider may have charged for without saying how much. The figures above count their worst case.
    pub unmetered_calls: u64,
    /// The part of the figures above that is those calls' worst case.
    pub unmetered_tokens: u64,
    pub unmetered_usd: Option<Usd>,
    #[serde(default)]
    pub metering: Metering,
}

/// What a subtask with its helpers, or one helper, has spent. A call in flight counts at its worst case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cost {
    pub tokens: u64,
    pub usd: Option<Usd>,
    pub metering: Metering,
    /// The part that is the worst case of calls in flight, if there are any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reserved: Option<CostPart>,
    /// The part that is the worst case of calls whose usage never came, if there were any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unmetered: Option<CostPart>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CostPart {
    pub tokens: u64,
    pub usd: Option<Usd>,
}

/// Where a run stands. Small, and of the same size for any run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    pub run: RunId,
    pub status: RunStatus,
    pub cause: Option<Cause>,
    pub reason: Option<String>,
    /// The start of the task.
    pub task: String,
    /// The job's `source`.
    #[serde(default)]
    pub source: Option<String>,
    pub stage: Stage,
    pub planned_by: Option<Origin>,
    pub counts: Counts,
    pub usage: Usage,
    pub started_at: String,
    pub ended_at: Option<String>,
    /// Of a run that has paused at its budget: which of its limits the next call would pass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget_reached: Option<BudgetUnit>,
    /// The merge, check or join that failed the run, by its name for `muster logs`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_stage: Option<String>,
    /// The batches that a provider has, or is about to be sent, and that have yet to be collected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_batches: Option<WaitingBatches>,
    /// On a fleet with `users`: the user's name, or MUSTER_TOKEN for that token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub submitted_by: Option<UserName>,
}

/// The whole report. Lists that were not asked for are left out.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Report {
    #[serde(flatten)]
    pub progress: Progress,
    #[serde(flatten)]
    pub findings: Findings,
    /// Its address, from a command that was given --pr.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Vec<InputReport>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subtasks: Option<Vec<SubtaskReport>>,
}

impl Report {
    /// Reads one without its lists. serde cannot keep raw JSON within flattened fields, so each half is read on its own.
    pub fn from_head(json: &[u8]) -> serde_json::Result<Self> {
        Ok(Self {
            progress: serde_json::from_slice(json)?,
            findings: serde_json::from_slice(json)?,
            pull_request: None,
            inputs: None,
            subtasks: None,
        })
    }
}

/// What a run has produced as a whole.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Findings {
    pub result: Option<Box<RawValue>>,
    /// The size of collected results that were left out, because they pass the request's `most_bytes`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub omitted_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_file: Option<JobFile>,
    /// The git branch that holds the work. A job without a repository has none.
    pub branch: Option<String>,
    /// With `split`: the branches that together give `branch`. Each comes after the one that it stacks on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub branches: Vec<BranchReport>,
    /// With `containing`: the inputs and the new files that still match on `branch`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub still_matching: Option<Vec<String>>,
    /// The commit that a code job started from.
    pub base: Option<String>,
    /// Disagreements between results, as the synthesis reported them.
    pub conflicts: Vec<String>,
    pub conventions: Vec<String>,
    /// What a reader should know about how the run went.
    pub warnings: Vec<String>,
    /// Each page and file that a tool was to read.
    #[serde(default)]
    pub sources: Vec<SourceReport>,
    /// Those in the result, if they were checked.
    pub citations: Option<Vec<Citation>>,
    /// The names of the items in the review queue.
    #[serde(default)]
    pub review: Vec<String>,
    /// The subtasks that have no result, by cause, with failed ones first.
    pub failures: Vec<FailureGroup>,
    pub analysis: Analysis,
    /// What a job with `cache` did not pay for.
    pub cache: Option<Savings>,
    /// For the whole run, while it is paused after its pilot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forecast: Option<Forecast>,
    /// How many inputs have the result of the run that `--keep` named.
    #[serde(default)]
    pub kept: usize,
    /// With `gold`: for each field, how often it is right.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<IndexMap<String, Accuracy>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepReport>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cascade: Option<CascadeReport>,
    /// Of a job whose `delivery` is `batch` or `flex`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivery: Option<DeliveryReport>,
    /// With a `forecast`: keys that would save real money on the rest of the job.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub advice: Vec<String>,
    /// On a fleet with `users`: who started and steered the run, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub actions: Vec<UserAction>,
}

/// What splitting the job has cost, in tokens and in time.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Analysis {
    pub tokens_by_role: TokensByRole,
    /// The share of all tokens that went on planning, merging and judging.
    pub coordination_share: f64,
    /// The input tokens of the largest call that was given subtasks' results to coordinate, per finished subtask.
    pub context_growth_per_subtask: f64,
    /// Paid calls that were the same as an earlier one, or that died with their worker.
    pub repeated_requests: u64,
    /// The time that it has run, without its pauses.
    pub seconds: f64,
    /// What the same attempts would have taken with no wait for a slot.
    pub critical_path_seconds: f64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct TokensByRole {
    /// Planning, replanning and supervising.
    pub planner: u64,
    pub worker: u64,
    pub subagent: u64,
    /// Critics, judges and debates.
    pub judge: u64,
    /// The synthesis, condensing, and mending a code job's join.
    pub synthesizer: u64,
}

impl TokensByRole {
    pub fn named(&self) -> [(&'static str, u64); 5] {
        let Self { planner, worker, subagent, judge, synthesizer } = *self;
        [
            ("planner", planner),
            ("worker", worker),
            ("subagent", subagent),
            ("judge", judge),
            ("synthesizer", synthesizer),
        ]
    }
}

/// What the results that were reused cost when they were made.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Savings {
    pub hits: usize,
    pub saved_tokens: u64,
    pub saved_usd: Option<Usd>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Forecast {
    pub tokens: u64,
    pub usd: Option<Usd>,
    pub seconds: f64,
    /// Set if the run's budget would not see it through: totals that should, in the units that fall short.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget_needed: Option<Budget>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SourceReport {
    pub name: String,
    pub read: bool,
    /// Why not.
    pub reason: Option<String>,
}

/// A subagent, sample, critic, supervisor, entrant or judge that served a subtask.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HelperReport {
    /// Its name for `muster logs`.
    pub id: String,
    pub status: Status,
    pub units: Vec<String>,
    pub reason: Option<String>,
    /// Of an entrant: who it is, how its loop ended, how often it worked, and whether its work was taken.
    pub agent: Option<AgentSpec>,
    pub exit: Option<String>,
    pub iterations: Option<u32>,
    #[serde(default)]
    pub won: bool,
    #[serde(default)]
    pub cost: Cost,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FailureGroup {
    pub status: Status,
    pub cause: Cause,
    pub count: usize,
    /// The first hundred.
    pub subtasks: Vec<String>,
    /// That of the first.
    pub reason: String,
    /// The ten commonest, most common first.
    #[serde(default)]
    pub reasons: Vec<FailureReason>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FailureReason {
    pub reason: String,
    pub count: usize,
    /// The first eight.
    pub subtasks: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct InputReport {
    pub name: String,
    pub status: Status,
    /// The subtask that decided the status.
    pub subtask: Option<String>,
    pub cause: Option<Cause>,
    pub reason: Option<String>,
    /// Whether the fallback model gave any of its output.
    pub degraded: bool,
    /// In a job with `cascade`: the model that gave the output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelName>,
    /// A row's own values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row: Option<Box<RawValue>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SubtaskReport {
    pub id: String,
    pub status: Status,
    pub files: Vec<String>,
    pub depends_on: Vec<String>,
    pub attempts: u32,
    pub output: Option<Box<RawValue>>,
    /// Whether `output` holds an answer for each of `files`, by name.
    pub per_input: bool,
    /// Whether the fallback model gave the output.
    pub degraded: bool,
    /// In a job with `cascade`: the model that gave the output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelName>,
    pub summary: Option<String>,
    pub notes: Option<String>,
    /// In a code job: the agent whose work it is.
    pub agent: Option<AgentSpec>,
    pub strategy: Option<Strategy>,
    #[serde(default)]
    pub cost: Cost,
    /// In a code job: how its agent ended, and how often it worked and was checked.
    pub exit: Option<String>,
    pub iterations: Option<u32>,
    /// In a code job: how many files its patch changes, and its commit on the branch.
    pub changed_files: Option<u32>,
    pub commit: Option<String>,
    /// Whether its result counts, but waits in the review queue.
    #[serde(default)]
    pub low_confidence: bool,
    /// Whether its result is that of an earlier run.
    #[serde(default)]
    pub cached: bool,
    #[serde(default)]
    pub helpers: Vec<HelperReport>,
    pub cause: Option<Cause>,
    pub reason: Option<String>,
}

/// One attempt, for `muster logs`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AttemptLog {
    pub worker: Option<String>,
    pub model: Option<ModelName>,
    pub started_at: String,
    /// `running`, `succeeded`, `failed`, `lost`, `suspended` or `cancelled`.
    pub status: String,
    pub cause: Option<Cause>,
    pub reason: Option<String>,
    pub ended_at: Option<String>,
    pub cost: Cost,
    pub transcript: Vec<TranscriptEntry>,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Accuracy {
    pub correct: usize,
    /// The labelled rows that have a result.
    pub total: usize,
    /// The ends of a 95% interval for the share that is right.
    pub low: f64,
    pub high: f64,
    /// The labelled rows that failed, and so are not in `total`.
    pub failed: usize,
    /// The ten commonest mistakes, most common first.
    pub confusions: Vec<Confusion>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Confusion {
    pub expected: String,
    pub got: String,
    pub count: usize,
    /// The first input that has it.
    pub example: String,
}

/// One of a job's `steps`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StepReport {
    pub name: String,
    /// `each`, `jq` or `reduce`.
    pub kind: String,
    /// How many it has made.
    pub records: usize,
    /// How many of its inputs have failed in it.
    pub failed: usize,
    pub tokens: u64,
}

/// One line of an export: an input with its output, or a step's record.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    /// `None` for a subtask that has no input of its own, and for a step's record that came from several.
    pub input: Option<String>,
    /// For a step's record, all the inputs that it came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Vec<String>>,
    pub status: Status,
    pub subtask: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub row: Option<Box<RawValue>>,
    pub output: Option<Box<RawValue>>,
    pub cause: Option<Cause>,
    pub reason: Option<String>,
    /// In a job with `cascade`: the model that gave the output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelName>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub degraded: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub low_confidence: bool,
    /// Whether the input is a document or an image, so that its text was not given to the model as it is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub converted: bool,
    /// That of an input file, if it was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WaitingBatches {
    pub batches: usize,
    pub requests: usize,
    /// When the oldest was put together.
    pub since: String,
    /// Whether the run ends once they are cancelled and collected.
    pub cancelling: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DeliveryReport {
    pub mode: Delivery,
    /// The calls that were charged at half price.
    pub discounted_calls: u64,
    /// All others.
    pub live_calls: u64,
    /// `None` when a price is unknown.
    pub saved_usd: Option<Usd>,
    pub batches: Vec<BatchReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BatchReport {
    /// Its name for `muster logs`.
    pub name: String,
    /// The provider's name for it, once that is known.
    pub id: Option<String>,
    pub requests: usize,
    /// `None` until it is collected.
    pub answered: Option<usize>,
    pub since: String,
}

/// The counts are of inputs that have a result.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CascadeReport {
    /// The cheap one.
    pub model: ModelName,
    /// Those whose output is the cheap model's.
    pub cheap: usize,
    /// Those outside the sample whose output is the job's model's.
    pub escalated: usize,
    /// Those that both models were asked, to set the threshold. Their output is the job's model's.
    pub sampled: usize,
    /// The confidence above which the cheap model's answer is kept.
    pub threshold: Option<f64>,
    /// The share of the sample whose output would have been the job's model's answer, at that threshold.
    pub agreement: Option<f64>,
    /// The share of the sample on which the cheap model agreed, however sure it was.
    pub cheap_agreement: Option<f64>,
    /// Whether the sample showed the cheap model not to be worth its cost.
    pub stopped: bool,
    /// What the job's model would have charged for `cheap`, less all that the cheap model cost. It can be below zero.
    pub saved_usd: Option<Usd>,
}

impl std::fmt::Display for WaitingBatches {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let batches = if self.batches == 1 { "a batch".into() } else { format!("{} batches", self.batches) };
        write!(f, "{batches} of {} at the provider, since {}", crate::text::count(self.requests, "request"), self.since)
    }
}
