//! Joining patches: conflicts, the job's check and repair.

use muster_tests::{Model, Reply, Sandbox, assert_has};
use serde_json::{Value, json};

use crate::{code_job, codemod, column};

const NO_BUG: &str = "! grep -r BUG --exclude-dir=.git .";

fn owner(id: &str, depends_on: &[&str]) -> Value {
    json!({"id": id, "instruction": id, "files": id, "depends_on": depends_on})
}

#[test]
fn one_bad_patch_among_twenty_is_found_and_the_other_nineteen_are_delivered() {
    let user = Sandbox::default();
    user.commit(&[("README", "")]);
    let writes = |n: usize| json!({"id": format!("s{n}"), "files": format!("f{n}"), "run": format!("echo {} > {{files}}", if n == 13 { "BUG" } else { "fine" })});
    let report = user.run(codemod((0..20).map(writes).collect(), json!({"check": NO_BUG})), 3);

    assert_eq!(user.commits(&report), (0..20).filter(|n| *n != 13).map(|n| format!("s{n}")).collect::<Vec<_>>());
    assert_eq!(
        (&report["failures"][0]["subtasks"], &report["failures"][0]["cause"]),
        (&json!(["s13"]), &json!("check_failed"))
    );
    assert_has(&report["subtasks"][13]["reason"], &["job's check", "f13:BUG"]);
    let attempts = column(&report, "subtasks", "attempts");
    assert_eq!(attempts, (0..20).map(|n| if n == 13 { 3 } else { 1 }).collect::<Value>());
    assert_has(user.on("logs", &report, &["join"]).exits(0).stdout, &["the base", "at fault\ns13"]);
    let fetched = user.on("fetch", &report, &[]).exits(0).stdout;
    let lost = fetched.lines().find(|line| line.ends_with("s13")).unwrap().split(' ').next().unwrap();
    assert_has(user.git(&["show", lost]), &["+BUG"]);
}

#[test]
fn the_subtask_at_fault_is_shown_the_failure_and_what_was_built_on_it_is_not_paid_for_again() {
    let model = Model::new(|call| match call.subject() {
        "b" if call.user.contains("b:BUG") => {
            call.turn([Reply::tool("edit", json!({"path": "b", "old": "BUG", "new": "mended"}))])
        }
        "b" => call.turn([Reply::write("b", "BUG\n")]),
        id => call.turn([Reply::write(id, "fine\n")]),
    });
    let user = Sandbox::with(&model);
    user.commit(&[("README", "")]);
    let subtasks = json!([owner("a", &[]), owner("b", &[]), owner("c", &["b"]), owner("d", &["c", "a"])]);
    let report = user.run(code_job(subtasks, json!({"check": NO_BUG})), 0);
    assert_eq!(
        (user.commits(&report), user.delivered(&report, "b")),
        (["a", "b", "c", "d"].map(String::from).to_vec(), "mended\n".into())
    );
    assert_eq!(["a", "b", "c", "d"].map(|id| model.calls_about(id).len()), [2, 4, 2, 2]);
    assert_eq!(report["result"]["d"], "Did d.");
}

#[test]
fn where_no_patch_is_at_fault_the_joined_tree_is_repaired_or_the_run_fails_with_no_branch() {
    let model = Model::new(|call| match call.subject() {
        "Mend" => call.turn([Reply::write("test", "true"), Reply::write("b", "new\n")]),
        "Fail" => Reply::text("It is fine."),
        id => call.turn([Reply::write(id, if id == "a" { "new\n" } else { "nearly\n" })]),
    });
    let user = Sandbox::with(&model);
    user.commit(&[("a", "old\n"), ("b", "old\n"), ("test", "! grep -hv new a b")]);
    let job =
        |task: &str| code_job(json!([owner("a", &[]), owner("b", &[])]), json!({"task": task, "check": "sh test"}));
    let report = user.run(job("Mend"), 0);
    assert_eq!(
        (user.commits(&report), user.delivered(&report, "test")),
        (["a", "b", "@repair"].map(String::from).to_vec(), "! grep -hv new a b".into())
    );
    assert_has(model.calls_about("Mend")[1].prompt(), &["nearly", "not this subtask's to change"]);

    assert_has(&report["warnings"], &["No patch could be singled out"]);

    let failed = user.run(job("Fail"), 1);
    assert_eq!((&failed["branch"], user.git(&["branch", "--list"]).lines().count()), (&Value::Null, 2));
    assert_has(&failed["reason"], &["`@repair` failed", "nearly"]);
    let fetched = user.on("fetch", &failed, &["--json"]).exits(0).json();
    assert_eq!(column(&fetched, "patches", "subtask").as_array().unwrap().last().unwrap(), "@join");
}

