//! Attempts that a model does in one call: a subtask, a condensing step or the synthesis.

mod form;
mod material;
mod parts;
mod sketch;

use muster_shared::{
    outcome::{Cause, Doubt, Failure},
    text,
    wire::{Assignment, Purpose},
};

pub(super) use self::form::{Answer, shape};
use self::{
    material::Input,
    parts::{Answered, Parts, Share},
};
use super::{
    Attempt, Halt, Made,
    answer::find,
    citing::CITE,
    prompt::{Draft, MATERIAL, feedback},
};
use crate::model::Prompt;

const CONDENSE: &str = "You shorten results that are too long to pass on whole. Keep every fact, figure, name, source and \
disagreement that bears on the aim, and say which result each came from. Use under a third of their length.";
const SYNTHESIZE: &str = "You write the final answer to a task from the results of its subtasks. Use only those results. \
Say what is missing, and do not make it up. Where results contradict each other, say so, and list each case in `conflicts`.";
/// The start of an output stands for its summary, where no planner needs a model to write one.
const SUMMARY_BYTES: usize = 200;

/// One input's answer, or the whole subtask's.
pub(super) struct Piece {
    /// The position of the input among the assignment's files.
    pub input: Option<usize>,
    /// The text itself for a string, and JSON for anything else.
    pub text: String,
}

impl Attempt<'_> {
    pub(super) async fn ask(&mut self, instruction: &str) -> Result<Made, Halt> {
        let assignment = self.assignment;
        // All that is needed from NATS is fetched first, so that no outage can waste an answer.
        let folder = if assignment.step.check.is_some() { Some(Box::pin(self.folder()).await?) } else { None };
        let inputs = self.inputs().await?;
        let mut parts = Parts::resume(self, &inputs).await?;
        while let Some(share) = parts.next() {
            match self.ask_about(instruction, &share.of(&inputs), share).await {
                Ok(answered) => parts.accept(answered),
                Err(Halt::Failed { failure, .. })
                    if failure.cause == Cause::ContextOverflow && parts.divide(assignment, &inputs) =>
                {
                    self.log("divided", &failure.reason)
                }
                Err(halt) => return Err(halt),
            }
            Box::pin(parts.save(self)).await;
        }
        while let Some((positions, share, answers)) = parts.next_to_combine(assignment, &inputs) {
            parts.replace(positions, Box::pin(self.ask_about(instruction, &[answers], share)).await?);
            Box::pin(parts.save(self)).await;
        }
        let (made, pieces) = parts.join(assignment);
        if let Some(folder) = &folder {
            Box::pin(self.check(folder, &pieces)).await?;
        }
        let has_no_summary = made.summary.is_empty() && assignment.purpose == Purpose::Work {};
        let summary = match &pieces[..] {
            [only] if has_no_summary => text::line(&only.text, SUMMARY_BYTES),
            _ if has_no_summary => format!("Answered for {}.", text::count(pieces.len(), "input")),
            _ => made.summary,
        };
        let doubt =
            made.conflicts.first().and_then(|first| Doubt::low_confidence(&format!("its results disagree: {first}")));
        Ok(Made { summary, doubt, ..made })
    }

    async fn ask_about(&mut self, instruction: &str, given: &[Input], share: Share) -> Result<Answered, Halt> {
        let assignment = self.assignment;
        if assignment.step.combine {
            // Each part has the time that it would have had as a subtask of its own.
            self.time_left = assignment.timeout;
        }
        let draft = self.material_with(instruction, &assignment.reads, given).await?;
        let shared = assignment.sharing.map(|_| draft.shared);
        let prompt = Prompt {
            system: system(assignment, draft.has_material),
            shared,
            user: draft.finish(self.feedback().await?, self.model()?),
            schema: Some(form::schema(assignment, given.len())),
            ..Prompt::default()
        };
        let (answer, reply): (Answer, _) = self.ask_for(prompt).await?;
        if let Some(reason) = answer.refusal(assignment) {
            let why = format!("the model could not do it: {reason}");
            return Err(Halt::Failed { feedback: feedback(&reply, &why), failure: Failure::new(Cause::Blocked, why) });
        }
        let outputs = form::outputs(assignment, given, answer.output()).map_err(|why| misshapen(&reply, why))?;
        Ok(Answered {
            share,
            outputs,
            summary: answer.summary.unwrap_or_default(),
            notes: answer.notes.unwrap_or_default(),
            conflicts: answer.conflicts.unwrap_or_default(),
        })
    }

    /// One call whose answer must be a `T`, with the answer's own text.
    pub(super) async fn ask_for<T: serde::de::DeserializeOwned>(
        &mut self,
        prompt: Prompt,
    ) -> Result<(T, String), Halt> {
        let reply = self.call(&prompt).await?.text;
        match find(&reply) {
            Ok(answer) => Ok((answer, reply)),
            Err(why) => Err(misshapen(&reply, why)),
        }
    }
}

pub(super) fn misshapen(reply: &str, why: String) -> Halt {
    Halt::Failed { feedback: feedback(reply, &why), failure: Failure::new(Cause::BadOutput, why) }
}

/// Every input of a batch job pays for these words, so each is there only where it applies.
fn system(assignment: &Assignment, has_material: bool) -> String {
    let mut draft = Draft::default();
    match assignment.purpose {
        Purpose::Condense {} => draft.paragraph(CONDENSE),
        Purpose::Synthesize { .. } => draft.paragraph(SYNTHESIZE),
        _ => {}
    }
    if has_material {
        draft.paragraph(MATERIAL);
    }
    draft.background(assignment.background.as_deref());
    draft.conventions(&assignment.conventions);
    if assignment.cites {
        draft.paragraph(CITE);
    }
    draft.text + &form::describe(assignment)
}
