//! Joining inputs to their outputs, a page at a time.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use indexmap::IndexMap;
use muster_bus::Bus;
use muster_engine::{report, state::RunState};
use muster_types::{
    blob::Blob,
    ids::{NodeId, RunId},
    output::{Form, Output},
    plan::Subtask,
    report::{InputReport, Record},
    spec::File,
    status::Status,
    steps::Kept,
    text,
};
use serde_json::value::{RawValue, to_raw_value};

use super::{paging::PAGE_BYTES, streamed::Outputs};

const READS_IN_FLIGHT: usize = 16;

/// What one record is about.
#[derive(Clone, Copy)]
pub(super) enum Subject {
    Input(u32),
    /// In a job with `steps`, an input that has not come through them all.
    Shortfall(u32),
    Made(u32),
    /// A subtask that has no input of its own.
    Subtask(NodeId),
}

/// When a large output is read from the store.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    Now,
    /// Its record holds a placeholder, which the reader's `outputs` fill in.
    AsSent,
}

/// All that one page of records needs from the store.
pub(super) struct PageReader<'a> {
    run: &'a RunState,
    /// The file, row or record of as many of the subjects as fit a page.
    items: Vec<File>,
    /// For each of them, the subtasks that answer for it.
    owners: Vec<Vec<NodeId>>,
    /// The outputs that have to be taken apart or joined.
    loaded: HashMap<NodeId, Answers>,
    pub outputs: Outputs,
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
    /// `asked` are in the run's order.
    pub async fn open(bus: &Bus, run: &'a RunState, asked: &[Subject], reading: Reading) -> Result<Self> {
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
                if reading == Reading::Now || output.form == Form::PerInput || nodes.len() > 1 {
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

    /// How many of those that were asked for fit the page.
    pub fn count(&self) -> usize {
        self.items.len()
    }

    /// Makes an input's record what `--keep` needs.
    pub fn prepare_to_keep(&self, index: usize, subject: Subject, record: &mut Record) {
        let (run, Subject::Input(position)) = (self.run, subject) else { return };
        record.sha256 =
            run.spec().files.get(position as usize).filter(|file| !file.row).map(|file| file.content.sha256());
        // What a command printed for a batch is no one file's.
        let is_shared = |&node: &NodeId| {
            run.is_command(node) && !run.is_code() && run.subtask(node).is_some_and(Subtask::is_batched)
        };
        record.output.take_if(|_| self.owners[index].iter().any(is_shared));
    }

    /// Gives each input the result that `--keep` offered it, if the run stopped before checking that. Otherwise the next
    /// run would pay for it again. The page may end sooner.
    pub async fn add_unchecked(&self, bus: &Bus, records: &mut Vec<Record>) -> Result<()> {
        let run = self.run;
        let mut offers: Option<(NodeId, Vec<Kept>)> = None;
        let mut bytes = 0;
        for index in 0..records.len() {
            let record = &mut records[index];
            let [node] = self.owners[index][..] else { continue };
            let offered = run.subtask(node).and_then(|subtask| subtask.kept.as_deref());
            let is_unchecked = !matches!(record.status, Status::Succeeded | Status::Failed) && !run.is_code();
            let Some(offered) = offered.filter(|_| is_unchecked) else { continue };
            if offers.as_ref().is_none_or(|(of, _)| *of != node) {
                offers = Some((node, bus.get_record(run.id(), offered).await?));
            }
            let mut all = offers.iter().flat_map(|(_, all)| all);
            let Some(kept) = all.find(|kept| Some(&kept.input) == record.input.as_ref()) else { continue };
            record.output = Some(Form::Json.to_json(&bus.get(run.id(), &kept.output).await?)?);
            record.status = Status::Succeeded;
            bytes += kept.output.size();
            if bytes > PAGE_BYTES {
                records.truncate(index + 1);
                break;
            }
        }
        Ok(())
    }

    pub fn record(&mut self, index: usize, subject: Subject, fate: InputReport) -> Result<Record> {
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
