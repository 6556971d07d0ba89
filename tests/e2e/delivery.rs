//! `delivery`: providers' batches, and the flex tier.

use std::{collections::BTreeMap, process::Command, sync::Mutex};

use muster_tests::{
    Call, Fleet, KEY, Model, Process, Reply, Sandbox, assert_has, installed, project, wait_for, wait_until,
};
use muster_types::money::Tokens;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{asks, asks_with, column, job, records, table_of, tokens};

/// Each call then costs a cent at the full price.
const SETTINGS: &str = "models:
  openai/m: &price {usd_per_million: {input: 100, output: 0}}
  anthropic/m: *price
";

pub fn echo_rows(call: &Call) -> Reply {
    call.for_each_row(|row| json!(format!("about {row}"))).using(Tokens { input: 100, output: 10, ..Tokens::default() })
}

/// A job over `t.csv`, with `more` keys.
pub fn rows_job(provider: &str, more: Value) -> Value {
    let each = json!({"rows": "t.csv", "instruction": "Describe {text}"});
    let mut job = json!({"task": "t", "model": format!("{provider}/m"), "delivery": "batch", "tolerate": 0, "max_output_tokens": 50, "each": each});
    job.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    job
}

fn user_with_rows(model: &Model, rows: usize) -> Sandbox {
    let user = Sandbox::with(model);
    user.settings(SETTINGS).write("t.csv", table_of(0..rows));
    user
}

#[track_caller]
pub fn assert_each_row_has_its_own_answer(user: &Sandbox, report: &Value, rows: usize) {
    let outputs: Vec<Value> = records(user, report, &[]).into_iter().map(|record| record["output"].clone()).collect();
    assert_eq!(outputs, Vec::from_iter((0..rows).map(|row| json!(format!("about {row}")))));
}

fn live_calls(model: &Model) -> usize {
    model.calls().iter().filter(|call| !call.is_batched).count()
}

/// Starts the job, and returns once the provider has its batch.
fn start_and_wait(user: &Sandbox, job: &Value) -> (Process, String) {
    let mut process = user.write("job.yaml", job.to_string()).start("muster", &["run", "job.yaml"]);
    let run = process.said("Run ").trim().to_owned();
    wait_until("the batch's id", || user.status(&run)["delivery"]["batches"][0]["id"].is_string());
    (process, run)
}

/// With each of the three protocols: the scripted provider, and the report.
fn on_every_protocol() -> [(Model, Sandbox, Value); 3] {
    [("openai", ""), ("openai", "providers: {openai: {api: responses}}"), ("anthropic", "")].map(|(provider, more)| {
        let model = Model::new(echo_rows);
        let user = user_with_rows(&model, 20);
        let mut job = rows_job(provider, json!({"cache": true}));
        job["each"]["schema"] = json!({"type": "string"});
        let report = user.settings(&format!("{SETTINGS}{more}")).run(job, 0);
        (model, user, report)
    })
}

#[test]
fn a_batch_gives_each_row_its_own_answer_at_half_price_leaves_no_file_and_fills_the_cache() {
    for (model, user, report) in on_every_protocol() {
        assert_each_row_has_its_own_answer(&user, &report, 20);
        assert_eq!((model.batches.sizes(), live_calls(&model), model.batches.leftovers()), (vec![20], 0, 0));
        assert_eq!((&report["usage"]["usd"], tokens(&report)), (&json!(0.1), model.metered()));
        assert_eq!(column(&report, "subtasks", "attempts"), json!(vec![1; 20]));

        let again = user.muster(&["run", "job.yaml", "--json"]).exits(0).json();
        assert_eq!((&again["cache"]["saved_usd"], model.batches.sizes()), (&json!(0.1), vec![20]));
        assert_has(
            user.on("status", &report, &[]).stdout,
            &["Delivery by batch: 20 calls at half price, and 0 live. It saved $0.1000."],
        );
    }
}

