//! A code job's repository, and the patches that its subtasks make.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    blob::Blob,
    outcome::{Failure, Product},
};

/// The most of other subtasks' changes that a model is shown as a diff.
pub const DIFF_BYTES: u64 = 16 << 10;

/// The commit that a run starts from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Base {
    pub commit: String,
    /// The job's folder within the repository: empty, or ending in a slash. File names start there.
    #[serde(default)]
    pub prefix: String,
    /// Of every commit that the run makes, as `Name <address> seconds zone`. It is fixed, so a join repeats exactly.
    pub author: String,
    /// Where the repository is on the machine that submitted the job.
    #[serde(default)]
    pub path: String,
    /// Whether any file is in Git LFS.
    #[serde(default)]
    pub has_lfs: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repository {
    pub base: Base,
    /// The base commit and its tree, without its history.
    pub bundle: Blob,
    /// How many of the run's files, from the first, are the repository's. Their contents are in the bundle alone.
    pub tracked: u32,
}

/// What an attempt changed: the difference between `commit` and its parent. The bundle needs only the base.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Patch {
    pub commit: String,
    pub bundle: Blob,
    /// How many files it changes.
    pub files: u32,
}

/// An accepted patch, with its subtask.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub node: u32,
    pub subtask: String,
    pub patch: Patch,
    /// The body of its commit on the branch. Only a join or a repair is given one.
    pub message: String,
    /// The start of what it was asked to do, for the subject of that commit.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub intent: String,
    /// The earlier stages of its pipeline, each with all the work up to it. Only a join is given them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<Link>,
}

/// What an attempt in a code job is given, beyond the rest of its assignment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Code {
    pub repository: Repository,
    pub setup: Option<String>,
    /// The job's named checks, which an agent may run.
    pub checks: IndexMap<String, String>,
    pub job_check: Option<String>,
    /// Whether its patch made the job's check fail, so that it must now pass that too.
    pub is_at_fault: bool,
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
    pub patches: Vec<Link>,
    /// The id and the intent of each subtask whose patch its own conflicted with.
    pub rivals: Vec<(String, String)>,
    /// Its result from before a dependency was reopened. It stands if the checkpoint's patch still applies and passes.
    pub carried: Option<Product>,
    /// Whether an agent that makes its own calls is refused.
    #[serde(default)]
    pub must_meter: bool,
    /// What such an agent may still spend.
    #[serde(default)]
    pub usd_left: Option<f64>,
}

/// An accepted patch that has to be made again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blame {
    pub node: u32,
    /// That of the patch, which may have been replaced since.
    pub commit: String,
    /// A `conflict`, or the job's `check_failed`.
    pub failure: Failure,
    /// The earlier nodes that changed the files in conflict.
    pub rivals: Vec<u32>,
    pub feedback: Option<Blob>,
}
