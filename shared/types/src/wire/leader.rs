//! Questions for the leading coordinator, and its answers.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Claim, Settlement};
use crate::{
    breaker::ErrorSignature,
    ids::{AttemptId, Generation, Pool, RunId, RunKey},
    money::Tokens,
};

/// A question for the leading coordinator. None is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeaderRequest {
    /// Answered with the `HeldAttempts` that the worker should stop.
    Heartbeat { worker: WorkerInfo, holding: HeldAttempts },
    /// Answered with a `Permission`, which only one claim on an attempt is given. Asking again is harmless.
    Claim { run: RunId, claim: Claim },
    /// Answered with a `Permission`, once there is one. Asking again is harmless.
    /// `previous` settles the attempt's last call again, lest this one wait for a settlement that was lost.
    /// With a `nonce`, it is the attempt's claim too.
    Permit {
        call: Call,
        bounds: CallBounds,
        worker: String,
        previous: Option<Settlement>,
        #[serde(default)]
        nonce: Option<u64>,
    },
    /// Answered with a `Permission`. A run may have stopped since the claim, so a visit asks before it makes a batch.
    Begin { run: RunKey, attempt: AttemptId, worker: String },
    /// Not answered.
    Settle {
        call: Call,
        settlement: Settlement,
        #[serde(rename = "reception")]
        outcome: CallOutcome,
        #[serde(rename = "allowances")]
        announced_limits: Vec<AnnouncedLimit>,
    },
    /// Not answered. The model has read the prompt, so its provider's cache holds that.
    Answering { call: Call },
    /// Not answered. Whether an MCP server answered an attempt, for its breaker.
    Served {
        run: RunKey,
        attempt: AttemptId,
        #[serde(rename = "power")]
        capability: String,
        fault: Option<ErrorSignature>,
    },
    /// An attempt has met a fault that would pause its run, such as a wrong key. Answered with whether its worker is
    /// set aside instead, since others may not have that fault.
    Unable { run: RunKey, attempt: AttemptId, worker: String, reason: String },
    /// Answered with whether the worker is still to take no work.
    IsSetAside { worker: String },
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
pub enum CallOutcome {
    /// It answered, well or badly.
    Answered {},
    /// It refused the call for its rate.
    Throttled { wait: Duration },
    /// A timeout, a 5xx, no connection or a dropped stream.
    Faulted { error: ErrorSignature },
    /// The call was called off.
    Unknown {},
}

/// A limit that a provider announced in its headers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AnnouncedLimit {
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

pub type HeldAttempts = BTreeMap<RunKey, Vec<AttemptId>>;

/// Names one model call.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Call {
    pub run: RunId,
    #[serde(default)]
    pub generation: Generation,
    pub attempt: AttemptId,
    pub number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Permission {
    Granted,
    /// Start nothing, and hand the attempt back.
    Stop,
}

/// What a worker announces about itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Worker")]
pub struct WorkerInfo {
    pub name: String,
    pub pool: Pool,
    pub slots: usize,
    /// Set once it takes no new attempts.
    pub draining: bool,
    /// The providers whose models it can call.
    pub providers: Vec<String>,
    pub commands: bool,
    /// Whether its settings have `commands.sandbox: strict`.
    #[serde(default)]
    pub strict_sandbox: bool,
    /// What else its settings grant, such as `mcp:search`.
    #[serde(default)]
    #[serde(rename = "powers")]
    pub capabilities: Vec<String>,
    pub wire: u32,
    /// The latest storage format that it reads. The first release announces none.
    #[serde(default)]
    pub format: u32,
    /// Why it cannot store the results that it holds.
    pub trouble: Option<String>,
    /// The fault that it alone of its pool has met, for which the coordinator gives it no work. It does not announce this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set_aside: Option<String>,
}

/// The most that a call may use. It is sent as its tokens, which are zero for `SelfReported`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Tokens", into = "Tokens")]
pub enum CallBounds {
    Tokens(Tokens),
    /// An outside agent makes its own calls, and says afterwards what they used.
    SelfReported,
}

impl From<Tokens> for CallBounds {
    fn from(tokens: Tokens) -> Self {
        if tokens.total() == 0 { Self::SelfReported } else { Self::Tokens(tokens) }
    }
}

impl From<CallBounds> for Tokens {
    fn from(bounds: CallBounds) -> Self {
        match bounds {
            CallBounds::Tokens(tokens) => tokens,
            CallBounds::SelfReported => Self::default(),
        }
    }
}

/// Where an answer goes.
#[derive(Clone, Debug)]
pub struct ReplyTo(pub Option<String>);
