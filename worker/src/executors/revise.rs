//! The planner's second looks: after a round, and as the supervisor of a subtask that is about to fail.

use muster_jobfile::{job::SubtaskDraft, plan::revision::Revision};
use muster_llm::{Prompt, object};
use muster_types::{
    blob::Blob,
    codec,
    ids::{ModelName, Pool},
    output::Form,
    plan::{Action, Origin, Plan},
    result::{Redirect, Verdict},
    spec::{File, RunSpec},
    text,
    wire::SubtaskState,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::plan::{describe, grant_rules, refuse_plan, subtask_schema, tidy_subtask};
use crate::{
    context::AttemptContext,
    outcome::{Halt, WorkResult},
    prompt::{MATERIAL, PromptBuilder, bad_output, feedback},
};

const REPLAN: &str = "You revise the plan for a task, now that a round of its subtasks has ended. Do not do the task. \
`subtasks` are new ones, and those that replace an open one of the same `id`. `drop` lists the ids of open ones that are \
no longer needed. A subtask that is not open stays as it is. If the plan is enough, leave both empty.";
const SUPERVISE: &str = "One subtask of a plan is about to fail. Choose the `action` that is most likely to get it done: \
`reword` it, with a better `instruction`; `split` it into `subtasks`, which between them take all of its files, and of \
which those that no other depends on must pass its check; \
`reassign` it to another `model` or `pool`; or `leave` it to fail. Give your `reason`, and null or nothing for the rest.";
const WORKERS: &str = "A worker sees only the conventions, its own instruction and files, and the results of the subtasks in \
its `depends_on`, so make each instruction complete.";

#[derive(Deserialize)]
struct Remedy {
    action: String,
    #[serde(default)]
    reason: String,
    instruction: Option<String>,
    model: Option<ModelName>,
    pool: Option<Pool>,
    subtasks: Option<Vec<SubtaskDraft>>,
}

struct RevisionInput<'a> {
    spec: RunSpec,
    plan: &'a Plan,
    states: &'a [SubtaskState],
}

pub async fn execute(
    cx: &mut AttemptContext<'_>,
    spec: &Blob,
    plan: &Plan,
    states: &[SubtaskState],
    failing: Option<u32>,
) -> Result<WorkResult, Halt> {
    let input = RevisionInput { spec: cx.store.get_record(spec).await?, plan, states };
    let model = cx.gateway.model()?;
    let job = &input.spec.job;
    let rules = [format!("Make at most {} subtasks.", job.plan_limits.max_subtasks), WORKERS.into()]
        .into_iter()
        .chain(grant_rules(&input.spec));
    let role = if failing.is_some() { SUPERVISE } else { REPLAN };
    let system = format!("{role} {MATERIAL}\n\n- {}", rules.collect::<Vec<_>>().join("\n- "));
    let mut draft = PromptBuilder::default();
    draft.paragraph(&format!("The task: {}", job.task));
    draft.conventions(&plan.conventions);
    draft.tagged(
        "plan",
        &[],
        &input.describe(
            (model.max_input_bytes() as usize / 3 * 2).saturating_sub(draft.text.len() + system.len()),
            failing,
        ),
    );
    let inputs: Vec<File> = input.spec.inputs().map(|(_, file)| file.clone()).collect();
    let subtasks = json!({"type": "array", "items": subtask_schema(&input.spec, &inputs, &[])});
    let Some(failing) = failing else {
        let schema = object([("subtasks", subtasks), ("drop", json!({"type": "array", "items": {"type": "string"}}))]);
        let system = format!("{system}\n\n{}", describe(&schema));
        let user = draft.finish(cx.store.feedback().await?, model);
        let (revision, reply) =
            cx.gateway.ask_for(Prompt { system, user, schema: Some(schema), ..Prompt::default() }).await?;
        return apply_revision(cx, &input, revision, false, &reply);
    };
    let id = &plan.subtasks[failing as usize].id;
    let step = &cx.assignment.step;
    draft.tagged(
        "failing",
        &[("id", id)],
        &format!("{}\n\nWhat went wrong: {}", step.action.text(), step.done_when.as_deref().unwrap_or_default()),
    );
    for file in &cx.assignment.files {
        if let (true, Blob::Inline(row)) = (file.row, &file.content) {
            draft.tagged("row", &[("name", &file.name)], &text::clip(&String::from_utf8_lossy(row), 2000));
        }
    }
    let offers = job.supervisor.clone().unwrap_or_default();
    draft.paragraph(&format!(
        "The models that you may choose: {}. The pools: {}.",
        json!(offers.models),
        json!(offers.pools)
    ));
    let can_reassign = !offers.models.is_empty() || !offers.pools.is_empty();
    let actions =
        [("reword", true), ("split", plan.origin != Origin::Each), ("reassign", can_reassign), ("leave", true)];
    let actions: Vec<&str> =
        actions.into_iter().filter_map(|(action, is_possible)| is_possible.then_some(action)).collect();
    let maybe = || json!({"type": ["string", "null"]});
    let action = json!({"type": "string", "enum": actions});
    let schema = object([
        ("reason", json!({"type": "string"})),
        ("action", action),
        ("instruction", maybe()),
        ("model", maybe()),
        ("pool", maybe()),
        ("subtasks", subtasks),
    ]);
    let system = format!("{system}\n\n{}", describe(&schema));
    let (remedy, reply): (Remedy, _) =
        cx.gateway.ask_for(Prompt { system, user: draft.text, schema: Some(schema), ..Prompt::default() }).await?;
    let Remedy { action, reason, mut instruction, model, pool, subtasks } = remedy;
    instruction.take_if(|text| text.trim().is_empty());
    let is_offered =
        model.iter().all(|it| offers.models.contains(it)) && pool.iter().all(|it| offers.pools.contains(it));
    let redirect =
        Redirect { instruction: instruction.map(|text| text::clip(&text, 32 << 10).into_owned()), model, pool };
    let made = match (action.as_str(), subtasks.filter(|subtasks| !subtasks.is_empty())) {
        ("leave", _) => WorkResult::plain(Default::default(), Form::Text),
        ("split", Some(subtasks)) if actions.contains(&"split") => {
            apply_revision(cx, &input, Revision { subtasks, drop: vec![id.clone()], left_alone: vec![] }, true, &reply)?
        }
        ("reword" | "reassign", _) if is_offered && redirect != Redirect::default() => WorkResult {
            verdict: Some(Box::new(Verdict::Redirected(redirect))),
            ..WorkResult::plain(Default::default(), Form::Text)
        },
        _ => return Err(bad_output(&reply, "the remedy is incomplete, or is not one of those offered")),
    };
    Ok(WorkResult { summary: reason, ..made })
}

