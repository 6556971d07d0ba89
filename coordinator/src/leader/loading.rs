//! Bringing runs and their inputs from the journal to the core.

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use muster_shared::{
    bus::Entry,
    codec,
    ids::{self, RunId},
    outcome::{Outcome, Ruling},
    wire::{Input, Request, Submitted},
};

use super::{Leader, moment};
use crate::{
    replay::{self, Replay, load},
    run::{Event, Run, Start},
};

impl Leader {
    /// Loads every run that is going, or that has inputs nobody has answered.
    pub(super) async fn take_over(&mut self) -> Result<()> {
        let checks = stream::iter(self.bus.runs().await?).map(|run| {
            let bus = self.bus.clone();
            async move { (replay::at_rest(&bus, &run).await.unwrap_or(None), run) }
        });
        for (at_rest, run) in checks.buffer_unordered(32).collect::<Vec<_>>().await {
            match at_rest {
                Some(progress) => self.observer.note(&progress),
                None => self.host(run).await,
            }
        }
        Ok(())
    }

    pub(super) async fn host(&mut self, run: RunId) {
        if let Err(error) = self.load(&run).await {
            self.set_aside(run, &error);
        }
    }

    pub(super) fn set_aside(&mut self, run: RunId, error: &anyhow::Error) {
        tracing::error!(%run, "setting the run aside, to load it again: {error:#}");
        self.outbox.forget(&run);
        self.core.set_aside(run);
    }

    pub(super) async fn consume(&mut self, entry: Entry) {
        let run = entry.run.clone();
        if self.core.run(&run).is_some() {
            if let Err(error) = self.feed(entry).await {
                self.set_aside(run, &error);
            }
        } else if !self.core.troubled().contains(&run) {
            self.host(run).await;
        }
    }

    /// Replays a run and answers its waiting inputs.
    async fn load(&mut self, id: &RunId) -> Result<()> {
        let mut replay = Replay::default();
        replay.catch_up(&self.bus, id).await?;
        ensure!(replay.epoch <= self.term.epoch, "a later leader has taken it over");
        let mut inputs = self.bus.inputs_since(id, replay.consumed).await?;
        let run = match replay.run {
            Some(run) => Some(run),
            None if replay.written == 0 => self.start(id, &mut inputs).await?,
            None => None,
        };
        let Some(run) = run else {
            self.core.forget(id);
            self.observer.forget(id);
            return Ok(());
        };
        self.core.host(run, replay.written, replay.consumed);
        for entry in inputs {
            self.feed(entry).await?;
        }
        Ok(())
    }

    /// Starts a run from its submission. Inputs before that are late words about a deleted run, and are deleted too.
    async fn start(&self, id: &RunId, inputs: &mut Vec<Entry>) -> Result<Option<Run>> {
        let mut submitted = None;
        let mut strays = 0;
        while let Some(entry) = inputs.get(strays).filter(|_| submitted.is_none()) {
            match codec::decode(&entry.payload)? {
                Input::Submitted(found) => submitted = Some(found),
                _ => strays += 1,
            }
        }
        if let Some(last) = inputs.drain(..strays).next_back() {
            self.bus.purge_journal(id, last.sequence + 1).await?;
        }
        let Some(Submitted { setup, plan, pool, plan_only, pilot }) = submitted else { return Ok(None) };
        let prepared = match &plan {
            Some(plan) => Some(load(&self.bus, id, plan).await?),
            None => None,
        };
        let setup = load(&self.bus, id, &setup).await?;
        Ok(Some(Run::start(id.clone(), Start { setup, prepared, pool, plan_only, pilot, at: ids::now() })))
    }

    async fn feed(&mut self, entry: Entry) -> Result<()> {
        let event = match codec::decode(&entry.payload)? {
            Input::Submitted(_) => None,
            Input::Requested(Request::Approve { plan: Some(plan) }) => {
                Some(Event::Approved(Some(load(&self.bus, &entry.run, &plan).await?)))
            }
            Input::Requested(Request::Approve { plan: None }) => Some(Event::Approved(None)),
            Input::Requested(request) => Some(Event::Requested(request)),
            Input::Claimed(claim) => Some(Event::Claimed(claim)),
            Input::Saved(saved) => Some(Event::Saved(saved)),
            Input::Reported(report) => {
                let is_planning = self.core.run(&entry.run).is_some_and(|run| run.is_planning(report.attempt));
                let plan = match &report.outcome {
                    Outcome::Succeeded(product)
                        if is_planning || product.ruling.as_deref() == Some(&Ruling::Revised {}) =>
                    {
                        load(&self.bus, &entry.run, &product.output.blob).await?.value
                    }
                    _ => None,
                };
                Some(Event::Reported(report, plan))
            }
        };
        self.core.consume(&entry.run, entry.sequence, event, moment());
        Ok(())
    }
}
