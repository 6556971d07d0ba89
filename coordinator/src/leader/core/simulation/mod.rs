//! The real core and state machine in a pretend world that repeats, delays, drops and reorders
//! messages, and in which leaders and workers crash or freeze between any two steps.
//!
//! `SIMULATION_SEEDS=100000 cargo test --release -p muster-coordinator simulation` tries more worlds.

mod audit;
mod leaders;
mod workers;

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use muster_shared::{
    bus::Reply,
    ids::{AttemptId, Millis, RunId},
    money::Budget,
    outcome::Cause,
    report::RunStatus,
    wire::{Ask, Assignment, Request, Restart},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;

use self::{audit::Audit, leaders::Leader, workers::Worker};
use crate::run::{Event, Record, Run, Start, tests::start};

/// Faults stop after this long, and the run must then end.
const CHAOS: Millis = 120_000;
const DEADLINE: Millis = 3_600_000;

/// A guard that is switched off, to show that the checks notice.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Planted {
    /// The journal takes a deposed leader's writes.
    NoFence,
    /// The leader acts on decisions that the journal does not yet hold.
    ActBeforeRecord,
    /// Workers do every ticket that they are given.
    NoClaim,
    /// The leader never learns that a silent attempt has no report.
    NoLoss,
}

#[derive(Clone)]
enum Happening {
    Second,
    Wake { leader: usize },
    Feed { leader: usize },
    Ask { ask: Ask, reply: Reply },
    Answer { reply: Reply, answer: Bytes },
    Store { leader: usize, hosting: u64, after: u64, record: Box<Record> },
    Stored { leader: usize, hosting: u64, sequence: Option<u64> },
    Unreported { leader: usize, attempt: AttemptId },
    Ticket { attempt: AttemptId, assignment: Box<Assignment> },
    CallEnds { worker: usize, attempt: AttemptId },
    Input(Event),
}

struct World {
    dice: StdRng,
    planted: Option<Planted>,
    now: Millis,
    agenda: BTreeMap<(Millis, u64), Happening>,
    id: RunId,
    start: Start,
    /// The journal's last sequence, its inputs and its encoded records.
    sequence: u64,
    inputs: Vec<(u64, Event)>,
    records: Vec<(u64, Bytes)>,
    tickets: VecDeque<(AttemptId, Box<Assignment>)>,
    /// The last is the one that holds the lease.
    leaders: Vec<Leader>,
    workers: Vec<Worker>,
    audit: Audit,
}

impl World {
    fn new(seed: u64, planted: Option<Planted>) -> Self {
        let mut dice = StdRng::seed_from_u64(seed);
        let ids: Vec<String> = (0..dice.random_range(1..25)).map(|index| format!("s{index}")).collect();
        let after: Vec<Vec<&str>> = (0..ids.len())
            .map(|index| ids[..index].iter().filter(|_| dice.random_bool(0.1)).map(String::as_str).collect())
            .collect();
        let subtasks: Vec<(&str, &[&str])> =
            ids.iter().map(String::as_str).zip(after.iter().map(Vec::as_slice)).collect();
        let job = json!({
            "attempts": dice.random_range(1..6),
            "tolerate": dice.random_range(0.0..1.0),
            "max_output_tokens": 100,
            "merge": if dice.random() { "synthesize" } else { "collect" },
            "models": if dice.random() { json!({"fallback": "local/spare"}) } else { json!({}) },
            "budget": if dice.random_bool(0.7) { json!({"tokens": dice.random_range(100..3000)}) } else { json!({}) },
        });
        let (id, start): (RunId, _) = ("run".parse().unwrap(), start(&subtasks, job));
        Self {
            workers: (0..dice.random_range(1..4)).map(Worker::new).collect(),
            audit: Audit::new(id.clone(), start.clone()),
            dice,
            planted,
            now: 1,
            agenda: BTreeMap::new(),
            id,
            start,
            sequence: 0,
            inputs: vec![],
            records: vec![],
            tickets: VecDeque::new(),
            leaders: vec![],
        }
    }

    /// Whether a fault of this likelihood strikes.
    fn strikes(&mut self, chance: f64) -> bool {
        self.now < CHAOS && self.dice.random_bool(chance)
    }

    fn after(&mut self, delay: Millis, happening: Happening) {
        self.agenda.insert((self.now + delay, self.dice.random()), happening);
    }

    /// It arrives once, and now and then very late.
    fn soon(&mut self, happening: Happening) {
        let most = if self.strikes(0.05) { 20_000 } else { 30 };
        let delay = self.dice.random_range(0..most);
        self.after(delay, happening);
    }

