//! Spending and stopping from the web page.

use muster_tests::{Browser, End, Model, Reply, Sandbox, assert_has, assert_lacks};
use serde_json::json;

use crate::{
    asks, asks_with, job, many,
    page::{id, ui},
};

const PRICED: &str = "models: {openai/worker: {usd_per_million: {input: 100, output: 100}}}";

#[test]
fn a_budget_is_sent_only_if_it_is_plainly_a_number_above_the_spend_and_a_worst_case_is_marked() {
    let model = Model::new(|call| if call.earlier == 0 { call.echo().ending(End::Dropped) } else { call.echo() });
    let user = Sandbox::with(&model);
    let run = user.settings(PRICED).run(job(many(1), json!({"budget": {"usd": 1}})), 4);
    assert_has(user.muster(&["list"]).stdout, &["at most $0."]);
    let (_ui, page, browser) = ui(&user);
    browser.shows(&["at most $0."]);
    browser.go(&format!("{page}#/runs/{}", id(&run)));
    browser.shows(&["at most $0.", "$0.00 metered, and 1 call of unknown cost"]);
    for (field, typed, said) in [
        ("usd", "12,50", "“12,50” is not plainly a number"),
        ("usd", "20 00", "“20 00” is not plainly a number"),
        ("usd", "abc", "“abc” is not plainly a number"),
        ("usd", "0.01", "already spent"),
        ("tokens", "100k", "“100k” is not plainly a number"),
    ] {
        browser.fill(field, &format!("{typed}{}", Browser::ENTER));
        browser.shows(&[said]);
        browser.replace(field, "");
        assert_lacks(browser.shows(&["paused"]), &[said]);
    }
    assert_eq!(model.count(), 1);
    browser.fill("usd", "12.50");
    browser.shows(&["Resume with a budget of $12.50"]);
    browser.press(Browser::ENTER);
    browser.shows(&["1 of 1", "of a budget of $12.50"]);
}

#[test]
fn a_retry_can_raise_the_cap_that_it_failed_on_and_a_cancel_is_asked_twice() {
    let held = muster_tests::Latch::default();
    let answer = held.clone();
    let model = Model::new(move |call| match call.subject() {
        "long" if call.max_output_tokens < 500 => Reply::text("{").ending(End::CutOff),
        "slow" => {
            held.wait();
            call.echo()
        }
        _ => call.echo(),
    });
    let user = Sandbox::with(&model);
    let subtasks = json!([asks("long", &[]), asks("slow", &["long"])]);
    let run = user.settings(PRICED).run(job(subtasks, json!({"max_output_tokens": 100, "attempts": 1})), 1);
    let (_ui, page, browser) = ui(&user);
    browser.go(&format!("{page}#/runs/{}", id(&run)));
    browser.fill("max_output_tokens", "1000");
    browser.click("Retry what failed");
    browser.shows(&["1 of 2", "no tokens so far, and $0.", " reserved"]);

    browser.click("Cancel run");
    browser.click("Go back");
    browser.press_mouse("//button[.='Cancel run']", 2, 60);
    browser.shows(&["Stop this run?"]);
    assert_eq!(user.status(id(&run))["status"], "running");
    browser.click("Yes, cancel the run");
    browser.click("Finish with what is done");
    browser.click("Yes, finish");
    browser.shows(&["partial"]);
    answer.open();
}

#[test]
fn an_approval_shows_every_command_and_takes_an_edited_plan() {
    let model = Model::echoing();
    let user = Sandbox::with(&model);
    let careful = json!({"samples": 3, "done_when": "it rhymes", "conventions": ["British spelling"], "check": "lint"});
    let more = json!({"approve": true, "checks": {"lint": "echo linting"}, "check": "echo last look"});
    let run = user.run(job(json!([asks_with("poem", careful), {"id": "count", "run": "wc -c"}]), more), 4);
    let (_ui, page, browser) = ui(&user);
    browser.go(&format!("{page}#/runs/{}", id(&run)));
    browser.shows(&[
        "samples: 3",
        "it rhymes",
        "British spelling",
        "checked by: echo linting",
        "echo last look",
        "runs: wc -c",
    ]);

    browser.click("Edit the plan");
    for (plan, said) in [("{", "not valid JSON"), (r#"{"subtasks": [{"id": "ode"}]}"#, "has nothing to do")] {
        browser.replace("The plan as JSON", plan);
        browser.click("Approve the edited plan");
        assert_lacks(browser.shows(&[said]), &["`"]);
    }
    browser.replace("The plan as JSON", &json!({"subtasks": [asks("ode", &[])]}).to_string());
    browser.reload();
    browser.click("Approve the edited plan");
    browser.shows(&["RESULT(ode)"]);
    assert_eq!(model.count(), 1);
}
