//! Delegation: what a subagent sees, what its parent gets, and the limits on both.

use muster_tests::{Call, Fleet, Latch, Model, Reply, Sandbox, assert_has, assert_lacks, wait_until};
use serde_json::{Value, json};

use crate::{asks, asks_with, column, job};

fn finding(text: &str) -> Reply {
    Reply::output(json!({"points": [text], "sources": [], "confidence": 1}))
}

fn delegate(task: &str, units: impl Into<Value>) -> Reply {
    Reply::tool("delegate", json!({"task": task, "units": units.into()}))
}

fn topics(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("topic {n}")).collect()
}

fn parent(more: Value) -> Value {
    job(json!([asks_with("parent", json!({"tools": ["read", "delegate"]}))]), more)
}

#[test]
fn eight_long_pages_add_their_answers_alone_to_the_parent_and_a_long_answer_is_sent_back() {
    let model = Model::new(|call| match call.subject() {
        "parent" => call.turn([
            delegate("Summarise", vec!["pages"]),
            Reply::tool("read", json!({"path": "pages/0", "looking_for": "Summarise again"})),
        ]),
        _ if call.earlier == 0 => finding(&"wordy ".repeat(500)),
        _ => finding(&"brief ".repeat(50 * call.tagged("file").len())),
    });
    let user = Sandbox::with(&model);
    for page in 0..8 {
        user.write(format!("pages/{page}"), "six thousand tokens of text, near enough\n".repeat(600));
    }
    let subtasks = json!([asks_with("parent", json!({"tools": ["read", "delegate"], "files": "pages"}))]);
    let report = user.write("job.yaml", job(subtasks, json!({"models": {"subagent": "openai/small"}})).to_string());
    let report = report.muster(&["run", "job.yaml", "--slots", "1", "--json"]).exits(0).json();

    let turns = model.calls_about("parent");
    let helpers = model.calls_about("Summarise");
    let added = (turns[1].prompt().len() - turns[0].prompt().len()) / 4;
    assert!((600..=850).contains(&added), "{added}");
    assert_lacks(turns[2].prompt(), &["six thousand", "wordy"]);
    assert_eq!(helpers.iter().map(|call| call.tagged("file").len()).sum::<usize>(), 8 + 3);
    assert!(
        helpers.iter().all(|call| call.tools.is_empty() && call.model == "small" && !call.prompt().contains("parent"))
    );
    assert_has(helpers.iter().map(Call::prompt).collect::<String>(), &["shorten it"]);
    assert_eq!(column(&report["subtasks"][0], "helpers", "units").as_array().unwrap().len(), 4);
    assert_has(user.on("logs", &report, &["parent@subagent-4"]).exits(0).stdout, &["Summarise again"]);
}

#[test]
fn an_agent_that_can_delegate_is_held_to_its_reasoning_budget() {
    let model = Model::new(|call| call.turn((0..3).map(|_| Reply::tool("read", json!({"path": "big"})))));
    let user = Sandbox::with(&model);
    user.write("big", "a line of text\n".repeat(5000));
    let subtasks = json!([asks_with("parent", json!({"tools": ["read", "delegate"], "files": "big"}))]);
    user.run(job(subtasks, json!({"subagents": {"reasoning_budget": 1000}})), 0);
    let heard = &model.calls()[3].heard;
    assert!(heard.concat().len() < 4400);
    assert_has(&heard[2], &["reasoning budget is used up"]);
}

#[test]
fn failed_subagents_are_marked_within_tolerate_and_past_it_fail_the_parent_and_a_retry_pays_only_for_them() {
    let model = Model::new(|call| match call.subject() {
        "parent" => call.turn([delegate("Look", topics(12))]),
        _ if call.user.contains("topic 11") && call.earlier < 8 => Reply::error(400, "invalid_request_error", "no"),
        _ => finding("found"),
    });
    let user = Sandbox::with(&model);
    let report = user.run(parent(json!({"tolerate": 0.25})), 0);
    assert_has(
        &model.calls_about("parent")[1].heard[0],
        &["<unavailable about=\"topic 9 topic 10 topic 11\">", "found"],
    );
    assert_has(&report["warnings"], &["topic 9, topic 10, topic 11 (their subagent failed"]);

    user.write("job.yaml", parent(json!({})).to_string());
    let failed = user.muster(&["run", "job.yaml", "--slots", "1", "--json"]).exits(1).json();
    assert_has(&failed["reason"], &["lost 3 of 12 units"]);
    let before = model.count();
    user.on("retry", &failed, &[]).exits(0);
    assert_eq!(model.calls()[before..].iter().map(Call::subject).collect::<Vec<_>>(), ["Look", "parent"]);
}

