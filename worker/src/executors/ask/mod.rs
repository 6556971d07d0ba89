//! Attempts that a model does in one call: a subtask, a condensing step or the synthesis.

mod parts;

use muster_llm::Prompt;
use muster_types::{
    failure::{Cause, Failure},
    result::ReviewFlag,
    text,
    wire::{Assignment, Purpose},
};

use self::parts::{Answered, Parts, Share};
use crate::{
    checks::{check_output, scratch_folder},
    context::AttemptContext,
    material::{build_material_with, load_inputs},
    outcome::{Halt, WorkResult},
    prompt::{
        CITE, MATERIAL, PromptBuilder, bad_output, feedback, form,
        form::{Answer, Input},
    },
};

const CONDENSE: &str = "You shorten results that are too long to pass on whole. Keep every fact, figure, name, source and \
disagreement that bears on the aim, and say which result each came from. Use under a third of their length.";
const SYNTHESIZE: &str = "You write the final answer to a task from the results of its subtasks. Use only those results. \
Say what is missing, and do not make it up. Where results contradict each other, say so, and list each case in `conflicts`.";
/// The start of an output stands for its summary, where no planner needs a model to write one.
const SUMMARY_BYTES: usize = 200;

pub async fn execute(cx: &mut AttemptContext<'_>, instruction: &str) -> Result<WorkResult, Halt> {
    let assignment = cx.assignment;
    // All that is needed from NATS is fetched first, so that no outage can waste an answer.
    let folder = if assignment.step.check.is_some() { Some(Box::pin(scratch_folder(cx)).await?) } else { None };
    let inputs = load_inputs(cx).await?;
    let mut parts = Parts::resume(cx, &inputs).await?;
    while let Some(share) = parts.next() {
        match ask_about(cx, instruction, &share.of(&inputs), share).await {
            Ok(answered) => parts.accept(answered),
            Err(Halt::Failed { failure, .. })
                if failure.cause == Cause::ContextOverflow && parts.divide(assignment, &inputs) =>
            {
                cx.log.add("divided", &failure.reason)
            }
            Err(halt) => return Err(halt),
        }
        Box::pin(parts.save(cx)).await;
    }
    while let Some((positions, share, answers)) = parts.next_to_combine(assignment, &inputs) {
        parts.replace(positions, Box::pin(ask_about(cx, instruction, &[answers], share)).await?);
        Box::pin(parts.save(cx)).await;
    }
    let (made, pieces) = parts.join(assignment);
    if let Some(folder) = &folder {
        Box::pin(check_output(cx, folder, &pieces)).await?;
    }
    let has_no_summary = made.summary.is_empty() && assignment.purpose == Purpose::Work {};
    let summary = match &pieces[..] {
        [only] if has_no_summary => text::line(&only.text, SUMMARY_BYTES),
        _ if has_no_summary => format!("Answered for {}.", text::count(pieces.len(), "input")),
        _ => made.summary,
    };
    let review_flag =
        made.conflicts.first().and_then(|first| ReviewFlag::low_confidence(&format!("its results disagree: {first}")));
    Ok(WorkResult { summary, review_flag, ..made })
}

async fn ask_about(
    cx: &mut AttemptContext<'_>,
    instruction: &str,
    given: &[Input],
    share: Share,
) -> Result<Answered, Halt> {
    let assignment = cx.assignment;
    if assignment.step.combine {
        // Each part has the time that it would have had as a subtask of its own.
        cx.timer.restart();
    }
    let draft = build_material_with(cx, instruction, &assignment.reads, given).await?;
    let shared = assignment.shared_prefix.map(|_| draft.shared);
    let prompt = Prompt {
        system: system(assignment, draft.has_material),
        shared,
        user: draft.finish(cx.store.feedback().await?, cx.gateway.model()?),
        schema: Some(form::schema(assignment, given.len())),
        ..Prompt::default()
    };
    let (answer, reply): (Answer, _) = cx.gateway.ask_for(prompt).await?;
    if let Some(reason) = answer.refusal(assignment) {
        let why = format!("the model could not do it: {reason}");
        return Err(Halt::Failed { feedback: feedback(&reply, &why), failure: Failure::new(Cause::Blocked, why) });
    }
    let outputs = form::outputs(assignment, given, answer.output()).map_err(|why| bad_output(&reply, why))?;
    Ok(Answered {
        share,
        outputs,
        summary: answer.summary.unwrap_or_default(),
        notes: answer.notes.unwrap_or_default(),
        conflicts: answer.conflicts.unwrap_or_default(),
    })
}

/// Every input of a batch job pays for these words, so each is there only where it applies.
fn system(assignment: &Assignment, has_material: bool) -> String {
    let mut draft = PromptBuilder::default();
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
