//! The leading coordinator's loop: feed events to the runs, record what they decide, and only
//! then carry it out. A crash may fall between any two steps, so every action is safe to repeat.

mod election;
mod hosted;
mod permits;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use futures::{FutureExt, StreamExt, stream};
use muster_shared::{
    blob,
    bus::{Bus, Entry, Reply},
    codec,
    ids::{self, AttemptId, RunId, Writer},
    report::RunStatus,
    wire::{Ask, HEARTBEAT, Holding, Ticket, Verdict},
};
use tokio::{task::JoinSet, time::MissedTickBehavior};

pub use self::election::Election;
use self::{
    election::Term,
    hosted::{Batch, Hosted},
    permits::Permits,
};
use crate::{
    metrics::Metrics,
    replay,
    run::{Decision, Moment},
    scheduler::{self, Fleet},
};

/// Ticks after a takeover within which every worker will have been heard.
const ROLL_CALL: u64 = 3;
/// Events handled between two rounds of writes, when they come faster than that.
const BURST: usize = 256;

type Runs = BTreeMap<RunId, Hosted>;

struct Leader {
    bus: Bus,
    term: Term,
    metrics: Arc<Metrics>,
    runs: Runs,
    /// Runs to load from the journal again, because reading or writing it failed.
    troubled: BTreeSet<RunId>,
    fleet: Fleet,
    permits: Permits,
    tasks: JoinSet<Done>,
    ticks: u64,
}

/// The end of some I/O for a run.
enum Done {
    /// `hosting` tells a write for this load of the run from one for an earlier load.
    Wrote {
        run: RunId,
        hosting: u64,
        batch: Box<Batch>,
        sequence: Result<Option<u64>>,
    },
    Published {
        run: RunId,
        result: Result<()>,
    },
}

fn moment() -> Moment {
    Moment { now: ids::now(), jitter: rand::random() }
}

