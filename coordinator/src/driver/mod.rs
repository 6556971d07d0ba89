//! The leading coordinator's loop: feed events to the core, record what it decides, and only
//! then carry it out. A crash may fall between any two steps, so every action is safe to repeat.

mod accounts;
mod election;
mod loading;
mod outbox;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::{FutureExt, StreamExt};
use muster_bus::{Bus, Entry};
use muster_engine::{
    decision::Record,
    leader::{AccountId, Action, LeaderCore},
    policy::Moment,
};
use muster_types::{
    codec,
    ids::{AttemptId, RunId},
    time,
    wire::{CallOutcome, HEARTBEAT, LeaderRequest, ReplyTo},
};
use tokio::{task::JoinSet, time::MissedTickBehavior};

pub use self::election::Election;
use self::{
    accounts::StoredSpend,
    election::Term,
    loading::{Fetched, Stored},
    outbox::{Outbox, OutgoingTicket},
};
use crate::{
    observe::{Metrics, Observer},
    users::Users,
};

/// Events handled between two rounds of writes, when they come faster than that.
const BURST: usize = 256;

struct Driver {
    bus: Bus,
    term: Term,
    observer: Observer,
    users: Users,
    core: LeaderCore,
    tasks: JoinSet<Done>,
    /// For each run that something is being read for: its inputs that have come since.
    inboxes: BTreeMap<RunId, VecDeque<Entry>>,
    outbox: Outbox,
    /// How often the bus had connected, as of the last tick.
    connections: u64,
}

/// The end of some I/O for a run.
enum Done {
    Loaded { run: RunId, stored: Result<Option<Box<Stored>>> },
    Fetched { run: RunId, load: Option<u64>, sequence: u64, fetched: Result<Fetched> },
    Wrote { run: RunId, load: u64, record: Box<Record>, sequence: Result<Option<u64>> },
    Published { run: RunId, result: Result<()> },
    Inquired { run: RunId, attempt: AttemptId, is_unreported: bool },
    AccountRead { id: AccountId, stored: Result<StoredSpend> },
    AccountWritten { id: AccountId, stored: Result<StoredSpend> },
}

fn moment() -> Moment {
    Moment { now: time::now(), jitter: rand::random() }
}

impl Driver {
    /// Leads until NATS fails it. `on_ready` is called once workers are being answered.
    async fn lead(
        bus: Bus,
        term: Term,
        metrics: Arc<Metrics>,
        users: Users,
        on_ready: impl FnOnce(),
    ) -> Result<std::convert::Infallible> {
        let mut inputs = bus.follow_inputs(bus.journal_end().await?);
        let mut core = LeaderCore::new(term.name.clone(), term.epoch);
        core.set_daily_limits(users.daily_limits());
        let mut leader = Self {
            connections: bus.connections(),
            bus,
            term,
            observer: Observer::new(metrics),
            users,
            core,
            tasks: JoinSet::new(),
            inboxes: BTreeMap::new(),
            outbox: Outbox::default(),
        };
        leader.take_over().await?;
        let mut questions = leader.bus.leader_requests().await?;
        on_ready();
        let mut ticker = tokio::time::interval(HEARTBEAT);
        ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut latest = time::now();
        loop {
            // The scheduler's holds and cooldowns would all last that much longer. A new term starts without them.
            ensure!(time::now() + time::SKEW > latest, "the clock has been set back");
            latest = latest.max(time::now());
            let nap = leader.act().await;
            tokio::select! {
                entry = inputs.next() => leader.consume(entry.context("the journal stopped")??),
                question = questions.next() => leader.receive(question.context("the connection to NATS closed")?),
                Some(done) = leader.tasks.join_next() => leader.finish(done?),
                _ = ticker.tick() => leader.tick(),
                () = tokio::time::sleep(nap) => {}
            }
            for _ in 0..BURST {
                if let Some(Some(question)) = questions.next().now_or_never() {
                    leader.receive(question);
                } else if let Some(entry) = inputs.next().now_or_never() {
                    leader.consume(entry.context("the journal stopped")??);
                } else if let Some(done) = leader.tasks.try_join_next() {
                    leader.finish(done?);
                } else {
                    break;
                }
            }
        }
    }

