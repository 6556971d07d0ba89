//! Getting an edit in few calls: from a single answer, or with the last tool call.

use muster_tests::{Model, Reply, Sandbox, assert_has, assert_lacks};
use serde_json::{Value, json};

use crate::{asks_with, code_job, column};

const BROKEN: &str = "def gcd(a, b):\r\n    return a if b == 0 else gcd(a % b, b)\r\n\r\n\r\nprint(gcd(35, 21))\r\n";

fn fixes(id: &str) -> Value {
    asks_with(id, json!({"files": id, "check": format!("echo checked; grep -q 'b, a % b' {id}")}))
}

fn whole(name: &str, text: &str) -> Reply {
    Reply::text(format!("Swap them.\n<file name=\"{name}\">\n{}</file>", text.replace('\r', "")))
}

#[test]
fn small_files_are_edited_from_one_answer_and_the_loop_takes_over_when_that_fails() {
    let fixed = BROKEN.replace("a % b, b", "b, a % b");
    let right = fixed.clone();
    let model = Model::new(move |call| match (call.subject(), call.tools.is_empty()) {
        ("whole", true) if call.earlier == 0 => Reply::error(500, "api_error", "try again"),
        ("whole", true) => whole("whole", &right),
        ("large", true) => Reply::text("<edit name=\"large\"><old>a % b, b</old><new>b, a % b</new></edit>"),
        ("wrong", true) => whole("wrong", &BROKEN.replace("a % b, b", "a, a")),
        ("wrong", false) => Reply::tool(
            "edit",
            json!({"path": "wrong", "old": "a, a", "new": "b, a % b", "done": true, "summary": "Swapped."}),
        ),
        ("wordy", true) => Reply::text("I must see the tests first."),
        _ => Reply::text("Use this:\n```python\ndef gcd(a, b):\n    return a if b == 0 else gcd(b, a % b)\n```"),
    });
    let user = Sandbox::with(&model);
    let padding = "# a comment\r\n".repeat(300);
    user.commit(&[("whole", BROKEN), ("large", &format!("{BROKEN}{padding}")), ("wrong", BROKEN), ("wordy", BROKEN)]);
    let names = ["whole", "large", "wrong", "wordy"];
    let report = user.run(code_job(names.map(fixes).into(), json!({"attempts": 2})), 0);

    assert_eq!(names.map(|name| model.calls_about(name).len()), [2, 1, 2, 2]);
    assert_eq!(names.map(|name| user.delivered(&report, name).replace(&padding, "")), [&fixed; 4].map(String::clone));
    assert_eq!(
        (&report["result"]["whole"], &report["result"]["wrong"]),
        (&json!("Swap them."), &json!("Swap them.\n\nThen: Swapped."))
    );
    assert_has(&model.calls_about("large")[0].user, &["<edit name="]);
    assert_has(&model.calls_about("wrong")[1].user, &["<changes_so_far>", "checked"]);
}

#[test]
fn an_agent_hears_that_it_changed_nothing_before_any_check_runs() {
    let model = Model::new(|_| Reply::text("It is fine as it is."));
    let user = Sandbox::with(&model);
    user.commit(&[("broken", BROKEN), ("fine", "gcd(b, a % b)")]);
    let report = user.run(code_job(json!([fixes("broken"), fixes("fine")]), json!({"attempts": 1, "tolerate": 1})), 3);

    let calls = model.calls_about("broken");
    assert_has(calls[1].prompt(), &["Your answer changed no file"]);
    assert_lacks(calls[1].prompt(), &["The check exited"]);
    assert_has(calls[2].prompt(), &["The check exited"]);
    assert_eq!(column(&report, "subtasks", "status"), json!(["failed", "succeeded"]));
    assert_has(&report["warnings"], &["Passed without changing any file: `fine`"]);
}

#[test]
fn the_last_edit_ends_the_turn_unless_a_call_of_it_failed_and_tools_show_the_diff_and_context() {
    let edit = |old: &str| json!({"path": "a", "old": old, "new": "changed", "done": true, "summary": "Changed it."});
    let model = Model::new(move |call| {
        call.turn([
            Reply::tool("edit", edit("absent"))
                .and("write", json!({"path": "b", "content": "new\n", "done": true, "summary": "Made b."})),
            Reply::tool("diff", "{}").and("search", json!({"pattern": "line 5$"})),
            Reply::tool("edit", edit("line 5")),
        ])
    });
    let user = Sandbox::with(&model);
    user.commit(&[("a", &(1..10).map(|n| format!("line {n}\n")).collect::<String>())]);
    let report = user.run(code_job(json!([{"id": "a", "instruction": "a"}]), json!({})), 0);

    assert_eq!(
        (model.count(), &report["result"]["a"], &report["subtasks"][0]["exit"]),
        (3, &json!("Changed it."), &json!("completed"))
    );
    assert_has(&model.calls()[2].heard[1], &["+++ b/b", "+new", "a-3- line 3\na-4- line 4\na:5: line 5\na-6- line 6"]);
}

#[test]
fn a_dependent_and_the_synthesis_see_what_changed() {
    let model = Model::new(|call| match call.subject() {
        "synthesis" => call.echo(),
        name => whole(name, &format!("new {name}\n")),
    });
    let user = Sandbox::with(&model);
    user.commit(&[("a", "old a\n"), ("b", "old b\n")]);
    let subtasks =
        json!([asks_with("a", json!({"files": "a"})), asks_with("b", json!({"files": "b", "depends_on": "a"}))]);
    user.run(code_job(subtasks, json!({"merge": "synthesize"})), 0);
    let prompt = &model.calls_about("b")[0].user;
    let (earlier, own) = prompt.split_once("Your own subtask:").unwrap();
    assert_has(earlier, &["Earlier subtasks have done this:\n\n<result", "<changes_by_others>", "-old a\n+new a"]);
    assert_has(own, &["old b"]);
    assert!(model.calls_about("a")[0].user.starts_with("<file"));
    assert_has(&model.calls_about("synthesis")[0].user, &["-old a\n+new a", "-old b\n+new b"]);
}
