//! Stopping and restarting runs.

use muster_tests::{Latch, Model, Reply, Sandbox, assert_has, wait_until};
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
