//! Attempts that a model does in one call: a subtask, a condensing step or the synthesis.

mod parts;

use bytes::Bytes;
use muster_llm::Prompt;
use muster_types::{
    failure::{Cause, Failure},
    output::Form,
    result::ReviewFlag,
    text,
    wire::{Assignment, Purpose},
};

use self::parts::{Answered, Parts, Share, joined};
use crate::{
    checks::{check_output, folder_for_check},
    context::AttemptContext,
    material::{build_material_with, load_inputs},
    outcome::{Halt, InputAnswer, WorkResult, batch_result, input_answer},
    process::Folder,
    prompt::{
        CITE, MATERIAL, PromptBuilder, bad_output,
        confidence::confidences,
        feedback, find, form,
        form::{Answer, Input},
        one_line,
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
    if assignment.step.per_input {
        let all = Vec::from_iter(0..assignment.files.len());
        let (answers, remarks) = answer_each(cx, instruction, &all).await?;
        return batch_result(assignment, answers, remarks);
    }
    // All that is needed from NATS is fetched first, so that no outage can waste an answer.
    let folder = Box::pin(folder_for_check(cx)).await?;
    let inputs = load_inputs(cx).await?;
    let parts = answer_in_parts(cx, instruction, &inputs, None).await?;
    let pieces = parts.results(1, false).concat();
    for piece in &pieces {
        Box::pin(check_output(cx, folder.as_ref(), None, &form::as_text(piece))).await?;
    }
    let mut made = parts.with_remarks(form::stored(assignment, &joined(&pieces)));
    made.in_parts = pieces.len() > 1;
    if made.summary.is_empty() && assignment.purpose == (Purpose::Work {}) {
        made.summary = text::line(&form::as_text(pieces[0]), SUMMARY_BYTES);
    }
    made.review_flag =
        made.conflicts.first().and_then(|first| ReviewFlag::low_confidence(&format!("its results disagree: {first}")));
    Ok(made)
}

/// Asks about the inputs of a batch at `wanted`, and checks each answer. The result holds only the model's remarks.
pub async fn answer_each(
    cx: &mut AttemptContext<'_>,
    instruction: &str,
    wanted: &[usize],
) -> Result<(Vec<InputAnswer>, WorkResult), Halt> {
    let folder = Box::pin(folder_for_check(cx)).await?;
    let all = load_inputs(cx).await?;
    let only = (wanted.len() < all.len()).then(|| wanted.to_vec());
    let inputs: Vec<Input> = wanted.iter().map(|&index| all[index].clone()).collect();
    let parts = answer_in_parts(cx, instruction, &inputs, only).await?;
    let results = parts.results(inputs.len(), true);
    let mut answers = vec![];
    for (&index, pieces) in wanted.iter().zip(&results) {
        let checked = Box::pin(check_pieces(cx, folder.as_ref(), index, pieces)).await;
        answers.push(input_answer(index, checked.map(|()| one_line(&joined(pieces))))?);
    }
    let in_parts = results.iter().any(|pieces| pieces.len() > 1);
    Ok((answers, parts.with_remarks(WorkResult { in_parts, ..WorkResult::plain(Bytes::new(), Form::PerInput) })))
}

async fn check_pieces(
    cx: &mut AttemptContext<'_>,
    folder: Option<&Folder>,
    index: usize,
    pieces: &[&str],
) -> Result<(), Halt> {
    for json in pieces {
        form::check_one(cx.assignment, json).map_err(|why| bad_output(json, why))?;
        check_output(cx, folder, Some(index), &form::as_text(json)).await?;
    }
    Ok(())
}

async fn answer_in_parts(
    cx: &mut AttemptContext<'_>,
    instruction: &str,
    inputs: &[Input],
    only: Option<Vec<usize>>,
) -> Result<Parts, Halt> {
    let assignment = cx.assignment;
    let mut parts = Parts::resume(cx, inputs, only).await?;
    while let Some(share) = parts.next() {
        match ask_about(cx, instruction, &share.of(inputs), share).await {
            Ok(answered) => parts.accept(answered),
            Err(Halt::Failed { failure, .. })
                if failure.cause == Cause::ContextOverflow && parts.divide(assignment, inputs) =>
            {
                cx.log.add("divided", &failure.reason)
            }
            Err(halt) => return Err(halt),
        }
        Box::pin(parts.save(cx)).await;
    }
    while let Some((positions, share, answers)) = parts.next_to_combine(assignment, inputs) {
        parts.replace(positions, Box::pin(ask_about(cx, instruction, &[answers], share)).await?);
        Box::pin(parts.save(cx)).await;
    }
    Ok(parts)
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
    let own = assignment
        .files
        .iter()
        .filter(|file| file.attachment().is_some() && given.iter().any(|input| input.name == file.name));
    let attachments = cx.store.attachments(&Vec::from_iter(assignment.reads.iter().chain(own))).await?;
    let prompt = Prompt {
        system: system(assignment, draft.has_material),
        attachments,
        shared,
        user: draft.finish(cx.store.feedback().await?, cx.gateway.model()?),
        schema: Some(form::schema(assignment, given.len())),
        wants_logprobs: assignment.wants_confidence(),
        ..Prompt::default()
    };
    let turn = cx.gateway.call_or_defer(&prompt).await?;
    let reply = turn.text;
    let answer: Answer = find(&reply).map_err(|why| bad_output(&reply, why))?;
    if let Some(reason) = answer.refusal(assignment) {
        let why = format!("the model could not do it: {reason}");
        return Err(Halt::Failed { feedback: feedback(&reply, &why), failure: Failure::new(Cause::Blocked, why) });
    }
    let outputs = form::outputs(assignment, given, answer.output()).map_err(|why| bad_output(&reply, why))?;
    let confidences = match assignment.wants_confidence() {
        true => confidences(&answer, &turn.logprobs, assignment.step.per_input.then_some(given.len())),
        false => vec![],
    };
    Ok(Answered {
        share,
        outputs,
        confidences,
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
