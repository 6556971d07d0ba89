//! Which records a run has, in order: one for each input, or those that one of its steps has made.

use std::ops::Range;

use anyhow::Result;
use axum::http::StatusCode;
use muster_bus::Bus;
use muster_engine::{report::Fates, state::RunState, wording};
use muster_service::compute;
use muster_types::{
    ids::NodeId,
    report::{InputReport, Record},
    spec::Split,
    status::Status,
    text,
};

use super::{
    paging::MOST_PER_PAGE,
    problem::ApiError,
    record_reader::{PageReader, Reading, Subject},
    streamed::Outputs,
};
use crate::replay::is_large;

pub(super) const ALL: Range<usize> = 0..usize::MAX;
/// Going through more than this could hold up other requests.
const QUICK_RECORDS: usize = 100;

pub(super) struct Listing<'a> {
    run: &'a RunState,
    /// Whether it has the first step's output for each input, as `--keep` needs them.
    by_input: bool,
    fates: Fates<'a>,
    /// Those of the window that was asked for.
    pub subjects: Vec<Subject>,
    /// How many there are outside it too.
    pub total: usize,
}

impl<'a> Listing<'a> {
    /// Without `step`, it is of the last.
    pub fn of(run: &'a RunState, step: Option<&str>, by_input: bool, window: Range<usize>) -> Result<Self, ApiError> {
        let step = chosen_step(run, step, by_input)?;
        let is_slow = is_slow_to_trace(run) || window == ALL && is_large(run.spec().end_position() as usize);
        Ok(compute(is_slow, || Self::select(run, step, by_input, window)))
    }

    fn select(run: &'a RunState, step: Option<usize>, by_input: bool, window: Range<usize>) -> Self {
        let inputs = || run.spec().input_positions();
        match step.filter(|_| !by_input) {
            Some(step) => {
                let fates = Fates::all(run, Some(step));
                let made = run.in_input_order(&run.records().of_step(step).positions);
                let shortfalls = || inputs().filter(|&position| !fates.has_come_through(position));
                let total = made.len() + shortfalls().count();
                let all = made.into_iter().map(Subject::Made).chain(shortfalls().map(Subject::Shortfall));
                Self { run, by_input, subjects: within(&window, all), total, fates }
            }
            None => {
                let has_no_input = |&node: &NodeId| run.subtask(node).is_some_and(|subtask| subtask.files.is_empty());
                let others = || run.graph().subtasks().filter(has_no_input).map(Subject::Subtask);
                let all = || inputs().map(Subject::Input).chain(others());
                let fates = Fates::of(run, step, &within(&window, inputs()));
                Self { run, by_input, subjects: within(&window, all()), total: all().count(), fates }
            }
        }
    }

    pub fn status(&self, subject: Subject) -> Status {
        fate_of(self.run, &self.fates, subject).status
    }

    /// The records of as many of `subjects` as fit a page. They must be some of its own, in order.
    pub async fn page(&self, bus: &Bus, subjects: &[Subject], reading: Reading) -> Result<(Vec<Record>, Outputs)> {
        let mut page = PageReader::open(bus, self.run, &subjects[..subjects.len().min(MOST_PER_PAGE)], reading).await?;
        let fitting = &subjects[..page.count()];
        let record = |(index, &subject): (usize, &Subject)| {
            let mut record = page.record(index, subject, fate_of(self.run, &self.fates, subject))?;
            if self.by_input {
                page.prepare_to_keep(index, subject, &mut record);
            }
            Ok(record)
        };
        let is_slow = reading == Reading::Now && fitting.len() > QUICK_RECORDS;
        let mut records = compute(is_slow, || fitting.iter().enumerate().map(record).collect::<Result<_>>())?;
        if self.by_input {
            page.add_unchecked(bus, &mut records).await?;
        }
        Ok((records, page.outputs))
    }

    /// Gives `take` the record of each of `subjects`, and holds only a page of them at a time.
    pub async fn each(
        &self,
        bus: &Bus,
        mut subjects: &[Subject],
        mut take: impl FnMut(Record) -> Result<()>,
    ) -> Result<()> {
        while !subjects.is_empty() {
            let (records, _) = self.page(bus, subjects, Reading::Now).await?;
            subjects = &subjects[records.len()..];
            compute(records.len() > QUICK_RECORDS, || records.into_iter().try_for_each(&mut take))?;
        }
        Ok(())
    }
}

fn within<T>(window: &Range<usize>, all: impl Iterator<Item = T>) -> Vec<T> {
    all.skip(window.start).take(window.len()).collect()
}

/// Whether one page of fates takes long enough for other runs to notice. Without `steps` it never does, and a thread for each
/// page would keep memory of its own.
pub(super) fn is_slow_to_trace(run: &RunState) -> bool {
    run.job().split == Split::Steps && is_large(run.spec().end_position() as usize)
}

/// `None` for a job without `steps`.
fn chosen_step(run: &RunState, name: Option<&str>, by_input: bool) -> Result<Option<usize>, ApiError> {
    let steps = run.plan().filter(|_| run.job().split == Split::Steps).map_or(&[][..], |plan| &plan.job_steps);
    let Some(name) = name else {
        return Ok(steps.len().checked_sub(1).map(|last| if by_input { 0 } else { last }));
    };
    steps.iter().position(|step| step.name == name).map(Some).ok_or_else(|| {
        let names = steps.iter().map(|step| step.name.as_str());
        let remedy = if steps.is_empty() {
            "its job has no `steps`".into()
        } else {
            format!("it has {}", text::some_of(names, 50))
        };
        ApiError::new(StatusCode::NOT_FOUND, format!("the run {} has no step `{name}`; {remedy}", run.id()))
    })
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
