//! The coordinator's counters and histograms. No label holds a run's or a subtask's id.

use std::sync::{Mutex, PoisonError};

use muster_engine::{
    decision::{AttemptEnd, Decision, NextAttempt},
    report::{history, is_coordination},
    state::{Attempt, RunState},
};
use muster_service::{register, timer};
use muster_types::{
    failure::PlanLimit,
    ids::{AttemptId, ModelName, UserName},
    money::Tokens,
    time::Millis,
};
use prometheus::{CounterVec, Gauge, Histogram, HistogramVec, IntCounterVec, IntGauge, Opts, Registry};

use super::gauges::Gauges;

const NO_LABELS: &[&str] = &[];

pub struct Metrics {
    pub registry: Registry,
    pub leader: IntGauge,
    pub journal_write: Histogram,
    pub(super) gauges: Gauges,
    runs_started: IntCounterVec,
    runs_ended: IntCounterVec,
    run_time: HistogramVec,
    attempts: IntCounterVec,
    attempt_time: HistogramVec,
    queue_wait: HistogramVec,
    retries: IntCounterVec,
    breaker_trips: IntCounterVec,
    plan_limits: IntCounterVec,
    throttled: IntCounterVec,
    tokens: IntCounterVec,
    cached_tokens: IntCounterVec,
    dollars: CounterVec,
    user_dollars: CounterVec,
    /// All tokens, and those of coordination. Only their ratio is exported.
    tallies: Mutex<(f64, f64)>,
    coordination: Gauge,
}

fn seconds(from: Millis, to: Millis) -> f64 {
    to.saturating_sub(from) as f64 / 1000.0
}

fn word(word: Option<impl ToString>) -> String {
    word.map_or("none".into(), |word| word.to_string())
}

impl Metrics {
    pub fn new() -> Self {
        let registry = muster_service::registry();
        let counter = |name: &str, help: &str, labels: &[&str]| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let time =
            |name: &str, help: &str, labels: &[&str], least: f64| timer(&registry, name, help, labels, least, 17);
        let dollars = Opts::new("muster_cost_usd_total", "What metered calls cost, where the price is known.");
        let user_dollars = Opts::new("muster_user_cost_usd_total", "The same as muster_cost_usd_total, by user.");
        let share = "The share of tokens spent on planning, judging and merging, since this process started.";
        let by_call = ["model", "role", "kind", "direction"];
        let metrics = Self {
            leader: register(&registry, IntGauge::new("muster_leader", "1 while this coordinator leads.")),
            journal_write: time(
                "muster_journal_write_seconds",
                "The time to record a batch of decisions.",
                &[],
                0.00025,
            )
            .with_label_values(NO_LABELS),
            gauges: register(&registry, Ok(Gauges::default())),
            runs_started: counter("muster_runs_started_total", "Runs that started.", &[]),
            runs_ended: counter(
                "muster_runs_ended_total",
                "Runs that ended. One that is retried ends again.",
                &["status", "cause"],
            ),
            run_time: time(
                "muster_run_seconds",
                "The time from a run's start to its end, with its pauses.",
                &["status"],
                1.0,
            ),
            attempts: counter(
                "muster_attempts_ended_total",
                "Attempts that ended: succeeded, failed, lost, suspended (handed back) or cancelled.",
                &["kind", "outcome", "cause"],
            ),
            attempt_time: time(
                "muster_attempt_seconds",
                "The time from dispatch to an attempt's end.",
                &["kind"],
                0.05,
            ),
            queue_wait: time("muster_queue_wait_seconds", "The time from ready to dispatched.", &["pool"], 0.05),
            retries: counter(
                "muster_retries_total",
                "Attempts that follow a failed or lost one, repairs included.",
                &["kind", "cause"],
            ),
            breaker_trips: counter("muster_subtask_breaker_trips_total", "Subtasks whose breaker tripped.", &[]),
            plan_limits: counter(
                "muster_plan_limits_hit_total",
                "Plans refused for max_subtasks, max_total_subtasks, max_depth, max_waves or context.",
                &["limit"],
            ),
            throttled: counter("muster_throttled_calls_total", "Calls refused with a 429.", &["model"]),
            tokens: counter(
                "muster_tokens_total",
                "Tokens that providers metered. The report adds unmetered calls.",
                &by_call,
            ),
            cached_tokens: counter("muster_cached_tokens_total", "Input read from providers' caches.", &by_call[..3]),
            dollars: register(&registry, CounterVec::new(dollars, &by_call[..3])),
            user_dollars: register(&registry, CounterVec::new(user_dollars, &["user"])),
            tallies: Mutex::default(),
            coordination: register(&registry, Gauge::new("muster_coordination_token_ratio", share)),
            registry,
        };
        // A series that first appears at 1 shows no increase.
        metrics.runs_started.with_label_values(NO_LABELS);
        metrics.breaker_trips.with_label_values(NO_LABELS);
        for limit in [
            PlanLimit::MaxSubtasks,
            PlanLimit::MaxTotalSubtasks,
            PlanLimit::MaxDepth,
            PlanLimit::MaxWaves,
            PlanLimit::Context,
        ] {
            metrics.plan_limits.with_label_values(&[limit.to_string()]);
        }
        metrics
    }

