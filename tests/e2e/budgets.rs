//! Budgets, checked against the provider's own meter.

use muster_tests::{Fleet, Latch, Model, Sandbox, assert_has, wait_until};
use muster_types::money::Tokens;
use serde_json::json;

use crate::{asks, column, job, many, tokens};

#[test]
fn a_run_pauses_within_its_budget_and_a_top_up_repeats_nothing() {
    let model = Model::echoing();
    let sandbox = Sandbox::with(&model);
    let report = sandbox.run(job(many(200), json!({"budget": {"tokens": 6000}, "max_output_tokens": 100})), 4);
    assert_eq!(report["cause"], "cost_ceiling");
    assert!((4000..=6000).contains(&model.metered()), "{}", model.metered());

    sandbox.on("resume", &report, &["--budget-usd", "1"]).exits(2);
    sandbox.on("resume", &report, &["--budget-tokens", "100000"]).exits(0);
    assert_eq!(model.count(), 200);
}

#[test]
fn a_subtasks_own_budget_fails_that_subtask_alone() {
    let model = Model::echoing();
    let subtasks = json!([{"id": "poor", "instruction": "poor", "budget": {"tokens": 10}}, asks("fine", &[])]);
    let report = Sandbox::with(&model).run(job(subtasks, json!({"tolerate": 0.5})), 3);
    assert_eq!((column(&report, "subtasks", "cause"), model.count()), (json!(["cost_ceiling", null]), 1));
}

#[test]
fn enough_dollars_are_kept_back_to_synthesise_what_is_done() {
    let model = Model::echoing();
    let sandbox = Sandbox::with(&model);
    sandbox.settings("models: {openai/worker: {usd_per_million: {input: 100, output: 100}}}");
    let more = json!({"budget": {"usd": 1}, "max_output_tokens": 100, "merge": "synthesize"});
    let paused = sandbox.run(job(many(200), more), 4);
    assert_has(&paused["reason"], &["kept back for the synthesis"]);

    let report = sandbox.on("resume", &paused, &["--finish", "--json"]).exits(3).json();
    assert_eq!(report["result"], "RESULT(synthesis)");
    assert_eq!(report["counts"]["succeeded"], paused["counts"]["succeeded"]);
    assert_eq!(column(&report, "failures", "cause"), json!(["cost_ceiling"]));
    assert!(model.metered() <= 10_000, "{}", model.metered());

    sandbox.on("retry", &report, &["--budget-usd", "100"]).exits(0);
    assert_eq!(model.count(), 202);
}

#[test]
fn a_budget_holds_through_the_death_of_a_worker_the_coordinator_and_nats_server() {
    // Every call takes its whole cap, and nobody hears what the first six cost.
    let answer = Latch::default();
    let held = answer.clone();
    let model = Model::new(move |call| {
        held.wait();
        call.echo().using(Tokens { input: 100, output: call.max_output_tokens, ..Tokens::default() })
    });
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &["--slots", "6"]);
    let user = fleet.user().set("MUSTER_SERVER", fleet.add_coordinator());
    let run = user.submit(job(many(40), json!({"budget": {"tokens": 200_000}, "max_output_tokens": 10_000})));
    wait_until("six calls", || model.count() == 6);

    fleet.workers.clear();
    drop(fleet.coordinators.remove(0));
    fleet.nats[0].start();
    answer.open();
    fleet.start_worker(&model, &["--slots", "20"]);
    fleet.start_worker(&model, &["--slots", "20"]);
    let report = user.watch(&run, 4);
    assert_eq!((&report["cause"], &report["usage"]["unmetered_calls"]), (&json!("cost_ceiling"), &json!(6)));
    assert!(180_000 < model.metered() && model.metered() <= tokens(&report) && tokens(&report) <= 200_000);

    user.muster(&["resume", &run, "--budget-tokens", "1000000"]).exits(0);
    assert_eq!(model.count(), 46);
}
