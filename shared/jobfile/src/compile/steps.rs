//! What each of a job's steps does, and how much goes into one of its subtasks. A job's own `each` is its only step.

use muster_types::{
    fault::Faults,
    model::{BYTES_PER_TOKEN, Model, Role},
    pattern::normalise,
    plan::{ANYWHERE, Action, Origin, Plan, Step},
    spec::{LABEL_BYTES, RunSpec},
    steps::{Capacity, JobStep, StepKind},
};

use super::columns::Columns;
use crate::{
    job::{Batch, Each, Job, Reduce, StepDraft},
    plan::check::default_step,
};

/// A filter costs a process for each subtask, and nothing for each record.
const JQ_CAPACITY: Capacity = Capacity { inputs: 1000, target: 1 << 20, room: u64::MAX };
/// What a `reduce` keeps free for its own wording, and for what it is told is missing.
const REDUCE_FRAME_BYTES: u64 = 1500;

/// A plan that has no subtasks yet. `reads` are those of each step, and `columns` those of the first one's table.
pub fn empty_plan(job: &Job, spec: &RunSpec, reads: Vec<Vec<u32>>, columns: &Columns) -> Result<Plan, Faults> {
    let own = StepDraft { each: job.each.clone(), ..StepDraft::default() };
    let drafts = if job.steps.is_empty() { std::slice::from_ref(&own) } else { &job.steps };
    let no_columns = Columns::default();
    let mut plan = Plan::new(Origin::Each, vec![], vec![]);
    for (at, (draft, reads)) in drafts.iter().zip(reads).enumerate() {
        let key = if job.steps.is_empty() { "each".into() } else { format!("steps[{at}].each") };
        let (kind, steps, capacity) = match (&draft.each, &draft.reduce) {
            (Some(each), _) => {
                let steps = each_steps(each, &key, spec, if at == 0 { columns } else { &no_columns })?;
                let model = spec.models.get(&Role::Worker).filter(|_| each.run.is_none());
                let capacity =
                    capacity(each.batch.unwrap_or(Batch::Of(1)), model, &steps[0], spec, &key, &reads, at == 0)?;
                (StepKind::Each {}, steps, capacity)
            }
            (None, Some(reduce)) => reduce_step(reduce, spec),
            (None, None) => {
                let step = Step::new(Action::Jq(draft.jq.clone().unwrap_or_default()));
                (StepKind::Jq {}, [step.clone(), step], JQ_CAPACITY)
            }
        };
        plan.steps.extend(steps);
        plan.job_steps.push(JobStep { name: draft.name.clone(), kind, capacity, reads });
    }
    Ok(plan)
}

/// The step for a lone input, and that for a batch.
fn each_steps(each: &Each, key: &str, spec: &RunSpec, columns: &Columns) -> Result<[Step; 2], Faults> {
    let (key, action) = match (&each.run, &each.instruction) {
        (Some(command), _) => (format!("{key}.run"), Action::Run(command.clone())),
        (None, Some(instruction)) => (format!("{key}.instruction"), Action::Instruction(instruction.clone())),
        (None, None) => ("task".into(), Action::Instruction(spec.job.task.clone())),
    };
    let action = columns.spell(action);
    columns.check(spec.pages.first().map_or("", |page| &page.source), &key, &action)?;

    let is_code = spec.repository.is_some();
    // A row is no file, so its subtask has none to keep to.
    let writes_anywhere = is_code && each.rows.is_some() && each.writes.is_empty();
    let writes =
        if writes_anywhere { vec![ANYWHERE.into()] } else { each.writes.iter().map(|it| normalise(it)).collect() };
    let single = Step {
        schema: each.schema.clone(),
        check: each.check.as_deref().map(|check| columns.spell_in_check(check, &spec.job)),
        combine: each.combine,
        budget: each.budget,
        writes,
        samples: each.samples.filter(|samples| *samples > 1),
        ..default_step(action, &spec.job)
    };
    let batched = Step { per_input: each.run.is_none() && !is_code, ..single.clone() };
    Ok([single, batched])
}

fn reduce_step(Reduce { instruction, by, schema }: &Reduce, spec: &RunSpec) -> (StepKind, [Step; 2], Capacity) {
    // The answer for a part of a group is prose, since a schema may have no place for what the whole needs.
    let partial = Step::new(Action::Instruction(instruction.clone()));
    let whole = Step { schema: schema.clone(), ..partial.clone() };
    let input_bytes = spec.models.get(&Role::Worker).map_or(0, Model::max_input_bytes);
    let room = input_bytes.saturating_sub(whole.prompt_bytes() + REDUCE_FRAME_BYTES);
    (StepKind::Reduce { by: by.clone() }, [whole, partial], Capacity { inputs: u64::MAX, target: room, room })
}

fn capacity(
    batch: Batch,
    model: Option<&Model>,
    step: &Step,
    spec: &RunSpec,
    key: &str,
    reads: &[u32],
    is_first: bool,
) -> Result<Capacity, Faults> {
    let Some(model) = model else {
        let (inputs, target) = if let Batch::Of(inputs) = batch { (inputs, u64::MAX) } else { (50, 1 << 20) };
        return Ok(Capacity { inputs, target, room: u64::MAX });
    };
    if spec.repository.is_some() || step.has_tool("read") {
        // An agent reads a large file in pieces, so none is split.
        let (inputs, target) =
            if let Batch::Of(inputs) = batch { (inputs, u64::MAX) } else { (10, model.max_input_bytes() / 4) };
        return Ok(Capacity { inputs, target, room: u64::MAX });
    }
    let mut faults = Faults::default();
    let inputs = spec.inputs().filter(|_| is_first).map(|(position, _)| ("files".to_owned(), position));
    for (key, position) in inputs.chain(reads.iter().map(|&position| (format!("{key}.reads"), position))) {
        if let Err(message) = spec.require_text(position) {
            faults.add(key, message);
        }
    }
    let shared = step.prompt_bytes() + reads.iter().map(|&file| spec.file(file).prompt_bytes()).sum::<u64>();
    let room = model.max_input_bytes().saturating_sub(shared);
    if room < 2 * LABEL_BYTES {
        faults.add(key, format!("its instruction, schema and `reads` leave no room for an input in the context of {}; shorten them, or use a larger model", model.name));
    }
    faults.into_result()?;
    let own = batch_capacity(batch, model, room);
    Ok(match spec.models.get(&Role::Cheap) {
        // A batch must suit both of a cascade's models. A lone input that the cheap one cannot take is escalated.
        Some(cheap) => {
            let cheap = batch_capacity(batch, cheap, cheap.max_input_bytes().saturating_sub(shared));
            Capacity { inputs: own.inputs.min(cheap.inputs), target: own.target.min(cheap.target), room }
        }
        None => own,
    })
}

fn batch_capacity(batch: Batch, model: &Model, room: u64) -> Capacity {
    match batch {
        Batch::Of(inputs) => Capacity { inputs, target: room, room },
        // The answers share one output cap, and an answer can be as long as its input.
        Batch::Auto => Capacity {
            // A model with a small context is a small one, and mixes up the rows of a long batch.
            inputs: (model.max_output_tokens / 400).min(model.context.map_or(20, |it| it / 1600)).clamp(1, 20),
            target: room.min(model.max_output_tokens * BYTES_PER_TOKEN / 2),
            room,
        },
    }
}