    /// A series that first appears above 0 shows no increase.
    pub(super) fn expect_user(&self, user: &UserName) {
        self.user_dollars.with_label_values(&[user.to_string()]);
    }

    pub fn throttled(&self, model: &ModelName) {
        self.throttled.with_label_values(&[model.to_string()]).inc();
    }

    pub(super) fn count(&self, run: &RunState, decision: &Decision) {
        match decision {
            Decision::Started(_) => self.runs_started.with_label_values(NO_LABELS).inc(),
            Decision::Dispatched { attempt, node, at, .. } => {
                if let Some((requirements, ready_at)) =
                    run.attempt(*attempt).map(|it| &it.requirements).zip(history::ready_at(run, *attempt))
                {
                    self.queue_wait
                        .with_label_values(&[run.pool_for(requirements).to_string()])
                        .observe(seconds(ready_at, *at));
                }
                if let Some(cause) = history::retried_for(run, *attempt) {
                    self.retries.with_label_values(&[history::kind_word(run, *node), &cause.to_string()]).inc();
                }
            }
            Decision::Settled { attempt, charge, metered: true, .. } => {
                self.count_call(run, *attempt, &charge.tokens, charge.usd.to_dollars());
            }
            Decision::Closed { next: NextAttempt::LastTry, .. } => {
                self.breaker_trips.with_label_values(NO_LABELS).inc()
            }
            Decision::Ended { status, failure, at } => {
                let cause = word(failure.as_ref().map(|failure| failure.cause));
                self.runs_ended.with_label_values(&[status.to_string(), cause]).inc();
                self.run_time.with_label_values(&[status.to_string()]).observe(seconds(run.active_periods()[0], *at));
            }
            _ => {}
        }
    }

    fn count_call(&self, run: &RunState, id: AttemptId, tokens: &Tokens, usd: f64) {
        let Some((attempt, model)) = run.attempt(id).zip(run.attempt_model(id)) else { return };
        let name = model.name.to_string();
        let role = word(attempt.requirements.role);
        let kind = history::kind_word(run, attempt.node);
        self.tokens.with_label_values::<&str>(&[&name, &role, kind, "input"]).inc_by(tokens.input);
        self.tokens.with_label_values::<&str>(&[&name, &role, kind, "output"]).inc_by(tokens.output);
        self.cached_tokens.with_label_values::<&str>(&[&name, &role, kind]).inc_by(tokens.cache_read);
        if model.price.is_some() {
            self.dollars.with_label_values::<&str>(&[&name, &role, kind]).inc_by(usd);
        }
        if let Some(user) = run.user() {
            self.user_dollars.with_label_values(&[user.to_string()]).inc_by(usd);
        }
        let (all, coordinating) = &mut *self.tallies.lock().unwrap_or_else(PoisonError::into_inner);
        *all += tokens.total() as f64;
        *coordinating += if is_coordination(run, attempt.node) { tokens.total() as f64 } else { 0.0 };
        self.coordination.set(*coordinating / all.max(1.0));
    }

    pub(super) fn count_attempt(&self, run: &RunState, attempt: &Attempt, now: Millis) {
        let (Some(end), kind) = (&attempt.end, history::kind_word(run, attempt.node)) else { return };
        self.attempts.with_label_values(&[kind, end.word(), &word(end.cause())]).inc();
        self.attempt_time
            .with_label_values(&[kind])
            .observe(seconds(attempt.started_at, attempt.ended_at.unwrap_or(now)));
        if let AttemptEnd::Failed { failure } = end
            && let Some(limit) = failure.limit
        {
            self.plan_limits.with_label_values(&[limit.to_string()]).inc();
        }
    }
}
