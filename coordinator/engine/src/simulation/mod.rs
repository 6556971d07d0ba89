//! The real leader, policies and state in a pretend world that repeats, delays, drops and reorders messages, and in
//! which leaders and workers crash or freeze between any two steps. Several runs of every kind share its workers.
//!
//! `SIMULATION_SEEDS=100000 cargo test --release -p muster-engine simulation` tries more worlds.

mod accounts;
mod audit;
mod jobs;
mod leaders;
mod outcomes;
mod savings;
mod users;
mod workers;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use muster_types::{
    ids::RunId,
    status::RunStatus,
    time::Millis,
    wire::{Assignment, BatchEnd, LeaderRequest, ReplyTo},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use self::{
    accounts::{Accounts, START},
    audit::Audit,
    leaders::Leader,
    workers::Worker,
};
use crate::{
    daily_spend::DailySpend,
    decision::{Record, Start},
    leader::AccountId,
    report,
    run::Event,
    scheduler::AttemptKey,
};

/// Faults stop at this moment, and every run must then end.
const CHAOS: Millis = START + 120_000;
const DEADLINE: Millis = START + 3_600_000;

/// The promise that did not hold.
type Broken = String;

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
    /// A new leader knows nothing of what users have spent.
    NoAccounts,
}

#[derive(Clone)]
enum Happening {
    Second,
    Wake { leader: usize },
    Feed { leader: usize },
    Request { request: LeaderRequest, reply: ReplyTo },
    Answer { reply: ReplyTo, answer: Bytes },
    Store { leader: usize, run: RunId, load: u64, after: u64, record: Box<Record> },
    Stored { leader: usize, run: RunId, load: u64, sequence: Option<u64> },
    Unreported { leader: usize, attempt: AttemptKey },
    AccountRead { leader: usize, id: AccountId, sequence: u64, stored: DailySpend },
    StoreAccount { leader: usize, id: AccountId, after: u64, spend: DailySpend },
    AccountStored { leader: usize, id: AccountId, spend: DailySpend, sequence: Option<u64> },
    Ticket { attempt: AttemptKey, assignment: Box<Assignment> },
    WorkEnds { worker: usize, attempt: AttemptKey },
    Input { run: RunId, event: Box<Event> },
}

struct Input {
    sequence: u64,
    run: RunId,
    event: Event,
}

/// One run, as the journal has it.
struct StoredRun {
    start: Start,
    /// Each with its sequence.
    records: Vec<(u64, Record)>,
    audit: Audit,
}

struct World {
    random: StdRng,
    planted: Option<Planted>,
    now: Millis,
    agenda: BTreeMap<(Millis, u64), Happening>,
    /// The journal's last sequence.
    sequence: u64,
    inputs: Vec<Input>,
    runs: BTreeMap<RunId, StoredRun>,
    accounts: Accounts,
    tickets: VecDeque<(AttemptKey, Box<Assignment>)>,
    begun: BTreeSet<AttemptKey>,
    /// Those that the provider has, by tag, each with its end once it has one.
    batches: BTreeMap<String, Option<BatchEnd>>,
    reported: BTreeSet<AttemptKey>,
    /// The last is the one that holds the lease.
    leaders: Vec<Leader>,
    workers: Vec<Worker>,
}

