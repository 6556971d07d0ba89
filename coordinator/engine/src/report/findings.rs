//! The parts of the report that are about the run as a whole.

use std::{cmp::Reverse, collections::BTreeMap};

use indexmap::IndexMap;
use muster_types::{
    blob::Blob,
    failure::Failure,
    ids::NodeId,
    report::{FailureGroup, FailureReason, SourceReport},
    result::AttemptResult,
    template, text,
};

use crate::{
    state::{NodeKind, RunState},
    wording,
};

/// The subtasks that ended with no result, by cause.
pub fn failures(state: &RunState) -> Vec<FailureGroup> {
    let mut groups: BTreeMap<_, Vec<(NodeId, String)>> = BTreeMap::new();
    for node in state.graph().subtasks().filter(|&node| state[node].lacks_result()) {
        if let Some(Failure { cause, reason, .. }) = wording::failure(state, node) {
            groups.entry((Reverse(state[node].status), cause)).or_default().push((node, reason));
        }
    }
    let describe = |((Reverse(status), cause), members): (_, Vec<(NodeId, String)>)| FailureGroup {
        status,
        cause,
        count: members.len(),
        subtasks: members.iter().take(100).map(|(node, _)| state.name(*node)).collect(),
        reason: members[0].1.clone(),
        reasons: commonest_reasons(state, &members),
    };
    groups.into_iter().map(describe).collect()
}

fn commonest_reasons(state: &RunState, reasons: &[(NodeId, String)]) -> Vec<FailureReason> {
    let mut by_reason: IndexMap<&str, Vec<NodeId>> = IndexMap::new();
    for (node, reason) in reasons {
        by_reason.entry(reason).or_default().push(*node);
    }
    by_reason.sort_by_key(|_, nodes| Reverse(nodes.len()));
    let describe = |(reason, nodes): (&str, Vec<NodeId>)| FailureReason {
        reason: reason.into(),
        count: nodes.len(),
        subtasks: nodes.iter().take(8).map(|&node| state.name(node)).collect(),
    };
    by_reason.into_iter().take(10).map(describe).collect()
}

/// The result of checking the citations.
pub fn citations(state: &RunState) -> Option<&AttemptResult> {
    let check = state.closing().merge_and_checks().find(|&node| state[node].kind == NodeKind::Cite)?;
    state[check].result.as_ref()
}

/// The disagreements between samples, then those that the merge found.
pub fn conflicts(state: &RunState) -> Vec<String> {
    let conflicts_of = |node: NodeId| state[node].result_or_proposal().into_iter().flat_map(|result| &result.conflicts);
    let sampled = state.graph().subtasks().filter(|&node| !state[node].all_children().is_empty());
    let of_samples =
        sampled.flat_map(|node| conflicts_of(node).map(move |conflict| format!("`{}`: {conflict}", state.name(node))));
    let merge = state.closing().merge.filter(|&node| state[node].kind != NodeKind::Cite);
    of_samples.take(100).chain(merge.into_iter().flat_map(conflicts_of).cloned()).collect()
}

pub fn sources(state: &RunState) -> Vec<SourceReport> {
    let describe = |(name, why_not): (&str, Option<&str>)| SourceReport {
        name: name.into(),
        read: why_not.is_none(),
        reason: why_not.map(Into::into),
    };
    state.sources().all().map(describe).collect()
}

/// What `node` was asked, for the person who is to judge its answer.
pub fn review_question(state: &RunState, node: NodeId) -> String {
    let mut question = state.instruction(node).to_owned();
    let files = state.subtask(node).map_or(&[][..], |subtask| &subtask.files);
    for file in files.iter().take(20).map(|&file| state.spec().file(file)) {
        let row = match &file.content {
            Blob::Inline(json) if file.row => template::row(json).unwrap_or_default(),
            _ => template::Row::new(),
        };
        if files.len() == 1 && template::names(&question).any(|name| row.contains_key(name)) {
            question = template::fill(&question, |name| row.get(name).cloned());
        } else {
            let values: String = row.iter().map(|(column, value)| format!(" · {column}: {value}")).collect();
            question += &format!("\n{}{values}", file.name);
        }
    }
    text::clip(&question, 4000).into_owned()
}