    /// It arrives once, twice or never.
    fn send(&mut self, happening: Happening) {
        if self.strikes(0.1) {
            self.soon(happening.clone());
        }
        if !self.strikes(0.05) {
            self.soon(happening);
        }
    }

    fn append(&mut self, event: Event) {
        self.sequence += 1;
        self.inputs.push((self.sequence, event));
        (0..self.leaders.len()).for_each(|leader| self.soon(Happening::Feed { leader }));
    }

    /// Runs until the run has ended and all is quiet. Fails with the promise that was broken.
    fn play(mut self) -> Result<Run, String> {
        self.elect();
        self.after(0, Happening::Second);
        while let Some(((at, _), happening)) = self.agenda.pop_first() {
            self.now = at;
            match happening {
                Happening::Second if self.is_over() => break,
                Happening::Second if self.now > DEADLINE => {
                    return Err(format!("the run never ends: {:?}", self.audit.run.progress()));
                }
                Happening::Second => {
                    self.after(1000, Happening::Second);
                    self.tick_leaders()?;
                    self.tick_workers();
                    self.steer();
                }
                Happening::Answer { reply, answer } => self.receive(&reply, &answer)?,
                Happening::Ticket { attempt, assignment } => {
                    self.audit.published(attempt, &assignment)?;
                    self.tickets.push_back((attempt, assignment));
                }
                Happening::CallEnds { worker, attempt } => self.end_call(worker, attempt),
                Happening::Input(event) => self.append(event),
                happening => self.lead(happening)?,
            }
            self.pull();
        }
        self.audit.finish()
    }

    fn is_over(&self) -> bool {
        let is_answered = self.inputs.last().is_none_or(|(sequence, _)| *sequence <= self.audit.consumed);
        let is_stored = |happening: &Happening| matches!(happening, Happening::Input(_) | Happening::Store { .. });
        matches!(self.audit.run.progress().status, RunStatus::Succeeded | RunStatus::Partial | RunStatus::Failed)
            && is_answered
            && self.workers.iter().all(Worker::is_idle)
            && !self.agenda.values().any(is_stored)
    }

    /// The user, who tops up and resumes whatever has stopped, and sometimes cancels, retries or finishes early.
    fn steer(&mut self) {
        let progress = self.audit.run.progress();
        let topped_up = Budget { tokens: self.audit.budget.tokens.map(|tokens| tokens + 900), usd: None };
        let budget = if progress.cause == Some(Cause::CostCeiling) { topped_up } else { Budget::default() };
        let restart = Restart { budget, finish: self.strikes(0.05), ..Restart::default() };
        let request = match progress.status {
            // A request that is still on its way would lower the budget again.
            _ if self
                .inputs
                .iter()
                .any(|(at, event)| *at > self.audit.consumed && matches!(event, Event::Requested(_))) =>
            {
                return;
            }
            RunStatus::Paused | RunStatus::Cancelled => Request::Resume(restart),
            RunStatus::Running if self.strikes(0.01) => Request::Cancel {},
            RunStatus::Failed | RunStatus::Partial if self.strikes(0.5) => Request::Retry(restart),
            _ => return,
        };
        if self.strikes(0.2) {
            self.append(Event::Requested(request.clone()));
        }
        self.append(Event::Requested(request));
    }
}

#[test]
fn every_promise_holds_through_any_order_of_events_and_crashes() {
    let seeds = std::env::var("SIMULATION_SEEDS").map_or(300, |seeds| seeds.parse().unwrap());
    let mut endings: BTreeMap<String, u64> = BTreeMap::new();
    for seed in 0..seeds {
        let run = World::new(seed, None).play().unwrap_or_else(|broken| panic!("seed {seed}: {broken}"));
        *endings.entry(run.progress().status.to_string()).or_default() += 1;
    }
    println!("{endings:?}");
    assert!(
        endings["succeeded"] > seeds / 2 && endings.len() == 3,
        "the worlds are too tame or too harsh: {endings:?}"
    );
}

#[test]
fn the_checks_catch_a_planted_fault() {
    for (planted, promise) in [
        (Planted::NoFence, "attempt"),
        (Planted::ActBeforeRecord, "before it was recorded"),
        (Planted::NoClaim, "spent"),
        (Planted::NoLoss, "never ends"),
    ] {
        let mut broken = (0..300).filter_map(|seed| World::new(seed, Some(planted)).play().err());
        assert!(broken.any(|broken| broken.contains(promise)), "{planted:?} goes unnoticed");
    }
}
