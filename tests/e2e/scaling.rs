//! What an autoscaler is told, and fleets of mixed releases.

use futures::StreamExt;
use muster_bus::{Bus, NatsOptions};
use muster_tests::{Fleet, Latch, Model, Nats, RUNTIME, Reply, Sandbox, assert_has, wait_until};
use muster_types::{
    ids::Pool,
    wire,
    wire::{HeldAttempts, LeaderRequest},
};
use serde_json::{Value, json};

use crate::{asks, job, many};

#[track_caller]
fn await_demand(fleet: &Fleet, pool: &str, expected: Value) {
    wait_until(&format!("{expected} in the pool {pool}"), || {
        let (_, body) = Fleet::request(&format!("{}/metrics/pools/{pool}", fleet.url), None, None);
        let demand: Value = serde_json::from_str(&body).unwrap();
        expected.as_object().unwrap().iter().all(|(path, value)| demand.pointer(&format!("/{path}")) == Some(value))
    });
}

#[test]
fn demand_rises_from_zero_for_ready_work_and_falls_back() {
    let answer = Latch::default();
    let held = answer.clone();
    let model = Model::new(move |call| {
        held.wait();
        call.echo()
    });
    let mut fleet = Fleet::default();
    await_demand(&fleet, "default", json!({"runnable": 0}));
    let mut subtasks = many(30);
    subtasks.as_array_mut().unwrap().push(asks("later", &["s0"]));
    let run = fleet.user().submit(job(subtasks, json!({})));
    await_demand(&fleet, "default", json!({"runnable": 30, "unserved": 30, "workers": 0}));
    wait_until("the gauge", || fleet.metrics().contains("muster_work_runnable{pool=\"default\"} 30"));

    fleet.add_worker(&model, &["--slots", "4"]);
    await_demand(&fleet, "default", json!({"runnable": 30, "running": 4, "unserved": 0, "slots": 4}));
    answer.open();
    fleet.user().watch(&run, 0);
    await_demand(&fleet, "default", json!({"runnable": 0}));
}

#[test]
fn demand_leaves_out_what_more_workers_would_not_speed_up() {
    let model = Model::new(|call| match call.model.as_str() {
        "throttled" => Reply::throttled("600"),
        _ => Reply::error(503, "api_error", "down"),
    });
    let operator = Sandbox::default();
    operator.write("settings.yaml", "models: {openai/narrow: {concurrency: 4}}\nbreaker: {cooldown: 1h}");
    let config = operator.path("settings.yaml").display().to_string();
    let mut fleet = Fleet::on(vec![Nats::default()], vec![("MUSTER_CONFIG", config)]);
    let user = fleet.user();
    for pool in ["throttled", "dead", "narrow", "poor", "penniless", "keyless"] {
        let budget = match pool {
            "poor" => json!({"tokens": 40_000}),
            "penniless" => json!({"tokens": 1}),
            _ => json!({}),
        };
        let model = if pool == "keyless" { "other/m".into() } else { format!("openai/{pool}") };
        user.submit(job(many(100), json!({"pool": pool, "model": model, "budget": budget})));
    }
    for pool in ["throttled", "dead", "keyless"] {
        fleet.add_worker(&model, &["--pool", pool]);
    }
    await_demand(&fleet, "throttled", json!({"runnable": 1, "held/rate_limit": 100}));
    await_demand(&fleet, "dead", json!({"runnable": 1, "held/breaker": 100}));
    await_demand(&fleet, "keyless", json!({"runnable": 1, "held/lack": 100, "unserved": 100}));
    await_demand(&fleet, "narrow", json!({"runnable": 6, "held/rate_limit": 94}));
    await_demand(&fleet, "poor", json!({"runnable": 5, "held/budget": 95}));
    // One worker must come, or the run would wait for ever rather than pause.
    await_demand(&fleet, "penniless", json!({"runnable": 1}));
}

#[test]
fn a_worker_of_another_wire_version_is_given_nothing_and_the_run_says_why() {
    let model = Model::echoing();
    let mut fleet = Fleet::default();
    let pool = Pool::default();
    let wire = wire::VERSION + 1;
    let user = fleet.user();
    let bus = RUNTIME.block_on(Bus::connect(&NatsOptions::at(&fleet.nats[0].url()))).unwrap();
    let queue = RUNTIME.block_on(bus.queue(&pool, wire)).unwrap();
    let worker = wire::WorkerInfo {
        capabilities: vec![],
        name: "newer".into(),
        pool,
        slots: 8,
        draining: false,
        providers: vec!["openai".into()],
        commands: true,
        strict_sandbox: false,
        wire,
        format: muster_types::codec::FORMAT,
        trouble: None,
        set_aside: None,
    };
    let heartbeat = LeaderRequest::Heartbeat { worker, holding: HeldAttempts::new() };
    let stranger = RUNTIME.spawn(async move {
        loop {
            bus.ask::<HeldAttempts>(&heartbeat).await.unwrap();
            if std::pin::pin!(queue.pull(8).await.unwrap()).next().await.is_some() {
                return;
            }
        }
    });
    let run = user.submit(job(many(20), json!({})));
    wait_until("the reason", || user.status(&run)["reason"].as_str().is_some_and(|why| why.contains("wire version")));
    assert_has(fleet.metrics(), &["muster_workers_incompatible 1"]);

    fleet.add_worker(&model, &[]);
    user.watch(&run, 0);
    assert!(!stranger.is_finished(), "it was given a ticket");
    stranger.abort();
}
