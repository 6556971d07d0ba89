use muster_tests::{Model, Reply, Sandbox, assert_has, assert_lacks};
use serde_json::{Value, json};

use crate::column;

const JOB: &str = "task: The whole task\nfiles: ['*.txt']\nmodel: openai/m\nmax_subtasks: 3\nchecks: {fine: 'true'}\n";

fn over(id: &str, files: &[&str], depends_on: &[&str]) -> Value {
    json!({"id": id, "instruction": id, "files": files, "depends_on": depends_on, "done_when": "", "check": null})
}

fn good_plan() -> Value {
    json!({"conventions": ["Be brief"], "subtasks": [over("a", &["a.txt"], &[]), over("b", &["b.txt"], &["a"])]})
}

/// Two files, each of which fits the worker's context, but not both.
fn sandbox(model: &Model) -> Sandbox {
    let sandbox = Sandbox::with(model);
    sandbox
        .write("a.txt", "a ".repeat(4000))
        .write("b.txt", "b ".repeat(4000))
        .settings("models: {openai/m: {context: 8000}}");
    sandbox
}

#[test]
fn a_bad_plan_goes_back_with_its_fault_named_and_no_worker_is_paid_for_it() {
    let a = over("a", &["a.txt"], &[]);
    let b = over("b", &["b.txt"], &[]);
    let with = |key: &str, value: &str| {
        let mut subtask = a.clone();
        subtask[key] = value.into();
        json!({"subtasks": [subtask, b]})
    };
    let faults = [
        (json!({"subtasks": [over("a", &["a.txt"], &["b"]), over("b", &["b.txt"], &["a"])]}), "cycle, a -> b -> a"),
        (
            json!({"subtasks": (0..547).map(|n| over(&format!("s{n}"), &[["a.txt", "b.txt"][n % 2]], &[])).collect::<Value>()}),
            "there are 547, and max_subtasks is 3",
        ),
        (json!({"subtasks": [a, over("x", &[], &[]), over("y", &[], &[])]}), "no subtask is assigned `b.txt`"),
        (json!({"subtasks": [a, over("b", &["b.txt", "c.txt"], &[])]}), "`c.txt` matches no file"),
        (json!({"subtasks": [over("both", &["a.txt", "b.txt"], &[])]}), "`both` needs about"),
        (json!({"subtasks": []}), "there are none"),
        (with("run", "touch planted"), "a planner may not write commands"),
        (with("check", "touch planted"), "is not a name in the job's `checks`"),
        (json!({"steps": []}), "wrong shape"),
    ];
    for (plan, fault) in faults {
        let model = Model::new(move |call| match (call.subject(), call.earlier) {
            ("plan", 0) => Reply::text(&plan),
            ("plan", _) => Reply::text(good_plan()),
            _ => call.echo(),
        });
        sandbox(&model).run(JOB, 0);
        let calls = model.calls();
        assert_eq!(
            calls.iter().map(|call| call.subject()).collect::<Vec<_>>(),
            ["plan", "plan", "a", "b", "synthesis"],
            "{fault}"
        );
        assert_has(&calls[1].user, &[fault, "<earlier_answer>"]);
    }
}

