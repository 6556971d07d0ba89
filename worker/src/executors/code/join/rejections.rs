//! What a join reports when its tree fails the job's check: the patches at fault, or else that failure.

use muster_types::{
    blob,
    failure::{Cause, Failure},
    text,
    wire::{AcceptedPatch, PatchRejection},
};

use super::{
    blame,
    blame::{Case, Charge, Finding},
    experiments::OnTrees,
    patches::JoinedPatches,
};
use crate::{
    context::AttemptContext,
    executors::code::{
        MOST_REJECTIONS,
        checker::{Checker, Trial},
        complaints,
        complaints::Complaint,
    },
    outcome::Halt,
    prompt::failure_alone,
    repo::Start,
};

/// Of the complaints against one patch, those that its next attempt must be rid of.
const MOST_EVIDENCE: usize = 100;
const MOST_SHOWN: usize = 5;

/// `trial` is the failed one of the `whole` tree.
pub async fn explain(
    cx: &mut AttemptContext<'_>,
    checker: &mut Checker<'_>,
    patches: &JoinedPatches<'_>,
    whole: &Start,
    trial: Trial,
    unfinished: &[String],
    may_blame: bool,
) -> Result<Halt, Halt> {
    let Failure { cause, reason, .. } = trial.objection.unwrap_or_else(|| Failure::new(Cause::CheckFailed, ""));
    let output =
        format!("$ {}\n{}", checker.command(), if trial.printed.is_empty() { &reason } else { &trial.printed });
    let files = complaints::files_of(&checker.cache, &patches.composition.tree);
    let complaints = complaints::read(&trial.printed, &files);
    // A test runner's last lines may only count its failures.
    let reason = match complaints.iter().find(|it| it.is_error()).filter(|first| !reason.contains(&first.text)) {
        Some(first) => format!("{reason}; its first error is {}", first.shown()),
        None => reason,
    };
    let failed = |lead: &str| {
        let failure = Failure::new(cause, format!("{lead}on the whole joined tree, {reason}"));
        Halt::Failed { failure, feedback: failure_alone(&output) }
    };
    if !may_blame || patches.accepted.is_empty() {
        return Ok(failed(""));
    }

    let case = Case { patches: patches.accepted.len(), by_file: patches.by_file(), unfinished };
    let mut experiments = OnTrees { cx, checker, patches, head: &whole.commit, files: &files, corrections: vec![] };
    Ok(match blame::find(&mut experiments, &case, complaints).await? {
        Finding::Blamed(blamed) => {
            let reject = |(at, charge): (usize, Charge)| reject(cx, patches.accepted[at], &charge, &reason, &output);
            Halt::Blamed(blamed.into_iter().take(MOST_REJECTIONS).map(reject).collect())
        }
        Finding::Unchanged(names) => {
            let why = if names.iter().any(|name| unfinished.contains(name)) {
                "has no result"
            } else {
                "changed nothing there"
            };
            let names = text::some_of(names.iter().map(String::as_str), 5);
            failed(&format!("the change is missing from {names}, whose subtask {why}; "))
        }
        Finding::AsAtTheBase => failed("no patch can be singled out, since the check fails in the same way at HEAD; "),
        Finding::Nothing => failed("no patch can be singled out; "),
    })
}

/// `reason` and `output` are of the whole tree's failure, in which other patches may have a share.
fn reject(
    cx: &mut AttemptContext<'_>,
    accepted: &AcceptedPatch,
    charge: &Charge,
    reason: &str,
    output: &str,
) -> PatchRejection {
    cx.log.add("at fault", &accepted.subtask);
    let complaints = charge.complaints.iter();
    let shown: Vec<String> =
        complaints.clone().filter(|it| it.file.is_some()).take(MOST_SHOWN).map(Complaint::shown).collect();
    let (reason, told) = match shown.first() {
        Some(first) => (
            format!("the job's check fails: {first}"),
            format!("Your change causes this:\n{}\n\n{output}", shown.join("\n")),
        ),
        None => (reason.into(), output.into()),
    };
    PatchRejection {
        node: accepted.node,
        commit: accepted.patch.commit.clone(),
        failure: Failure::new(Cause::CheckFailed, format!("once its patch is joined, {reason}")),
        rivals: vec![],
        feedback: failure_alone(&told).map(|feedback| cx.store.keep(feedback.into(), blob::HELD)),
        evidence: (!charge.must_pass).then(|| complaints.take(MOST_EVIDENCE).map(Complaint::key).collect()),
    }
}