#[test]
#[ignore = "downloads the vendors' SDKs"]
fn our_batches_fit_the_types_of_the_official_sdks() {
    let install = Command::new("bash")
        .args(["-ec", "source scripts/lib/tools.sh; vendor_sdks"])
        .current_dir(project(""))
        .status();
    assert!(install.unwrap().success());
    for (model, user, _) in on_every_protocol() {
        user.write("sent.json", model.batches.sent()[0].to_string());
        let mut check = user.command(installed("sdks", "python"));
        Process::start(check.arg(project("tests/sdk_types.py")).arg("sent.json")).finish().exits(0);
    }
}

#[test]
fn what_failed_expired_or_went_missing_goes_again_and_the_last_few_go_live() {
    for provider in ["openai", "anthropic"] {
        let asked = Mutex::new(BTreeMap::<usize, usize>::new());
        let model = Model::new(move |call| {
            let row: usize = call.row_values()[0].parse().unwrap();
            let times = *asked.lock().unwrap().entry(row).and_modify(|times| *times += 1).or_insert(1);
            match (times, row) {
                (1, 0..5) | (2, 0) => Reply::expired(),
                (1, 5..10) => Reply::missing(),
                (1, 10..15) => Reply::error(500, "api_error", "It broke"),
                (1, 15) => Reply::text("no JSON"),
                (1, 16) => Reply::output("wrong"),
                _ => echo_rows(call),
            }
        });
        let user = user_with_rows(&model, 30);
        let mut job = rows_job(provider, json!({"attempts": 2}));
        job["each"]["check"] = json!("grep -q about");
        let report = user.run(job, 0);
        assert_each_row_has_its_own_answer(&user, &report, 30);
        assert_eq!((model.batches.sizes(), live_calls(&model), model.batches.leftovers()), (vec![30, 17], 1, 0));
        assert_eq!((tokens(&report), &report["usage"]["unmetered_calls"]), (model.metered(), &json!(0)));
    }
}

#[test]
fn a_request_that_a_batch_refuses_for_its_form_goes_in_the_next_in_another() {
    let model = Model::new(echo_rows);
    let user = user_with_rows(&model, 12);
    let report = user.run(rows_job("openai", json!({"model": "openai/gpt-6-sol", "attempts": 1})), 0);
    assert_each_row_has_its_own_answer(&user, &report, 12);
    assert_eq!((model.batches.sizes(), live_calls(&model)), (vec![12, 12], 0));
}

#[test]
fn a_tight_budget_sends_smaller_batches_and_pauses_where_none_fits() {
    let model = Model::new(echo_rows);
    let user = user_with_rows(&model, 40);
    let paused = user.run(rows_job("openai", json!({"budget": {"usd": 0.2}})), 4);
    assert_eq!(paused["cause"], "cost_ceiling");
    assert!(paused["usage"]["usd"].as_f64().unwrap() <= 0.2 && model.batches.sizes().iter().all(|size| *size <= 4));
    let report = user.on("resume", &paused, &["--budget-usd", "10", "--json"]).exits(0).json();
    assert_each_row_has_its_own_answer(&user, &report, 40);
    assert_eq!((model.count(), live_calls(&model), &report["usage"]["usd"]), (40, 0, &json!(0.2)));
}

#[test]
fn a_batch_past_the_providers_queue_is_halved_until_it_fits() {
    let model = Model::new(echo_rows);
    model.batches.limit_queue(12);
    let user = user_with_rows(&model, 40);
    let report = user.run(rows_job("openai", json!({})), 0);
    assert_each_row_has_its_own_answer(&user, &report, 40);
    assert_eq!(
        (model.batches.sizes(), live_calls(&model), model.batches.leftovers()),
        (vec![40, 20, 10, 10, 10, 10], 0, 0)
    );
}

