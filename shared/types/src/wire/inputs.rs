//! What users and workers write to the journal. These types are a storage format.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BatchNews, DeferredCall, Delegation, PatchRejection, SourceRead};
use crate::{
    blob::Blob,
    code::Patch,
    failure::Failure,
    ids::{AttemptId, Generation, Pool, UserName},
    money::{Budget, Tokens, Usd},
    output::Output,
    result::AttemptResult,
    strict,
};

/// A journal entry that the coordinator has yet to decide on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    Submitted(Submitted),
    Requested(Request),
    /// Only on a fleet with `users`, since the first release cannot read it.
    RequestedBy {
        user: UserName,
        request: Request,
    },
    /// Only workers of the first release write this. Later ones ask the leader.
    Claimed(Claim),
    Saved(Saved),
    Reported(AttemptReport),
}

impl Input {
    pub fn request(request: Request, user: Option<UserName>) -> Self {
        match user {
            Some(user) => Self::RequestedBy { user, request },
            None => Self::Requested(request),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submitted {
    /// An encoded `RunSpec`.
    #[serde(rename = "setup")]
    pub spec: Blob,
    /// An encoded `Plan`: the job's own, or the fallback for a planner that fails.
    pub plan: Option<Blob>,
    pub pool: Pool,
    /// Pause as soon as there is a plan.
    pub plan_only: bool,
    /// Pause after this many subtasks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pilot: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<UserName>,
}

/// What a user asks of a run that has started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Pause the run, because its only worker has gone for good. With `pool`, only if it is still in that one.
    Abandon {
        pool: Option<Pool>,
    },
    Cancel {},
    Resume(Restart),
    Retry(Restart),
    /// Let the plan run, or in its place this encoded `Plan`.
    Approve {
        plan: Option<Blob>,
    },
    /// Settle the item of the review queue that has this name, if it is still of this attempt.
    Review {
        item: String,
        attempt: AttemptId,
        choice: Review,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Review {
    Accept {},
    /// One of its choices, or the person's own.
    Replace {
        output: Output,
        is_edit: bool,
    },
    SendBack {
        note: String,
    },
}

/// What may change when a run goes on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Restart {
    pub pool: Option<Pool>,
    /// New totals for the whole run.
    #[serde(deserialize_with = "strict::keys")]
    pub budget: Budget,
    /// Skip the subtasks that are not done, and merge the results that there are.
    pub finish: bool,
    /// For every attempt from now on, in place of the job's and its subtasks' own.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
    /// For every call from now on.
    pub max_output_tokens: Option<u64>,
    /// The share of subtasks that may fail or be skipped, in place of the job's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerate: Option<f64>,
}

impl Restart {
    /// Whether it changes anything that a run which is going cannot take.
    pub fn needs_a_stop(&self) -> bool {
        // Of two local commands that resume a run together, the second only watches.
        let moves = self.pool.as_ref().is_some_and(|pool| !pool.is_private());
        moves || self.finish || self.timeout.is_some() || self.max_output_tokens.is_some() || self.tolerate.is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    #[serde(default)]
    pub generation: Generation,
    pub attempt: AttemptId,
    pub worker: String,
    /// Tells this delivery from another of the same attempt to the same worker.
    pub nonce: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    #[serde(default)]
    pub generation: Generation,
    pub attempt: AttemptId,
    /// Counts the attempt's checkpoints.
    pub number: u32,
    pub checkpoint: Checkpoint,
}

/// How far a subtask has come. Its next attempt goes on from here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub patch: Option<Patch>,
    /// Those that are over, in all of the subtask's attempts.
    pub iterations: u32,
    /// The agent's own record of its conversation. Without one, the next attempt starts a new conversation.
    pub conversation: Option<Blob>,
    /// What the agent has said of the changes in `patch`, over all of its iterations.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub account: String,
    /// What the attempt has read since its last checkpoint.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub readings: Vec<SourceRead>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptReport {
    #[serde(default)]
    pub generation: Generation,
    pub attempt: AttemptId,
    pub outcome: Outcome,
    /// Every call of the attempt, since a settlement sent on its own may have been lost.
    pub calls: Vec<Settlement>,
    /// An encoded `Vec<Passage>`.
    pub transcript: Option<Blob>,
    /// Where it ended. A result's patch is here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Box<Checkpoint>>,
}

/// One piece of what an attempt sent or received.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Passage")]
pub struct TranscriptEntry {
    pub title: String,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settlement {
    pub call: u32,
    pub tokens: Tokens,
    /// False when the provider may have charged for the call but did not say how much. `tokens` is then its worst case.
    pub metered: bool,
    /// Set where it stands for all the calls that an outside agent made by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "hearsay")]
    pub self_reported: Option<SelfReportedUsage>,
    /// A hash of what was sent, to count the requests that repeat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<u64>,
    /// Whether the provider charges half of its price, as it does for a batch and on its flex tier.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_discounted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SelfReportedUsage {
    /// The tokens are the agent's own figures.
    Reported {
        usd: Option<Usd>,
    },
    Unknown {},
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Succeeded(AttemptResult),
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
        #[serde(rename = "blames")]
        rejections: Vec<PatchRejection>,
    },
    /// It goes on once a provider's batch has answered this. That uses none of `attempts`.
    Deferred(DeferredCall),
    Batch(Box<BatchNews>),
}
