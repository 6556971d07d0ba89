//! What happens when an editing agent stops: edits in its answer are made, and the work is checked if there is any.

use muster_types::{
    failure::{Cause, Failure},
    text,
};

use super::{EditTask, NO_CHANGE, written};
use crate::{
    agent::{Completion, Memory, read_completion},
    context::AttemptContext,
    outcome::{Halt, WorkResult},
    prompt::{with_feedback, without_thinking},
};

/// The coordinator holds an account for each subtask.
const ACCOUNT_BYTES: usize = 2000;
impl EditTask<'_> {
    pub async fn judge_work(
        &mut self,
        cx: &mut AttemptContext<'_>,
        completion: &Completion,
        memory: &mut Memory,
    ) -> Result<WorkResult, Halt> {
        let mut words = without_thinking(&completion.text).to_owned();
        let mut commit = self.workspace.patch(cx).await?.map(|patch| patch.commit);
        if commit == memory.judged && cx.assignment.step.agent.is_none() {
            words = self.apply_written(cx, &words).await?;
            commit = self.workspace.patch(cx).await?.map(|patch| patch.commit);
        }
        let mut made = read_completion(cx.assignment, &words)?;
        let is_idle = commit == std::mem::replace(&mut memory.judged, commit.clone());
        if is_idle {
            let was_told = std::mem::replace(&mut memory.is_told_idle, true);
            self.refuse_no_change(cx, &completion.text, commit.is_some(), was_told)?;
        } else {
            memory.is_told_idle = false;
        }
        if cx.assignment.step.schema.is_none() {
            made = self.add_to_account(made, is_idle);
        }
        self.workspace.verify(cx, &String::from_utf8_lossy(&made.output)).await?;
        made.diff = self.workspace.diff_for_review(cx).await?;
        made.signalled = completion.is_signal;
        Ok(made)
    }

    /// After a failed check, an agent speaks only of its last fix. Its result is all that it has said of its changes.
    fn add_to_account(&mut self, made: WorkResult, is_idle: bool) -> WorkResult {
        let latest = String::from_utf8_lossy(&made.output).trim().to_owned();
        let whole = match self.account.as_str() {
            "" => latest,
            earlier if is_idle || earlier.contains(&latest) => earlier.to_owned(),
            earlier => format!("{earlier}\n\nThen: {latest}"),
        };
        let is_first = self.account.is_empty();
        if !is_idle {
            self.account = text::clip(&whole, ACCOUNT_BYTES).into_owned();
        }
        if is_first {
            return made;
        }
        WorkResult {
            summary: text::clip(&text::line(&whole, usize::MAX), 760).into_owned(),
            output: whole.into(),
            ..made
        }
    }

    /// Makes the edits that the model wrote out in its answer, and gives the rest of its words.
    async fn apply_written(&mut self, cx: &mut AttemptContext<'_>, answer: &str) -> Result<String, Halt> {
        if !written::may_hold_edits(answer) {
            return Ok(answer.into());
        }
        let files = self.workspace.files(cx, usize::MAX);
        let mut own = vec![];
        for name in self.own_files(cx).await?.into_iter().take(written::MOST_READ) {
            own.extend(files.text(&name).await.map(|text| (name, text)));
        }
        let not_applied = |why: &dyn std::error::Error| {
            let told = format!("The edit in your answer was not made: {why}. Use the tools.");
            with_feedback((
                Failure::new(Cause::NoChange, format!("the edit in its answer could not be made: {why}")),
                told,
            ))
        };
        let written =
            written::read(answer, &own, |name| self.workspace.scope.allows(name)).map_err(|why| not_applied(&why))?;
        let mut result = Ok(());
        for call in &written.calls {
            cx.log.add(&format!("written {}", call.name), &call.arguments);
            if let Some(Err(why)) = files.change(call, &self.workspace.scope).await {
                result = Err(not_applied(&why));
                break;
            }
        }
        self.workspace.is_changed = true;
        result.map(|()| written.words)
    }

    /// An answer that changed nothing hears of that before any check is run. If the agent then stands by it, a check
    /// may yet show that nothing had to change.
    fn refuse_no_change(
        &self,
        cx: &AttemptContext<'_>,
        answer: &str,
        has_patch: bool,
        was_told: bool,
    ) -> Result<(), Halt> {
        let step = &cx.assignment.step;
        let has_check = step.check.is_some() || self.workspace.code.is_at_fault;
        let says_so = answer.contains(NO_CHANGE);
        let needs_none = step.rule.is_some() && says_so
            || self.may_be_done_already && (says_so || was_told || written::may_hold_edits(answer));
        // With a schema, the answer itself may be the work.
        if step.schema.is_some() && !has_check || needs_none && !has_patch || was_told && (has_check || has_patch) {
            return Ok(());
        }
        let (why, told) = match (has_patch, has_check) {
            (true, _) => (
                "no file was changed since the work last failed",
                "Your answer changed no file, so the work would fail as before.",
            ),
            (false, true) => ("no file was changed", "Your answer changed no file."),
            (false, false) => (
                "no file was changed, and the subtask has no check of its own to show that none needs to be",
                "Your answer changed no file.",
            ),
        };
        let or = if has_check { "If none needs to change, say so." } else { "If it cannot be done, give up." };
        Err(with_feedback((Failure::new(Cause::NoChange, why), format!("{told} Make the change with the tools. {or}"))))
    }
}