#[test]
fn a_laptop_can_close_while_its_batch_waits() {
    let model = Model::new(echo_rows);
    model.batches.hold(true);
    let user = user_with_rows(&model, 6);
    let (process, run) = start_and_wait(&user, &rows_job("anthropic", json!({})));
    process.signal(Signal::SIGINT);
    assert_has(
        process.finish().stderr,
        &["waiting for a batch of 6 requests at the provider, since", "which a resume collects"],
    );
    model.batches.hold(false);
    let report = user.muster(&["resume", &run, "--json"]).exits(0).json();
    assert_each_row_has_its_own_answer(&user, &report, 6);
    assert_eq!((model.batches.sizes(), &report["usage"]["usd"]), (vec![6], &json!(0.03)));
}

#[test]
fn a_batchs_answer_is_used_though_another_run_has_since_cached_some_of_its_rows() {
    let model = Model::new(echo_rows);
    model.batches.hold(true);
    let user = user_with_rows(&model, 6);
    let mut job = rows_job("openai", json!({"cache": true, "max_output_tokens": 2000}));
    job["each"]["batch"] = json!(3);
    let (process, run) = start_and_wait(&user, &job);
    job["delivery"] = json!("live");
    user.write("t.csv", table_of([1, 4])).run(job, 0);
    model.batches.hold(false);
    process.finish().exits(0);
    assert_each_row_has_its_own_answer(&user, &user.status(&run), 6);
    assert_eq!((model.batches.sizes(), live_calls(&model)), (vec![2], 1));
}

#[test]
fn a_run_that_is_doomed_keeps_the_answers_that_it_has_paid_for() {
    let model = Model::new(|call| match call.row_values()[0].as_str() {
        "0" => Reply::error(400, "invalid_request_error", "No"),
        _ => echo_rows(call),
    });
    let report = user_with_rows(&model, 40).run(rows_job("anthropic", json!({})), 1);
    assert_eq!((&report["cause"], &report["counts"]["succeeded"]), (&json!("too_many_failures"), &json!(39)));
    assert_eq!(model.batches.leftovers(), 0);
}

#[test]
fn cancel_cancels_at_the_provider_keeps_what_had_finished_and_a_resume_pays_for_the_rest() {
    for (provider, is_closed_first) in [("openai", true), ("anthropic", false)] {
        let model = Model::new(echo_rows);
        model.batches.hold(true);
        let user = user_with_rows(&model, 24);
        let (mut process, run) = start_and_wait(&user, &rows_job(provider, json!({})));
        if is_closed_first {
            process.signal(Signal::SIGKILL);
            wait_until("the pause", || user.status(&run)["status"] == "paused");
        }
        assert_has(user.muster(&["cancel", &run]).exits(0).stderr, &["cancelled: 12/24 done"]);
        wait_until("the command to end", || process.has_ended());
        assert_eq!((&user.status(&run)["usage"]["usd"], model.batches.leftovers()), (&json!(0.06), 0));

        model.batches.hold(false);
        let report = user.muster(&["resume", &run, "--json"]).exits(0).json();
        assert_each_row_has_its_own_answer(&user, &report, 24);
        assert_eq!((model.batches.sizes(), model.count()), (vec![24, 12], 24));
    }
}

#[test]
fn a_batch_is_not_left_behind_by_a_cancel_with_the_wrong_key_or_by_keep() {
    let model = Model::new(echo_rows);
    model.batches.hold(true);
    let user = user_with_rows(&model, 4);
    let (process, run) = start_and_wait(&user, &rows_job("openai", json!({})));
    process.signal(Signal::SIGINT);
    process.finish();
    assert_has(user.muster(&["run", "job.yaml", "--keep", &run]).exits(2).stderr, &["resume or cancel it first"]);
    let user = user.set("OPENAI_API_KEY", "a-wrong-key");
    for _ in 0..2 {
        assert_has(user.muster(&["cancel", &run]).exits(4).stderr, &["check OPENAI_API_KEY", "tries again"]);
    }
    let user = user.set("OPENAI_API_KEY", KEY);
    assert_has(user.muster(&["cancel", &run]).exits(0).stderr, &["cancelled: 2/4 done"]);
    assert_eq!((model.batches.sizes(), model.batches.leftovers()), (vec![4], 0));
}

