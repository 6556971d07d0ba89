//! The web page while its coordinator, its token, the workers or a provider are in trouble.

use muster_tests::{Browser, Fleet, Link, Model, Nats, Reply, assert_lacks, wait_until};
use serde_json::json;

use crate::{asks, job, many};

#[test]
fn the_page_rides_out_a_stall_and_a_restart_and_asks_for_a_token_that_has_changed() {
    let mut fleet = Fleet::on(vec![Nats::default()], vec![("MUSTER_READ_TOKEN", "reader".into())]);
    let run = fleet.user().submit(job(many(1), json!({})));
    let link = Link::to(&fleet.url);
    let browser = Browser::open(&format!("http://{}/#token=reader", link.address));
    browser.go(&format!("http://{}/#/runs/{run}", link.address));
    assert_lacks(browser.shows(&["read-only", "waiting for a worker"]), &["Cancel run", "`"]);

    link.freeze();
    browser.shows(&["Not up to date. The coordinator does not answer."]);
    fleet.user().muster(&["cancel", &run]).exits(0);
    link.thaw();
    wait_until("the warning to go", || !browser.shows(&["a user cancelled the run"]).contains("Not up to date"));

    fleet.coordinators.clear();
    browser.shows(&["Not up to date", "a user cancelled the run"]);
    fleet.variables[1].1 = "another".into();
    let address = fleet.url.trim_start_matches("http://").to_owned();
    fleet.add_coordinator_at(&address);
    assert_lacks(browser.shows(&["That token was not accepted."]), &["MUSTER_TOKEN", "Not up to date"]);
    browser.fill("token", &format!("fleet-token{}", Browser::ENTER));
    assert_lacks(browser.shows(&["a user cancelled the run", "Resume"]), &["read-only"]);
    browser.click("Sign out");
    browser.reload();
    assert_lacks(browser.shows(&["Sign in"]), &[&run, "not accepted"]);
}

#[test]
fn the_page_shows_a_rate_limit_a_providers_error_a_lost_worker_and_a_pool_with_nobody() {
    let model = Model::new(|call| match call.subject() {
        "broken" => Reply::error(500, "api_error", "the provider is down"),
        _ => Reply::throttled("600"),
    });
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &[]);
    let subtasks = json!([asks("broken", &[])]);
    let broken = fleet.user().run(job(subtasks, json!({"attempts": 1})), 1);
    let limited = fleet.user().submit(job(many(1), json!({})));
    let browser = Browser::open(&format!("{}/#token=fleet-token", fleet.url));
    browser.go(&format!("{}/#/runs/{}", fleet.url, broken["run"].as_str().unwrap()));
    browser.shows(&["provider error", "the provider is down", "Retry what failed"]);
    browser.go(&format!("{}/#/runs/{limited}", fleet.url));
    browser.shows(&["waiting out the rate limit of openai/worker"]);
    browser.click("Fleet");
    browser.shows(&["waiting out its limit"]);
    fleet.workers.clear();
    browser.shows(&["Workers lost in the last hour", "has work and no workers"]);
}
