//! A code job's repository, and the patches that its subtasks make.

use regex::bytes::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::blob::{Blob, Object};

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
    /// The base commit and its tree, without its history, and without what `pack` holds.
    pub bundle: Blob,
    /// Most of a large repository, as a git pack. Runs share it, so it is stored under `RunId::repositories`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pack: Option<Object>,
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

/// Where GitHub looks for a repository's owners, in order.
pub const CODEOWNERS: [&str; 3] = [".github/CODEOWNERS", "CODEOWNERS", "docs/CODEOWNERS"];

/// How a result is divided into branches.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BranchSplit {
    pub by: SplitBy,
    pub max_files: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SplitBy {
    /// Files that have the same owners in CODEOWNERS go together.
    Owners,
    /// Files in the same folder go together.
    Folder,
    /// Each branch is filled up to `max_files`.
    Size,
}

/// What a join found out about its tree, for the report.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Landing {
    /// A branch comes after the one that it stacks on. Each is named by what follows the name of the run's branch.
    pub branches: Vec<BranchReport>,
    pub still_matching: Option<Vec<String>>,
}

/// A job's `containing`. As in grep, `^` and `$` are the ends of a line.
pub fn containing(expression: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(expression).multi_line(true).crlf(true).build()
}

/// Whether a file matches a job's `containing`. One that is not text in `encoding` is searched as it is.
pub fn contains(expression: &Regex, file: &[u8], encoding: &'static encoding_rs::Encoding) -> bool {
    crate::text::decode(file, encoding)
        .map_or_else(|_| expression.is_match(file), |text| expression.is_match(text.as_bytes()))
}

/// Whether `text` is a whole SHA-1 or SHA-256 object id, and so can be no option and no other revision.
pub fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// One of the branches of a job with `split`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BranchReport {
    pub name: String,
    pub commit: String,
    /// Those that it changes.
    pub files: Vec<String>,
    /// Theirs, in CODEOWNERS.
    pub owners: Vec<String>,
    /// The commit that the run started from, or the name of the branch that this one stacks on.
    pub base: String,
    /// Its address, from a command that asked GitHub.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<String>,
    /// That of its pull request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<PullRequestState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PullRequestState {
    Open,
    Merged,
    Closed,
    /// It is open, and cannot be merged as it is.
    Conflict,
}
