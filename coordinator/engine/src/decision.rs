//! What the coordinator records. These types are the storage format: add to them, and never
//! change what one means.

use std::{fmt, sync::Arc, time::Duration};

use muster_types::{
    blob::Blob,
    cascade::{Calibration, Fingerprint},
    failure::{Cause, Failure},
    ids::{AttemptId, Generation, NodeId, Pool, UserName},
    money::{Amount, Budget, BudgetUnit, Tokens, Usd},
    plan::{Plan, Subtask},
    report::Progress,
    result::{AttemptResult, Redirect},
    spec::RunSpec,
    status::RunStatus,
    time::{Day, Millis},
    users::UserAction,
    wire::{Checkpoint, DeferredCall, Delegation, SelfReportedUsage},
};
use serde::{Deserialize, Serialize};

/// One write to a run's decision subject. Each is a valid place to stop.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub writer: String,
    /// Rises with each change of leader.
    pub epoch: u64,
    /// The journal sequence of the last input that these decisions answer.
    pub consumed: u64,
    pub decisions: Vec<Decision>,
    /// Where the run then stood, so that lists and watchers need no replay.
    pub progress: Progress,
    /// Marks the last record of a run that is being deleted.
    #[serde(default)]
    pub deleted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Started(Start),
    #[serde(rename = "amended")]
    GraphChanged(GraphChange),
    Dispatched {
        attempt: AttemptId,
        node: NodeId,
        revision: u32,
        at: Millis,
    },
    Claimed {
        attempt: AttemptId,
        worker: String,
        #[serde(default)]
        nonce: u64,
    },
    /// The call's worst case is held against the budget until it settles.
    Permitted {
        attempt: AttemptId,
        call: u32,
        most: Charge,
        /// In a user's run: the day whose budget it counts toward.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        day: Option<Day>,
    },
    /// Unless it was `metered`, the charge is the call's worst case.
    Settled {
        attempt: AttemptId,
        call: u32,
        charge: Charge,
        metered: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[serde(rename = "hearsay")]
        self_reported: Option<SelfReportedUsage>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        request: Option<u64>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_discounted: bool,
    },
    /// The attempt's patch is kept. If the attempt is its subtask's `current` one, the next goes on from here.
    Saved {
        attempt: AttemptId,
        checkpoint: Checkpoint,
        current: bool,
    },
    Accepted {
        attempt: AttemptId,
        #[serde(rename = "product")]
        result: AttemptResult,
        at: Millis,
    },
    /// The attempt gave a result that does not count until a critic or a person has passed it.
    Proposed {
        attempt: AttemptId,
        #[serde(rename = "product")]
        result: AttemptResult,
        at: Millis,
    },
    /// This is the node's result. If it had another, what was built on that goes again.
    Adopted {
        node: NodeId,
        #[serde(rename = "product")]
        result: AttemptResult,
    },
    /// The node goes again, without its result or its proposal. Unless this `counts`, it has all its attempts anew.
    #[serde(rename = "returned")]
    SentBack {
        node: NodeId,
        failure: Failure,
        feedback: Option<Blob>,
        counts: bool,
        redirect: Redirect,
    },
    /// The node waits no longer for its children, or for its turn.
    Released {
        node: NodeId,
    },
    /// What a person chose has failed the job's check, so the conflict waits for review again.
    Requeued {
        node: NodeId,
        #[serde(rename = "product")]
        result: AttemptResult,
    },
    /// The subtask takes this team member's patch and place. With `is_final`, its result counts at once.
    Won {
        node: NodeId,
        #[serde(rename = "entrant")]
        member: NodeId,
        is_final: bool,
    },
    /// The subtask waits for the next replanning.
    #[serde(rename = "gated")]
    HeldForRound {
        node: NodeId,
    },
    /// The subtasks that are ready make the next round. After the last, none waits for a round again.
    #[serde(rename = "round")]
    RoundStarted {
        #[serde(rename = "last")]
        is_last: bool,
    },
    Approved {},
    /// The decisions that follow answer this user's request.
    UserActed(UserAction),
    /// The subtasks whose inputs repeat earlier ones wait no longer.
    RepeatsReleased {},
    /// All other subtasks wait until the run has paused as `piloted`.
    #[serde(rename = "piloting")]
    PilotStarted {
        nodes: Vec<NodeId>,
    },
    /// How many slots a pilot's pool has, for its forecast.
    #[serde(rename = "staffed")]
    PilotSlotsSeen {
        slots: usize,
    },
    /// The attempt ended with no result. Its subtask may go again from `retry_at`.
    Closed {
        attempt: AttemptId,
        ending: AttemptEnd,
        feedback: Option<Blob>,
        at: Millis,
        retry_at: Millis,
        #[serde(rename = "then")]
        next: NextAttempt,
    },
    /// These need not wait out their backoffs, which a clock that was ahead has timed.
    BackoffsDropped {
        nodes: Vec<NodeId>,
    },
    /// The subtask failed for good, and all that depends on it is skipped.
    GaveUp {
        node: NodeId,
        failure: Failure,
    },
    /// An accepted patch has to be made again, on top of its `rivals` or, for a failed check, of all the
    /// others. What was built on it goes again too, and so does the join.
    #[serde(rename = "reopened")]
    PatchRejected {
        node: NodeId,
        failure: Failure,
        feedback: Option<Blob>,
        rivals: Vec<NodeId>,
        /// Whether the worker model is to resolve the conflict, even for a command's subtask.
        resolver: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        evidence: Option<Vec<u64>>,
    },
    Waiting {
        reason: Option<String>,
    },
    /// Unclaimed attempts are taken back. With `abandoned`, claimed ones are too.
    Paused {
        #[serde(rename = "failure")]
        pause: Pause,
        abandoned: bool,
    },
    /// Cancelled subtasks get a new revision. With `retry`, so do failed and skipped ones.
    Resumed {
        pool: Pool,
        budget: Budget,
        retry: bool,
        /// The failures of waiting subtasks were a dead model's, and no longer count.
        forgive: bool,
        #[serde(default)]
        at: Millis,
        /// These replace the job's from now on.
        #[serde(default)]
        timeout: Option<Duration>,
        #[serde(default)]
        max_output_tokens: Option<u64>,
        #[serde(default)]
        tolerate: Option<f64>,
    },
    /// What has not started is skipped, so that the results so far can be merged.
    #[serde(rename = "curtailed")]
    SkippedUnstarted {
        failure: Failure,
    },
    /// What one of a cascade's models has answered for these inputs of the sample, by position.
    Sampled {
        is_cheap: bool,
        answers: Vec<(u32, Fingerprint)>,
    },
    /// The subtasks that waited for the sample go, on the cheap model if that has a threshold.
    Calibrated(Calibration),
    /// The job's model takes the subtask from the cheap one, with all its attempts.
    Escalated {
        node: NodeId,
    },
    /// The subtask that gathers escalated inputs goes with those that it has.
    GatheredReleased {},
    /// The subtask of this attempt, which has just closed, waits for a provider's batch to answer `call`.
    Deferred {
        attempt: AttemptId,
        call: DeferredCall,
    },
    /// These wait for no batch, now or later.
    SentLive {
        nodes: Vec<NodeId>,
    },
    /// The provider's name for the batch of `node`.
    BatchMade {
        node: NodeId,
        id: String,
    },
    /// Each subtask of the batch goes again, with its response if it has one. All that is left to `node` is to delete it.
    BatchCollected {
        node: NodeId,
        responses: Vec<Option<Blob>>,
        verdict: BatchVerdict,
    },
    /// The run ends like this once what it has paid for is in. Its batches are cancelled and collected, and nothing else starts.
    WindingDown {
        ending: Ending,
        resumes: bool,
        /// Whether the attempts that have a call in flight go on too.
        #[serde(default)]
        awaits_calls: bool,
    },
    /// Live attempts are cancelled, and what had not started never will.
    Ended {
        status: RunStatus,
        failure: Option<Failure>,
        at: Millis,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    pub tokens: Tokens,
    /// 0 where the price is unknown.
    pub usd: Usd,
}

