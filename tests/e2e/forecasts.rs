//! What a run will cost, and where its tokens and time went.

use muster_tests::{End, Model, Reply, Sandbox, assert_has, assert_lacks};
use serde_json::{Value, json};

use crate::{asks, column, job, many, tokens};

const PRICED: &str = "models: {openai/worker: {usd_per_million: {input: 2, output: 10}}}";

fn pilot(user: &Sandbox, job: impl ToString, size: &str) -> Value {
    user.write("job.yaml", job.to_string()).muster(&["run", "job.yaml", "--pilot", size, "--json"]).exits(4).json()
}

#[test]
fn plan_shows_the_graph_and_ranges_and_warns_only_of_a_job_that_fits_one_call() {
    let model = Model::echoing();
    let user = Sandbox::with(&model);
    user.settings(PRICED);
    user.write("job.yaml", job(json!([asks("a", &[]), asks("b", &[]), asks("c", &["a", "b"])]), json!({})).to_string());
    let planned = user.muster(&["plan", "job.yaml", "--slots", "1"]).exits(0);
    assert_has(&planned.stdout, &["wave 2   c  <- a, b", "tokens, $0.0", "Estimated time: 7", "a token is 4 bytes"]);
    assert_has(planned.stderr, &["would fit a single call"]);
    assert_has(user.muster(&["plan", "job.yaml", "--slots", "2"]).exits(0).stdout, &["Estimated time: 4"]);

    for name in 0..8 {
        user.write(format!("{name}.txt"), "word ".repeat(20_000));
    }
    user.write("job.yaml", "task: t\nmodel: openai/worker\nfiles: '*.txt'\neach: {}");
    assert_lacks(user.muster(&["plan", "job.yaml"]).exits(0).stderr, &["single call"]);
    assert_eq!(model.count(), 0);
}

#[test]
fn a_pilot_forecasts_by_input_size_and_resume_repeats_none_of_it() {
    let sizes: [fn(usize) -> usize; 2] = [|_| 300, |nth| 20 + nth * nth];
    for (size, merge) in sizes.into_iter().zip(["synthesize", "collect"]) {
        let model = Model::new(|call| Reply::output("out ".repeat(call.user.len().min(4000) / 40 + 1)));
        let user = Sandbox::with(&model);
        user.settings(PRICED);
        for nth in 0..60 {
            user.write(format!("{nth:02}.txt"), "word ".repeat(size(nth)));
        }
        let paused =
            pilot(&user, format!("task: t\nmodel: openai/worker\nfiles: '*.txt'\neach: {{}}\nmerge: {merge}"), "5");
        assert_eq!(
            (&paused["cause"], &paused["counts"]["succeeded"], model.count()),
            (&json!("piloted"), &json!(5), 5)
        );
        assert_has(user.on("status", &paused, &[]).exits(0).stdout, &["Forecast"]);

        let done = user.on("resume", &paused, &["--json"]).exits(0).json();
        assert_eq!(model.count(), 60 + usize::from(merge == "synthesize"));
        let near = |field: &str, actual: f64| (paused["forecast"][field].as_f64().unwrap() / actual - 1.0).abs() < 0.1;
        assert!(near("tokens", tokens(&done) as f64), "{} for {}", paused["forecast"], done["usage"]);
        assert!(near("usd", done["usage"]["usd"].as_f64().unwrap()), "{} for {}", paused["forecast"], done["usage"]);
        assert!(done.get("forecast").is_none());
    }
}

#[test]
fn a_pilot_follows_dependencies_waits_for_approval_and_does_not_stop_a_run_that_it_covers() {
    let model = Model::echoing();
    let user = Sandbox::with(&model);
    let chain = json!([asks("a", &[]), asks("b", &["a"]), asks("c", &["b"])]);
    let waiting = pilot(&user, job(chain, json!({"approve": true})), "2");
    assert_eq!((&waiting["cause"], model.count()), (&json!("needs_approval"), 0));
    let approved = user.on("approve", &waiting, &[]).exits(4);
    assert_has(approved.stdout, &["RESULT(a)", "RESULT(b)"]);
    assert_has(approved.stderr, &["Forecast", "muster resume"]);
    assert_eq!(column(&user.status(waiting["run"].as_str().unwrap()), "subtasks", "status")[2], "waiting");
    user.write("job.yaml", job(many(2), json!({})).to_string()).muster(&["run", "job.yaml", "--pilot", "2"]).exits(0);
    user.muster(&["run", "job.yaml", "--pilot", "0"]).exits(2);
}

#[test]
fn the_report_divides_the_tokens_by_role_and_counts_a_request_that_was_paid_for_twice() {
    let model = Model::new(|call| {
        let (reply, input) = match (call.subject(), call.earlier) {
            ("plan", _) => (Reply::text(json!({"subtasks": [asks("a", &[]), asks("b", &["a"])]})), 100),
            ("synthesis", _) => (call.echo(), 300),
            ("b", 0) => (call.echo().ending(End::Errored), 200),
            _ => (call.echo(), 200),
        };
        reply.using(muster_types::money::Tokens { input, ..Default::default() })
    });
    let report = Sandbox::with(&model).run("task: t\nmodel: openai/worker", 0);
    let analysis = &report["analysis"];
    let all = tokens(&report);
    let roles = json!({"planner": 100, "worker": all - 400, "subagent": 0, "judge": 0, "synthesizer": 300});
    assert_eq!(analysis["tokens_by_role"], roles);
    assert!((analysis["coordination_share"].as_f64().unwrap() - 400.0 / all as f64).abs() < 0.001);
    assert_eq!((&analysis["context_growth_per_subtask"], &analysis["repeated_requests"]), (&json!(150.0), &json!(1)));
    let [path, whole] = ["critical_path_seconds", "seconds"].map(|field| analysis[field].as_f64().unwrap());
    assert!(0.0 < path && path <= whole);
}

#[test]
fn a_pilot_takes_the_one_large_input_and_does_not_scale_a_call_that_was_cut_short() {
    let model = Model::new(|call| if call.earlier == 0 { call.echo().ending(End::Dropped) } else { call.echo() });
    let user = Sandbox::with(&model);
    for nth in 0..20 {
        user.write(format!("{nth:02}.txt"), "word ".repeat(if nth == 7 { 8000 } else { 10 }));
    }
    let paused = pilot(&user, "task: t\nmodel: openai/worker\nfiles: '*.txt'\neach: {}", "3");
    assert_eq!((&paused["inputs"][7]["status"], &paused["usage"]["unmetered_calls"]), (&json!("succeeded"), &json!(1)));
    let actual = tokens(&user.on("resume", &paused, &["--json"]).exits(0).json());
    assert!(
        paused["forecast"]["tokens"].as_u64().unwrap().abs_diff(actual) < 200,
        "{} for {actual}",
        paused["forecast"]
    );
}