#[test]
fn finish_takes_what_a_batch_has_answered_and_sends_no_other() {
    let model =
        Model::new(
            |call| if call.is_batched && call.row_values()[0].len() == 2 { Reply::expired() } else { echo_rows(call) },
        );
    let user = user_with_rows(&model, 30);
    user.write("job.yaml", rows_job("openai", json!({})).to_string());
    let piloted = user.muster(&["run", "job.yaml", "--pilot", "1", "--json"]).exits(4).json();
    model.batches.hold(true);
    let process = user.start("muster", &["resume", "last"]);
    wait_until("the batch", || model.batches.sizes() == [29]);
    process.signal(Signal::SIGINT);
    process.finish();
    model.batches.hold(false);
    let report = user.on("resume", &piloted, &["--finish", "--json"]).exits(3).json();
    assert_eq!((&report["counts"]["succeeded"], model.batches.sizes(), live_calls(&model)), (&json!(11), vec![29], 1));
}

#[test]
fn results_that_the_provider_has_dropped_count_at_their_worst_and_are_asked_for_again() {
    let model = Model::new(echo_rows);
    let batches = model.batches.clone();
    model.batches.after(move |step| (step == "results" && batches.sizes().len() == 1).then_some(404));
    let user = user_with_rows(&model, 12);
    let report = user.run(rows_job("anthropic", json!({})), 0);
    assert_each_row_has_its_own_answer(&user, &report, 12);
    assert_eq!((model.batches.sizes(), &report["usage"]["unmetered_calls"]), (vec![12, 12], &json!(12)));
}

#[test]
fn a_budget_that_would_make_many_batches_says_so_and_how_to_send_the_rest_at_once() {
    let model = Model::new(echo_rows);
    model.batches.hold(true);
    let user = user_with_rows(&model, 30);
    let (process, run) = start_and_wait(&user, &rows_job("openai", json!({"budget": {"usd": 0.5}})));
    assert_has(user.muster(&["plan", "job.yaml"]).exits(0).stderr, &["may go in several batches"]);
    let reason = user.status(&run)["reason"].as_str().unwrap().to_owned();
    user.start("muster", &Vec::from_iter(reason.split('`').nth(1).unwrap().split(' ').skip(1))).said("Run ");
    wait_until("the rest", || model.batches.sizes().iter().sum::<usize>() == 30);
    model.batches.hold(false);
    process.finish().exits(0);
    assert_eq!(model.batches.sizes().len(), 2);
}

#[test]
fn a_waiting_batch_needs_no_worker_and_shows_in_the_status_and_the_metrics() {
    let model = Model::new(echo_rows);
    model.batches.hold(true);
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &["--slots", "1"]);
    let user = fleet.user();
    let run = user.write("t.csv", table_of(0..5)).submit(rows_job("openai", json!({})));
    let waiting = wait_for("the batch", || user.status(&run).get("waiting_batches").cloned());
    assert_eq!((&waiting["batches"], &waiting["requests"]), (&json!(1), &json!(5)));
    user.run(job(json!([asks_with("other", json!({"instruction": "<value>x</value>"}))]), json!({})), 0);
    wait_until("the gauges", || fleet.metrics().contains("muster_batch_requests_waiting 5"));

    fleet.workers[0].signal(Signal::SIGTERM);
    wait_until("the worker to leave", || fleet.workers[0].has_ended());
    model.batches.hold(false);
    fleet.add_worker(&model, &[]);
    assert_each_row_has_its_own_answer(&user, &user.watch(&run, 0), 5);
    assert_eq!(model.batches.sizes(), [5]);
    wait_until("the gauges to fall", || fleet.metrics().contains("muster_batches_waiting 0"));
}