impl Charge {
    pub fn amount(&self) -> Amount {
        Amount { tokens: self.tokens.total(), usd: self.usd }
    }
}

/// What the provider made of a batch as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BatchVerdict {
    Taken,
    Refused,
    /// From now on the run has one batch at a time, of at most `most_requests`.
    TooLarge {
        most_requests: usize,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub status: RunStatus,
    pub failure: Option<Failure>,
    pub at: Millis,
}

/// Why a run waits. That may be no fault, as when its plan is ready for approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub cause: Cause,
    /// A sentence for people.
    pub reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget_reached: Option<BudgetUnit>,
}

impl Pause {
    pub fn new(cause: Cause, reason: impl fmt::Display) -> Self {
        Failure::new(cause, reason).into()
    }
}

impl From<Failure> for Pause {
    fn from(Failure { cause, reason, .. }: Failure) -> Self {
        Self { cause, reason, budget_reached: None }
    }
}

/// How a subtask's next attempt differs from the one that closed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NextAttempt {
    Retry,
    /// The model is shown its answer and what is wrong with its shape. This uses none of `attempts`.
    Repair,
    /// The fallback model takes over. This uses none of `attempts`.
    Fallback,
    /// The subtask's breaker has tripped.
    LastTry,
    /// The subtask is suspected of killing workers.
    Isolate,
    /// The model refused the size of its dependencies' results, so they are condensed. This uses none of `attempts`.
    Condense,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    #[serde(default)]
    pub generation: Generation,
    #[serde(rename = "setup")]
    pub spec: Loaded<RunSpec>,
    /// The job's own plan, or the fallback for a planner that fails.
    pub prepared: Option<Loaded<Plan>>,
    pub pool: Pool,
    pub plan_only: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pilot: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<UserName>,
    pub at: Millis,
}