fn apply_revision(
    cx: &mut AttemptContext<'_>,
    input: &RevisionInput<'_>,
    mut revision: Revision,
    is_replacement: bool,
    reply: &str,
) -> Result<WorkResult, Halt> {
    if revision.subtasks.is_empty() && revision.drop.is_empty() {
        return Ok(WorkResult::plain(Default::default(), Form::Text));
    }
    revision.subtasks.iter_mut().for_each(tidy_subtask);
    let revised = revision.apply(input.plan, input.states, &input.spec, is_replacement).map_err(|faults| {
        let (failure, faults) = refuse_plan(cx, "revision", &faults);
        Halt::Failed { failure, feedback: feedback(reply, &faults) }
    })?;
    Ok(WorkResult {
        verdict: Some(Box::new(Verdict::Revised {})),
        ..WorkResult::plain(codec::encode(&revised), Form::Text)
    })
}

impl RevisionInput<'_> {
    /// A line for each subtask, in about `room` bytes. Those that can be changed come first, and get more of it.
    fn describe(&self, room: usize, failing: Option<u32>) -> String {
        let Self { spec, plan, states } = self;
        let mut shown: Vec<usize> = (0..plan.subtasks.len()).collect();
        shown.sort_by_key(|&at| (Some(at as u32) != failing, !states[at].is_open));
        let share = (room / shown.len().max(1) / 3).max(80);
        let mut text = String::new();
        for (done, &at) in shown.iter().enumerate() {
            let subtask = &plan.subtasks[at];
            let SubtaskState { status, summary: said, is_open } = &states[at];
            let most = if *is_open { share * 2 } else { share };
            let files = subtask
                .files
                .iter()
                .map(|&file| spec.name(file))
                .chain(plan.step(subtask).writes.iter().cloned())
                .collect::<Vec<_>>();
            let files = files.iter().map(String::as_str);
            let action = &plan.step(subtask).action;
            let kind = if matches!(action, Action::Run(_)) { "command" } else { "instruction" };
            let line = json!({
                "id": subtask.id, "status": status, "open": is_open, kind: text::line(action.text(), most),
                "files": files.take(if *is_open { 200 } else { 5 }).collect::<Value>(),
                "depends_on": subtask.depends_on.iter().map(|&other| plan.subtasks[other as usize].id.as_str()).collect::<Value>(),
                "outcome": text::line(said, most * 2),
            }).to_string();
            if done > 0 && text.len() + line.len() > room {
                return text + &format!("(and {} more)", shown.len() - done);
            }
            text += &(line + "\n");
        }
        text
    }
}
