//! The clerical work on a planner's plan, and how a planner is brought to give one.

use muster_tests::{Model, Reply, Sandbox, assert_has};
use serde_json::{Value, json};

use crate::column;

fn over(id: &str, file: &str, depends_on: &[&str]) -> Value {
    json!({"id": id, "instruction": file, "files": [file], "depends_on": depends_on})
}

#[test]
fn what_has_one_obvious_mending_is_mended_and_listed_but_a_persons_plan_is_refused() {
    let subtasks = [
        over("read", "a.txt", &["read"]),
        over("read", "docs/b.txt", &["ghost"]),
        over("sum", "docs/c.txt", &["read"]),
        over("sum", "docs/c.txt", &["read"]),
        over("last", "docs/d.txt", &["docs/c.txt"]),
    ];
    let plan = json!({"subtasks": subtasks});
    let given = plan.clone();
    let model = Model::new(move |call| if call.is_planning() { call.plan(&given) } else { call.echo() });
    let user = Sandbox::with(&model);
    for name in ["a", "b", "c", "d", "e"] {
        user.write(format!("docs/{name}.txt"), name);
    }
    let mut job = json!({"task": "Find the owner", "files": "docs", "model": "openai/m", "merge": "collect"});
    let report = user.run(&job, 0);

    assert_eq!(model.calls_about("plan").len(), 1);
    assert_eq!(column(&report, "subtasks", "id"), json!(["read", "read-2", "sum", "last", "remaining/docs/e.txt"]));
    assert_eq!(column(&report, "subtasks", "depends_on"), json!([[], [], ["read", "read-2"], ["sum"], []]));
    let mendings = [
        "there twice",
        "`read` was repeated",
        "on itself",
        "`ghost`",
        "taken for `sum`",
        "`docs/a.txt`",
        "`docs/e.txt`",
    ];
    assert_has(&report["warnings"], &mendings);
    assert_eq!(report["warnings"].as_array().unwrap().len(), mendings.len());
    model.calls().iter().for_each(|call| assert_has(call.prompt(), &["Find the owner"]));

    let printed = user.muster(&["plan", "job.yaml"]).exits(0).stdout;
    assert_has(printed, &["Warning: The plan was mended", "background: Find the owner"]);
    job["plan"] = plan;
    assert_has(
        user.write("job.yaml", job.to_string()).muster(&["run", "job.yaml"]).exits(2).stderr,
        &["is a duplicate"],
    );
}

#[test]
fn writers_of_one_file_are_put_in_order_and_a_forgotten_file_may_need_no_change() {
    let model = Model::new(|call| match call.subject() {
        "plan" => call.plan(json!({"subtasks": [over("one", "a", &[]), over("two", "a", &[])]})),
        "a" => Reply::text(format!("<file name=\"a\">\n{}more\n</file>", call.tagged("file")[0])),
        _ => Reply::text("It has no use of the name. NO CHANGE NEEDED"),
    });
    let user = Sandbox::with(&model);
    user.commit(&[("a", "start\n"), ("b", "other\n")]);
    let report =
        user.run(json!({"task": "t", "repo": "repo", "files": ["a", "b"], "model": "openai/m", "merge": "collect"}), 0);

    assert_eq!((user.delivered(&report, "a").as_str(), model.count()), ("start\nmore\nmore\n", 4));
    assert_has(&report["warnings"], &["so `two` waits for `one`", "without changing any file: `remaining/b`"]);
    let planning = &model.calls()[0];
    assert!(planning.tools.is_empty() && planning.tagged("file") == ["start\n", "other\n"]);
}

#[test]
fn a_planned_subtask_whose_work_an_earlier_one_did_does_not_fail_for_it() {
    let model = Model::new(|call| match call.subject() {
        "plan" => {
            call.plan(json!({"title": "A plan", "subtasks": [over("one", "a", &[]), over("again", "a", &["one"])]}))
        }
        _ => Reply::text("<file name=\"a\">\nthe new name\n</file>"),
    });
    let user = Sandbox::with(&model);
    user.commit(&[("a", "the old name\n")]);
    let report = user.run(json!({"task": "t", "repo": "repo", "model": "openai/m", "merge": "collect"}), 0);
    assert_eq!((user.commits(&report), model.count()), (vec!["one".to_owned()], 3));
    assert_has(&report["warnings"], &["without changing any file: `again`"]);
}

#[test]
fn a_subtask_may_make_the_file_that_its_instruction_turns_its_own_into() {
    let plan =
        json!({"subtasks": [{"id": "convert", "files": ["a.ini"], "instruction": "Replace a.ini with `a.json`."}]});
    let model = Model::new(move |call| match call.subject() {
        "plan" => call.plan(&plan),
        _ if call.tools.is_empty() => Reply::text("A file must be moved."),
        _ => Reply::tool("move", json!({"from": "a.ini", "to": "a.json", "done": true})),
    });
    let user = Sandbox::with(&model);
    let report = user
        .commit(&[("a.ini", "a")])
        .run(json!({"task": "t", "repo": "repo", "model": "openai/m", "merge": "collect"}), 0);
    assert_eq!(user.delivered(&report, "a.json"), "a");
    assert_has(&report["warnings"], &["is to make `a.json`"]);
}

#[test]
fn a_planner_that_ends_its_exploring_in_prose_is_asked_under_the_schema() {
    let model = Model::new(|call| match (call.subject(), call.schema.is_null()) {
        ("plan", true) => {
            call.turn([Reply::tool("search", json!({"pattern": "needle"})), Reply::text("Only `a` must change.")])
        }
        ("plan", false) => call.plan(json!({"subtasks": [over("one", "a", &[])]})),
        _ => Reply::text("<file name=\"a\">\nthe thread\n</file>"),
    });
    let user = Sandbox::with(&model);
    user.commit(&[("a", "the needle\n"), ("large", &"hay\n".repeat(10_000))]);
    user.run(json!({"task": "t", "repo": "repo", "model": "openai/m", "merge": "collect", "attempts": 1}), 0);

    let asked = &model.calls_about("plan")[2];
    assert!(asked.tools.is_empty());
    assert_has(&asked.user, &["a:1: the needle", "Only `a` must change."]);
}