/// Nodes are numbered in the order that these changes add them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GraphChange {
    Planning {},
    /// The subtasks of the plan that the run started with.
    Prepared {},
    /// The subtasks of the planner's plan.
    Planned {
        plan: Loaded<Plan>,
    },
    /// One level's plan, with a planner for each part that it marks to be split.
    Outlined {
        node: NodeId,
        plan: Loaded<Plan>,
    },
    /// The subtasks of all the levels, as one plan.
    Assembled {},
    /// A node per share, whose results `node` is given in place of those they shorten.
    Condensing {
        node: NodeId,
        shares: Vec<InputShare>,
    },
    Synthesis {},
    Check {},
    Merge {},
    Cite {},
    /// `node` waits for these.
    #[serde(rename = "helpers")]
    Children {
        node: NodeId,
        #[serde(rename = "helpers")]
        roles: Vec<ChildRole>,
    },
    /// A batch becomes `stays`, and each of `parts` takes some of its other inputs. Unless it `is_answered`, all start anew.
    Split {
        node: NodeId,
        stays: Box<Subtask>,
        parts: Vec<Subtask>,
        is_answered: bool,
    },
    /// These take the next of the records that wait for their step.
    PassedOn {
        subtasks: Vec<Subtask>,
    },
    /// These hold escalated inputs. The first replaces the subtask that was gathering them, and the last gathers from now on.
    Gathered {
        subtasks: Vec<Subtask>,
    },
    /// A node that sends the deferred calls of `members` as one batch.
    Batch {
        members: Vec<NodeId>,
        at: Millis,
    },
    Replanning {},
    /// This plan takes the place of the run's. A subtask keeps its node if it keeps its id.
    Revised {
        plan: Loaded<Plan>,
    },
    Join {},
    /// In place of a join whose tree fails the job's check, as the base does.
    Repair {
        feedback: Option<Blob>,
    },
}

/// What a node is added to do for its parent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChildRole {
    Subagent(Delegation),
    /// One of several answers to the parent's own assignment.
    Sample {},
    Critic {},
    /// The one at `position` in the parent's team.
    #[serde(rename = "entrant")]
    TeamMember {
        position: u32,
    },
    /// Chooses among these team members, which have passed.
    Judge {
        among: Vec<NodeId>,
    },
    /// Unless it finds a remedy, the parent fails with `failure`.
    Supervisor {
        failure: Failure,
    },
}

/// A run of a node's inputs, or a range of the bytes of one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputShare {
    #[serde(rename = "feeds")]
    pub inputs: std::ops::Range<usize>,
    pub bytes: Option<(u64, u64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttemptEnd {
    Succeeded {},
    Failed {
        failure: Failure,
    },
    /// Its worker stopped sending heartbeats. With `alone`, that worker held nothing else.
    Lost {
        alone: bool,
    },
    Suspended {},
    Cancelled {},
}

impl AttemptEnd {
    /// What went wrong, if anything did.
    pub fn cause(&self) -> Option<Cause> {
        match self {
            Self::Failed { failure } => Some(failure.cause),
            Self::Lost { .. } => Some(Cause::WorkerLost),
            Self::Succeeded {} | Self::Suspended {} | Self::Cancelled {} => None,
        }
    }

    pub fn word(&self) -> &'static str {
        match self {
            Self::Succeeded {} => "succeeded",
            Self::Failed { .. } => "failed",
            Self::Lost { .. } => "lost",
            Self::Suspended {} => "suspended",
            Self::Cancelled {} => "cancelled",
        }
    }
}

/// A value that is recorded by reference. The driver fetches it before the state machine sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Loaded<T> {
    pub blob: Blob,
    #[serde(skip)]
    pub value: Option<Arc<T>>,
}

impl<T> Loaded<T> {
    pub fn get(&self) -> &Arc<T> {
        self.value.as_ref().expect("the driver fetches a value before applying its decision")
    }
}

impl NextAttempt {
    pub fn uses_an_attempt(self) -> bool {
        !matches!(self, Self::Repair | Self::Fallback | Self::Condense)
    }
}

impl ChildRole {
    /// What reports and metrics call it.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Subagent(_) => "subagent",
            Self::Sample {} => "sample",
            Self::Critic {} => "critic",
            Self::TeamMember { .. } => "agent",
            Self::Judge { .. } => "judge",
            Self::Supervisor { .. } => "supervisor",
        }
    }
}

impl Decision {
    /// Closes an attempt whose node goes again from `retry_at`, just as it was.
    pub fn closed(attempt: AttemptId, ending: AttemptEnd, at: Millis, retry_at: Millis) -> Self {
        Self::Closed { attempt, ending, feedback: None, at, retry_at, next: NextAttempt::Retry }
    }

    /// The plan that it refers to, which must be loaded before it is applied.
    pub fn plan_mut(&mut self) -> Option<&mut Loaded<Plan>> {
        match self {
            Self::Started(start) => start.prepared.as_mut(),
            Self::GraphChanged(
                GraphChange::Planned { plan } | GraphChange::Outlined { plan, .. } | GraphChange::Revised { plan },
            ) => Some(plan),
            _ => None,
        }
    }
}
