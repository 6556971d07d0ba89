//! A run's results as records: one for each input with its output, or those that one of its steps has made.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use axum::{
    extract::{Path, Query, State},
    http::StatusCode,
};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use indexmap::IndexMap;
use muster_bus::Bus;
use muster_engine::{
    report::{
        Fates, {self},
    },
    state::RunState,
    wording,
};
use muster_service::compute;
use muster_types::{
    api::Page,
    blob::Blob,
    ids::{NodeId, RunId},
    output::{Form, Output},
    plan::Subtask,
    report::{InputReport, Record},
    spec::{File, Split},
    status::Status,
    text,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};

use super::{
    Shared,
    paging::{PAGE_BYTES, Paging},
};
use crate::{
    api::{
        body::RunPath,
        problem::ApiError,
        streamed::{Outputs, Streamed},
    },
    replay::is_large,
};

const READS_IN_FLIGHT: usize = 16;

#[derive(Deserialize, JsonSchema)]
pub struct Selection {
    /// The step whose records are wanted, by name. Default: the last.
    step: Option<String>,
    /// Give the first step's output for each input, with a file's SHA-256, as `--keep` needs them.
    #[serde(default)]
    by_input: bool,
    /// Leave out the inputs that are waiting or running. A page may then be short, or empty.
    #[serde(default)]
    finished: bool,
}

/// What one record is about.
#[derive(Clone, Copy)]
enum Subject {
    Input(u32),
    /// In a job with `steps`, an input that has not come through them all.
    Shortfall(u32),
    Made(u32),
    /// A subtask that has no input of its own.
    Subtask(NodeId),
}

pub async fn list(
    State(api): Shared,
    Path(RunPath { run }): Path<RunPath>,
    Query(paging): Query<Paging>,
    Query(selection): Query<Selection>,
) -> Result<Streamed<Page<Record>>, ApiError> {
    let run = api.read(&run).await?;
    let step = chosen_step(&run, &selection)?;
    let (entries, total) = compute(is_slow_to_trace(&run), || select(&run, step, selection.by_input, &paging));
    let mut page =
        PageReader::open(&api.bus, &run, &Vec::from_iter(entries.iter().map(|(subject, _)| *subject))).await?;
    let next = paging.next(page.items.len(), total);
    let mut items = vec![];
    for (index, (subject, fate)) in entries.into_iter().take(page.items.len()).enumerate() {
        if selection.finished && matches!(fate.status, Status::Waiting | Status::Running) {
            continue;
        }
        let mut record = page.record(index, subject, fate)?;
        if let (true, Subject::Input(position)) = (selection.by_input, subject) {
            record.sha256 =
                run.spec().files.get(position as usize).filter(|file| !file.row).map(|file| file.content.sha256());
            // What a command printed for a batch is no one file's.
            let is_shared = |&node: &NodeId| {
                run.is_command(node) && !run.is_code() && run.subtask(node).is_some_and(Subtask::is_batched)
            };
            record.output.take_if(|_| page.owners[index].iter().any(is_shared));
        }
        items.push(record);
    }
    Ok(page.outputs.send(&api.bus, run.id(), &Page { items, next })?)
}

/// Whether one page of fates takes long enough for other runs to notice. Without `steps` it never does, and a thread for each
/// page would keep memory of its own.
pub(super) fn is_slow_to_trace(run: &RunState) -> bool {
    run.job().split == Split::Steps && is_large(run.spec().end_position() as usize)
}

/// `None` for a job without `steps`.
fn chosen_step(run: &RunState, selection: &Selection) -> Result<Option<usize>, ApiError> {
    let steps = run.plan().filter(|_| run.job().split == Split::Steps).map_or(&[][..], |plan| &plan.job_steps);
    let Some(name) = &selection.step else {
        return Ok(steps.len().checked_sub(1).map(|last| if selection.by_input { 0 } else { last }));
    };
    steps.iter().position(|step| step.name == *name).map(Some).ok_or_else(|| {
        let names = steps.iter().map(|step| step.name.as_str());
        let remedy = if steps.is_empty() {
            "its job has no `steps`".into()
        } else {
            format!("it has {}", text::some_of(names, 50))
        };
        ApiError::new(StatusCode::NOT_FOUND, format!("the run {} has no step `{name}`; {remedy}", run.id()))
    })
}

