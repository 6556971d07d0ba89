//! A code job's repository, and the patches that its subtasks make.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::blob::Blob;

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

/// Whether `text` is a whole SHA-1 or SHA-256 object id, and so can be no option and no other revision.
pub fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
