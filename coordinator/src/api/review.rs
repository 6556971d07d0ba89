//! Routes for a person's decisions: approving a plan, and working through the review queue.

use std::collections::BTreeMap;

use axum::{
    Extension, Json,
    extract::{Path, State},
    http::StatusCode,
};
use muster_engine::{
    policy::review::results_can_change,
    report,
    state::{ReviewEntry, RunState},
};
use muster_jobfile::{
    plan::check,
    schema::{Mismatch, conform},
    submission::Approval,
};
use muster_types::{
    api::{ChoiceReport, ReviewAnswer, ReviewItem},
    blob, codec,
    fault::{Faults, suggest},
    ids::{RunId, Writer},
    output::{Form, Output},
    plan::Origin,
    report::Progress,
    status::RunStatus,
    text,
    wire::{Request, Review},
};
use serde::de::IgnoredAny;
use serde_json::{Value, value::RawValue};

use super::{
    Api, ApiError, Shared,
    body::Body,
    control::request,
    reading::load_items,
    streamed::{Outputs, Streamed},
};
use crate::users::Caller;

/// A note is held in the coordinator's memory, and written in its records.
const NOTE_BYTES: usize = 8 << 10;
/// How many of its inputs a question shows.
const MOST_SHOWN: usize = 20;

pub async fn approve(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    Path(id): Path<RunId>,
    body: Body<Approval>,
) -> Result<Json<Progress>, ApiError> {
    let Approval { plan } = body.parse()?;
    caller.check_pools(plan.iter().flat_map(|plan| &plan.subtasks).filter_map(|subtask| subtask.pool.as_ref()))?;
    let run = api.read(&id).await?;
    if !run.needs_approval() || !results_can_change(&run) {
        let remedy = if run.needs_approval() { "resume it first" } else { "`muster status` says where it stands" };
        return Err(ApiError::new(StatusCode::CONFLICT, format!("the run {id} does not wait for approval; {remedy}")));
    }
    let plan = plan.map(|spec| check::resolve(&spec, run.spec(), Origin::Job, None)).transpose();
    drop(run);
    let plan = match plan.map_err(|faults| faults.under("plan"))? {
        Some(plan) => Some(api.bus.put(&id, &Writer::coordinator(), codec::encode(&plan), blob::HELD).await?),
        None => None,
    };
    request(&api, &caller, &id, Request::Approve { plan }).await
}

pub async fn queue(State(api): Shared, Path(id): Path<RunId>) -> Result<Streamed<Vec<ReviewItem>>, ApiError> {
    let run = api.read(&id).await?;
    let mut outputs = Outputs::new();
    let mut items = vec![];
    for ReviewEntry { node, name, attempt, result, flag } in run.review_queue() {
        let mut choices = vec![];
        for choice in &flag.choices {
            choices.push(ChoiceReport { from: choice.from.clone(), output: outputs.one(&choice.output)? });
        }
        let own = run.subtask(node).map_or(&[][..], |subtask| &subtask.files[..subtask.files.len().min(MOST_SHOWN)]);
        let files = load_items(&api.bus, &run, own).await?;
        items.push(ReviewItem {
            item: name,
            attempt,
            kind: if choices.is_empty() { "low_confidence" } else { "conflict" }.into(),
            question: report::review_question(&run, node, &files),
            reason: flag.reason.clone(),
            output: outputs.one(&result.output)?,
            conflicts: result.conflicts.clone(),
            choices,
        });
    }
    Ok(outputs.send(&api.bus, &id, &items)?)
}

