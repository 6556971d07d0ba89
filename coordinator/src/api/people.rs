//! Routes for a person's decisions: approving a plan, and working through the review queue.

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use muster_shared::{
    api::{Approval, ChoiceReport, ReviewItem, Reviewed},
    blob, codec,
    fault::{Faults, suggest},
    ids::{RunId, Writer},
    job::conform,
    outcome::{Form, Output},
    plan::{Origin, check},
    report::Progress,
    text,
    wire::{Request, Review},
};
use serde::de::IgnoredAny;

use super::{
    Api, Refusal, Shared,
    control::request,
    routes::Body,
    streamed::{Outputs, Streamed},
};
use crate::run::{Item, Run};

/// A note is held in the coordinator's memory, and written in its records.
const NOTE_BYTES: usize = 8 << 10;

pub async fn approve(
    State(api): Shared,
    Path(id): Path<RunId>,
    body: Body<Approval>,
) -> Result<Json<Progress>, Refusal> {
    let (Approval { plan }, run) = (body.parse()?, api.read(&id).await?);
    if !run.needs_approval() || !run.takes_changes() {
        let remedy = if run.needs_approval() { "resume it first" } else { "`muster status` says where it stands" };
        return Err(Refusal::new(StatusCode::CONFLICT, format!("the run {id} does not wait for approval; {remedy}")));
    }
    let plan = plan.map(|spec| check::resolve(&spec, run.setup(), Origin::Job, None)).transpose();
    drop(run);
    let plan = match plan.map_err(|faults| faults.under("plan"))? {
        Some(plan) => Some(api.bus.put(&id, &Writer::coordinator(), codec::encode(&plan), blob::HELD).await?),
        None => None,
    };
    request(&api, &id, Request::Approve { plan }).await
}

pub async fn queue(State(api): Shared, Path(id): Path<RunId>) -> Result<Streamed<Vec<ReviewItem>>, Refusal> {
    let run = api.read(&id).await?;
    let mut outputs = Outputs::new();
    let mut items = vec![];
    for Item { node, name, attempt, product, doubt } in run.queue() {
        let mut choices = vec![];
        for choice in &doubt.choices {
            choices.push(ChoiceReport { from: choice.from.clone(), output: outputs.one(&choice.output)? });
        }
        items.push(ReviewItem {
            item: name,
            attempt,
            kind: if choices.is_empty() { "low_confidence" } else { "conflict" }.into(),
            question: run.question_for_review(node),
            reason: doubt.reason.clone(),
            output: outputs.one(&product.output)?,
            conflicts: product.conflicts.clone(),
            choices,
        });
    }
    Ok(outputs.send(&api.bus, &id, &items)?)
}

pub async fn review(
    State(api): Shared,
    Path(id): Path<RunId>,
    body: Body<Reviewed>,
) -> Result<Json<Progress>, Refusal> {
    let (reviewed, run) = (body.parse()?, api.read(&id).await?);
    let named = |name: &str| run.queue().find(|item| item.name == name);
    let Some(item) = named(&reviewed.item).or_else(|| named(&format!("@{}", reviewed.item))) else {
        let names: Vec<String> = run.queue().map(|item| item.name).collect();
        let remedy = suggest(&reviewed.item, names.iter().map(String::as_str), "`muster review` lists those that are");
        return Err(Refusal::new(
            StatusCode::NOT_FOUND,
            format!("`{}` is not in the review queue; {remedy}", reviewed.item),
        ));
    };
    if reviewed.attempt.is_some_and(|seen| seen != item.attempt) {
        let why = format!("`{}` has a newer result than the one that was reviewed; look at that first", item.name);
        return Err(Refusal::new(StatusCode::CONFLICT, why));
    }

    let choice = read_choice(&api, &run, &item, reviewed).await?;
    if !run.takes_changes() && (choice != Review::Accept {} || !item.doubt.choices.is_empty()) {
        let why = format!(
            "the run {id} has {}, so its results cannot change; resume or retry it first",
            run.progress().status
        );
        return Err(Refusal::new(StatusCode::CONFLICT, why.replace("has cancelled", "was cancelled")));
    }
    // A result that a person has turned down must not come back in the next run.
    if let Some(key) = item.product.cached.as_ref().and_then(|it| it.key()).filter(|_| choice != Review::Accept {}) {
        api.bus
            .evict(key)
            .await
            .unwrap_or_else(|error| tracing::warn!("cannot remove a result from the cache: {error:#}"));
    }
    let review = Request::Review { item: item.name, attempt: item.attempt, choice };
    drop(run);
    request(&api, &id, review).await
}

async fn read_choice(api: &Api, run: &Run, item: &Item<'_>, reviewed: Reviewed) -> Result<Review, Refusal> {
    let refuse = |key: &str, message: String| Err(Faults::one(key, message).into());
    match (reviewed.accept, reviewed.pick, reviewed.edit, reviewed.send_back) {
        (true, None, None, None) => Ok(Review::Accept {}),
        (false, Some(number), None, None) => match item.doubt.choices.get(number.wrapping_sub(1)) {
            Some(choice) => Ok(Review::Replace { output: choice.output.clone(), is_edit: false }),
            None => refuse(
                "pick",
                format!(
                    "`{}` has {}; pick one by its number",
                    item.name,
                    text::count(item.doubt.choices.len(), "choice")
                ),
            ),
        },
        (false, None, Some(edit), None) => {
            let form = item.product.output.form;
            let is_json = || {
                serde_json::from_str::<IgnoredAny>(&edit)
                    .map(drop)
                    .map_err(|error| format!("the output is not JSON: {error}"))
            };
            let verdict = match (run.schema(item.node), form) {
                _ if edit.trim().is_empty() => Err("the result would be empty".into()),
                // A string is kept as its text.
                (Some(schema), Form::Text) => conform(&edit, schema)
                    .or_else(|_| conform(&serde_json::Value::from(edit.trim_end()).to_string(), schema)),
                (Some(schema), _) => conform(&edit, schema),
                (None, Form::Json) => is_json(),
                (None, Form::PerInput) => conform(&edit, &serde_json::json!({"type": "object", "minProperties": 1})),
                (None, Form::Text) => Ok(()),
            };
            if let Err(why) = verdict {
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
