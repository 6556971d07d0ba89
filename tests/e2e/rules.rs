//! Rules: one entry of a plan that stands for a subtask for each of its files.

use muster_tests::{Model, Reply, Sandbox, assert_has};
use serde_json::{Value, json};

use crate::{asks, asks_with, column, job};

fn rule(id: &str, files: &str, depends_on: &[&str]) -> Value {
    asks_with(id, json!({"files": [files], "for_each_file": true, "depends_on": depends_on}))
}

#[test]
fn thousands_of_files_are_planned_in_a_few_tokens_within_a_small_context_and_printed_as_a_rule() {
    let plan = json!({"subtasks": [asks_with("helpers", json!({"files": ["helpers.py"]})), rule("port", "tests/", &["helpers"])]});
    let model = Model::new(move |call| call.plan(&plan));
    let user = Sandbox::with(&model);
    for n in 0..3500 {
        user.write(format!("repo/tests/part{}/test_{n}.py", n % 7), "import unittest\n");
    }
    user.commit(&[("helpers.py", "")]).settings("models: {openai/m: {context: 8192}}");
    let code = json!({"task": "Port", "repo": "repo", "files": "**/*.py", "model": "openai/m", "max_subtasks": 2});
    let reading = json!({"task": "Read", "files": "**/*.py", "model": "openai/m", "max_subtasks": 2});
    for (path, mut job) in [("job.yaml", code), ("repo/job.yaml", reading)] {
        let calls = model.count();
        let printed = user.write(path, job.to_string()).muster(&["plan", path]).exits(0).stdout;
        assert_has(&printed, &["3501 subtasks", "port, for each file of tests", "for_each_file: true"]);
        assert!(printed.len() < 2500 && model.calls()[calls].prompt().len() < 12_000, "{printed}");
        assert_has(user.write(path, &printed).muster(&["plan", path]).exits(0).stdout, &["3501 subtasks"]);
        assert_eq!(model.count(), calls + 1);

        job["max_total_subtasks"] = 1000.into();
        job["attempts"] = 1.into();
        assert_has(user.write(path, job.to_string()).muster(&["plan", path]).exits(1).stderr, &["3501 subtasks"]);
    }
}

#[test]
fn what_depends_on_a_rule_waits_for_all_of_it_but_a_files_next_pass_only_for_its_own() {
    let model = Model::new(|call| Reply::output(format!("{} {}", call.subject(), call.tagged("file").concat().trim())));
    let user = Sandbox::with(&model);
    user.write("docs/a", "A").write("docs/b", "B").write("docs/c", "C");
    let mut job = job(
        json!([rule("draft", "docs", &[]), rule("polish", "docs", &["draft"]), asks("index", &["polish"])]),
        json!({"files": "docs"}),
    );
    job["plan"]["left_alone"] = json!([{"files": ["docs/c"], "reason": "it is done"}]);
    let report = user.run(job, 0);

    let ids = json!(["draft/docs/a", "draft/docs/b", "polish/docs/a", "polish/docs/b", "index"]);
    assert_eq!(column(&report, "subtasks", "id"), ids);
    assert_eq!(column(&report, "subtasks", "depends_on"), json!([[], [], [ids[0]], [ids[1]], [ids[2], ids[3]]]));
    assert_eq!(report["result"]["polish/docs/b"], "polish B");
}

#[test]
fn a_rules_subtasks_write_their_own_file_and_new_ones_that_it_names() {
    let model = Model::new(|call| {
        let name = if call.user.contains("name=\"a.ini\"") { "a" } else { "b" };
        let moved = json!({"from": format!("{name}.ini"), "to": format!("{name}.json"), "done": true});
        if call.tools.is_empty() { Reply::text("I need tools.") } else { Reply::tool("move", moved) }
    });
    let user = Sandbox::with(&model);
    user.commit(&[("a.ini", "a"), ("b.ini", "b")]);
    let convert = asks_with("convert", json!({"files": ["*.ini", "*.json"], "for_each_file": true}));
    let report = user.run(job(json!([convert]), json!({"repo": "repo"})), 0);
    assert_eq!(user.commits(&report), ["convert/a.ini", "convert/b.ini"]);
    assert_eq!(user.git(&["ls-tree", "--name-only", report["branch"].as_str().unwrap()]), "a.json\nb.json\n");
}
