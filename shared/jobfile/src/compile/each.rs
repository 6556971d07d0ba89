//! The first subtasks of a job with `each` or `steps`: one for each input, for each batch of inputs, or for each part of a
//! file that is too big for the model.

use std::{
    collections::{BTreeSet, HashMap},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use bytes::Bytes;
use muster_types::{
    blob::Blob,
    cascade::CascadePart,
    codec,
    fault::Faults,
    limits,
    plan::{Action, LeftAlone, Part, Plan, Step, Subtask},
    spec::{LABEL_BYTES, RunSpec},
    steps::{JobStep, Kept},
    text,
};
use serde_json::value::RawValue;

use super::{Objects, cascade, inputs::Input, kept::EarlierResult, order::ImportOrder};
use crate::job::Cascade;

/// Inputs of different lanes share no batch, and the lanes are planned in this order.
#[derive(Clone, Copy, PartialEq)]
enum Lane {
    /// Labelled rows that were drawn for a pilot.
    Sample,
    /// Both of a cascade's models answer these.
    CascadeSample,
    New,
    /// These cost nothing if their results still pass, and would leave the batches of the others half empty.
    Kept,
    Repeat,
}

pub struct Options<'a> {
    /// Where a fault in an input is reported.
    pub key: &'a str,
    pub pilot: Option<u32>,
    pub cascade: Option<&'a Cascade>,
    /// Whether files go after those that they import.
    pub is_ordered: bool,
}

struct Planner<'a> {
    spec: &'a RunSpec,
    objects: &'a mut Objects,
    step: &'a JobStep,
    single: &'a Step,
    /// Where a fault in an input is reported.
    key: &'a str,
    has_cascade: bool,
    subtasks: Vec<Subtask>,
}

/// Gives `plan` the subtasks of its first step.
pub fn add_subtasks(
    mut plan: Plan,
    inputs: &[Input<'_>],
    &Options { key, pilot, cascade, is_ordered }: &Options<'_>,
    spec: &RunSpec,
    objects: &mut Objects,
) -> Result<Plan, Faults> {
    let single = &plan.steps[0];
    let step = &plan.job_steps[0];
    let is_asked = matches!(single.action, Action::Instruction(_));
    // An empty file in a repository can still be edited.
    let skips_blanks = is_asked && (spec.repository.is_none() || !spec.pages.is_empty());
    let (empty, inputs): (Vec<&Input<'_>>, Vec<&Input<'_>>) =
        inputs.iter().partition(|input| skips_blanks && input.is_blank);
    let sample = draw_sample(&inputs, spec, pilot.unwrap_or(0) as usize);
    let mut planner = Planner { spec, objects, step, single, key, has_cascade: false, subtasks: vec![] };
    let (cascade, cascade_sample) = cascade
        .and_then(|cascade| {
            let new = inputs.iter().filter(|input| input.kept.is_none()).map(|input| input.position);
            let whole = new.filter(|position| !sample.contains(position) && !planner.is_too_big(*position));
            cascade::draw(cascade, single, &spec.job.task, whole.collect())
        })
        .unzip();
    planner.has_cascade = cascade.is_some();
    let lane_of = |input: &Input<'_>| match input {
        _ if sample.contains(&input.position) => Lane::Sample,
        _ if cascade_sample.as_ref().is_some_and(|sample| sample.contains(&input.position)) => Lane::CascadeSample,
        Input { kept: Some(_), .. } => Lane::Kept,
        Input { is_repeat: true, .. } if is_asked && spec.repository.is_none() => Lane::Repeat,
        _ => Lane::New,
    };

    let order = is_ordered.then(|| ImportOrder::of(spec));
    let mut sampled = 0;
    match &order {
        Some(order) => planner.add_in_order(&inputs, order)?,
        None => {
            for lane in [Lane::Sample, Lane::CascadeSample, Lane::New, Lane::Kept, Lane::Repeat] {
                let own: Vec<&Input<'_>> = inputs.iter().copied().filter(|input| lane_of(input) == lane).collect();
                planner.add_lane(&own, lane)?;
                if lane == Lane::Sample {
                    sampled = planner.subtasks.len();
                }
            }
        }
    }
    let mut subtasks = planner.subtasks;
    if let Some(order) = &order {
        order.link(&mut subtasks)?;
    }
    check_count(&subtasks, step, key, spec)?;
    name(&mut subtasks, spec);

    let empty: Vec<u32> = empty.iter().map(|input| input.position).collect();
    plan.left_alone.extend((!empty.is_empty()).then(|| LeftAlone { files: empty, reason: "it is empty".into() }));
    if spec.repository.is_some() {
        plan.job_steps.clear();
    }
    Ok(Plan { subtasks, sampled, cascade, ..plan })
}