impl World {
    fn new(seed: u64, planted: Option<Planted>) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let mut runs = BTreeMap::new();
        let mut accounts = Accounts::default();
        let has_users = random.random_bool(0.5);
        for number in 0..random.random_range(1..4) {
            let id: RunId = format!("run{number}").parse().unwrap();
            let user = has_users.then(|| accounts.any_user(&mut random));
            let start = Start { user, at: START, ..jobs::any(&mut random) };
            runs.insert(id.clone(), StoredRun { audit: Audit::new(id, start.clone()), start, records: vec![] });
        }
        Self {
            workers: (0..random.random_range(1..4)).map(Worker::new).collect(),
            random,
            planted,
            accounts,
            now: START,
            agenda: BTreeMap::new(),
            sequence: 0,
            inputs: vec![],
            runs,
            tickets: VecDeque::new(),
            begun: BTreeSet::new(),
            batches: BTreeMap::new(),
            reported: BTreeSet::new(),
            leaders: vec![],
        }
    }

    fn audit(&mut self, run: &RunId) -> &mut Audit {
        &mut self.runs.get_mut(run).unwrap().audit
    }

    /// Whether a fault of this likelihood strikes.
    fn strikes(&mut self, chance: f64) -> bool {
        self.now < CHAOS && self.random.random_bool(chance)
    }

    fn after(&mut self, delay: Millis, happening: Happening) {
        self.agenda.insert((self.now + delay, self.random.random()), happening);
    }

    /// It arrives once, and now and then very late.
    fn soon(&mut self, happening: Happening) {
        let most = if self.strikes(0.05) { 20_000 } else { 30 };
        let delay = self.random.random_range(0..most);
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

    fn append(&mut self, run: RunId, event: Event) {
        if let Event::Reported(report, _) = &event {
            self.reported.insert((run.clone(), report.attempt));
        }
        self.sequence += 1;
        self.inputs.push(Input { sequence: self.sequence, run, event });
        (0..self.leaders.len()).for_each(|leader| self.soon(Happening::Feed { leader }));
    }

    /// The inputs of `run` that no record answers yet.
    fn unanswered<'a>(&'a self, run: &'a RunId) -> impl Iterator<Item = &'a Event> {
        let consumed = self.runs[run].audit.consumed;
        let recent = self.inputs.iter().rev().take_while(move |input| input.sequence > consumed);
        recent.filter(move |input| input.run == *run).map(|input| &input.event)
    }

    /// Goes on until every run has ended and all is quiet.
    fn play(mut self) -> Result<Vec<Audit>, Broken> {
        self.elect();
        self.after(0, Happening::Second);
        while let Some(((at, _), happening)) = self.agenda.pop_first() {
            self.now = at;
            match happening {
                Happening::Second if self.is_over() => break,
                Happening::Second if self.now > DEADLINE => {
                    let progress: Vec<_> = self.runs.values().map(|run| report::progress(&run.audit.state)).collect();
                    return Err(format!("a run never ends: {progress:?}"));
                }
                Happening::Second => {
                    self.after(1000, Happening::Second);
                    self.tick_leaders()?;
                    self.tick_workers();
                    self.tick_users();
                }
                Happening::Answer { reply, answer } => self.receive(&reply, &answer)?,
                Happening::Ticket { attempt, assignment } => {
                    self.audit(&attempt.0).published(attempt.1, &assignment)?;
                    self.tickets.push_back((attempt, assignment));
                }
                Happening::WorkEnds { worker, attempt } => self.end_work(worker, attempt),
                Happening::Input { run, event } => self.append(run, *event),
                happening => self.lead(happening)?,
            }
            self.pull();
        }
        self.runs.into_values().map(|run| run.audit.finish()).collect()
    }

    fn is_over(&self) -> bool {
        let is_done = |(id, run): (&RunId, &StoredRun)| {
            let has_ended =
                matches!(run.audit.state.status(), RunStatus::Succeeded | RunStatus::Partial | RunStatus::Failed);
            has_ended && self.unanswered(id).next().is_none()
        };
        let is_write = |happening: &Happening| matches!(happening, Happening::Input { .. } | Happening::Store { .. });
        self.runs.iter().all(is_done) && self.workers.iter().all(Worker::is_idle) && !self.agenda.values().any(is_write)
    }
}

/// The decisions and changes of the graph that CI's worlds must all have met.
const COVERED: &str = "Batch BatchCollected SentLive WindingDown Calibrated Escalated Gathered \
    Split PassedOn RepeatsReleased Accepted Adopted Approved Assembled Children Cite Closed Ended GaveUp HeldForRound Join Merge \
    Outlined PatchRejected Paused Permitted PilotStarted Planned Proposed Released Repair Replanning Resumed Revised \
    RoundStarted SentBack Settled SkippedUnstarted Synthesis UserActed Won";

#[test]
fn every_promise_holds_through_any_order_of_events_and_crashes() {
    let seeds = std::env::var("SIMULATION_SEEDS").map_or(150, |seeds| seeds.parse().unwrap());
    let mut endings: BTreeMap<String, u64> = BTreeMap::new();
    let mut met = BTreeSet::new();
    for seed in 0..seeds {
        for audit in World::new(seed, None).play().unwrap_or_else(|broken| panic!("seed {seed}: {broken}")) {
            *endings.entry(audit.state.status().to_string()).or_default() += 1;
            met.extend(audit.decision_names);
        }
    }
    println!("{endings:?}");
    let is_balanced = endings["succeeded"] > endings.values().sum::<u64>() / 2 && endings.len() == 3;
    assert!(is_balanced, "the worlds are too tame or too harsh: {endings:?}");
    let unmet: Vec<&str> = COVERED.split_whitespace().filter(|name| !met.contains(*name)).collect();
    assert!(unmet.is_empty(), "no world has {unmet:?}");
}

#[test]
fn the_checks_catch_a_planted_fault() {
    for (planted, promise) in [
        (Planted::NoFence, "attempt"),
        (Planted::ActBeforeRecord, "before it was recorded"),
        (Planted::NoClaim, "begun twice"),
        (Planted::NoLoss, "never ends"),
        (Planted::NoAccounts, "daily budget"),
    ] {
        let mut broken = (0..300).filter_map(|seed| World::new(seed, Some(planted)).play().err());
        assert!(broken.any(|broken| broken.contains(promise)), "{planted:?} goes unnoticed");
    }
}
