//! The plan of an `each` job: a subtask per input, per batch of inputs, or per part of a file too big for the model.

use std::collections::BTreeSet;

use bytes::Bytes;
use muster_types::{
    blob::Blob,
    fault::Faults,
    limits,
    model::{BYTES_PER_TOKEN, Model, Role},
    pattern::normalise,
    plan::{ANYWHERE, Action, LeftAlone, Origin, Part, Plan, Step, Subtask},
    spec::{File, LABEL_BYTES, RunSpec},
    template, text,
};

use super::{Objects, columns::Columns};
use crate::{
    job::{Batch, Each},
    plan::check::default_step,
};

/// The positions of the plan's two steps.
const SINGLE: u32 = 0;
const BATCHED: u32 = 1;

/// How much goes into one subtask.
struct Capacity {
    inputs: u64,
    /// What a batch is filled to.
    target: u64,
    /// What one input may take before it must be split.
    room: u64,
}

pub fn plan(
    each: &Each,
    spec: &RunSpec,
    reads: Vec<u32>,
    contents: &[Bytes],
    objects: &mut Objects,
) -> Result<Plan, Faults> {
    let (key, action) = match (&each.run, &each.instruction) {
        (Some(command), _) => ("each.run", Action::Run(command.clone())),
        (None, Some(instruction)) => ("each.instruction", Action::Instruction(instruction.clone())),
        (None, None) => ("task", Action::Instruction(spec.job.task.clone())),
    };
    let model = spec.models.get(&Role::Worker).filter(|_| each.run.is_none());
    let columns = Columns::of(spec);
    let action = columns.spell(action);
    columns.check(key, &action)?;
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
    let batched = Step { per_input: model.is_some() && !is_code, ..single.clone() };
    let capacity = capacity(each.batch.unwrap_or(Batch::Of(1)), model, &single, spec, &reads)?;
    let mut subtasks: Vec<Subtask> = vec![];
    let mut used = u64::MAX;
    let mut empty = vec![];
    for (position, file) in spec.inputs() {
        if model.is_some() && is_empty(file, contents.get(position as usize), &single.action, spec) {
            empty.push(position);
            continue;
        }
        let bytes = if model.is_some() || is_code { file.prompt_bytes() } else { file.content.size() };
        let alone = Subtask { id: file.name.clone(), step: SINGLE, files: vec![position], ..Subtask::default() };
        match subtasks.last_mut() {
            _ if bytes > capacity.room && each.combine => {
                subtasks.push(alone);
                used = u64::MAX;
            }
            _ if bytes > capacity.room => {
                let parts = split(file, contents.get(position as usize), spec, capacity.room, objects)?;
                subtasks.extend(parts.into_iter().map(|part| Subtask {
                    id: format!("{}#{}", file.name, part.number),
                    part: Some(part),
                    ..alone.clone()
                }));
                used = u64::MAX;
            }
            Some(batch)
                if (batch.files.len() as u64) < capacity.inputs
                    && used.saturating_add(bytes) <= capacity.target
                    && used < u64::MAX =>
            {
                batch.files.push(position);
                batch.step = BATCHED;
                used += bytes;
            }
            _ => {
                subtasks.push(alone);
                used = bytes;
            }
        }
    }
    if subtasks.is_empty() {
        return Err(Faults::one(
            if each.rows.is_some() { "each.rows" } else { "files" },
            "every input is empty, so there is nothing to ask about; check that these are the right ones",
        ));
    } else if subtasks.len() > limits::SUBTASKS || subtasks.len() * reads.len() > limits::LINKS {
        return Err(Faults::one(
            "each",
            format!(
                "this makes {} subtasks, which with their `reads` pass the limits; use `batch`, or split the job",
                subtasks.len()
            ),
        ));
    }
    name(&mut subtasks, spec);
    for subtask in &mut subtasks {
        subtask.reads = reads.iter().copied().filter(|file| !subtask.files.contains(file)).collect();
    }
    let left_alone = (!empty.is_empty()).then(|| LeftAlone { files: empty, reason: "it is empty".into() });
    Ok(Plan { left_alone: Vec::from_iter(left_alone), ..Plan::new(Origin::Each, vec![single, batched], subtasks) })
}

