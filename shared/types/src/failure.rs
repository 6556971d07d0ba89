//! Why something did not succeed.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{breaker::ErrorSignature, text};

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
    /// The worker lacks a provider or a capability that its pool announced.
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
    /// The input is a document that is encrypted, damaged or too large to convert.
    Unreadable,
    /// A step dropped all of the input's records.
    FilteredOut,
    /// A `jq` step's filter gave an error, or passed its cap on time or memory.
    JqFailed,
    /// A step's instruction names a field that the record lacks.
    MissingField,
    /// A worker was cut off as it made a provider's batch, and the provider does not say whether that exists.
    BatchUnknown,
}

impl Cause {
    /// Whether it says more of the moment than of the subtask.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::ProviderError | Self::Timeout | Self::ToolError)
    }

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
    signature: Option<ErrorSignature>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<PlanLimit>,
    /// Whether the same model would fail in the same way again, though another attempt often mends this cause.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_permanent: bool,
}

impl Failure {
    /// Keeps the reason short, since the coordinator holds one per attempt. The logs have the rest.
    pub fn new(cause: Cause, reason: impl fmt::Display) -> Self {
        let reason = text::line(&text::clip(&reason.to_string(), 900), 1000);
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
        Self { signature: Some(ErrorSignature::of(error)), ..self }
    }

    pub fn signature(&self) -> ErrorSignature {
        self.signature.unwrap_or_else(|| ErrorSignature::of(&self.reason))
    }
}
