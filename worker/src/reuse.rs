//! Paying only for what has no result yet. An input takes the result that `--keep` offers if that passes today's schema and
//! check, and else the cache's. An executor does the rest.

use std::collections::HashMap;

use anyhow::Result;
use bytes::Bytes;
use muster_jobfile::schema::conform;
use muster_types::{
    blob::Blob,
    failure::{Cause, Failure},
    output::Form,
    plan::Action,
    steps::Kept,
    wire::Assignment,
};

use crate::{
    cache::{
        InputCache, ResultCache, {self},
    },
    checks::{check_output, folder_for_check},
    context::AttemptContext,
    executors::{
        ask,
        code::reapply_edit,
        {self},
    },
    outcome::{Halt, InputAnswer, WorkResult, batch_result, input_answer},
    process::Folder,
    prompt::form,
};

pub async fn reuse_or_execute(cx: &mut AttemptContext<'_>, cache: &ResultCache) -> Result<WorkResult, Halt> {
    let Assignment { step, caching, by_input, kept, .. } = cx.assignment;
    if step.per_input && (*by_input || kept.is_some()) {
        return Box::pin(answer_batch(cx, cache)).await;
    }
    if kept.is_some() {
        match Box::pin(keep_whole(cx)).await? {
            Some(made) => return Ok(made),
            // The coordinator shares the work out when it hears of this.
            None if step.samples.is_some() || step.team.is_some() => {
                return Err(Failure::new(Cause::CheckFailed, "the earlier result no longer passes").into());
            }
            None => {}
        }
    }
    match caching {
        Some(options) => Box::pin(cache::reuse_or_execute(cx, cache, options)).await,
        None => executors::execute(cx).await,
    }
}

async fn answer_batch(cx: &mut AttemptContext<'_>, cache: &ResultCache) -> Result<WorkResult, Halt> {
    let assignment = cx.assignment;
    let mut answers = keep_each(cx).await?;
    let kept = answers.iter().flatten().count() as u32;
    let mut cached = match assignment.caching.as_ref().filter(|_| assignment.by_input) {
        Some(caching) => Some(InputCache::open(cx, cache, caching).await?),
        None => None,
    };
    let mut confidences = vec![0.0; answers.len()];
    if let Some(cached) = &mut cached {
        let paid_for = assignment.batch_answer.as_ref().map_or(&[][..], |answer| &answer.call.asked);
        cached.fill(&mut answers, &mut confidences, paid_for).await?;
    }

    let wanted: Vec<usize> = (0..answers.len()).filter(|&index| answers[index].is_none()).collect();
    let (new, mut remarks) = match wanted.is_empty() {
        true => (vec![], WorkResult::plain(Bytes::new(), Form::PerInput)),
        false => match ask::answer_each(cx, assignment.step.action.text(), &wanted).await {
            Err(Halt::Deferred { request, bounds, .. }) if cached.is_some() => {
                return Err(Halt::Deferred { request, bounds, asked: wanted });
            }
            answered => answered?,
        },
    };
    wanted.iter().zip(&remarks.confidences).for_each(|(index, confidence)| confidences[*index] = *confidence);
    if let Some(cached) = cached {
        let paid_for: Vec<(usize, &str)> =
            wanted.iter().zip(&new).filter_map(|(index, answer)| Some((*index, answer.as_deref().ok()?))).collect();
        remarks.cached = cached.close(cx, &paid_for, &confidences).await?;
    }
    wanted.into_iter().zip(new).for_each(|(index, answer)| answers[index] = Some(answer));
    batch_result(assignment, answers.into_iter().flatten().collect(), WorkResult { kept, confidences, ..remarks })
}

/// For each of the assignment's files.
async fn offered(cx: &AttemptContext<'_>) -> Result<Vec<Option<Kept>>> {
    let all: Vec<Kept> = match &cx.assignment.kept {
        Some(blob) => cx.store.get_record(blob).await?,
        None => vec![],
    };
    let mut by_input: HashMap<String, Kept> = all.into_iter().map(|kept| (kept.input.clone(), kept)).collect();
    Ok(cx.assignment.files.iter().map(|file| by_input.remove(&file.name)).collect())
}

async fn output_of(cx: &AttemptContext<'_>, kept: &Kept) -> Result<String> {
    Ok(String::from_utf8(cx.store.get(&kept.output).await?.into())?)
}

/// Whether `json` passes the schema and the check, as the answer for the file at `input` or for the whole subtask.
async fn passes(
    cx: &mut AttemptContext<'_>,
    folder: Option<&Folder>,
    input: Option<usize>,
    json: &str,
) -> Result<bool, Halt> {
    let text = form::as_text(json);
    let fits = match (&cx.assignment.step.action, &cx.assignment.step.schema) {
        // A command's result is the text that it printed.
        (Action::Run(_), schema) => schema.iter().all(|schema| conform(&text, schema).is_ok()),
        _ => form::check_one(cx.assignment, json).is_ok(),
    };
    Ok(fits && input_answer(0, check_output(cx, folder, input, &text).await.map(|()| text))?.is_ok())
}

async fn keep_each(cx: &mut AttemptContext<'_>) -> Result<Vec<Option<InputAnswer>>, Halt> {
    let offers = offered(cx).await?;
    let mut answers = vec![None; offers.len()];
    if cx.assignment.kept.is_none() {
        return Ok(answers);
    }
    let folder = folder_for_check(cx).await?;
    for (index, kept) in offers.iter().enumerate().filter_map(|(index, kept)| Some((index, kept.as_ref()?))) {
        let json = output_of(cx, kept).await?;
        answers[index] = passes(cx, folder.as_ref(), Some(index), &json).await?.then_some(Ok(json));
    }
    Ok(answers)
}

async fn keep_whole(cx: &mut AttemptContext<'_>) -> Result<Option<WorkResult>, Halt> {
    let Some(offers) = offered(cx).await?.into_iter().collect::<Option<Vec<Kept>>>() else { return Ok(None) };
    let json = output_of(cx, &offers[0]).await?;
    let summary = "The earlier run's result was kept.".into();
    let made = WorkResult { kept: offers.len() as u32, summary, ..form::stored(cx.assignment, &json) };
    let made = match &cx.assignment.code {
        Some(code) => {
            let edits: Vec<&Blob> = offers.iter().filter_map(|kept| kept.edit.as_ref()).collect();
            let edit = cx.store.get_all(edits).await?.concat();
            reapply_edit(cx, code, Some(&edit[..]).filter(|edit| !edit.is_empty()), made).await?
        }
        // What a command printed for a batch is no one file's.
        None if offers.len() > 1 => None,
        None => {
            let folder = folder_for_check(cx).await?;
            passes(cx, folder.as_ref(), None, &json).await?.then_some(made)
        }
    };
    cx.log.add(
        "kept",
        if made.is_some() {
            "The earlier run's result still passes."
        } else {
            "The earlier run's result no longer passes."
        },
    );
    Ok(made)
}