#[test]
fn each_wave_of_a_plan_is_a_batch_and_agents_and_the_synthesis_go_live() {
    let model = Model::echoing();
    let subtasks =
        json!([asks("a", &[]), asks("b", &[]), asks("c", &["a", "b"]), asks_with("agent", json!({"tools": "read"}))]);
    let user = Sandbox::with(&model);
    let more = json!({"delivery": "batch", "merge": "synthesize", "citations": false, "files": "notes.txt"});
    let mut job = job(subtasks, more);
    job["plan"]["subtasks"][3]["files"] = json!("notes.txt");
    let report = user.write("notes.txt", "Notes").run(job, 0);
    assert_eq!((model.batches.sizes(), &report["delivery"]["live_calls"]), (vec![2, 1], &json!(live_calls(&model))));
    assert_has(&model.calls_about("c")[0].user, &["RESULT(a)", "RESULT(b)"]);
    assert_has(&report["warnings"], &["the calls of 1 subtask go live"]);
}

#[test]
fn a_provider_of_ones_own_is_refused_before_any_call_unless_its_settings_say_what_it_offers() {
    let model = Model::new(echo_rows);
    let user = user_with_rows(&model, 2);
    let settings =
        |more: &str| format!("providers: {{own: {{base_url: '{}/v1', api_key_env: OPENAI_API_KEY{more}}}}}", model.url);
    let refusal = |job: Value| user.write("job.yaml", job.to_string()).muster(&["run", "job.yaml"]).exits(2).stderr;
    user.settings(&settings(""));
    assert_has(refusal(rows_job("own", json!({}))), &["add `delivery: [batch]` under `providers.own`"]);
    assert_has(refusal(rows_job("anthropic", json!({"delivery": "flex"}))), &["has no flex tier"]);
    assert_eq!((model.count(), model.batches.leftovers()), (0, 0));
    user.settings(&settings(", delivery: [batch]")).run(rows_job("own", json!({})), 0);
    assert_eq!(model.batches.sizes(), [2]);
}

#[test]
fn flex_waits_for_room_and_is_priced_by_the_tier_that_served_it() {
    let model = Model::new(|call| match (call.row_values()[0].as_str(), call.earlier) {
        ("0", 0) => {
            Reply::refusal(429, json!({"error": {"code": "resource_unavailable", "message": "Resource Unavailable"}}))
        }
        ("1", 0) => Reply::events([json!({"error": {"code": "flex_unavailable", "message": "No capacity"}})]),
        ("2", _) => {
            let choice = json!({"delta": {"content": r#"{"output": "about 2"}"#}, "finish_reason": "stop"});
            Reply::events([
                json!({"service_tier": "default", "choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}),
            ])
        }
        _ => echo_rows(call),
    });
    let user = user_with_rows(&model, 3);
    let report = user.run(rows_job("openai", json!({"delivery": "flex", "attempts": 1})), 0);
    assert!(model.calls().iter().all(|call| call.body["service_tier"] == "flex"));
    assert_eq!((&report["usage"]["usd"], &report["delivery"]["live_calls"]), (&json!(0.02), &json!(1)));
}

#[test]
fn plan_and_pilot_price_a_batch_and_mention_one_that_would_save_real_money() {
    let model = Model::new(echo_rows);
    let user = user_with_rows(&model, 400);
    let with = |delivery: &str, command: &[&str]| {
        user.write("job.yaml", rows_job("openai", json!({"delivery": delivery})).to_string());
        user.muster(&[&command[..1], &["job.yaml"], &command[1..]].concat())
    };
    let lowest =
        |plan: &str| -> f64 { plan.split("tokens, $").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap() };
    let [live, batch] = ["live", "batch"].map(|delivery| with(delivery, &["plan"]).exits(0).stdout);
    assert!((lowest(&live) / 2.0 - lowest(&batch)).abs() < 0.01 && !batch.contains("would save"));
    assert_has(live, &["`delivery: batch` would save about $"]);

    let [live, batch] =
        ["live", "batch"].map(|delivery| with(delivery, &["run", "--pilot", "4", "--json"]).exits(4).json());
    let forecast = |report: &Value| (report["forecast"]["usd"].as_f64().unwrap() * 10.0).round() / 10.0;
    assert_eq!((forecast(&live), forecast(&batch), model.batches.sizes()), (4.0, 2.0, vec![]));
    assert_has(&live["advice"], &["`delivery: batch` would save about $1.9"]);
}