/// The positions of `size` labelled rows, at random. Any job on the same table draws the same, so that two can be compared.
fn draw_sample(inputs: &[&Input<'_>], spec: &RunSpec, size: usize) -> BTreeSet<u32> {
    let is_input = |position: &u32| inputs.binary_search_by_key(position, |input| input.position).is_ok();
    let mut labelled: Vec<u32> = spec.gold.rows.iter().map(|(position, _)| *position).filter(is_input).collect();
    let first_row = spec.table_rows().start;
    labelled
        .sort_by_cached_key(|position| BuildHasherDefault::<DefaultHasher>::default().hash_one(position - first_row));
    labelled.into_iter().take(size).collect()
}

impl Planner<'_> {
    fn add_lane(&mut self, inputs: &[&Input<'_>], lane: Lane) -> Result<(), Faults> {
        let capacity = self.step.capacity;
        let sized = inputs.iter().map(|input| (input.position, self.size(input.position)));
        let mut rest = inputs;
        for files in capacity.batches(sized) {
            let own;
            (own, rest) = rest.split_at(files.len());
            let subtask = Subtask {
                id: if let [only] = files[..] { self.spec.name(only) } else { String::new() },
                step: if files.len() == 1 { JobStep::single(0) } else { JobStep::batched(0) },
                reads: self.step.reads.iter().copied().filter(|file| !files.contains(file)).collect(),
                is_repeat: lane == Lane::Repeat,
                files,
                ..Subtask::default()
            };
            match own {
                [only] if self.is_too_big(only.position) => self.add_parts(subtask, only)?,
                _ => {
                    let kept = self.keep(own.iter().filter_map(|input| Some((input.position, input.kept?.clone()))));
                    self.subtasks.push(Subtask { kept, cascade: self.cascade_part(lane), ..subtask });
                }
            }
        }
        Ok(())
    }

    /// A batch is of one level, so that no two batches wait for each other.
    fn add_in_order(&mut self, inputs: &[&Input<'_>], order: &ImportOrder) -> Result<(), Faults> {
        let by_position: HashMap<u32, &Input<'_>> = inputs.iter().map(|input| (input.position, *input)).collect();
        for level in &order.levels {
            let (lone, cycles): (Vec<_>, Vec<_>) = level.iter().partition(|files| files.len() == 1);
            for files in cycles {
                let kept = self.keep(files.iter().filter_map(|file| Some((*file, by_position[file].kept?.clone()))));
                let reads = self.step.reads.iter().copied().filter(|file| !files.contains(file)).collect();
                self.subtasks.push(Subtask {
                    step: JobStep::single(0),
                    files: files.clone(),
                    reads,
                    kept,
                    ..Subtask::default()
                });
            }
            let (kept, new): (Vec<_>, Vec<_>) =
                lone.iter().map(|files| by_position[&files[0]]).partition(|input| input.kept.is_some());
            self.add_lane(&new, Lane::New)?;
            self.add_lane(&kept, Lane::Kept)?;
        }
        Ok(())
    }

    fn cascade_part(&self, lane: Lane) -> Option<CascadePart> {
        match lane {
            Lane::CascadeSample => Some(CascadePart::Sample),
            Lane::New | Lane::Repeat => self.has_cascade.then_some(CascadePart::Rest),
            Lane::Sample | Lane::Kept => None,
        }
    }

    /// An image or a scan has a subtask to itself.
    fn size(&self, position: u32) -> u64 {
        match self.spec.files.get(position as usize) {
            Some(file) if matches!(self.single.action, Action::Run(_)) && self.spec.repository.is_none() => {
                file.content.size()
            }
            Some(file) if file.attachment().is_some() => u64::MAX,
            _ => self.spec.item_bytes(position),
        }
    }

    fn is_too_big(&self, position: u32) -> bool {
        let size = self.size(position);
        size > self.step.capacity.room && size < u64::MAX && !self.single.combine
    }

    fn keep(&mut self, results: impl Iterator<Item = (u32, EarlierResult)>) -> Option<Box<Blob>> {
        let describe = |(position, result): (u32, EarlierResult)| Kept {
            input: self.spec.name(position),
            output: result.output,
            edit: result.edit.map(|edit| *edit),
        };
        let kept: Vec<Kept> = results.map(describe).collect();
        (!kept.is_empty()).then(|| Box::new(self.objects.add(codec::encode(&kept).to_vec().into())))
    }

    fn add_parts(&mut self, whole: Subtask, input: &Input<'_>) -> Result<(), Faults> {
        let Some(file) = self.spec.files.get(input.position as usize) else {
            let why = format!("the row `{}` exceeds the model's context; shorten it, or use a larger model", whole.id);
            return Err(Faults::one(self.key, why));
        };
        let unread =
            |error: &dyn std::fmt::Display| Faults::one(self.key, format!("`{}` cannot be read: {error}", file.name));
        let (source, is_as_saved) = file.text_source();
        let bytes = self.objects.read(source).map_err(|error| unread(&error))?;
        let encoding = if is_as_saved { self.spec.job.encoding() } else { encoding_rs::UTF_8 };
        let text = text::decode(&bytes, encoding).map_err(|error| unread(&error))?;
        let room = self.step.capacity.room.saturating_sub(file.name.len() as u64 + LABEL_BYTES).max(LABEL_BYTES);
        let pieces = text::cut(&text, room as usize);

        // The earlier run joined its answers for the parts: text with line ends, and anything else as an array.
        let joined = input.kept.and_then(|kept| self.objects.read(&kept.output).ok()).unwrap_or_default();
        let answers = serde_json::from_slice::<Vec<&RawValue>>(&joined).ok().filter(|all| all.len() == pieces.len());
        if let Some(kept) = input.kept.filter(|_| answers.is_none()) {
            let kept = self.keep([(input.position, kept.clone())].into_iter());
            self.subtasks.push(Subtask { kept, ..whole });
            return Ok(());
        }
        for (index, piece) in pieces.iter().enumerate() {
            let answer = answers.as_ref().map(|answers| self.objects.add(answers[index].get().to_owned().into()));
            let kept =
                self.keep(answer.map(|output| (input.position, EarlierResult { output, edit: None })).into_iter());
            let text = self.objects.add(Bytes::copy_from_slice(piece.as_bytes()));
            let part = Part { number: index as u32 + 1, of: pieces.len() as u32, text };
            self.subtasks.push(Subtask {
                id: format!("{}#{}", file.name, part.number),
                part: Some(part),
                kept,
                ..whole.clone()
            });
        }
        Ok(())
    }
}

fn check_count(subtasks: &[Subtask], step: &JobStep, key: &str, spec: &RunSpec) -> Result<(), Faults> {
    let count = subtasks.len();
    if let Some((name, reason)) = spec.unreadable_inputs().next().filter(|_| count == 0) {
        Err(Faults::one(key, format!("no input can be read; for `{name}`, {reason}")))
    } else if count == 0 {
        Err(Faults::one(
            key,
            "every input is empty, so there is nothing to ask about; check that these are the right ones",
        ))
    } else if count > limits::SUBTASKS {
        let why = format!(
            "this makes {count} subtasks, and the limit is {}; use `batch`, or split the job",
            limits::SUBTASKS
        );
        Err(Faults::one(key, why))
    } else if count * step.reads.len() > limits::LINKS {
        Err(Faults::one(
            "each",
            format!(
                "this makes {count} subtasks, which with their `reads` pass the limits; use `batch`, or split the job"
            ),
        ))
    } else {
        Ok(())
    }
}

/// Names the batches and the import cycles, and keeps made-up ids clear of any file's name.
fn name(subtasks: &mut [Subtask], spec: &RunSpec) {
    let taken: BTreeSet<&str> = spec.inputs().map(|(_, file)| file.name.as_str()).collect();
    for (word, is_batched) in [("batch", true), ("cycle", false)] {
        let own = subtasks.iter_mut().filter(|subtask| subtask.files.len() > 1 && subtask.is_batched() == is_batched);
        own.zip(1..).for_each(|(subtask, number)| subtask.id = format!("{word}-{number}"));
    }
    for subtask in subtasks.iter_mut().filter(|subtask| subtask.files.len() > 1 || subtask.part.is_some()) {
        while taken.contains(subtask.id.as_str()) {
            subtask.id.push('_');
        }
    }
}
