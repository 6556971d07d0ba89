//! Stopping and restarting runs.

use muster_tests::{Fleet, Latch, Model, Reply, Sandbox, assert_has, wait_until};
use serde_json::json;

use crate::{asks, job, many};

#[test]
fn retry_runs_only_what_failed_then_what_depends_on_it_and_merges_again() {
    let model = Model::new(|call| {
        if matches!((call.subject(), call.earlier), ("s4" | "s60", 0)) {
            Reply::error(400, "invalid_request_error", "no")
        } else {
            call.echo()
        }
    });
    let sandbox = Sandbox::with(&model);
    let mut subtasks = many(100);
    subtasks.as_array_mut().unwrap().push(asks("after", &["s4", "s5"]));
    let report = sandbox.run(job(subtasks, json!({"attempts": 1, "merge": "synthesize"})), 3);
    assert_eq!(model.count(), 101);

    assert_eq!(sandbox.on("retry", &report, &["--json"]).exits(0).json()["counts"]["succeeded"], 101);
    let calls = model.calls();
    let mut again: Vec<&str> = calls[101..].iter().map(|call| call.subject()).collect();
    again.sort_unstable();
    assert_eq!((again, calls[104].tagged("result").len()), (vec!["after", "s4", "s60", "synthesis"], 101));
}

#[test]
fn cancel_keeps_finished_results_and_names_the_missing() {
    let answer = Latch::default();
    let held = answer.clone();
    let model = Model::new(move |call| {
        if ["s3", "s50", "s99"].contains(&call.subject()) {
            held.wait();
        }
        call.echo()
    });
    let sandbox = Sandbox::with(&model);
    let mut running =
        sandbox.write("job.yaml", job(many(100), json!({})).to_string()).start("muster", &["run", "job.yaml"]);
    let run = running.said("Run ");
    wait_until("97 results", || {
        sandbox.muster(&["status", &run, "--json"]).json()["counts"]["succeeded"] == 97 && model.count() == 100
    });
    sandbox.muster(&["cancel", &run]).exits(0);
    running.finish().exits(1);

    assert_has(sandbox.muster(&["result", &run, "--out", "out"]).exits(0).stderr, &["97 files", "`s3`, `s50`, `s99`"]);
    answer.open();
    sandbox.muster(&["resume", &run]).exits(0);
    assert_eq!(model.count(), 103);
}

#[test]
fn retry_takes_the_looser_bounds_that_its_failures_ask_for_and_keeps_what_was_done() {
    let model = Model::echoing();
    let sandbox = Sandbox::with(&model);
    let slow = json!({"id": "slow", "run": "sleep 1", "timeout": "50ms", "depends_on": "done"});
    let subtasks = json!([asks("done", &[]), slow, asks("after", &["slow"])]);
    let job = job(subtasks, json!({"attempts": 1, "max_output_tokens": 100}));
    let said = sandbox.write("job.yaml", job.to_string()).muster(&["run", "job.yaml"]).exits(1).stderr;
    let run = sandbox.muster(&["list", "--json"]).json()[0].clone();
    let id = run["run"].as_str().unwrap();
    assert_has(said, &[&format!("muster logs {id} slow"), &format!("muster retry {id} --timeout TIME")]);

    assert_has(sandbox.on("retry", &run, &["--max-output-tokens", "0"]).exits(2).stderr, &["out of range"]);
    sandbox.on("retry", &run, &["--timeout", "5m", "--max-output-tokens", "900"]).exits(0);
    let caps: Vec<_> = model.calls().iter().map(|call| call.max_output_tokens).collect();
    assert_eq!(caps, [100, 900]);
}

#[test]
fn a_run_in_a_misspelt_pool_can_be_moved_once_it_is_stopped() {
    let mut fleet = Fleet::default();
    fleet.add_worker(&Model::echoing(), &[]);
    let user = fleet.user();
    let run = user.submit(job(many(2), json!({"pool": "defualt"})));
    assert_has(user.muster(&["resume", &run, "--pool", "default"]).exits(2).stderr, &["cancel it first"]);
    user.muster(&["cancel", &run]).exits(0);
    user.muster(&["resume", &run, "--pool", "default"]).exits(0);
}
