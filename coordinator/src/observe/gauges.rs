//! The gauges that only the leader knows. They change all at once, and a pool that has gone leaves none behind.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use muster_service::register;
use muster_types::{
    failure::Cause,
    ids::Pool,
    money::Usd,
    report::WaitingBatches,
    users::UserSpend,
    wire::{Demand, Held},
};
use prometheus::{
    GaugeVec, IntGaugeVec, Opts, Registry,
    core::{Collector, Desc},
    proto::MetricFamily,
};

pub struct GaugeValues {
    pub pools: BTreeMap<Pool, Demand>,
    pub breakers: Vec<(Pool, String, bool)>,
    pub running: usize,
    pub paused: BTreeMap<Cause, usize>,
    pub longest_idle: Duration,
    pub other_wire: usize,
    pub waiting_batches: Vec<WaitingBatches>,
    pub users: Vec<UserSpend>,
}

#[derive(Clone, Default)]
pub struct Gauges(Arc<Mutex<Option<GaugeValues>>>);

impl Gauges {
    pub fn show(&self, values: Option<GaugeValues>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = values;
    }
}

impl Collector for Gauges {
    fn desc(&self) -> Vec<&Desc> {
        vec![]
    }

    fn collect(&self) -> Vec<MetricFamily> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).as_ref().map(GaugeValues::gather).unwrap_or_default()
    }
}

impl GaugeValues {
    fn gather(&self) -> Vec<MetricFamily> {
        let registry = Registry::new();
        let gauge = |name: &str, help: &str, labels: &[&str]| {
            let gauge = register(&registry, IntGaugeVec::new(Opts::new(name, help), labels));
            move |labels: &[&str], value: usize| gauge.with_label_values(labels).set(value as i64)
        };
        let by_pool = |name: &str, help: &str, value: fn(&Demand) -> usize| {
            let set = gauge(name, help, &["pool"]);
            self.pools.iter().for_each(|(pool, demand)| set(&[&pool.to_string()], value(demand)));
        };
        by_pool(
            "muster_work_runnable",
            "Running and ready work, less what is held back, and at least 1 while there is any. Scale on this.",
            |demand| demand.runnable,
        );
        by_pool("muster_work_running", "Attempts that are live.", |demand| demand.running);
        by_pool("muster_work_ready", "Subtasks that wait for no dependency or backoff.", |demand| demand.ready);
        by_pool("muster_work_unserved", "Ready subtasks that no worker can do.", |demand| demand.unserved);
        by_pool("muster_pool_workers", "Workers that take new work.", |demand| demand.workers);
        by_pool("muster_pool_slots", "Attempts that the pool can hold at once.", |demand| demand.slots);
        let set = gauge(
            "muster_work_held",
            "Work held by a rate_limit, a breaker, a budget, or the workers' lack of a provider or capability.",
            &["pool", "reason"],
        );
        for (pool, demand) in &self.pools {
            let Held { rate_limit, breaker, budget, lack } = demand.held;
            for (reason, count) in
                [("rate_limit", rate_limit), ("breaker", breaker), ("budget", budget), ("lack", lack)]
            {
                set(&[&pool.to_string(), reason], count);
            }
        }
        let set = gauge(
            "muster_breaker_open",
            "1 while a model's or an MCP server's breaker holds its calls.",
            &["pool", "model"],
        );
        for (pool, model, is_open) in &self.breakers {
            set(&[&pool.to_string(), &model.to_string()], (*is_open).into());
        }
        let set = gauge("muster_runs_paused", "Runs that wait for a person.", &["cause"]);
        self.paused.iter().for_each(|(cause, count)| set(&[&cause.to_string()], *count));
        gauge("muster_runs_running", "Runs that are running.", &[])(&[], self.running);
        let idle = "The longest that any running run has gone without an attempt succeeding or failing.";
        gauge("muster_run_idle_seconds", idle, &[])(&[], self.longest_idle.as_secs() as usize);
        gauge("muster_workers_incompatible", "Workers of another wire version.", &[])(&[], self.other_wire);
        let batches = || self.waiting_batches.iter();
        let help = "Batches at a provider that running and paused runs have yet to collect.";
        gauge("muster_batches_waiting", help, &[])(&[], batches().map(|waiting| waiting.batches).sum());
        let help = "The requests in those batches.";
        gauge("muster_batch_requests_waiting", help, &[])(&[], batches().map(|waiting| waiting.requests).sum());
        let ages = batches().filter_map(|waiting| humantime::parse_rfc3339(&waiting.since).ok()?.elapsed().ok());
        let help = "How long the oldest of those batches has waited.";
        gauge("muster_batch_wait_seconds", help, &[])(&[], ages.max().unwrap_or_default().as_secs() as usize);
        self.add_users(&registry);
        registry.gather()
    }

    fn add_users(&self, registry: &Registry) {
        let by_user = |name: &str, help: &str, value: fn(&UserSpend) -> Option<f64>| {
            let gauge = register(registry, GaugeVec::new(Opts::new(name, help), &["user"]));
            for user in &self.users {
                value(user).into_iter().for_each(|value| gauge.with_label_values(&[user.name.to_string()]).set(value));
            }
        };
        let help = "What the user's runs have spent since 00:00 UTC, with calls in flight at their worst case.";
        by_user("muster_user_spent_today_usd", help, |user| Some(user.usd_today.to_dollars()));
        let help = "The user's usd_per_day, if they have one.";
        by_user("muster_user_daily_budget_usd", help, |user| user.usd_per_day.map(Usd::to_dollars));
        by_user("muster_user_work_running", "The user's attempts that are live.", |user| Some(user.running as f64));
        let help = "The user's runs that wait for the next day's budget.";
        by_user("muster_user_runs_waiting", help, |user| Some(user.runs_waiting as f64));
    }
}
