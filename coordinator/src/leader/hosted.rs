//! A run in the leader's hands, with the decisions that it has made and the journal does not yet hold.
//!
//! One write is in flight at a time. Writes that guess at each other's sequences are unsafe: after
//! a deposed leader's first is refused, its second can still match.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Result, ensure};
use muster_shared::{
    bus::{Bus, Entry, Reply},
    codec,
    ids::{self, AttemptId, RunId},
    outcome::Outcome,
    report::Progress,
    wire::Input,
};

use super::{Term, moment};
use crate::{
    replay::{Replay, load},
    run::{Decision, Event, Record, Run, Start},
    scheduler::SILENT_TICKS,
};

/// With one more step's decisions, a record still fits NATS's default 1 MiB message.
const RECORD_BYTES: usize = 256 << 10;

pub struct Hosted {
    run: Run,
    /// Differs for each load of a run.
    pub hosting: u64,
    written: u64,
    consumed: u64,
    writing: bool,
    open: Pending,
    /// Full batches, each with the input and the state at which it ended.
    sealed: VecDeque<(Pending, u64, Progress)>,
    /// The ticks since each claimed attempt was last in a heartbeat.
    silent: BTreeMap<AttemptId, u32>,
}

#[derive(Default)]
struct Pending {
    decisions: Vec<Decision>,
    bytes: usize,
    /// Whether anything waits on these. Claims and settlements ride along with the next write that is.
    urgent: bool,
    /// Whether the record would say anything new.
    changed: bool,
    publish: Vec<AttemptId>,
    grant: Vec<Reply>,
}

/// A record, and what to do once it is written.
pub struct Batch {
    pub record: Record,
    pub publish: Vec<AttemptId>,
    pub grant: Vec<Reply>,
}

impl Hosted {
    /// Replays a run and answers its waiting inputs. Gives `None` for inputs to a run that was never submitted.
    pub async fn load(bus: &Bus, id: &RunId, epoch: u64) -> Result<Option<Self>> {
        let mut replay = Replay::default();
        replay.catch_up(bus, id).await?;
        ensure!(replay.epoch <= epoch, "a later leader has taken it over");
        let inputs = bus.inputs_since(id, replay.consumed).await?;
        let run = match (replay.run, inputs.first().map(|entry| codec::decode(&entry.payload)).transpose()?) {
            (Some(run), _) => run,
            (None, Some(Input::Submitted(submitted))) => {
                let prepared = match &submitted.plan {
                    Some(plan) => Some(load(bus, id, plan).await?),
                    None => None,
                };
                let setup = load(bus, id, &submitted.setup).await?;
                Run::start(
                    id.clone(),
                    Start { setup, prepared, pool: submitted.pool, plan_only: submitted.plan_only, at: ids::now() },
                )
            }
            (None, _) => return Ok(None),
        };
        // The first write fences the last leader, even when it is empty. That leader may have died
        // before publishing, so every live attempt is published again; a claim turns away the extra ticket.
        let open = Pending { urgent: true, publish: run.live().iter().copied().collect(), ..Pending::default() };
        let (written, consumed) = (replay.written, replay.consumed);
        let mut hosted = Self {
            run,
            hosting: rand::random(),
            written,
            consumed,
            writing: false,
            open,
            sealed: VecDeque::new(),
            silent: BTreeMap::new(),
        };
        hosted.step(|_| {});
        for entry in inputs {
            hosted.consume(bus, entry).await?;
        }
        Ok(Some(hosted))
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    pub async fn consume(&mut self, bus: &Bus, entry: Entry) -> Result<()> {
        if entry.sequence <= self.consumed {
            return Ok(());
        }
        let event = match codec::decode(&entry.payload)? {
            Input::Submitted(_) => None,
            Input::Requested(request) => Some(Event::Requested(request)),
            Input::Claimed(claim) => Some(Event::Claimed(claim)),
            Input::Reported(report) => {
                let plan = match &report.outcome {
                    Outcome::Succeeded(product) if self.run.is_planning(report.attempt) => {
                        load(bus, &entry.run, &product.output.blob).await?.value
                    }
                    _ => None,
                };
                Some(Event::Reported(report, plan))
            }
        };
        // A user waits to see that a request was answered, even if it changed nothing.
        self.open.urgent |= matches!(event, Some(Event::Requested(_)));
        (self.consumed, self.open.changed) = (entry.sequence, true);
        self.step(|run| event.into_iter().for_each(|event| run.handle(event, moment())));
        Ok(())
    }

    /// Lets the run decide something. A record never ends within a step.
    pub fn step<T>(&mut self, change: impl FnOnce(&mut Run) -> T) -> T {
        let result = change(&mut self.run);
        for decision in self.run.take_decisions() {
            if let Decision::Dispatched { attempt, .. } = decision {
                self.open.publish.push(attempt);
            }
            self.open.changed = true;
            self.open.urgent |= !matches!(decision, Decision::Claimed { .. } | Decision::Settled { .. });
            self.open.bytes += codec::encode(&decision).len();
            self.open.decisions.push(decision);
        }
        if self.open.bytes > RECORD_BYTES {
            self.seal();
        }
        result
    }

    fn seal(&mut self) {
        self.sealed.push_back((std::mem::take(&mut self.open), self.consumed, self.run.progress()));
    }

    /// Grants a permit once all that is decided so far is recorded.
    pub fn grant_when_recorded(&mut self, reply: Reply) {
        self.open.urgent = true;
        self.open.grant.push(reply);
    }

    /// The next record to write, if one is due and none is in flight, with the sequence that it must follow.
    pub fn next_write(&mut self, term: &Term) -> Option<(u64, Batch)> {
        if self.writing {
            return None;
        } else if self.sealed.is_empty() && self.open.urgent {
            self.seal();
        }
        let (Pending { decisions, publish, grant, .. }, consumed, progress) = self.sealed.pop_front()?;
        self.writing = true;
        let record = Record { writer: term.name.clone(), epoch: term.epoch, consumed, decisions, progress };
        Some((self.written, Batch { record, publish, grant }))
    }

    pub fn wrote(&mut self, sequence: u64) {
        (self.written, self.writing) = (sequence, false);
    }

    /// Notes that a worker holds `attempt`, and returns whether it is still wanted.
    pub fn hear(&mut self, attempt: AttemptId) -> bool {
        self.silent.remove(&attempt);
        self.run.attempt(attempt).is_none_or(|attempt| attempt.ending.is_none())
    }

    pub fn tick(&mut self) {
        let claimed =
            self.run.live().iter().filter(|&&id| self.run.attempt(id).is_some_and(|attempt| attempt.worker.is_some()));
        self.silent = claimed.map(|id| (*id, self.silent.get(id).map_or(1, |ticks| ticks + 1))).collect();
        for (attempt, ticks) in self.silent.clone() {
            if ticks >= SILENT_TICKS {
                tracing::warn!(run = %self.run.id(), attempt, "an attempt's worker has stopped answering");
                self.step(|run| run.handle(Event::Lost(attempt), moment()));
            }
        }
        self.open.urgent |= self.open.changed;
    }

    pub fn restart_clocks(&mut self) {
        self.silent.clear();
    }

    /// Whether the journal holds all there is to know, and nothing will happen until an input comes.
    pub fn is_at_rest(&self) -> bool {
        !self.run.is_running()
            && self.run.live().is_empty()
            && !self.writing
            && self.sealed.is_empty()
            && !self.open.urgent
    }
}
