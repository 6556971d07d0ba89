//! Repairs, the fallback model and circuit breakers.

use std::sync::atomic::{AtomicBool, Ordering};

use muster_tests::{Model, Reply, Sandbox, assert_has};
use serde_json::json;

use crate::{asks, column, job, many};

#[test]
fn a_bad_shape_gets_one_repair_and_then_the_fallback_model_whose_result_is_degraded() {
    let model = Model::new(|call| match (call.subject(), call.model.as_str(), call.earlier) {
        ("mended", _, 1) | (_, "spare", _) => call.echo(),
        _ => Reply::text("Here is my {unfinished"),
    });
    let sandbox = Sandbox::with(&model);
    sandbox.write("a.txt", "");
    let subtasks = json!([asks("mended", &[]), {"id": "hopeless", "instruction": "hopeless", "files": "a.txt"}]);
    let report = sandbox.run(job(subtasks, json!({"attempts": 1, "models": {"fallback": "openai/spare"}})), 0);

    assert_has(&model.calls_about("mended")[1].user, &["Here is my {unfinished", "JSON"]);
    let asked: Vec<String> = model.calls_about("hopeless").into_iter().map(|call| call.model).collect();
    assert_eq!(asked, ["worker", "worker", "spare"]);
    assert_eq!(column(&report, "subtasks", "degraded"), json!([false, true]));
    assert_eq!(column(&report, "inputs", "degraded"), json!([true]));
    assert_has(&report["warnings"], &["fallback"]);
    assert_eq!(crate::tokens(&report), model.metered(), "failed attempts count");
}

#[test]
fn a_subtasks_breaker_allows_one_more_try_and_never_adds_to_attempts() {
    let sandbox = Sandbox::default();
    sandbox.settings("breaker: {cooldown: 200ms}");
    let failing = |attempts: u32| {
        let subtasks = json!([{"id": "a", "run": "true", "check": "date >&2; false"}]);
        let report = sandbox.run(job(subtasks, json!({"attempts": attempts})), 1);
        json!([report["subtasks"][0]["attempts"], report["subtasks"][0]["cause"]])
    };
    assert_eq!([failing(20), failing(3)], [json!([4, "circuit_breaker"]), json!([3, "check_failed"])]);

    sandbox.settings("breaker: {cooldown: 200ms, failures_in_a_row: 100, same_error: 2}");
    assert_eq!(failing(20), json!([3, "circuit_breaker"]));
}

#[test]
fn a_dead_model_holds_its_own_branch_then_pauses_the_run_and_a_resume_fails_nothing() {
    static IS_UP: AtomicBool = AtomicBool::new(false);
    let model = Model::new(|call| {
        if IS_UP.load(Ordering::SeqCst) { call.echo() } else { Reply::error(503, "api_error", "down for repairs") }
    });
    let sandbox = Sandbox::with(&model).set("MUSTER_SLOTS", "1");
    sandbox.settings("breaker: {cooldown: 2s}");
    let mut subtasks = many(50);
    subtasks.as_array_mut().unwrap().push(json!({"id": "command", "run": "echo ran"}));
    let report = sandbox.run(job(subtasks, json!({"tolerate": 0, "attempts": 10})), 4);

    assert_eq!((&report["cause"], &report["result"]), (&json!("circuit_breaker"), &json!({"command": "ran\n"})));
    assert_has(&report["reason"], &["openai/worker", "down for repairs"]);
    let tried = (0..50).filter(|n| !model.calls_about(&format!("s{n}")).is_empty()).count();
    assert_eq!((tried, &report["counts"]["waiting"]), (4, &json!(50)), "three trip it, and one tries again");

    IS_UP.store(true, Ordering::SeqCst);
    sandbox.on("resume", &report, &[]).exits(0);
}

#[test]
fn one_subtasks_faults_failed_checks_and_refusals_open_no_models_breaker() {
    let model = Model::new(|call| match (call.subject(), call.earlier) {
        ("cursed", _) => Reply::error(500, "api_error", "cannot handle this one"),
        ("throttled", 0..4) => Reply::throttled("0"),
        _ => call.echo(),
    });
    let sandbox = Sandbox::with(&model).set("MUSTER_SLOTS", "1");
    // An open breaker would outlast the test.
    sandbox.settings("breaker: {cooldown: 1h}");
    let checked = |id: &str| json!({"id": id, "instruction": id, "check": "exit 1"});
    let subtasks = json!([asks("cursed", &[]), checked("a"), checked("b"), checked("c"), asks("throttled", &[])]);
    let report = sandbox.run(job(subtasks, json!({"tolerate": 1})), 3);

    let groups = [column(&report, "failures", "cause"), column(&report, "failures", "subtasks")];
    assert_eq!(groups, [json!(["provider_error", "check_failed"]), json!([["cursed"], ["a", "b", "c"]])]);
}
