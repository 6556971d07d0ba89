//! What a join reports when its tree fails the job's check: the patches at fault, or else that failure.

use muster_types::{
    blob,
    failure::{Cause, Failure},
    text,
    wire::{AcceptedPatch, PatchRejection},
};

use super::{
    blame,
    blame::{Case, Experiments, Patches, Verdict},
    patches::JoinedPatches,
};
use crate::{
    context::AttemptContext,
    executors::code::{
        MOST_REJECTIONS,
        checker::{Checker, Trial},
        complaints,
        complaints::{Complaint, KnownFiles},
    },
    outcome::Halt,
    prompt::failure_alone,
    repo::Start,
};

/// Of the complaints against one patch, those that its next attempt must be rid of.
const MOST_EVIDENCE: usize = 100;
const MOST_SHOWN: usize = 5;

struct OnTrees<'r, 'cx, 'a> {
    cx: &'r mut AttemptContext<'cx>,
    checker: &'r mut Checker<'a>,
    patches: &'r JoinedPatches<'r>,
    head: &'r str,
    files: &'r KnownFiles,
}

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
    let count = patches.accepted.len();
    if !may_blame || count == 0 {
        let failure = Failure::new(cause, format!("on the joined tree, {reason}"));
        return Ok(Halt::Failed { failure, feedback: failure_alone(&output) });
    }

    let files = complaints::files_of(&checker.cache, &patches.composition.tree);
    let complaints = complaints::read(&trial.printed, &files);
    let lacking =
        unfinished.iter().find(|name| complaints.iter().any(|complaint| complaint.file.as_ref() == Some(name)));
    let case = Case { patches: count, by_file: patches.by_file(), unfinished };
    let mut experiments = OnTrees { cx, checker, patches, head: &whole.commit, files: &files };
    let blamed = blame::find(&mut experiments, &case, complaints).await?;
    if blamed.is_empty() {
        let lead = lacking.map_or("no patch can be singled out".into(), |name| {
            format!("`{name}` lacks its change, since its subtask has no result")
        });
        let failure = Failure::new(cause, format!("{lead}; on the whole joined tree, {reason}"));
        return Ok(Halt::Failed { failure, feedback: failure_alone(&output) });
    }
    let rejections = blamed
        .into_iter()
        .take(MOST_REJECTIONS)
        .map(|(at, own)| reject(cx, patches.accepted[at], &own, &reason, &output));
    Ok(Halt::Blamed(rejections.collect()))
}

/// `reason` and `output` are of the whole tree's failure, in which other patches may have a share.
fn reject(
    cx: &mut AttemptContext<'_>,
    accepted: &AcceptedPatch,
    own: &[Complaint],
    reason: &str,
    output: &str,
) -> PatchRejection {
    cx.log.add("at fault", &accepted.subtask);
    let shown: Vec<String> = own.iter().filter(|it| it.file.is_some()).take(MOST_SHOWN).map(Complaint::shown).collect();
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
        evidence: own.iter().take(MOST_EVIDENCE).map(Complaint::key).collect(),
    }
}

impl Experiments for OnTrees<'_, '_, '_> {
    async fn check_without(&mut self, left_out: &Patches) -> Result<Verdict, Halt> {
        let all = self.patches.accepted.iter().enumerate();
        let rest: Vec<&AcceptedPatch> = all.filter(|(at, _)| !left_out.contains(at)).map(|(_, patch)| *patch).collect();
        let names = text::some_of(left_out.iter().map(|&at| self.patches.accepted[at].subtask.as_str()), 3);
        let which = if rest.is_empty() { "the base".into() } else { format!("the tree without {names}") };
        let tree = self.checker.cache.compose(&rest).await?.tree;
        let start = self.checker.cache.start_at(&tree).await?;
        let trial = self.checker.run(self.cx, &start, &which).await?;
        Ok(Verdict { passed: trial.objection.is_none(), complaints: complaints::read(&trial.printed, self.files) })
    }

    async fn patches_with(&mut self, word: &str) -> Result<Patches, Halt> {
        let by_file = self.patches.by_file();
        let names = self.checker.cache.files_with(self.head, word).await?;
        Ok(names.iter().filter_map(|name| by_file.get(name.as_str()).copied()).collect())
    }

    fn with_dependents(&self, patches: &Patches) -> Patches {
        self.patches.with_dependents(patches)
    }
}