/// Whether a model would be shown nothing of it. An empty file in a repository can still be edited.
fn is_empty(file: &File, bytes: Option<&Bytes>, action: &Action, spec: &RunSpec) -> bool {
    match (&file.content, bytes) {
        (Blob::Inline(json), _) if file.row => template::row(json).is_ok_and(|row| {
            let named: Vec<&String> = template::names(action.text()).filter_map(|name| row.get(name)).collect();
            let shown = if named.is_empty() { row.values().collect() } else { named };
            shown.iter().all(|value| value.trim().is_empty())
        }),
        (_, Some(bytes)) if spec.repository.is_none() => {
            text::decode(bytes, spec.job.encoding()).is_ok_and(|text| text.trim().is_empty())
        }
        _ => false,
    }
}

fn capacity(
    batch: Batch,
    model: Option<&Model>,
    step: &Step,
    spec: &RunSpec,
    reads: &[u32],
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
    for (key, position) in spec
        .inputs()
        .map(|(position, _)| ("files", position))
        .chain(reads.iter().map(|&position| ("each.reads", position)))
    {
        if let Err(message) = spec.require_text(position) {
            faults.add(key, message);
        }
    }
    let shared = step.prompt_bytes() + reads.iter().map(|&file| spec.file(file).prompt_bytes()).sum::<u64>();
    let room = model.max_input_bytes().saturating_sub(shared);
    if room < 2 * LABEL_BYTES {
        faults.add("each", format!("its instruction, schema and `reads` leave no room for an input in the context of {}; shorten them, or use a larger model", model.name));
    }
    faults.into_result()?;
    Ok(match batch {
        Batch::Of(inputs) => Capacity { inputs, target: room, room },
        // The answers share one output cap, and an answer can be as long as its input.
        Batch::Auto => Capacity {
            // A model with a small context is a small one, and mixes up the rows of a long batch.
            inputs: (model.max_output_tokens / 400).min(model.context.map_or(20, |it| it / 1600)).clamp(1, 20),
            target: room.min(model.max_output_tokens * BYTES_PER_TOKEN / 2),
            room,
        },
    })
}

fn split(
    file: &File,
    bytes: Option<&Bytes>,
    spec: &RunSpec,
    room: u64,
    objects: &mut Objects,
) -> Result<Vec<Part>, Faults> {
    let Some(Ok(text)) = bytes.map(|bytes| text::decode(bytes, spec.job.encoding())) else {
        return Err(Faults::one(
            "each.rows",
            format!("the row `{}` exceeds the model's context; shorten it, or use a larger model", file.name),
        ));
    };
    let pieces = text::cut(&text, room.saturating_sub(file.name.len() as u64 + LABEL_BYTES).max(LABEL_BYTES) as usize);
    let of = pieces.len() as u32;
    Ok(pieces
        .into_iter()
        .zip(1..)
        .map(|(piece, number)| Part { number, of, text: objects.add(Bytes::copy_from_slice(piece.as_bytes())) })
        .collect())
}

/// Names the batches, and keeps made-up ids clear of any file's name.
fn name(subtasks: &mut [Subtask], spec: &RunSpec) {
    let taken: BTreeSet<&str> = spec.inputs().map(|(_, file)| file.name.as_str()).collect();
    for (batch, number) in subtasks.iter_mut().filter(|subtask| subtask.step == BATCHED).zip(1..) {
        batch.id = format!("batch-{number}");
    }
    for subtask in subtasks.iter_mut().filter(|subtask| subtask.step == BATCHED || subtask.part.is_some()) {
        while taken.contains(subtask.id.as_str()) {
            subtask.id.push('_');
        }
    }
}