impl Leader {
    /// Leads until NATS fails it. `on_ready` is called once workers are being answered.
    async fn lead(
        bus: Bus,
        term: Term,
        metrics: Arc<Metrics>,
        on_ready: impl FnOnce(),
    ) -> Result<std::convert::Infallible> {
        let mut inputs = bus.follow_inputs(bus.journal_end().await?).await?;
        let (runs, troubled, tasks) = (Runs::new(), BTreeSet::new(), JoinSet::new());
        let mut leader = Self {
            bus,
            term,
            metrics,
            runs,
            troubled,
            fleet: Fleet::default(),
            permits: Permits::default(),
            tasks,
            ticks: 0,
        };
        leader.take_over().await?;
        let mut questions = leader.bus.questions().await?;
        on_ready();
        let mut ticker = tokio::time::interval(HEARTBEAT);
        ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let nap = leader.act().await;
            tokio::select! {
                entry = inputs.next() => leader.consume(entry.context("the journal stopped")??).await,
                question = questions.next() => leader.answer(question.context("the connection to NATS closed")?).await,
                Some(done) = leader.tasks.join_next() => leader.finish(done?).await,
                _ = ticker.tick() => leader.tick().await,
                () = tokio::time::sleep(nap) => {}
            }
            for _ in 0..BURST {
                if let Some(Some(question)) = questions.next().now_or_never() {
                    leader.answer(question).await;
                } else if let Some(entry) = inputs.next().now_or_never() {
                    leader.consume(entry.context("the journal stopped")??).await;
                } else {
                    break;
                }
            }
        }
    }

    /// Loads every run that is going, or that has inputs nobody has answered.
    async fn take_over(&mut self) -> Result<()> {
        let checks = stream::iter(self.bus.runs().await?).map(|run| {
            let bus = self.bus.clone();
            async move {
                let at_rest = match (replay::latest(&bus, &run).await, bus.last_input(&run).await) {
                    (Ok(Some(latest)), Ok(Some(input))) => {
                        latest.progress.status != RunStatus::Running && input.sequence <= latest.consumed
                    }
                    _ => false,
                };
                (!at_rest).then_some(run)
            }
        });
        for run in checks.buffer_unordered(32).collect::<Vec<_>>().await.into_iter().flatten() {
            self.host(run).await;
        }
        Ok(())
    }

    async fn host(&mut self, run: RunId) {
        match Hosted::load(&self.bus, &run, self.term.epoch).await {
            Ok(hosted) => {
                self.troubled.remove(&run);
                self.runs.extend(hosted.map(|hosted| (run, hosted)));
            }
            Err(error) => self.set_aside(run, &error),
        }
    }

    /// One run's trouble stops no other. What it had not recorded is decided again after it is reloaded.
    fn set_aside(&mut self, run: RunId, error: &anyhow::Error) {
        tracing::error!(%run, "setting the run aside, to load it again: {error:#}");
        self.runs.remove(&run);
        self.troubled.insert(run);
    }

    async fn consume(&mut self, entry: Entry) {
        let run = entry.run.clone();
        if let Some(hosted) = self.runs.get_mut(&run) {
            if let Err(error) = hosted.consume(&self.bus, entry).await {
                self.set_aside(run, &error);
            }
        } else if !self.troubled.contains(&run) {
            self.host(run).await;
        }
    }

    async fn answer(&mut self, (ask, reply): (Ask, Reply)) {
        // A leader that was frozen past its term must not call off attempts that it never knew of.
        if !self.term.is_current() {
            return;
        }
        match ask {
            Ask::Heartbeat { worker, holding } => {
                self.fleet.hear(worker, holding.values().map(Vec::len).sum());
                let unwanted =
                    holding.into_iter().filter(|(run, _)| !self.troubled.contains(run)).map(|(run, mut attempts)| {
                        if let Some(hosted) = self.runs.get_mut(&run) {
                            attempts.retain(|&attempt| !hosted.hear(attempt));
                        }
                        (run, attempts)
                    });
                let unwanted: Holding = unwanted.collect();
                self.bus.answer(reply, &unwanted).await;
            }
            Ask::Permit { call, .. } if self.troubled.contains(&call.run) => {}
            Ask::Permit { call, bounds } => self.permits.ask(call, bounds, reply),
            Ask::Settle { call, tokens, retry_after } => {
                self.permits.settle(&mut self.runs, &call, tokens, retry_after)
            }
            Ask::Workers {} => self.bus.answer(reply, &self.fleet.workers()).await,
        }
    }

    async fn tick(&mut self) {
        // Silence means nothing while it may be our own deafness.
        if !self.bus.is_connected() || !self.term.is_in_touch() {
            return self.runs.values_mut().for_each(Hosted::restart_clocks);
        }
        self.ticks += 1;
        self.fleet.tick();
        for hosted in self.runs.values_mut() {
            hosted.tick();
            if self.ticks > ROLL_CALL {
                let lack = self.fleet.lack(hosted.run());
                hosted.step(|run| run.set_waiting(lack));
            }
        }
        self.permits.forget_the_dead(&self.runs);
        self.runs.retain(|_, hosted| !hosted.is_at_rest());
        if self.ticks.is_multiple_of(ROLL_CALL) {
            for run in self.troubled.clone() {
                self.host(run).await;
            }
        }
    }

    /// Lets go all that can, and starts the writes that are due. Returns how long nothing else will be.
    async fn act(&mut self) -> Duration {
        let now = ids::now();
        for (reply, verdict) in self.permits.grant(&mut self.runs, &self.troubled, now) {
            self.bus.answer(reply, &verdict).await;
        }
        while let Some(hosted) = scheduler::next(&self.fleet, self.runs.values().map(Hosted::run), now)
            .and_then(|run| self.runs.get_mut(&run))
        {
            hosted.step(|run| {
                run.set_waiting(None);
                run.dispatch(now);
            });
        }
        for (run, hosted) in &mut self.runs {
            let Some((after, batch)) = hosted.next_write(&self.term) else { continue };
            let (bus, run, hosting, timer) =
                (self.bus.clone(), run.clone(), hosted.hosting, self.metrics.journal_write.start_timer());
            self.tasks.spawn(async move {
                let sequence = bus.decide(&run, after, codec::encode(&batch.record)).await;
                timer.observe_duration();
                Done::Wrote { run, hosting, batch: Box::new(batch), sequence }
            });
        }
        let wake_at =
            self.runs.values().filter_map(|hosted| hosted.run().wake_at(now)).chain(self.permits.wake_at()).min();
        wake_at.map_or(HEARTBEAT * 2, |at| Duration::from_millis(at.saturating_sub(now).max(1)))
    }

    async fn finish(&mut self, done: Done) {
        match done {
            Done::Wrote { run, hosting, batch, sequence } => {
                let Some(hosted) = self.runs.get_mut(&run).filter(|hosted| hosted.hosting == hosting) else { return };
                match sequence.and_then(|sequence| sequence.context("another coordinator has written to its journal")) {
                    Ok(sequence) => hosted.wrote(sequence),
                    Err(error) => return self.set_aside(run, &error),
                }
                self.carry_out(&run, *batch).await;
            }
            Done::Published { run, result: Err(error) } => self.set_aside(run, &error),
            Done::Published { .. } => {}
        }
    }

    async fn carry_out(&mut self, run: &RunId, batch: Batch) {
        for decision in &batch.record.decisions {
            self.metrics.count(decision);
            match decision {
                Decision::Started(_) => tracing::info!(%run, "run started"),
                Decision::Paused { failure, .. } => tracing::info!(%run, cause = %failure.cause, "run paused"),
                Decision::Ended { status, .. } => tracing::info!(%run, %status, "run ended"),
                _ => {}
            }
        }
        batch.publish.into_iter().for_each(|attempt| self.publish(run, attempt));
        for reply in batch.grant {
            self.bus.answer(reply, &Verdict::Granted).await;
        }
    }

    fn publish(&mut self, run: &RunId, attempt: AttemptId) {
        let Some(hosted) = self.runs.get(run) else { return };
        let Some(assignment) = hosted.run().assignment(attempt) else { return };
        let (bus, run, pool) = (self.bus.clone(), run.clone(), hosted.run().pool().clone());
        self.tasks.spawn(async move {
            let published = async {
                let assignment =
                    bus.put(&run, &Writer::coordinator(), codec::encode(&assignment), blob::PASSING).await?;
                bus.publish(&pool, &Ticket { run: run.clone(), attempt, assignment }).await
            };
            Done::Published { result: published.await, run }
        });
    }
}