/// The subjects of one page, each with its fate, and how many there are in all.
fn select(
    run: &RunState,
    step: Option<usize>,
    by_input: bool,
    paging: &Paging,
) -> (Vec<(Subject, InputReport)>, usize) {
    let inputs = || run.spec().input_positions();
    let (subjects, total, fates) = match step.filter(|_| !by_input) {
        Some(step) => {
            let fates = Fates::all(run, Some(step));
            let made = run.in_input_order(&run.records().of_step(step).positions);
            let shortfalls = || inputs().filter(|&position| !fates.has_come_through(position));
            let total = made.len() + shortfalls().count();
            (paging.take(made.into_iter().map(Subject::Made).chain(shortfalls().map(Subject::Shortfall))), total, fates)
        }
        None => {
            let has_no_input = |&node: &NodeId| run.subtask(node).is_some_and(|subtask| subtask.files.is_empty());
            let all = || {
                inputs().map(Subject::Input).chain(run.graph().subtasks().filter(has_no_input).map(Subject::Subtask))
            };
            (paging.take(all()), all().count(), Fates::of(run, step, &paging.take(inputs())))
        }
    };
    (subjects.into_iter().map(|subject| (subject, fate_of(run, &fates, subject))).collect(), total)
}

/// What is no input has the fate of its subtask, and no name.
fn fate_of(run: &RunState, fates: &Fates<'_>, subject: Subject) -> InputReport {
    let node = match subject {
        Subject::Input(position) | Subject::Shortfall(position) => return fates.report(position),
        Subject::Subtask(node) => node,
        Subject::Made(position) => run.records().get(position).expect("a step's queue holds only records").node,
    };
    InputReport {
        name: String::new(),
        status: run[node].status,
        subtask: Some(run.name(node)),
        cause: run[node].cause(),
        reason: wording::reason(run, node),
        degraded: run[node].is_degraded(),
        model: None,
        row: None,
    }
}

/// All that one page of records needs from the store.
struct PageReader<'a> {
    run: &'a RunState,
    /// The file, row or record of as many of the subjects as fit a page.
    items: Vec<File>,
    /// For each of them, the subtasks that answer for it.
    owners: Vec<Vec<NodeId>>,
    /// The outputs that have to be taken apart or joined.
    loaded: HashMap<NodeId, Answers>,
    outputs: Outputs,
}

pub(super) enum Answers {
    Whole(Box<RawValue>),
    ByInput(HashMap<String, Box<RawValue>>),
}

impl Answers {
    pub fn for_input(&self, name: &str) -> Option<&RawValue> {
        match self {
            Self::Whole(whole) => Some(whole),
            Self::ByInput(by_input) => by_input.get(name).map(|answer| &**answer),
        }
    }
}

pub(super) fn output_of(run: &RunState, node: NodeId) -> Option<&Output> {
    Some(&run[node].result.as_ref()?.output)
}

impl<'a> PageReader<'a> {
    async fn open(bus: &Bus, run: &'a RunState, asked: &[Subject]) -> Result<Self> {
        let inputs = asked
            .iter()
            .map_while(|subject| if let Subject::Input(position) = subject { Some(*position) } else { None });
        let mut owners = report::owners(run, &Vec::from_iter(inputs));
        owners.extend(
            asked[owners.len()..]
                .iter()
                .map(|subject| if let Subject::Subtask(node) = subject { vec![*node] } else { vec![] }),
        );

        let mut items = vec![];
        let mut counted = HashSet::new();
        let mut to_load = BTreeMap::new();
        let mut bytes = 0;
        for (subject, nodes) in asked.iter().zip(&owners) {
            let item = match *subject {
                Subject::Input(position) | Subject::Shortfall(position) | Subject::Made(position) => {
                    run.spec().item(position)
                }
                Subject::Subtask(node) => File::new(run.name(node), Blob::Inline(Bytes::new()), None),
            };
            bytes += if item.row { item.prompt_bytes() } else { 0 };
            items.push(item);
            for (node, output) in nodes.iter().filter_map(|&node| Some((node, output_of(run, node)?))) {
                bytes += if counted.insert(node) || output.form != Form::PerInput { output.blob.size() } else { 0 };
                if output.form == Form::PerInput || nodes.len() > 1 {
                    to_load.insert(node, output);
                }
            }
            if bytes > PAGE_BYTES {
                break;
            }
        }
        bus.load_rows(run.id(), &mut items).await?;
        let loaded = load_answers(bus, run.id(), to_load).await?;
        Ok(Self { run, items, owners, loaded, outputs: Outputs::new() })
    }