#[test]
fn patches_to_one_file_merge_and_a_conflict_goes_to_a_resolver_that_sees_both_intents() {
    let lines = "title\n1\n2\n3\n4\n5\nend\n";
    let model = Model::new(|call| match call.subject() {
        "after" => call.turn([Reply::write("summary", "x")]),
        _ => call.turn([
            Reply::text("Resolved."),
            Reply::tool("read", json!({"path": "list"})),
            Reply::write("list", "red and blue\n1\n2\n3\n4\n5\nend\n"),
        ]),
    });
    let user = Sandbox::with(&model);
    user.commit(&[("list", lines)]);
    let runs =
        |id: &str, edit: &str| json!({"id": id, "run": format!("sed -i '{edit}' list"), "check": "test -s list"});
    let after = json!({"id": "after", "instruction": "after", "files": "summary", "depends_on": ["red", "blue", "last"], "check": "grep 'red and blue' list"});
    let subtasks =
        json!([runs("red", "s/title/red/"), runs("blue", "s/title/blue/"), runs("last", "s/end/END/"), after]);
    let report = user.run(code_job(subtasks, json!({})), 0);

    assert_eq!(
        (user.delivered(&report, "list"), user.commits(&report).len()),
        ("red and blue\n1\n2\n3\n4\n5\nEND\n".into(), 4)
    );
    let resolving = &model.calls()[2];
    assert_has(
        &resolving.user,
        &["s/title/blue/", "<other_subtask id=\"red\">", "s/title/red/", "Merge conflict in list"],
    );
    assert_has(
        resolving.heard.concat(),
        &["markers of a conflict are still in `list`", "<<<<<<< ", "red\n|||||||", "title\n=======\nblue\n"],
    );
}

#[test]
fn with_no_model_a_command_in_conflict_must_repeat_its_edit_on_top_or_be_named_and_a_retry_moves_no_branch() {
    let user = Sandbox::default();
    user.commit(&[("log", "start\n")]);
    let runs = |id: &str, how: &str| json!({"id": id, "run": format!("echo {id} {how} log")});
    let subtasks = json!([runs("a", ">>"), runs("b", ">>"), runs("c", ">>"), runs("d", ">")]);
    let report = user.run(codemod(subtasks, json!({"tolerate": 0.5})), 3);
    assert_eq!(column(&report, "subtasks", "cause"), json!([null, null, null, "conflict"]));
    assert_has(&report["subtasks"][3]["reason"], &["`c`, `b`, `a`", "muster retry"]);

    let retried = user.on("retry", &report, &["--json"]).exits(0).json();
    assert_eq!([&report, &retried].map(|report| user.delivered(report, "log")), ["start\na\nb\nc\n", "d\n"]);
    let first = |report: &Value| report["subtasks"][0]["commit"].as_str().unwrap().to_owned();
    assert_eq!(first(&report), first(&retried));
}

#[test]
fn no_model_is_paid_to_resolve_a_binary_file_and_a_failed_summary_does_not_spoil_a_branch() {
    let model = Model::new(|_| Reply::error(400, "invalid_request_error", "no"));
    let user = Sandbox::with(&model);
    user.commit(&[("image", "\0")]);
    let draws = |id: &str| json!({"id": id, "run": format!("printf '\\0{id}' > image")});
    let report =
        user.run(code_job(json!([draws("a"), draws("b")]), json!({"tolerate": 0.5, "merge": "synthesize"})), 3);
    assert_has(&report["subtasks"][1]["reason"], &["the work of `a` in a binary file", "image"]);
    assert_eq!((user.delivered(&report, "image"), model.count()), ("\0a".into(), 1));
    assert_has(&report["warnings"], &["There is no summary"]);
}
