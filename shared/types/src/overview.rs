//! A run's graph and timeline, and the state of the fleet, as the web page draws them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    failure::Cause,
    ids::{ModelName, NodeId, Pool},
    model::RateLimits,
    money::Budget,
    report::Cost,
    status::Status,
    time::Millis,
    users::UserSpend,
    wire::{Demand, WorkerInfo},
};

/// Nodes and workers are referred to by their positions here.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Graph {
    pub nodes: Vec<GraphNode>,
    pub attempts: Vec<GraphAttempt>,
    pub workers: Vec<String>,
    pub budget: Budget,
    /// The coordinator's clock, in milliseconds since 1970.
    pub now: Millis,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct GraphNode {
    /// Its name for `muster logs`.
    pub id: String,
    pub part: GraphPart,
    pub status: Status,
    pub cause: Option<Cause>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The nodes that it waits for.
    pub after: Vec<NodeId>,
    pub cost: Cost,
    /// Whether it is on the critical path.
    pub critical: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GraphPart {
    /// One of the plan's own.
    Subtask,
    /// Planning, or a step that follows the subtasks.
    Step,
    /// It serves another node, or has been replaced.
    Aside,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct GraphAttempt {
    pub node: NodeId,
    /// None until a worker has claimed it.
    pub worker: Option<u32>,
    /// Milliseconds since 1970.
    pub start: Millis,
    /// None while it runs.
    pub end: Option<Millis>,
    /// As in its log.
    pub status: String,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Fleet {
    pub workers: Vec<BusyWorker>,
    /// Those that this leader has lost in the last hour, latest first.
    #[serde(default)]
    pub lost: Vec<LostWorker>,
    pub pools: BTreeMap<Pool, Demand>,
    /// The models that this leader has permitted calls to.
    pub limits: Vec<ModelLimits>,
    pub breakers: Vec<BreakerState>,
    /// A `run` user is shown only their own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub users: Vec<UserSpend>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct BusyWorker {
    #[serde(flatten)]
    pub worker: WorkerInfo,
    /// The slots in use.
    pub busy: usize,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct LostWorker {
    pub name: String,
    pub pool: Pool,
    /// The slots that it had in use.
    pub busy: usize,
    pub silent_seconds: u64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ModelLimits {
    pub model: ModelName,
    pub in_flight: usize,
    /// Those of the settings.
    pub set: RateLimits,
    /// Those that the provider's refusals have shown.
    pub learned: RateLimits,
    /// Whether the provider has asked for a wait.
    pub held: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct BreakerState {
    pub pool: Pool,
    /// A model, an MCP server or an agent.
    pub service: String,
    /// `closed`, `open`, `trying` or `dead`.
    pub state: String,
}
