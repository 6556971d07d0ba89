//! What attempts in a code job are given, and what they say of other subtasks' patches.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::{
    blob::Blob,
    code::{BranchSplit, Patch, Repository},
    failure::Failure,
    ids::NodeId,
    money::Usd,
    result::AttemptResult,
};

/// An accepted patch, with its subtask.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AcceptedPatch {
    pub node: NodeId,
    pub subtask: String,
    pub patch: Patch,
    /// The body of its commit on the branch. Only a join or a repair is given one.
    pub message: String,
    /// The start of what it was asked to do, for the subject of that commit.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub intent: String,
    /// The earlier stages of its pipeline, each with all the work up to it. Only a join is given them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<AcceptedPatch>,
    /// Whether its files have nothing to do with each other, and so may go to different branches.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_divisible: bool,
}

/// What an attempt in a code job is given, beyond the rest of its assignment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CodeContext {
    pub repository: Repository,
    pub setup: Option<String>,
    /// The job's named checks, which an agent may run.
    pub checks: IndexMap<String, String>,
    pub job_check: Option<String>,
    /// Whether its patch made the job's check fail, so that the check now judges its work too.
    pub is_at_fault: bool,
    /// The failure that it was blamed for, as in `PatchRejection`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Vec<u64>>,
    /// Whether its command runs again after a conflict, and so must make the checkpoint's edit once more.
    pub is_replay: bool,
    /// Patterns that it may write, beyond its files. `.` is anywhere.
    pub writes: Vec<String>,
    /// Whether they are leave alone, which it shares with other subtasks, and do not name files of its own.
    pub writes_are_shared: bool,
    /// Whether a planner wrote the subtask.
    #[serde(default)]
    pub is_planned: bool,
    /// What it starts from, in the order in which they are joined.
    pub patches: Vec<AcceptedPatch>,
    /// One at fault also starts from these, which are joined after it, where they leave its files alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub later_patches: Vec<AcceptedPatch>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub join: Option<JoinContext>,
    /// The id and the intent of each subtask whose patch its own conflicted with.
    pub rivals: Vec<(String, String)>,
    /// Its result from before a dependency was reopened. It stands if the checkpoint's patch still applies and passes.
    pub carried: Option<AttemptResult>,
    /// Whether an agent that makes its own calls is refused.
    #[serde(default)]
    pub must_meter: bool,
    /// What such an agent may still spend.
    #[serde(default)]
    pub usd_left: Option<Usd>,
}

/// What only a join is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JoinContext {
    /// For each subtask that has a result and any dependency, those. Each comes after its own.
    pub dependencies: Vec<(NodeId, Vec<NodeId>)>,
    /// The files of the subtasks that have no result.
    pub unfinished: Vec<String>,
    pub containing: Option<String>,
    pub squash: bool,
    pub split: Option<BranchSplit>,
}

/// An accepted patch that has to be made again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PatchRejection {
    pub node: NodeId,
    /// That of the patch, which may have been replaced since.
    pub commit: String,
    /// A `conflict`, or the job's `check_failed`.
    pub failure: Failure,
    /// The earlier nodes that changed the files in conflict.
    pub rivals: Vec<NodeId>,
    pub feedback: Option<Blob>,
    /// Hashes of the errors that it is blamed for. A new patch is refused if the check still gives one of them, or
    /// without this, if the check fails at all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Vec<u64>>,
}