#[test]
fn the_schema_offers_a_planner_only_the_checks_that_the_job_names() {
    let listed = json!({"type": "string", "enum": ["fine"]});
    for (name, offered) in [("fine", listed), (r#"'say "fine"'"#, json!({"type": "string"}))] {
        let model = Model::new(|call| if call.is_planning() { Reply::text(good_plan()) } else { call.echo() });
        sandbox(&model).run(JOB.replace("fine", name), 0);
        let fields = &model.calls_about("plan")[0].schema["properties"]["subtasks"]["items"]["properties"];
        assert_eq!(fields["check"], json!({"anyOf": [offered, {"type": "null"}]}));
    }
}

#[test]
fn when_repair_fails_the_run_fails_with_the_cause_and_accounts_for_its_inputs() {
    let model = Model::new(|_| {
        Reply::text(json!({"subtasks": [over("a", &["a.txt"], &["b"]), over("b", &["b.txt"], &["a"])]}))
    });
    let sandbox = sandbox(&model);
    let report = sandbox.run(JOB, 1);
    assert_eq!((model.count(), model.calls_about("plan").len()), (3, 3));
    assert_eq!(
        (&report["cause"], column(&report, "inputs", "status")),
        (&json!("invalid_plan"), json!(["skipped", "skipped"]))
    );
    assert_has(&report["reason"], &["cycle"]);
    assert_has(sandbox.on("logs", &report, &["plan"]).exits(0).stdout, &["attempt 3: failed", "faults in the plan"]);
}

#[test]
fn plan_fallback_groups_the_files_and_says_so() {
    let model = Model::new(|call| if call.is_planning() { Reply::text("I cannot plan") } else { call.echo() });
    let sandbox = sandbox(&model);
    for name in ["c.txt", "d.txt", "e.txt"] {
        sandbox.write(name, name);
    }
    let report = sandbox.run(format!("{JOB}plan_fallback: files"), 0);
    assert_eq!(column(&report, "subtasks", "files"), json!([["a.txt"], ["b.txt"], ["c.txt", "d.txt", "e.txt"]]));
    assert_eq!(report["planned_by"], "fallback");
    assert_has(&report["warnings"], &["plan_fallback", "no whole JSON object"]);
}

#[test]
fn a_printed_plan_is_a_job_that_runs_without_the_planner() {
    let model = Model::new(|call| if call.is_planning() { Reply::text(good_plan()) } else { call.echo() });
    let sandbox = sandbox(&model);
    sandbox.settings("models: {openai/m: {usd_per_million: {input: 2, output: 10}}}").write("job.yaml", JOB);
    let planned = sandbox.muster(&["plan", "job.yaml"]).exits(0).stdout;
    assert_eq!(model.count(), 1);
    assert_has(&planned, &["2 subtasks, 3 model calls", "Estimated cost", "$0.0"]);

    let report = sandbox.run(planned, 0);
    assert_eq!(
        (column(&report, "subtasks", "depends_on"), &report["conventions"]),
        (json!([[], ["a"]]), &json!(["Be brief"]))
    );
    assert_eq!(model.calls_about("plan").len(), 1);
}

#[test]
fn a_task_on_the_command_line_is_planned_with_a_model_per_role() {
    let model = Model::new(|call| if call.is_planning() { Reply::text(good_plan()) } else { call.echo() });
    let sandbox = sandbox(&model);
    let ran = sandbox.muster(&["run", "Compare the two", "--files", "*.txt", "--model", "openai/m"]).exits(0);
    assert_eq!(ran.stdout, "RESULT(synthesis)\n");
    assert_lacks(&ran.stderr, &["\u{1b}", "\r"]);

    sandbox.run(format!("{JOB}models: {{planner: anthropic/wise, synthesizer: openai/fluent}}"), 0);
    assert_eq!(
        model.calls()[4..].iter().map(|call| call.model.as_str()).collect::<Vec<_>>(),
        ["wise", "m", "m", "fluent"]
    );
}

#[test]
fn the_reason_for_leaving_files_alone_reaches_the_user_and_the_synthesis() {
    let plan = json!({
        "subtasks": [{"id": "a", "instruction": "a", "files": ["a.txt"]}],
        "left_alone": [{"files": ["b.txt"], "reason": "It is a recipe, not a contract."}],
    });
    let model = Model::new(move |call| if call.is_planning() { call.plan(&plan) } else { call.echo() });
    let user = Sandbox::with(&model);
    user.write("a.txt", "a").write("b.txt", "b");
    let ran = user.muster(&["run", "Review the contracts", "--files", "*.txt", "--model", "openai/m"]).exits(0);
    let status = user.muster(&["status", "last"]).stdout;
    for told in [&ran.stderr, &status, &model.calls_about("synthesis")[0].user] {
        assert_has(told, &["Left alone", "`b.txt` (It is a recipe, not a contract)"]);
    }
}