    fn record(&mut self, index: usize, subject: Subject, fate: InputReport) -> Result<Record> {
        let run = self.run;
        let InputReport { name, status, subtask, cause, reason, degraded, model, .. } = fate;
        let row = row_json(&self.items[index])?;
        let inputs: Option<Vec<String>> = match subject {
            Subject::Made(position) | Subject::Shortfall(position) => {
                Some(run.inputs_behind([position]).into_iter().map(|input| run.spec().name(input)).collect())
            }
            Subject::Input(_) | Subject::Subtask(_) => None,
        };
        let name = if let Some([only]) = inputs.as_deref() { only.clone() } else { name };
        let (row, output) = if let Subject::Made(_) = subject { (None, row) } else { (row, self.output(index)?) };
        let is_doubted = |&node: &NodeId| run[node].result.as_ref().is_some_and(|result| result.review_flag.is_some());
        let low_confidence = self.owners[index].iter().any(is_doubted);
        Ok(Record {
            input: Some(name).filter(|name| !name.is_empty()),
            inputs,
            status,
            subtask,
            row,
            output,
            cause,
            reason,
            model,
            degraded,
            low_confidence,
            converted: self.items[index].conversion.is_some(),
            sha256: None,
        })
    }

    /// The parts of a split file are joined in order, as text or as a JSON array, and only if none is missing. The outputs
    /// of several subtasks of a plan go under their ids.
    fn output(&mut self, index: usize) -> Result<Option<Box<RawValue>>> {
        let run = self.run;
        let nodes = &self.owners[index];
        let share = |node: NodeId| self.loaded.get(&node)?.for_input(&self.items[index].name);
        if let [only] = nodes[..] {
            return match self.loaded.contains_key(&only) {
                true => Ok(share(only).map(ToOwned::to_owned)),
                false => output_of(run, only).map(|output| self.outputs.one(output)).transpose(),
            };
        }
        let outputs: IndexMap<String, &RawValue> =
            nodes.iter().filter_map(|&node| Some((run.name(node), share(node)?))).collect();
        let are_parts = run.job().split.is_by_input();
        let texts = || {
            outputs
                .values()
                .map(|output| serde_json::from_str::<String>(output.get()).ok())
                .collect::<Option<Vec<String>>>()
        };
        Ok(match are_parts {
            _ if outputs.is_empty() => None,
            true if outputs.len() < nodes.len() => None,
            true => Some(texts().map_or_else(
                || to_raw_value(&Vec::from_iter(outputs.values())),
                |texts| to_raw_value(&text::join_parts(texts)),
            )?),
            false => Some(to_raw_value(&outputs)?),
        })
    }
}

pub(super) async fn load_answers(
    bus: &Bus,
    run: &RunId,
    outputs: BTreeMap<NodeId, &Output>,
) -> Result<HashMap<NodeId, Answers>> {
    let reads: Vec<_> = outputs.into_iter().map(|(node, output)| load_one(bus, run, node, output)).collect();
    stream::iter(reads).buffer_unordered(READS_IN_FLIGHT).try_collect().await
}

async fn load_one(bus: &Bus, run: &RunId, node: NodeId, output: &Output) -> Result<(NodeId, Answers)> {
    let bytes = bus.get(run, &output.blob).await?;
    Ok((
        node,
        match output.form {
            Form::PerInput => Answers::ByInput(serde_json::from_slice(&bytes)?),
            form => Answers::Whole(form.to_json(&bytes)?),
        },
    ))
}

/// For a row or a record that holds its own bytes.
pub(super) fn row_json(item: &File) -> Result<Option<Box<RawValue>>> {
    match &item.content {
        Blob::Inline(json) if item.row => Form::Json.to_json(json).map(Some),
        _ => Ok(None),
    }
}
