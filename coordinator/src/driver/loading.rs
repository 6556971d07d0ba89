//! Bringing runs and their inputs from the journal to the core.
//!
//! Whatever must be fetched is read by a task of its own, so that no run holds up another. A run has one such task at
//! a time, and its later inputs wait for that in order.

use std::{collections::VecDeque, time::Duration};

use anyhow::{Result, ensure};
use futures::{FutureExt, StreamExt, stream};
use muster_bus::{Bus, Entry};
use muster_engine::{
    decision::Start,
    run::{Event, Run},
    state::RunState,
};
use muster_service::compute;
use muster_types::{
    ids::{Generation, RunId, UserName},
    plan::Plan,
    result::Verdict,
    time,
    wire::{Input, Outcome, Request, Submitted},
};

use super::{Done, Driver, moment};
use crate::{
    replay,
    replay::{Replay, is_large, load},
};

/// A new leader answers workers once its runs are loaded, or after this long with those that are.
const TAKEOVER_WAIT: Duration = Duration::from_secs(1);

/// A run as its records have it, with the inputs that it has yet to answer.
pub struct Stored {
    run: Run,
    written: u64,
    consumed: u64,
    inputs: Vec<Entry>,
}

/// What has been fetched of an input.
pub enum Fetched {
    /// It is decoded, and what it refers to is not yet fetched.
    Input(Box<Input>),
    Event(Option<Box<Event>>),
}

impl Driver {
    /// Loads every run that is going, or that has inputs nobody has answered.
    pub(super) async fn take_over(&mut self) -> Result<()> {
        let checks = stream::iter(self.bus.runs().await?).map(|run| {
            let bus = self.bus.clone();
            async move { (replay::at_rest(&bus, &run).await.unwrap_or(None), run) }
        });
        for (at_rest, run) in checks.buffer_unordered(32).collect::<Vec<_>>().await {
            match at_rest {
                Some(progress) => self.observer.note(&progress),
                None => self.load_run(run),
            }
        }
        let deadline = tokio::time::Instant::now() + TAKEOVER_WAIT;
        while let Ok(Some(done)) = tokio::time::timeout_at(deadline, self.tasks.join_next()).await {
            self.finish(done?);
        }
        Ok(())
    }

    /// Starts to load a run, unless something is being read for it.
    pub(super) fn load_run(&mut self, run: RunId) {
        if self.inboxes.contains_key(&run) {
            return;
        }
        self.inboxes.insert(run.clone(), VecDeque::new());
        self.core.set_aside(run.clone());
        let bus = self.bus.clone();
        let epoch = self.term.epoch;
        self.tasks.spawn(async move {
            let stored = read_run(&bus, &run, epoch).await.map(|stored| stored.map(Box::new));
            Done::Loaded { run, stored }
        });
    }

    pub(super) fn loaded(&mut self, id: RunId, stored: Result<Option<Box<Stored>>>) {
        let later = self.inboxes.remove(&id).unwrap_or_default();
        match stored {
            Err(error) => return self.set_aside(id, &error),
            Ok(None) => {
                self.core.forget(&id);
                self.observer.forget(&id);
            }
            Ok(Some(stored)) => {
                let Stored { run, written, consumed, inputs } = *stored;
                self.core.insert(run, written, consumed, moment());
                inputs.into_iter().for_each(|entry| self.consume(entry));
            }
        }
        later.into_iter().for_each(|entry| self.consume(entry));
    }

    pub(super) fn set_aside(&mut self, run: RunId, error: &anyhow::Error) {
        tracing::error!(%run, "setting the run aside, to load it again: {error:#}");
        self.outbox.forget(&run);
        self.core.set_aside(run);
    }

    pub(super) fn consume(&mut self, entry: Entry) {
        if let Some(inbox) = self.inboxes.get_mut(&entry.run) {
            inbox.push_back(entry);
        } else if self.core.run(&entry.run).is_some() {
            let bus = self.bus.clone();
            self.fetch(entry.run.clone(), entry.sequence, async move { Ok(Fetched::Input(bus.read(&entry).await?)) });
        } else if !self.core.unloaded().contains(&entry.run) {
            self.load_run(entry.run);
        }
    }

    /// Goes on at once if `fetching` needs nothing from NATS, as is usual.
    fn fetch(&mut self, run: RunId, sequence: u64, fetching: impl Future<Output = Result<Fetched>> + Send + 'static) {
        let mut fetching = fetching.boxed();
        if let Some(fetched) = (&mut fetching).now_or_never() {
            return self.feed(run, sequence, fetched);
        }
        let load = self.core.load_number(&run);
        self.inboxes.insert(run.clone(), VecDeque::new());
        self.tasks.spawn(async move { Done::Fetched { run, load, sequence, fetched: fetching.await } });
    }

