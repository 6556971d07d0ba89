//! A code job's branch, and the patches that a user can fetch.

use std::collections::HashSet;

use muster_types::{
    api::{Branch, PatchReport, Patches},
    ids::NodeId,
};

use crate::state::{NodeKind, RunState};

/// Each result of a run that is retried has a name of its own, so that no branch is ever moved.
pub fn branch(state: &RunState) -> Option<String> {
    state.passed_join()?;
    let is_result = |&node: &NodeId| state[node].kind == NodeKind::Join && state[node].result.is_some();
    Some(match state.graph().all().filter(is_result).count() {
        1 => format!("muster/{}", state.id()),
        nth => format!("muster/{}-{nth}", state.id()),
    })
}

/// `None` for a run with no repository.
pub fn patches(state: &RunState) -> Option<Patches> {
    let base = state.spec().repository.as_ref()?.base.clone();
    let branch = branch(state).zip(state.passed_join()).map(|(name, join)| Branch {
        name,
        commit: join.patch().map_or(&base.commit, |patch| &patch.commit).clone(),
        attempt: join.patch().and(join.attempts.last().copied()),
    });
    // An attempt that went on from another's patch and added nothing has the same commit.
    let mut seen = HashSet::new();
    let mut patches = vec![];
    for (id, attempt) in state.attempts().rev() {
        if let Some(patch) = attempt.patch.as_ref().filter(|patch| seen.insert((attempt.node, &patch.commit))) {
            patches.push(PatchReport {
                attempt: id,
                subtask: state.name(attempt.node),
                status: attempt.status_word().into(),
                commit: patch.commit.clone(),
                files: patch.files,
            });
        }
    }
    patches.reverse();
    Some(Patches { base, branch, branches: vec![], patches, diff: None })
}
