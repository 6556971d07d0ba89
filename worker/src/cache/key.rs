//! The key of a result: a hash of all that its attempt was given.

use std::time::Duration;

use anyhow::Result;
use muster_types::{
    blob::{Blob, sha256},
    model::Model,
    money::Budget,
    plan::{Action, Step},
    spec::{CompiledJob, File, RunSpec},
    template,
    wire::{Assignment, CacheOptions, Purpose},
};
use serde_json::{Value, json};

use crate::context::AttemptContext;

fn files(files: &[File]) -> Value {
    files
        .iter()
        .map(|file| json!([file.name, file.content.sha256(), file.conversion.is_some(), file.executable, file.input]))
        .collect()
}

/// The columns that a model is shown, and those that the check is given. A command or an agent that edits may use any.
fn used_columns(assignment: &Assignment, row: &File) -> Result<Value> {
    let Assignment { step, code, reduce, .. } = assignment;
    let is_asked = matches!(step.action, Action::Instruction(_)) && code.is_none() && reduce.is_none();
    let (Blob::Inline(json), true) = (&row.content, is_asked) else { return Ok(row.content.sha256().into()) };
    let values = template::row(json)?;
    let names = |template: &str| -> Vec<String> { template::names(template).map(Into::into).collect() };
    let checked = names(step.check.as_deref().unwrap_or_default());
    let checked: Vec<_> = values.iter().filter(|(column, _)| checked.contains(column)).collect();
    Ok(json!([template::shown(&values, &names(step.action.text())), checked]))
}

/// `None` for work that is not cached. With `input`, the key that this one of a batch's files would have by itself.
pub async fn cache_key(
    cx: &AttemptContext<'_>,
    caching: &CacheOptions,
    input: Option<&File>,
) -> Result<Option<String>> {
    let subtask = input.map_or(&cx.assignment.subtask, |file| &file.name);
    let per_input = cx.assignment.step.per_input && input.is_none();
    let Assignment { step, conventions, part, reads, assets, results, encoding, model, code, .. } = cx.assignment;
    // Work that follows a conflict or a failed join starts from more than a tree.
    let is_rework =
        code.as_ref().is_some_and(|it| it.is_at_fault || it.is_replay || !it.rivals.is_empty() || it.carried.is_some());
    let Some(purpose) = purpose_key(cx).await?.filter(|_| !is_rework) else { return Ok(None) };
    let kind = &cx.assignment.purpose;
    // The id keeps subtasks that are meant to answer apart, such as samples, from sharing an answer. A row's or a
    // batch's is only its place among the inputs.
    let (id, own) = match input.map_or(&cx.assignment.files[..], std::slice::from_ref) {
        records if cx.assignment.reduce.is_some() => {
            ("", records.iter().map(|record| record.content.sha256()).collect())
        }
        [row]
            if row.row
                && !per_input
                && (!row.input || matches!(step.action, Action::Instruction(_)))
                && *kind == (Purpose::Work {}) =>
        {
            (
                subtask.rsplit_once(&row.name).map_or(subtask.as_str(), |(_, child)| child),
                used_columns(cx.assignment, row)?,
            )
        }
        // A critic's id says only how many came before it.
        own if matches!(cx.assignment.purpose, Purpose::Criticize { .. }) => ("", files(own)),
        own if per_input => (subtask.find('@').map_or("", |at| &subtask[at..]), files(own)),
        // A model sees only its part of a file, though a check gets the whole.
        [file] if part.is_some() && step.check.is_none() && step.tools.is_empty() => {
            (subtask.as_str(), json!(file.name))
        }
        own => (subtask.as_str(), files(own)),
    };
    let results = results
        .iter()
        .map(|it| json!([(id == subtask).then_some(&it.subtask), it.output.form, it.output.blob.sha256(), it.range]));
    let agent = step.agent.as_ref().and_then(|name| cx.host.settings.all_agents().remove(name));
    let runs_commands = code.is_some() || step.check.is_some() || matches!(step.action, Action::Run(_));
    let granted = cx.host.settings.commands.env.iter().filter(|_| runs_commands);
    let variables: Value = granted.map(|name| json!([name, std::env::var_os(name)])).collect();
    let key = json!({
        "release": env!("CARGO_PKG_VERSION"),
        "task": caching.task,
        "id": id,
        "purpose": purpose,
        "step": Step { required: false, timeout: None, budget: Budget::default(), pool: None, rule: None, per_input, ..step.clone() },
        "conventions": conventions,
        "background": cx.assignment.background,
        "wants_summary": cx.assignment.wants_summary,
        "wants_confidence": cx.assignment.wants_confidence(),
        "model": model.as_ref().map(|model| model_key(cx, model)),
        "agent": agent.map(|agent| agent.command),
        "files": [own, files(reads), files(assets)],
        "part": part.as_ref().map(|part| (part.number, part.of, part.text.sha256())),
        "results": results.collect::<Value>(),
        "encoding": encoding,
        "variables": variables,
        "cites": cx.assignment.cites, "reduce": cx.assignment.reduce,
        "subagents": cx.assignment.research.as_ref().map(|research| research.subagents),
        "code": code.as_ref().map(|it| json!([it.repository.base.prefix, it.setup, it.checks, it.job_check])),
    });
    Ok(Some(sha256(key.to_string().as_bytes())))
}

/// A secret header counts by its variable's name, so that a new key loses no result.
fn model_key(cx: &AttemptContext<'_>, model: &Model) -> Value {
    let provider = cx.host.settings.providers.get(model.name.provider()).cloned().unwrap_or_default();
    json!([model.name, model.params, model.extra_body, provider.headers, provider.structured_output])
}

async fn purpose_key(cx: &AttemptContext<'_>) -> Result<Option<Value>> {
    let purpose = &cx.assignment.purpose;
    Ok(Some(match purpose {
        _ if matches!(cx.assignment.step.action, Action::Jq(_)) => return Ok(None),
        Purpose::Work {} | Purpose::Condense {} => json!(purpose),
        Purpose::Synthesize { plan, missing, diff } => {
            json!({"synthesize": [plan, missing, diff.as_ref().map(Blob::sha256)]})
        }
        Purpose::Merge { .. } if cx.assignment.model.is_some() => json!(purpose),
        Purpose::Criticize { diff } => json!({"criticize": diff.as_ref().map(Blob::sha256)}),
        Purpose::Choose { diffs } => json!({"choose": diffs.iter().map(Blob::sha256).collect::<Value>()}),
        Purpose::Plan { spec, scope } => {
            json!({"plan": [spec_key(cx, spec).await?, json!(scope)]})
        }
        Purpose::Revise { spec, plan, states, failing: None } => {
            json!({"revise": [spec_key(cx, spec).await?, json!(plan), json!(states)]})
        }
        _ => return Ok(None),
    }))
}

/// All that a planner is told of the job, and that its plan is checked against.
async fn spec_key(cx: &AttemptContext<'_>, spec: &Blob) -> Result<Value> {
    let spec: RunSpec = cx.store.get_record(spec).await?;
    let job = CompiledJob { source: None, priority: 0, budget: Budget::default(), timeout: Duration::ZERO, ..spec.job };
    let models: Value =
        spec.models.iter().map(|(role, model)| json!([role, model.name, model.max_input_bytes()])).collect();
    Ok(json!([job, files(&spec.files), models]))
}
