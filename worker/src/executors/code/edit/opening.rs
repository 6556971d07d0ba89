//! What an editing agent is shown at the start of a conversation.

use muster_types::{
    code::DIFF_BYTES,
    spec::LABEL_BYTES,
    template, text,
    wire::{Assignment, Purpose, SharedPrefix},
};

use super::EditTask;
use crate::{
    agent::Memory,
    context::{AttemptContext, CommandSite},
    material::add_results,
    outcome::Halt,
    prompt::PromptBuilder,
};

/// More files than this are left for the tools to read.
const MOST_SHOWN: usize = 50;

impl EditTask<'_> {
    pub async fn write_opening(
        &mut self,
        cx: &AttemptContext<'_>,
        memory: &mut Memory,
        room: usize,
    ) -> Result<PromptBuilder, Halt> {
        let Assignment { reads, purpose, step, shared_prefix, .. } = cx.assignment;
        let order = self.instruction_text(cx)?;
        let room = room.saturating_sub(order.text.len());
        let mut draft = PromptBuilder::default();
        // What other subtasks are shown too comes first, for the provider's cache.
        let references: Vec<String> = reads.iter().map(|file| file.name.clone()).collect();
        let has_references =
            step.agent.is_none() && self.show_files(cx, &mut draft, "reference", &references, room / 3).await.is_some();
        draft.end_of(SharedPrefix::References, *shared_prefix);
        let left = room - draft.text.len();
        let mut earlier = PromptBuilder::default();
        add_results(cx, &mut earlier, left / 2).await?;
        if *purpose == (Purpose::Work {}) && step.agent.is_none() {
            // What its dependencies did is surer than what they said. A larger diff is left for the tools to read.
            let most = (left / 4).min(DIFF_BYTES as usize);
            if let Some((diff, names)) = self.workspace.earlier_diff(most).await? {
                earlier.tagged("changes_by_others", &[], &diff);
                memory.seen.note_shown(names);
            }
        }
        // Without both headings, a small model takes the earlier work for the form of its answer, and copies it.
        let has_earlier = !earlier.text.is_empty();
        if has_earlier {
            draft.paragraph("Earlier subtasks have done this:");
            draft = draft.then(&earlier);
        }
        draft.end_of(SharedPrefix::Results, *shared_prefix);
        if has_earlier {
            draft.paragraph("Your own subtask:");
        }
        if *purpose == (Purpose::Repair {}) {
            let patches = self.workspace.code.patches.iter();
            let done: String =
                patches.map(|it| format!("- {}: {}\n", it.subtask, text::line(&it.message, 200))).collect();
            draft.tagged("subtasks_done", &[], &text::clip(&done, room / 2));
        }
        let diff = self.workspace.diff().await?;
        if !diff.is_empty() {
            draft.tagged("changes_so_far", &[], &text::clip(&diff, room / 4));
        }
        if step.agent.is_none() {
            let own = self.own_files(cx).await?;
            self.shown = self.show_files(cx, &mut draft, "file", &own, room).await.filter(|_| has_references);
        } else if !reads.is_empty() {
            draft.paragraph(&format!(
                "Files to consult: {}.",
                text::some_of(references.iter().map(String::as_str), 100)
            ));
        }
        Ok(draft.then(&order))
    }

    /// Those of the subtask's files that exist.
    pub async fn own_files(&self, cx: &AttemptContext<'_>) -> Result<Vec<String>, Halt> {
        let names = self.workspace.worktree().files().await?.into_iter().map(|(name, _)| name);
        Ok(names.filter(|name| cx.assignment.purpose == Purpose::Work {} && self.workspace.scope.owns(name)).collect())
    }

    /// Adds those of the files that keep `draft` within `room`, each of which saves the model a call. If that is all
    /// of them, gives their sizes.
    async fn show_files(
        &self,
        cx: &AttemptContext<'_>,
        draft: &mut PromptBuilder,
        tag: &str,
        names: &[String],
        room: usize,
    ) -> Option<Vec<usize>> {
        let files = self.workspace.files(cx, room);
        let mut sizes = vec![];
        for name in names.iter().take(MOST_SHOWN) {
            match files.text(name).await {
                Ok(text) if draft.text.len() + text.len() + name.len() + LABEL_BYTES as usize <= room => {
                    draft.tagged(tag, &[("name", name)], &text);
                    sizes.push(text.len());
                }
                _ => {}
            }
        }
        (sizes.len() == names.len()).then_some(sizes)
    }

    /// The part of the opening that says what to do.
    fn instruction_text(&self, cx: &AttemptContext<'_>) -> anyhow::Result<PromptBuilder> {
        let Assignment { step, purpose, files, .. } = cx.assignment;
        let mut order = PromptBuilder::default();
        let code = self.workspace.code;
        let row = CommandSite::new(&self.workspace.worktree().folder, files)?.row;
        if !template::names(self.instruction).any(|name| row.contains_key(name)) {
            for file in files.iter().filter(|file| file.row) {
                if let muster_types::blob::Blob::Inline(json) = &file.content {
                    order.row(&[("name", &file.name)], str::from_utf8(json)?, self.instruction)?;
                }
            }
        }
        let instruction = order.fill(self.instruction, &row);
        order.paragraph(&format!("Instruction: {instruction}"));
        if *purpose == (Purpose::Repair {}) {
            order.paragraph(
                "Others have done that, and their work is joined, but it fails its check. Mend what is left.",
            );
        }
        if let Some(done_when) = &step.done_when {
            order.paragraph(&format!("Done when: {done_when}"));
        }
        code.rivals.iter().for_each(|(id, intent)| order.tagged("other_subtask", &[("id", id)], intent));
        if let Some(clash) = &self.clash {
            order.tagged("conflict", &[], &text::clip(&clash.account, 2000));
        }
        if self.clash.is_some() || !code.rivals.is_empty() {
            order.paragraph(
                "Your changes (YOURS) met those of other subtasks (THEIRS). Where the files hold conflict markers, theirs come first, \
                 then the original, then yours. Leave the files so that both intents are served, with no markers.",
            );
        }
        order.paragraph(&format!("You may write {}.", self.workspace.scope.describe(40)));
        if let Some(check) = &step.check {
            order.paragraph(&format!("The work must pass this check: {check}"));
        }
        if let Some(check) = code.job_check.as_ref().filter(|check| step.check.as_ref() != Some(check)) {
            let when =
                if code.is_at_fault { "The work must also" } else { "Once all subtasks are joined, the project must" };
            order.paragraph(&format!("{when} pass this check: {check}"));
        }
        Ok(order)
    }
}
