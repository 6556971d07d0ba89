//! The job key that divides a result into branches. Doc comments here are in `muster schema`.

use muster_types::code::{BranchSplit, SplitBy};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A branch of this many files can be reviewed in one sitting.
const USUAL_FILES: u32 = 50;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a split, such as {by: owners, max_files: 50}")]
#[schemars(rename = "SplitSpec")]
pub struct SplitDraft {
    /// What goes on one branch: files with the same `owners` in CODEOWNERS, files in one `folder`, or any up to a `size`.
    /// Default: `size`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<SplitBy>,
    /// The most files on a branch, unless more pass only together. Default: 50 by `size`, and otherwise no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_files: Option<u32>,
}

impl SplitDraft {
    pub(super) fn with_defaults(self) -> BranchSplit {
        let by = self.by.unwrap_or(SplitBy::Size);
        BranchSplit { by, max_files: self.max_files.or((by == SplitBy::Size).then_some(USUAL_FILES)) }
    }
}
