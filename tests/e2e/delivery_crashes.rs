//! No batch is made twice, and none is orphaned, whatever dies between its upload and its deletion.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use muster_tests::{Fleet, Latch, Model, Sandbox, assert_has, wait_until};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    delivery::{assert_each_row_has_its_own_answer, echo_rows, rows_job},
    table_of, tokens,
};

#[derive(Clone, Copy, Debug)]
enum Victim {
    Worker,
    Coordinator,
    Nats,
}

/// Kills `victim` once the provider has first done `step`, and before it has said so.
fn kill_during(provider: &str, step: &'static str, victim: Victim) {
    let model = Model::new(echo_rows);
    let [reached, go_on] = [Latch::default(), Latch::default()];
    let latches = (reached.clone(), go_on.clone());
    model.batches.after(move |done| {
        if done == step && !latches.0.is_open() {
            latches.0.open();
            latches.1.wait();
        }
        None
    });
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &[]);
    let job = rows_job(provider, json!({"budget": {"tokens": 100_000}}));
    let run = fleet.user().write("t.csv", table_of(0..6)).submit(job);
    reached.wait();
    match victim {
        Victim::Worker => {
            fleet.workers[0].signal(Signal::SIGKILL);
            fleet.start_worker(&model, &[]);
            go_on.open();
        }
        Victim::Coordinator => {
            fleet.coordinators[0].signal(Signal::SIGKILL);
            go_on.open();
            fleet.url = fleet.add_coordinator();
        }
        Victim::Nats => {
            fleet.nats[0].kill();
            go_on.open();
            fleet.nats[0].start();
        }
    }
    let user = fleet.user();
    wait_until("the run to end", || user.muster(&["status", &run, "--json"]).stdout.contains(r#""ended_at": ""#));
    let report = user.watch(&run, 0);
    assert_each_row_has_its_own_answer(&user, &report, 6);
    let outcome = (model.batches.sizes(), model.count(), model.batches.leftovers(), tokens(&report));
    assert_eq!(outcome, (vec![6], 6, 0, model.metered()), "{provider}, {step}, {victim:?}");
}

/// They spend their time waiting for a lease to run out, so they go together.
fn kill_in_each(cases: Vec<(&str, &'static str, Victim)>) {
    thread::scope(|scope| {
        for (provider, step, victim) in cases {
            scope.spawn(move || kill_during(provider, step, victim));
        }
    });
}

#[test]
fn a_worker_that_dies_as_it_makes_a_batch_leaves_it_to_be_found() {
    kill_in_each(vec![
        ("openai", "upload", Victim::Worker),
        ("openai", "create", Victim::Worker),
        ("anthropic", "create", Victim::Worker),
    ]);
}

#[test]
#[ignore = "takes over a minute"]
fn any_process_can_die_at_any_step_of_a_batch() {
    for victim in [Victim::Worker, Victim::Coordinator, Victim::Nats] {
        let steps = ["create", "poll", "results", "delete"].into_iter();
        let cases = steps.flat_map(|step| [("openai", step, victim), ("anthropic", step, victim)]);
        kill_in_each(cases.chain([("openai", "upload", victim)]).collect());
    }
}

/// A provider that makes the first batch and then answers 502. With `lists` off, it lists nothing.
fn losing_the_first_answer(lists: bool) -> Model {
    let model = Model::new(echo_rows);
    let has_lost = AtomicBool::new(false);
    model.batches.after(move |step| match step {
        "create" if !has_lost.swap(true, Ordering::SeqCst) => Some(502),
        "list" if !lists => Some(404),
        _ => None,
    });
    model
}

#[test]
fn anthropics_batch_of_the_same_size_is_not_taken_for_ones_own() {
    let model = losing_the_first_answer(true);
    model.batches.hold(true);
    let [one, other] = [Sandbox::with(&model), Sandbox::with(&model)];
    let job = rows_job("anthropic", json!({})).to_string();
    let start = |user: &Sandbox, rows| {
        user.write("t.csv", table_of(rows)).write("job.yaml", &job).start("muster", &["run", "job.yaml", "--json"])
    };
    let first = start(&one, 0..4);
    wait_until("the first batch", || model.batches.sizes() == [4]);
    let second = start(&other, 10..14);
    wait_until("the second batch", || model.batches.sizes() == [4, 4]);
    model.batches.hold(false);
    second.finish().exits(0);
    assert_each_row_has_its_own_answer(&one, &first.finish().exits(0).json(), 4);
    assert_eq!((model.batches.sizes(), model.batches.leftovers()), (vec![4, 4], 0));
}

#[test]
fn where_the_provider_lists_nothing_the_run_pauses_and_says_what_to_look_for() {
    let model = losing_the_first_answer(false);
    let user = Sandbox::with(&model);
    let paused = user.write("t.csv", table_of(0..4)).run(rows_job("openai", json!({})), 4);
    assert_eq!((&paused["cause"], model.batches.sizes()), (&json!("batch_unknown"), vec![4]));
    let tag = model.batches.sent()[0]["creation"]["metadata"]["muster"].as_str().unwrap().to_owned();
    assert_has(&paused["reason"], &["look for one of 4 requests made after", &tag]);
    let report = user.on("resume", &paused, &["--json"]).exits(0).json();
    assert_each_row_has_its_own_answer(&user, &report, 4);
}
