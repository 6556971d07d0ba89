//! How attempts end: with a result, or with a cause.

use std::fmt;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::{
    blob::Blob,
    breaker::Signature,
    code::Blame,
    ids::{ModelName, Pool},
    research::Delegation,
    reuse::Cached,
    text,
};

/// Why an attempt, a subtask or a run did not succeed: a fixed word for programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// A 5xx, a dropped stream or an unreachable provider.
    ProviderError,
    RateLimit,
    Timeout,
    /// The provider refused the request itself, and would again.
    BadRequest,
    ContextOverflow,
    Truncated,
    Refused,
    BadOutput,
    /// The model said that it cannot do the work.
    Blocked,
    CheckFailed,
    CommandFailed,
    InvalidPlan,
    WorkerLost,
    WorkerError,
    BadKey,
    UnknownModel,
    OutOfCredit,
    /// The worker lacks a provider or a power that its pool announced.
    Unavailable,
    CostCeiling,
    /// A subtask failed its last try after a cooldown, or a run is paused because its model did.
    CircuitBreaker,
    /// An agent used all of its iterations.
    MaxIterations,
    /// An agent with no check to pass changed nothing.
    NoChange,
    /// A command changed a file that is not its subtask's.
    OutsideFiles,
    /// Its patch and another change the same lines.
    Conflict,
    SetupFailed,
    /// An outside agent exited with an error, or printed one.
    AgentFailed,
    /// The plan gives the input to no subtask, and says why.
    LeftAlone,
    /// An MCP server cannot be reached, or broke off.
    ToolError,
    /// Its agent found more to do than one subtask should.
    NeedsReplan,
    /// The critic, or a person, refused its result.
    Rejected,
    /// The run waits for `muster approve`.
    NeedsApproval,
    /// The run waits for `muster review`.
    NeedsReview,
    /// A local run has been approved or reviewed, and needs a worker to go on.
    Reviewed,
    DependencyFailed,
    RequiredFailed,
    TooManyFailures,
    SubtasksFailed,
    Aborted,
    Cancelled,
    Interrupted,
    /// The run was asked to stop once it had a plan.
    Planned,
    /// The run has done its pilot.
    Piloted,
}

impl Cause {
    /// Whether only a person can mend it, and it would befall every subtask that the same worker took.
    pub fn needs_an_operator(self) -> bool {
        matches!(self, Self::BadKey | Self::UnknownModel | Self::OutOfCredit | Self::Unavailable)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A limit that a planner can run into.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlanLimit {
    MaxSubtasks,
    MaxTotalSubtasks,
    MaxDepth,
    MaxWaves,
    Context,
}

impl fmt::Display for PlanLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub cause: Cause,
    /// A sentence for people.
    pub reason: String,
    /// That of the whole error, where `reason` holds only a part of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    signature: Option<Signature>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<PlanLimit>,
    /// Whether the same model would fail in the same way again, though another attempt often mends this cause.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_permanent: bool,
}

impl Failure {
    /// Keeps the reason short, since the coordinator holds one per attempt. The logs have the rest.
    pub fn new(cause: Cause, reason: impl AsRef<str>) -> Self {
        let reason = text::line(&text::clip(reason.as_ref(), 900), 1000);
        Self { cause, reason, signature: None, limit: None, is_permanent: false }
    }

    pub fn permanent(self) -> Self {
        Self { is_permanent: true, ..self }
    }

    pub fn past(self, limit: Option<PlanLimit>) -> Self {
        Self { limit, ..self }
    }

    /// Has breakers compare `error` in place of the reason.
    pub fn signed(self, error: &str) -> Self {
        Self { signature: Some(Signature::of(error)), ..self }
    }

    pub fn signature(&self) -> Signature {
        self.signature.unwrap_or_else(|| Signature::of(&self.reason))
    }
}

/// A subtask's `output`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub blob: Blob,
    pub form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    Text,
    /// JSON exactly as it was written, so that no number loses a digit.
    Json,
    /// A JSON object with an answer under each input's name.
    PerInput,
}

impl Form {
    /// An output of this form, as a JSON value.
    pub fn to_json(self, bytes: &[u8]) -> anyhow::Result<Box<RawValue>> {
        Ok(match self {
            Self::Text => to_raw_value(str::from_utf8(bytes)?)?,
            Self::Json | Self::PerInput => serde_json::from_slice(bytes)?,
        })
    }
}

/// Outputs as one JSON object by subtask id. A batch's answers go under their inputs' names,
/// so that the size of a batch does not change the shape of the result.
pub fn collect<'a>(outputs: impl IntoIterator<Item = (&'a str, Form, &'a [u8])>) -> anyhow::Result<Box<RawValue>> {
    let mut all: IndexMap<String, Box<RawValue>> = IndexMap::new();
    for (id, form, bytes) in outputs {
        match form {
            Form::PerInput => all.extend(serde_json::from_slice::<IndexMap<_, _>>(bytes)?),
            Form::Text | Form::Json => all.extend([(id.to_owned(), form.to_json(bytes)?)]),
        }
    }
    Ok(to_raw_value(&all)?)
}

/// What a successful attempt returns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Product {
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
    pub doubt: Option<Box<Doubt>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ruling: Option<Box<Ruling>>,
    /// A code job's diff, for a subtask's critic or for the synthesis.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exhibit: Option<Box<Blob>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached: Option<Box<Cached>>,
    /// Whether its worker had to answer for a file in parts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_parts: bool,
}

impl Product {
    pub fn new(output: Output) -> Self {
        let (summary, notes, conflicts, signalled, doubt, ruling, exhibit, cached) = Default::default();
        Self { output, summary, notes, conflicts, signalled, doubt, ruling, exhibit, cached, in_parts: false }
    }
}

/// Why a person should look at a result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Doubt {
    pub reason: String,
    /// The sides of a conflict that nothing could resolve. A result that has any does not count until it is reviewed.
    pub choices: Vec<Choice>,
}

impl Doubt {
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
pub enum Ruling {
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Succeeded(Product),
    /// `feedback` is what the next attempt is shown.
    Failed {
        failure: Failure,
        feedback: Option<Blob>,
    },
    /// The attempt stopped through no fault of its own, and uses none of `attempts`.
    Suspended {},
    /// It goes on from its checkpoint once these are done. That uses none of `attempts`.
    Delegated {
        tasks: Vec<Delegation>,
    },
    /// The patches that it was given conflict, or one of them fails the job's check. It goes again once they are mended.
    Blamed {
        blames: Vec<Blame>,
    },
}
