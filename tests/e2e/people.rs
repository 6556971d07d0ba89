//! Approving a plan, and the review queue.

use muster_tests::{Fleet, Model, Reply, Sandbox, assert_has};
use serde_json::json;

use crate::{asks, asks_with, column, job};

#[test]
fn a_plan_waits_for_approval_which_nothing_else_gives_and_an_edited_one_is_checked() {
    let model = Model::new(|call| match call.subject() {
        "plan" => Reply::text(
            json!({"subtasks": [asks_with("first", json!({"files": ["a.txt"]})), asks("second", &["first"])]}),
        ),
        _ => call.echo(),
    });
    let user = Sandbox::with(&model);
    let paused =
        user.write("a.txt", "a").run("task: t\nmodel: openai/m\nfiles: a.txt\napprove: true\nmerge: collect", 4);
    user.on("cancel", &paused, &[]).exits(0);
    for command in ["resume", "retry"] {
        assert_has(user.on(command, &paused, &[]).exits(4).stderr, &["waits for approval", "muster approve"]);
    }
    let shown = user.on("approve", &paused, &["--show"]).exits(0).stdout;
    user.write("bad.yaml", shown.replace("- first", "- frist"))
        .write("good.yaml", shown.replace("instruction: second", "run: echo mine"));
    assert_has(
        user.on("approve", &paused, &["--plan", "bad.yaml"]).exits(2).stderr,
        &["bad.yaml:", "did you mean `first`"],
    );
    user.write("capped.yaml", shown + "budget: {tokens: 10}\n");
    assert_has(user.on("approve", &paused, &["--plan", "capped.yaml"]).exits(2).stderr, &["budget", "only `plan`"]);
    assert_eq!(model.count(), 1);

    let result = user.on("approve", &paused, &["--plan", "good.yaml"]).exits(0).json();
    assert_eq!((result, model.count()), (json!({"first": "RESULT(first)", "second": "mine\n"}), 2));
    assert_has(user.on("approve", &paused, &[]).exits(2).stderr, &["does not wait for approval"]);
}

#[test]
fn a_tie_holds_only_what_depends_on_it_and_is_sent_back_or_picked_on_a_fleet() {
    let model = Model::new(|call| match call.subject() {
        "tied" => Reply::output(format!("answer {}", call.earlier)),
        _ => call.echo(),
    });
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &["--slots", "1"]);
    let user = fleet.user();
    let subtasks = json!([asks_with("tied", json!({"samples": 2})), asks("next", &["tied"]), asks("free", &[])]);
    let run = user.run(job(subtasks, json!({"approve": true})), 4);
    let paused = user.on("approve", &run, &["--json"]).exits(4).json();
    assert_eq!(
        (&paused["cause"], column(&paused, "subtasks", "status")),
        (&json!("needs_review"), json!(["waiting", "waiting", "succeeded"]))
    );
    assert_has(user.muster(&["review"]).exits(0).stdout, &["tied (conflict)", "2. From `tied@sample-2`: answer 1"]);
    assert_has(user.on("review", &run, &["tied", "--pick", "3"]).exits(2).stderr, &["has 2 choices"]);

    user.on("review", &run, &["tied", "--send-back", "Use the 2024 figures"]).exits(4);
    assert_has(&model.calls_about("tied")[3].user, &["Use the 2024 figures"]);
    user.on("review", &run, &["tied", "--pick", "2"]).exits(0);
    assert_eq!(model.calls_about("next")[0].tagged("result"), ["answer 3\n"]);
    assert_eq!(user.on("review", &run, &["--json"]).exits(0).json(), json!([]));
}

#[test]
fn a_low_confidence_result_counts_and_a_later_edit_redoes_only_what_was_built_on_it() {
    let model = Model::new(|call| match call.subject() {
        "a" | "b" => Reply::output(json!({"year": 1040, "confidence": 0.2})),
        _ => call.echo(),
    });
    let user = Sandbox::with(&model);
    let dated =
        |id: &str| asks_with(id, json!({"schema": {"type": "object", "properties": {"year": {"type": "integer"}}}}));
    let report = user.run(
        job(
            json!([dated("a"), dated("b"), asks("next", &["a"])]),
            json!({"min_confidence": 0.5, "merge": "synthesize"}),
        ),
        0,
    );
    assert_eq!((&report["review"], model.count()), (&json!(["a", "b"]), 4));
    user.on("review", &report, &["b", "--accept"]).exits(0);
    user.write("bad.json", r#"{"year": "soon"}"#).write("good.json", "\u{feff}{\"year\": 1048}\r\n");
    assert_has(user.on("review", &report, &["a", "--edit", "bad.json"]).exits(2).stderr, &["does not fit the schema"]);
    assert_eq!(model.count(), 4);

    let edited = user.on("review", &report, &["a", "--edit", "good.json", "--json"]).exits(0).json();
    assert_eq!(
        (&edited["review"], &edited["subtasks"][0]["output"], model.count()),
        (&json!([]), &json!({"year": 1048}), 6)
    );
    assert_has(&model.calls_about("next")[1].user, &["1048"]);
}

#[test]
fn a_batch_with_an_unsure_answer_is_queued_and_its_edit_must_answer_for_each_input() {
    let model = Model::new(|call| call.for_each_row(|row| json!({"confidence": if row == "b" { 0.2 } else { 0.9 }})));
    let user = Sandbox::with(&model);
    user.write("t.csv", "text\na\nb\nc\nd\n");
    let schema =
        json!({"type": "object", "properties": {"confidence": {"type": "number"}}, "required": ["confidence"]});
    let each = json!({"rows": "t.csv", "instruction": "Judge {text}", "batch": 2, "schema": schema});
    let report = user.run(json!({"task": "t", "model": "openai/m", "min_confidence": 0.5, "each": each}), 0);
    let [item] = &report["review"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_has(user.on("review", &report, &[]).exits(0).stdout, &["the confidence of `t.csv#2` is 0.2"]);

    let edit = |answers: serde_json::Value| {
        user.write("edit.json", answers.to_string());
        user.on("review", &report, &[item.as_str().unwrap(), "--edit", "edit.json", "--json"])
    };
    let sure = json!({"confidence": 1});
    assert_has(edit(json!({"t.csv#2": sure})).exits(2).stderr, &["an answer under each of", "t.csv#1"]);
    assert_has(
        edit(json!({"t.csv#1": sure, "t.csv#2": {}})).exits(2).stderr,
        &["`t.csv#2`", "does not fit the schema"],
    );
    let edited = edit(json!({"t.csv#1": sure, "t.csv#2": sure})).exits(0).json();
    assert_eq!((&edited["review"], &edited["result"]["t.csv#2"]), (&json!([]), &sure));
}