    pub(super) fn fetched(&mut self, run: RunId, load: Option<u64>, sequence: u64, fetched: Result<Fetched>) {
        let later = self.inboxes.remove(&run).unwrap_or_default();
        if self.core.load_number(&run) != load {
            // It was let go meanwhile, and loading it reads all of these again.
            return self.load_run(run);
        }
        self.feed(run, sequence, fetched);
        later.into_iter().for_each(|entry| self.consume(entry));
    }

    fn feed(&mut self, id: RunId, sequence: u64, fetched: Result<Fetched>) {
        match fetched {
            Err(error) => self.set_aside(id, &error),
            Ok(Fetched::Event(event)) => self.core.consume(&id, sequence, event.map(|event| *event), moment()),
            Ok(Fetched::Input(input)) => {
                let has_plan = self.core.run(&id).is_some_and(|run| reports_a_plan(&input, run));
                self.fetch(id.clone(), sequence, read_event(self.bus.clone(), id, *input, has_plan));
            }
        }
    }
}

fn reports_a_plan(input: &Input, run: &RunState) -> bool {
    let Input::Reported(report) = input else { return false };
    let Outcome::Succeeded(result) = &report.outcome else { return false };
    let is_plan = run.is_planning(report.attempt) || result.verdict.as_deref() == Some(&Verdict::Revised {});
    is_plan && report.generation == run.generation()
}

async fn read_event(bus: Bus, run: RunId, input: Input, has_plan: bool) -> Result<Fetched> {
    let event = match input {
        Input::Submitted(_) => return Ok(Fetched::Event(None)),
        Input::Requested(request) => read_request(&bus, &run, request, None).await?,
        Input::RequestedBy { user, request } => read_request(&bus, &run, request, Some(user)).await?,
        Input::Claimed(claim) => Event::Claimed(claim),
        Input::Saved(saved) => Event::Saved(saved),
        Input::Reported(report) => {
            let plan = match &report.outcome {
                Outcome::Succeeded(result) if has_plan => load(&bus, &run, &result.output.blob).await?.value,
                _ => None,
            };
            Event::Reported(report, plan)
        }
    };
    Ok(Fetched::Event(Some(Box::new(event))))
}

async fn read_request(bus: &Bus, run: &RunId, request: Request, user: Option<UserName>) -> Result<Event> {
    Ok(match request {
        Request::Approve { plan: Some(plan) } => Event::Approved(Some(load(bus, run, &plan).await?), user),
        Request::Approve { plan: None } => Event::Approved(None, user),
        request => Event::Requested(request, user),
    })
}

/// `None` for a run that has been deleted.
async fn read_run(bus: &Bus, id: &RunId, epoch: u64) -> Result<Option<Stored>> {
    let mut replay = Replay::default();
    replay.catch_up(bus, id).await?;
    ensure!(replay.epoch <= epoch, "a later leader has taken it over");
    let mut inputs = bus.inputs_since(id, replay.consumed).await?;
    let run = match replay.run {
        None if replay.written == 0 => start(bus, id, &mut inputs).await?,
        state => state.map(Run::from_replay),
    };
    Ok(run.map(|run| Stored { run, written: replay.written, consumed: replay.consumed, inputs }))
}

/// Starts a run from its submission. Inputs before that are late words about a deleted run, and are deleted too.
async fn start(bus: &Bus, id: &RunId, inputs: &mut Vec<Entry>) -> Result<Option<Run>> {
    let submission = match inputs.as_slice() {
        [] => None,
        _ => bus.submission(id).await?.filter(|found| inputs.iter().any(|entry| entry.sequence == found.sequence)),
    };
    let strays = inputs.partition_point(|entry| submission.as_ref().is_none_or(|it| entry.sequence < it.sequence));
    if let Some(last) = inputs.drain(..strays).next_back() {
        bus.purge_journal(id, last.sequence + 1).await?;
    }
    let Some(entry) = submission else { return Ok(None) };
    let Input::Submitted(Submitted { spec, plan, pool, plan_only, pilot, user }) = bus.read(&entry).await? else {
        anyhow::bail!("its submission is damaged");
    };
    let prepared = match &plan {
        Some(plan) => Some(load::<Plan>(bus, id, plan).await?),
        None => None,
    };
    let subtasks = prepared.as_ref().map_or(0, |plan| plan.get().subtasks.len());
    let spec = load(bus, id, &spec).await?;
    let start =
        Start { generation: Generation(entry.sequence), spec, prepared, pool, plan_only, pilot, user, at: time::now() };
    Ok(Some(compute(is_large(subtasks), || Run::start(id.clone(), start))))
}
