//! The branches of a run with `split`, in words.

use muster_types::{
    code::{BranchReport, PullRequestState, is_object_id},
    text,
};

pub const HEADINGS: [&str; 5] = ["BRANCH", "FILES", "OWNERS", "STACKS ON", "PULL REQUEST"];

pub fn count(branches: usize) -> String {
    format!("{branches} branch{}", if branches == 1 { "" } else { "es" })
}

pub fn row(branch: &BranchReport) -> Vec<String> {
    let state = branch.state.map(|state| match state {
        PullRequestState::Open => "open",
        PullRequestState::Merged => "merged",
        PullRequestState::Closed => "closed",
        PullRequestState::Conflict => "in conflict",
    });
    let pull_request = state.zip(branch.pull_request.as_ref()).map(|(state, url)| format!("{state} {url}"));
    let or_dash = |cell: String| if cell.is_empty() { "-".into() } else { text::line(&cell, 200) };
    vec![
        branch.name.clone(),
        branch.files.len().to_string(),
        or_dash(branch.owners.join(" ")),
        or_dash(if is_object_id(&branch.base) { String::new() } else { branch.base.clone() }),
        or_dash(pull_request.unwrap_or_default()),
    ]
}

/// For a script: the address of each pull request, or else the name of each branch, on a line of its own.
pub fn lines(branches: &[BranchReport]) -> String {
    branches.iter().map(|branch| format!("{}\n", branch.pull_request.as_ref().unwrap_or(&branch.name))).collect()
}
