//! A user's `usd_per_day`, checked at the model's own meter.

use muster_tests::{Model, Reply, Sandbox, assert_has, wait_for, wait_until};
use muster_types::money::Tokens;
use serde_json::{Value, json};

use crate::{delivery, job, many, table_of, users::Company};

/// Each call costs a cent, and could cost about ten.
fn model() -> Model {
    Model::new(|call| Reply::output(call.subject()).using(Tokens { input: 100, ..Tokens::default() }))
}

fn with_budget(usd: f64) -> Value {
    json!([{"name": "search", "role": "run", "usd_per_day": usd}, {"name": "ads", "role": "run", "usd_per_day": 50}])
}

fn wait_for_the_next_day(user: &Sandbox, run: &str) -> Value {
    let is_waiting =
        |report: &Value| report["reason"].as_str().is_some_and(|it| it.contains("waiting for the next day"));
    wait_for("the run to wait", || Some(user.status(run)).filter(|it| is_waiting(it) && it["counts"]["running"] == 0))
}

#[test]
fn a_daily_budget_holds_across_runs_workers_a_takeover_and_a_deletion_and_holds_nobody_else_up() {
    let model = model();
    let mut company = Company::of(with_budget(1.0));
    let standby = company.fleet.add_coordinator();
    (0..2).for_each(|_| _ = company.fleet.add_worker(&model, &["--slots", "4"]));
    let search = company.user("search").set("MUSTER_SERVER", &standby);
    let runs = [(); 3].map(|()| search.submit(job(many(100), json!({}))));
    wait_until("some calls", || model.count() >= 20);
    drop(company.fleet.coordinators.remove(0));
    company.fleet.url = standby;

    let reports = runs.each_ref().map(|run| wait_for_the_next_day(&search, run));
    assert_eq!(reports[0]["status"], "running");
    assert_has(&reports[0]["reason"], &["search has used $0.", "a daily budget of $1.00"]);
    let calls = model.count();
    assert!((75..=100).contains(&calls), "{calls} cents are spent");
    wait_until("the metrics", || company.fleet.metrics().contains("muster_user_runs_waiting{user=\"search\"} 3"));

    runs.iter().for_each(|run| _ = search.muster(&["cancel", run, "--delete"]).exits(0));
    let run = search.submit(job(many(100), json!({})));
    wait_for_the_next_day(&search, &run);
    assert!(model.count() <= 100);
    company.user("ads").run(job(many(20), json!({})), 0);

    company.set_users(with_budget(3.0));
    search.watch(&run, 0);
}

#[test]
fn a_providers_batch_takes_only_what_the_day_has_left() {
    let model = Model::new(delivery::echo_rows);
    model.batches.hold(true);
    let mut company = Company::of(with_budget(1.0));
    company.fleet.add_worker(&model, &[]);
    let search = company.user("search");
    let run =
        search.write("t.csv", table_of(0..60)).submit(delivery::rows_job("openai", json!({"model": "openai/worker"})));
    wait_for_the_next_day(&search, &run);
    let first = wait_for("the batch", || model.batches.sizes().first().copied());
    assert!((10..40).contains(&first) && model.batches.sizes().len() == 1, "{:?}", model.batches.sizes());

    // Each batch costs far less than its worst case, which leaves room for the next.
    model.batches.hold(false);
    delivery::assert_each_row_has_its_own_answer(&search, &search.watch(&run, 0), 60);
}

#[test]
fn what_a_daily_budget_cannot_count_is_refused_and_a_user_who_is_taken_out_spends_nothing() {
    let model = model();
    let mut company = Company::of(with_budget(0.01));
    company.fleet.add_worker(&model, &[]);
    let search = company.user("search");
    search.write("job.yaml", job(many(1), json!({"model": "openai/unpriced"})).to_string());
    assert_has(search.muster(&["submit", "job.yaml"]).exits(2).stderr, &["price of openai/unpriced", "daily budget"]);

    let run = search.submit(job(many(1), json!({})));
    let says = |words: &str| company.fleet.user().status(&run)["reason"].to_string().contains(words);
    wait_until("a call that no day could pay for", || says("to be raised from $0.0100"));
    company.set_users(json!([]));
    wait_until("the user to be missed", || says("put back among"));
    assert_eq!(model.count(), 0);
}