pub async fn review(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    Path(id): Path<RunId>,
    body: Body<ReviewAnswer>,
) -> Result<Json<Progress>, ApiError> {
    let reviewed = body.parse()?;
    let run = api.read(&id).await?;
    let named = |name: &str| run.review_queue().find(|item| item.name == name);
    let Some(item) = named(&reviewed.item).or_else(|| named(&format!("@{}", reviewed.item))) else {
        let names: Vec<String> = run.review_queue().map(|item| item.name).collect();
        let remedy = suggest(&reviewed.item, names.iter().map(String::as_str), "`muster review` lists those that are");
        return Err(ApiError::new(
            StatusCode::NOT_FOUND,
            format!("`{}` is not in the review queue; {remedy}", reviewed.item),
        ));
    };
    if reviewed.attempt.is_some_and(|seen| seen != item.attempt) {
        let why = format!("`{}` has a newer result than the one that was reviewed; look at that first", item.name);
        return Err(ApiError::new(StatusCode::CONFLICT, why));
    }

    let choice = read_choice(&api, &run, &item, reviewed).await?;
    if !results_can_change(&run) && (choice != Review::Accept {} || !item.flag.choices.is_empty()) {
        let ended = if run.status() == RunStatus::Cancelled { "was cancelled" } else { "has failed" };
        let why = format!("the run {id} {ended}, so its results cannot change; resume or retry it first");
        return Err(ApiError::new(StatusCode::CONFLICT, why));
    }
    // A result that a person has turned down must not come back in the next run.
    if let Some(key) = item.result.cached.as_ref().and_then(|it| it.key()).filter(|_| choice != Review::Accept {}) {
        api.bus
            .evict(key)
            .await
            .unwrap_or_else(|error| tracing::warn!("cannot remove a result from the cache: {error:#}"));
    }
    let review = Request::Review { item: item.name, attempt: item.attempt, choice };
    drop(run);
    request(&api, &caller, &id, review).await
}

async fn read_choice(
    api: &Api,
    run: &RunState,
    item: &ReviewEntry<'_>,
    reviewed: ReviewAnswer,
) -> Result<Review, ApiError> {
    let refuse = |key: &str, message: String| Err(Faults::one(key, message).into());
    match (reviewed.accept, reviewed.pick, reviewed.edit, reviewed.send_back) {
        (true, None, None, None) => Ok(Review::Accept {}),
        (false, Some(number), None, None) => match item.flag.choices.get(number.wrapping_sub(1)) {
            Some(choice) => Ok(Review::Replace { output: choice.output.clone(), is_edit: false }),
            None => refuse(
                "pick",
                format!(
                    "`{}` has {}; pick one by its number",
                    item.name,
                    text::count(item.flag.choices.len(), "choice")
                ),
            ),
        },
        (false, None, Some(edit), None) => {
            let form = item.result.output.form;
            let schema = run.step(item.node).and_then(|step| step.schema.as_ref());
            let checked = match form {
                _ if edit.trim().is_empty() => Err("the result would be empty".into()),
                Form::PerInput => check_answers(&edit, &api.bus.get(run.id(), &item.result.output.blob).await?, schema),
                _ => check_edit(&edit, form, schema).map_err(|mismatch| mismatch.to_string()),
            };
            if let Err(why) = checked {
                return refuse("edit", format!("{why}; correct it"));
            }
            let blob = api.bus.put(run.id(), &Writer::coordinator(), edit.into(), blob::HELD).await?;
            Ok(Review::Replace { output: Output { blob, form }, is_edit: true })
        }
        (false, None, None, Some(note)) if note.len() > NOTE_BYTES => {
            refuse("send_back", format!("is longer than {NOTE_BYTES} bytes; shorten it"))
        }
        (false, None, None, Some(note)) => Ok(Review::SendBack { note }),
        _ => refuse("", "give exactly one of accept, pick, edit and send_back".into()),
    }
}

fn check_edit(edit: &str, form: Form, schema: Option<&Value>) -> Result<(), Mismatch> {
    match (schema, form) {
        // A string is kept as its text.
        (Some(schema), Form::Text) => {
            conform(edit, schema).or_else(|_| conform(&Value::from(edit.trim_end()).to_string(), schema))
        }
        (Some(schema), _) => conform(edit, schema),
        (None, Form::Text) => Ok(()),
        (None, _) => Ok(serde_json::from_str::<IgnoredAny>(edit).map(drop)?),
    }
}

/// An edit of a batch must answer for the very inputs that `before` does.
fn check_answers(edit: &str, before: &[u8], schema: Option<&Value>) -> Result<(), String> {
    let read = |json| serde_json::from_slice::<BTreeMap<String, &RawValue>>(json);
    let before = read(before).map_err(|error| error.to_string())?;
    let Some(answers) = read(edit.as_bytes()).ok().filter(|answers| answers.keys().eq(before.keys())) else {
        let names = text::some_of(before.keys().map(String::as_str), 10);
        return Err(format!("it must be a JSON object with an answer under each of {names}, and no other key"));
    };
    answers.iter().try_for_each(|(name, answer)| {
        check_edit(answer.get(), Form::Json, schema).map_err(|mismatch| format!("for `{name}`, {mismatch}"))
    })
}
