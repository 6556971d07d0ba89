//! The parts of the report that are about the run as a whole.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use indexmap::IndexMap;
use muster_types::{
    blob::Blob,
    failure::{Cause, Failure},
    ids::NodeId,
    report::{FailureGroup, FailureReason, SourceReport, StepReport},
    result::AttemptResult,
    spec::{File, Split},
    status::Status,
    steps::JobStep,
    template, text,
    time::timestamp,
    users::{ActionKind, UserAction},
};

use crate::{
    state::{NodeKind, RunState},
    wording,
};

pub fn actions(state: &RunState) -> Vec<UserAction> {
    let start = state.start();
    let submission = start.user.clone().map(|by| UserAction {
        action: ActionKind::Submit,
        by,
        at: timestamp(start.at),
        budget: Some(state.job().budget).filter(|budget| !budget.is_unlimited()),
    });
    submission.into_iter().chain(state.actions().iter().cloned()).collect()
}

/// The subtasks that ended with no result, and the inputs that could not be read, by cause.
pub fn failures(state: &RunState) -> Vec<FailureGroup> {
    let mut groups: BTreeMap<_, Vec<(String, String)>> = BTreeMap::new();
    for node in state.graph().subtasks().filter(|&node| state[node].lacks_result()) {
        if let Some(Failure { cause, reason, .. }) = wording::failure(state, node) {
            groups.entry((Reverse(state[node].status), cause)).or_default().push((state.name(node), reason));
        }
    }
    for (position, reason) in state.unreadable_inputs() {
        let members = groups.entry((Reverse(Status::Failed), Cause::Unreadable)).or_default();
        members.push((state.spec().name(position), reason.into()));
    }
    let describe = |((Reverse(status), cause), members): (_, Vec<(String, String)>)| FailureGroup {
        status,
        cause,
        count: members.len(),
        subtasks: members.iter().take(100).map(|(name, _)| name.clone()).collect(),
        reason: members[0].1.clone(),
        reasons: commonest_reasons(&members),
    };
    groups.into_iter().map(describe).collect()
}

fn commonest_reasons(members: &[(String, String)]) -> Vec<FailureReason> {
    let mut by_reason: IndexMap<&str, Vec<&String>> = IndexMap::new();
    for (name, reason) in members {
        by_reason.entry(reason).or_default().push(name);
    }
    by_reason.sort_by_key(|_, names| Reverse(names.len()));
    let describe = |(reason, names): (&str, Vec<&String>)| FailureReason {
        reason: reason.into(),
        count: names.len(),
        subtasks: names.into_iter().take(8).cloned().collect(),
    };
    by_reason.into_iter().take(10).map(describe).collect()
}

/// How many inputs have the result of the run that `--keep` named.
pub fn kept(state: &RunState) -> usize {
    let is_first_part = |&node: &NodeId| {
        state.subtask(node).and_then(|subtask| subtask.part.as_ref()).is_none_or(|part| part.number == 1)
    };
    let results = state.graph().subtasks().filter(is_first_part).filter_map(|node| state[node].result.as_ref());
    results.map(|result| result.kept as usize).sum()
}

/// Empty for a job without `steps`.
pub fn steps(state: &RunState) -> Vec<StepReport> {
    let Some(plan) = state.plan().filter(|_| state.job().split == Split::Steps) else { return vec![] };
    let describe = |(number, step): (usize, &JobStep)| {
        let own = state.graph().subtasks().zip(&plan.subtasks).filter(|(_, subtask)| subtask.job_step() == number);
        let failed = own.clone().filter(|(node, _)| state[*node].status == Status::Failed);
        StepReport {
            name: step.name.clone(),
            kind: step.kind.word().into(),
            records: state.records().of_step(number).positions.len(),
            failed: failed.flat_map(|(_, subtask)| &subtask.files).collect::<BTreeSet<_>>().len(),
            tokens: own.map(|(node, _)| state.ledger().committed_by(node).tokens).sum(),
        }
    };
    plan.job_steps.iter().enumerate().map(describe).collect()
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

/// What `node` was asked about `files`, for the person who is to judge its answer.
pub fn review_question(state: &RunState, node: NodeId, files: &[File]) -> String {
    let mut question = state.instruction(node).to_owned();
    for file in files {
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