#[test]
fn money_that_runs_out_inside_a_subagent_pauses_the_run_and_counts_against_the_parent() {
    let model = Model::new(|call| match call.subject() {
        "parent" => call.turn([delegate("Look", topics(12))]),
        _ => finding("found").using(muster_types::money::Tokens { input: 1500, ..Default::default() }),
    });
    let user = Sandbox::with(&model);
    let paused = user.run(parent(json!({"budget": {"tokens": 5000}, "max_output_tokens": 100})), 4);
    assert!((1..4).contains(&model.calls_about("Look").len()) && model.metered() <= 5000);
    user.on("resume", &paused, &["--budget-tokens", "100000"]).exits(0);
    assert_eq!((model.calls_about("Look").len(), model.calls_about("parent").len()), (4, 2));

    let poor = asks_with("parent", json!({"tools": "delegate", "budget": {"tokens": 5000}}));
    let report = user.run(job(json!([poor]), json!({"max_output_tokens": 100})), 1);
    assert_eq!(report["subtasks"][0]["cause"], "cost_ceiling");
    assert!(crate::tokens(&report) <= 5000);
}

#[test]
fn depth_is_limited_no_power_is_gained_and_asking_again_and_again_is_stopped() {
    let model = Model::new(|call| {
        let deeper = |task: &str, tools: &[&str]| Reply::tool("delegate", json!({"task": task, "tools": tools}));
        match call.subject() {
            "deep" => call.turn([deeper("one", &["fetch"]), deeper("one", &["delegate"])]),
            "one" => call.turn([deeper("two", &["delegate"]), finding("from one")]),
            "two" => call.turn([deeper("three", &[]), finding("from two")]),
            "circling" => deeper("the  same", &[]),
            _ => finding("again"),
        }
    });
    let subtasks = json!([asks("deep", &[]), asks("circling", &[])]);
    let report =
        Sandbox::with(&model).run(job(subtasks, json!({"tools": "delegate", "tolerate": 0.5, "attempts": 2})), 3);
    assert_has(model.calls_about("deep")[2].heard.concat(), &["`fetch` is not one of your tools", "from one"]);
    assert_has(&model.calls_about("two")[1].heard[0], &["there is no tool `delegate`"]);
    assert_eq!((&report["subtasks"][1]["cause"], model.calls_about("the  same").len()), (&json!("circuit_breaker"), 1));
    assert_eq!(
        column(&report["subtasks"][0], "helpers", "id"),
        json!(["deep@subagent-1", "deep@subagent-1@subagent-1"])
    );
}

#[test]
fn subagents_at_work_when_their_parent_is_doomed_finish_and_are_not_paid_for_again() {
    let latch = Latch::default();
    let doomed = Latch::default();
    let model = Model::new({
        let latch = latch.clone();
        let doomed = doomed.clone();
        move |call| match call.subject() {
            "parent" => call.turn([delegate("Look", topics(6))]),
            _ if call.user.contains("topic 5") && call.earlier < 2 => {
                doomed.wait();
                Reply::error(400, "invalid_request_error", "no")
            }
            _ => {
                doomed.open();
                latch.wait();
                finding("found")
            }
        }
    });
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &[]);
    let user = fleet.user();
    let run = user.submit(parent(json!({})));
    wait_until("a subagent has failed", || user.status(&run)["subtasks"][0]["helpers"][1]["status"] == "failed");
    latch.open();
    user.muster(&["watch", &run]).exits(1);
    user.muster(&["retry", &run]).exits(0);
    assert_eq!(model.calls_about("Look").len(), 3);
}

#[test]
fn a_unit_goes_to_one_subagent_however_the_lists_overlap() {
    let model = Model::new(|call| match call.subject() {
        "parent" => call.turn([
            delegate("Look", &topics(9)[..6]).and("delegate", json!({"task": "Look", "units": topics(9)[3..]})),
            delegate("Look", topics(10).into_iter().rev().collect::<Vec<_>>()),
        ]),
        _ => finding("found"),
    });
    let report = Sandbox::with(&model).run(parent(json!({})), 0);
    let units = column(&report["subtasks"][0], "helpers", "units");
    assert_eq!(units, json!(topics(10).chunks(3).collect::<Vec<_>>()));
    assert_has(model.calls_about("parent")[2].heard.concat(), &["cover `topic 8`", "<answer about=\"topic 9\">"]);
}
