//! What users, workers and the coordinator say to each other over NATS.

use schemars::JsonSchema;
use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    blob::Blob,
    breaker::{BreakerSettings, Signature},
    code::{Code, Patch},
    ids::{AttemptId, Pool, RunId},
    job::Merge,
    money::{Budget, Tokens},
    outcome::{Outcome, Output},
    plan::{Brief, Part, Plan, Step, revision::Standing},
    research::{Helped, Reading, Research},
    reuse::{Caching, Sharing},
    setup::{File, Model},
};

/// Workers and the coordinator work together only when they agree on this.
pub const VERSION: u32 = 1;
/// How often a worker tells the coordinator what it holds.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// A journal entry that the coordinator has yet to decide on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    Submitted(Submitted),
    Requested(Request),
    Claimed(Claim),
    Saved(Saved),
    Reported(Report),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submitted {
    /// An encoded `Setup`.
    pub setup: Blob,
    /// An encoded `Plan`: the job's own, or the fallback for a planner that fails.
    pub plan: Option<Blob>,
    pub pool: Pool,
    /// Pause as soon as there is a plan.
    pub plan_only: bool,
    /// Pause after this many subtasks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pilot: Option<u32>,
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
#[serde(default, deny_unknown_fields)]
pub struct Restart {
    pub pool: Option<Pool>,
    /// New totals for the whole run.
    pub budget: Budget,
    /// Skip the subtasks that are not done, and merge the results that there are.
    pub finish: bool,
    /// For every attempt from now on, in place of the job's and its subtasks' own.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
    /// For every call from now on.
    pub max_output_tokens: Option<u64>,
}

impl Restart {
    /// Whether it changes anything that a run which is going cannot take.
    pub fn needs_a_stop(&self) -> bool {
        // Of two local commands that resume a run together, the second only watches.
        let moves = self.pool.as_ref().is_some_and(|pool| !pool.is_private());
        moves || self.finish || self.timeout.is_some() || self.max_output_tokens.is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub attempt: AttemptId,
    pub worker: String,
    /// Tells this delivery from another of the same attempt to the same worker.
    pub nonce: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Saved {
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
    /// What the attempt has read since its last checkpoint.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub readings: Vec<Reading>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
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
pub struct Passage {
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
    pub hearsay: Option<Hearsay>,
    /// A hash of what was sent, to count the requests that repeat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hearsay {
    /// The tokens are the agent's own figures.
    Reported {
        usd: Option<f64>,
    },
    Unknown {},
}

/// An entry of the work queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub run: RunId,
    pub attempt: AttemptId,
    /// An encoded `Assignment`.
    pub assignment: Blob,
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
    pub results: Vec<Source>,
    pub encoding: Option<String>,
    pub model: Option<Model>,
    pub timeout: Duration,
    /// What went wrong in an earlier attempt.
    pub feedback: Option<Blob>,
    #[serde(default)]
    pub checkpoint: Option<Checkpoint>,
    #[serde(default)]
    pub code: Option<Box<Code>>,
    #[serde(default)]
    pub patience: Patience,
    #[serde(default)]
    pub research: Option<Research>,
    /// What became of all that its earlier attempts delegated, oldest first.
    #[serde(default)]
    pub helped: Vec<Helped>,
    /// Whether its answer is to cite its sources.
    #[serde(default)]
    pub cites: bool,
    #[serde(default)]
    pub min_confidence: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caching: Option<Caching>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sharing: Option<Sharing>,
}

/// When an attempt gives up.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Patience {
    pub iterations: u32,
    /// How long one call may be refused for its rate.
    pub rate_limit: Duration,
    pub breaker: BreakerSettings,
}

impl Default for Patience {
    fn default() -> Self {
        Self { iterations: 10, rate_limit: Duration::from_secs(30 * 60), breaker: BreakerSettings::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// Split the job that this encoded `Setup` holds, or the part of it that `brief` gives.
    Plan {
        setup: Blob,
        #[serde(default)]
        brief: Option<Brief>,
    },
    /// Do a subtask of the plan.
    Work {},
    /// Shorten a share of the results that are too much for one later call.
    Condense {},
    /// Write the final answer. Both texts are cut to fit the model.
    Synthesize { plan: String, missing: String },
    /// Run the job's `check` on the collected results, or with `of_answer`, on the one result that it is given.
    Check {
        #[serde(default)]
        of_answer: bool,
    },
    /// Join the patches, and run the job's `check` on them. With `bisect`, find the patch at fault if it fails.
    Join { bisect: bool },
    /// Make the joined tree pass the job's `check`.
    Repair {},
    /// Do the encoded `Task`, which takes the place of the assignment's step.
    Delegated { task: Blob },
    /// Choose among the results, which `asked` were asked for.
    Merge { rule: Merge, asked: u32, debate: u32 },
    /// Judge the last of the results against the step.
    Criticize { exhibit: Option<Blob> },
    /// Choose the best of these diffs.
    Choose { exhibits: Vec<Blob> },
    /// Revise `plan`: after a round, or for the subtask at `trouble`, which is about to fail.
    Revise { setup: Blob, plan: Box<Plan>, standings: Vec<Standing>, trouble: Option<u32> },
    /// Check the citations in the results against these, and against the assignment's files.
    Cite { readings: Vec<Reading> },
}

/// A result that an attempt is given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub subtask: String,
    pub output: Output,
    /// The share of its bytes to read, where the whole is too much.
    pub range: Option<(u64, u64)>,
}

/// A question for the leading coordinator. None is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    /// Answered with the `Holding` that the worker should stop.
    Heartbeat { worker: Worker, holding: Holding },
    /// Answered with a `Verdict`, once there is one. Asking again is harmless.
    /// `previous` settles the attempt's last call again, lest this one wait for a settlement that was lost.
    Permit { call: Call, bounds: Tokens, worker: String, previous: Option<Settlement> },
    /// Answered with a `Verdict`. A ticket can outlive its attempt, so a command asks before it starts.
    Begin { run: RunId, attempt: AttemptId, worker: String },
    /// Not answered.
    Settle { call: Call, settlement: Settlement, reception: Reception, allowances: Vec<Allowance> },
    /// Not answered. The model has read the prompt, so its provider's cache holds that.
    Answering { call: Call },
    /// Not answered. Whether an MCP server answered an attempt, for its breaker.
    Served { run: RunId, attempt: AttemptId, power: String, fault: Option<Signature> },
    /// Answered with a `Vec<Worker>`.
    Workers {},
    /// Answered with a `Fleet`.
    Fleet {},
    /// Answered with a `Demand`.
    Demand { pool: Pool },
}

/// A pool's work, and the workers that it has for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Demand {
    /// What could run now if there were slots for it: `running` and `ready`, less `held`. At least 1 while there is any.
    pub runnable: usize,
    pub running: usize,
    /// Waiting for no dependency and no backoff.
    pub ready: usize,
    pub held: Held,
    /// The part of `ready` that none of the pool's workers can do, which is all of it while there are none.
    pub unserved: usize,
    pub workers: usize,
    pub slots: usize,
}

/// Work that more workers would not speed up, by what holds it back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Held {
    pub rate_limit: usize,
    pub breaker: usize,
    pub budget: usize,
    /// The pool has workers, and they lack a provider or a power.
    pub lack: usize,
}