    fn receive(&mut self, (ask, reply): (LeaderRequest, ReplyTo)) {
        // A leader that may have been replaced must not call off attempts that it never knew of.
        use LeaderRequest::{Claim, Heartbeat, Permit};
        let may_call_off = matches!(ask, Heartbeat { .. } | Claim { .. } | Permit { nonce: Some(_), .. });
        if self.term.is_current() && (self.term.is_in_touch() || !may_call_off) {
            if let LeaderRequest::Settle { call, outcome: CallOutcome::Throttled { .. }, .. } = &ask
                && let Some(model) = self.core.run(&call.run).and_then(|run| run.attempt_model(call.attempt))
            {
                self.observer.metrics.throttled(&model.name);
            }
            self.core.receive(ask, reply, moment());
        }
    }

    fn tick(&mut self) {
        self.core.set_daily_limits(self.users.daily_limits());
        if !self.bus.is_connected() || !self.term.is_in_touch() {
            self.core.restart_clocks();
        } else if self.core.tick(moment()) {
            for run in self.core.unloaded().clone() {
                self.load_run(run);
            }
        }
        // A single server keeps the queue in memory, and may have been restarted.
        let connections = self.bus.connections();
        if std::mem::replace(&mut self.connections, connections) != connections {
            self.core.publish_again();
        }
        self.observer.update_gauges(&self.core);
    }

    /// Starts what the core orders. Returns how long nothing else will be due.
    async fn act(&mut self) -> Duration {
        let moment = moment();
        let (actions, wake_at) = self.core.act(moment);
        for action in actions {
            let bus = self.bus.clone();
            match action {
                Action::Answer(reply, answer) => bus.answer(reply, answer).await,
                Action::Write { run, load, after, record } => {
                    let timer = self.observer.metrics.journal_write.start_timer();
                    self.tasks.spawn(async move {
                        let sequence = bus.decide(&run, after, codec::encode(&record)).await;
                        timer.observe_duration();
                        Done::Wrote { run, load, record, sequence }
                    });
                }
                Action::ReadAccount(id) => self.read_account(id),
                Action::WriteAccount { id, after, spend } => self.write_account(id, after, spend),
                Action::Release(loaded) => drop(tokio::task::spawn_blocking(move || drop(loaded))),
                Action::Publish { run, generation, attempt, pool, assignment } => {
                    self.outbox.push(OutgoingTicket { run, generation, attempt, pool, assignment })
                }
                Action::Inquire { run, generation, attempt } => {
                    self.tasks.spawn(async move {
                        let is_unreported = matches!(bus.report_of(&run, generation, attempt).await, Ok(None));
                        Done::Inquired { run, attempt, is_unreported }
                    });
                }
            }
        }
        while let Some(outgoing) = self.outbox.next() {
            let bus = self.bus.clone();
            self.tasks
                .spawn(async move { Done::Published { result: outgoing.publish(&bus).await, run: outgoing.run } });
        }
        wake_at.map_or(HEARTBEAT * 2, |at| Duration::from_millis(at.saturating_sub(moment.now).max(1)))
    }

    fn finish(&mut self, done: Done) {
        match done {
            Done::Loaded { run, stored } => self.loaded(run, stored),
            Done::Fetched { run, load, sequence, fetched } => self.fetched(run, load, sequence, fetched),
            Done::Wrote { run, load, record, sequence } if self.core.is_current_load(&run, load) => {
                match sequence.and_then(|sequence| sequence.context("another coordinator has written to its journal")) {
                    Ok(sequence) => {
                        let completed = self.core.wrote(&run, sequence);
                        self.core
                            .run(&run)
                            .into_iter()
                            .for_each(|run| self.observer.recorded(run, &record, &completed));
                    }
                    Err(error) => self.set_aside(run, &error),
                }
            }
            Done::Published { run, result } => {
                self.outbox.sent();
                result.unwrap_or_else(|error| self.set_aside(run, &error));
            }
            Done::Inquired { run, attempt, is_unreported } => {
                if is_unreported {
                    self.core.unreported(&run, attempt, moment());
                }
            }
            Done::AccountRead { id, stored } => self.account_read(id, stored),
            Done::AccountWritten { id, stored } => self.account_written(id, stored),
            Done::Wrote { .. } => {}
        }
    }
}