/// What a call showed of its provider.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reception {
    /// It answered, well or badly.
    Answered {},
    /// It refused the call for its rate.
    Throttled { wait: Duration },
    /// A timeout, a 5xx, no connection or a dropped stream.
    Faulted { error: Signature },
    /// The call was called off.
    Unknown {},
}

/// A limit that a provider announced in its headers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allowance {
    pub unit: Unit,
    pub limit: Option<u64>,
    pub remaining: u64,
    pub resets_in: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Requests,
    Tokens,
    InputTokens,
    OutputTokens,
}

pub type Holding = BTreeMap<RunId, Vec<AttemptId>>;

/// Names one model call.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Call {
    pub run: RunId,
    pub attempt: AttemptId,
    pub number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Granted,
    /// Start nothing, and hand the attempt back.
    Stop,
}

/// What a worker announces about itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Worker {
    pub name: String,
    pub pool: Pool,
    pub slots: usize,
    /// Set once it takes no new attempts.
    pub draining: bool,
    /// The providers whose models it can call.
    pub providers: Vec<String>,
    pub commands: bool,
    /// What else its settings grant, such as `mcp:search`.
    #[serde(default)]
    pub powers: Vec<String>,
    pub wire: u32,
    /// Why it cannot store the results that it holds.
    pub trouble: Option<String>,
}
