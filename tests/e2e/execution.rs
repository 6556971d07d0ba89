use muster_tests::{KEY, Latch, Model, Reply, Sandbox, assert_has, assert_lacks, is_alive, wait_until};
use serde_json::json;

use crate::{asks, column, job, many};

#[test]
fn a_subtask_starts_when_its_own_dependencies_end_not_when_a_wave_does() {
    let c_started = Latch::default();
    let model = Model::new(move |call| {
        match call.subject() {
            "slow" => c_started.wait(),
            "c" => c_started.open(),
            _ => {}
        }
        call.echo()
    });
    let report =
        Sandbox::with(&model).run(job(json!([asks("a", &[]), asks("slow", &[]), asks("c", &["a"])]), json!({})), 0);
    assert_eq!(report["result"], json!({"a": "RESULT(a)", "slow": "RESULT(slow)", "c": "RESULT(c)"}));
    assert_eq!(model.count(), 3, "collect makes no call");
}

#[test]
fn a_failed_check_holds_dependents_back_and_its_raw_output_goes_into_the_same_task_again() {
    let model =
        Model::new(|call| if call.subject() == "a" { Reply::output(json!({"n": call.earlier})) } else { call.echo() });
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]});
    let check = "grep -q 1 || { echo 'line 7: expected <one>' >&2; exit 3; }";
    let subtasks = json!([{"id": "a", "instruction": "a", "schema": schema, "check": "one"}, asks("b", &["a"])]);
    let sandbox = Sandbox::with(&model);
    let report = sandbox.run(
        job(json!([]), json!({"checks": {"one": check}, "plan": {"conventions": ["Use tabs"], "subtasks": subtasks}})),
        0,
    );

    let tries = model.calls_about("a");
    assert_has(&tries[1].user, &["exited with 3", "\nline 7: expected <one>\n", "{\"n\":0}"]);
    assert_eq!((&tries[1].system, &tries[1].schema), (&tries[0].system, &tries[0].schema));
    assert_eq!(model.calls_about("b").iter().map(|call| call.tagged("result")).collect::<Vec<_>>(), [["{\"n\":1}\n"]]);
    assert_eq!(column(&report, "subtasks", "attempts"), json!([2, 1]));
    assert_has(
        sandbox.on("logs", &report, &["a"]).exits(0).stdout,
        &["attempt 1: failed", "--- check output\nline 7", "attempt 2: succeeded", "Use tabs"],
    );
}

#[test]
fn a_schema_misfit_and_ok_false_each_fail_the_attempt_and_inform_the_retry() {
    let model = Model::new(|call| match call.earlier {
        0 => Reply::output(json!({"score": 11})),
        1 => Reply::text(json!({"ok": false, "output": {"score": 1}, "summary": "", "notes": "the scale is unclear"})),
        _ => Reply::output(json!({"score": 7})),
    });
    let schema =
        json!({"type": "object", "properties": {"score": {"type": "integer", "maximum": 10}}, "required": ["score"]});
    let report = Sandbox::with(&model)
        .run(job(json!([{"id": "a", "instruction": "a", "schema": schema}]), json!({"model": "anthropic/m"})), 0);
    assert_has(&model.calls()[1].user, &["at output/score", "maximum of 10"]);
    assert_has(&model.calls()[2].user, &["the scale is unclear"]);
    assert_eq!(report["result"], json!({"a": {"score": 7}}));
}

#[test]
fn a_command_gets_its_files_and_its_dependencies_results_and_no_key() {
    let model = Model::new(|_| Reply::output(json!({"n": 1})));
    let sandbox = Sandbox::with(&model)
        .set("MUSTER_TOKEN", "secret-token")
        .set("DATABASE_URL", "secret-url")
        .set("REGION", "north");
    sandbox
        .write("in/a.bin", [0, 255, 1])
        .write("in/other.txt", "")
        .write("tools/count.sh", "wc -c <\"$1\" | tr -d ' '")
        .settings("commands: {env: [REGION]}");
    let subtasks = json!([
        {"id": "model", "instruction": "model", "schema": {"type": "object"}},
        {"id": "count", "run": "sh tools/count.sh {files}; ls in; echo noise >&2", "files": ["in/a.bin"]},
        {"id": "stdin", "run": "cat", "depends_on": ["model", "count"]},
        {"id": "env", "run": "env"},
    ]);
    let result = &sandbox.run(job(subtasks, json!({"assets": "tools"})), 0)["result"];
    assert_eq!(result["stdin"], r#"{"model":{"n":1},"count":"3\na.bin\n"}"#);
    assert_has(&result["env"], &["REGION=north", "MUSTER_SUBTASK=env"]);
    assert_lacks(&result["env"], &[KEY, "secret-token", "secret-url"]);
    assert_eq!(std::fs::read_dir(sandbox.path("../tmp")).unwrap().count(), 0, "scratch folders are removed");
}

#[test]
fn a_timeout_ends_a_model_call_and_a_commands_whole_process_group() {
    let answer = Latch::default();
    let held = answer.clone();
    let model = Model::new(move |call| {
        held.wait();
        call.echo()
    });
    let sandbox = Sandbox::with(&model);
    let command = format!("trap '' TERM; sleep 300 & echo $! > {}; wait", sandbox.path("pid").display());
    let subtasks =
        json!([asks("hangs", &[]), {"id": "sleeps", "run": command}, {"id": "fine", "run": "echo", "timeout": "1m"}]);
    let report = sandbox.run(job(subtasks, json!({"timeout": "1s", "attempts": 1, "tolerate": 1})), 3);
    answer.open();
    assert_eq!(column(&report, "subtasks", "cause"), json!(["timeout", "timeout", null]));
    assert_eq!(report["usage"]["unmetered_calls"], 1);
    wait_until("the command's child to end", || !is_alive(&sandbox.read("pid")));
}

#[test]
fn within_tolerate_the_run_is_partial_and_the_synthesis_is_told_what_is_missing() {
    let model = Model::new(|call| match call.subject() {
        "bad" => Reply::error(500, "api_error", "boom"),
        "synthesis" => Reply::text(json!({"ok": true, "output": "Joined", "conflicts": ["x says 1, y says 2"]})),
        _ => call.echo(),
    });
    let sandbox = Sandbox::with(&model);
    sandbox.write("lost.txt", "").write("kept.txt", "");
    let subtasks = json!([{"id": "bad", "instruction": "bad", "files": "lost.txt"}, asks("after", &["bad"]), {"id": "x", "instruction": "x", "files": "kept.txt"}, asks("y", &[])]);
    let report = sandbox.run(job(subtasks, json!({"merge": "synthesize", "tolerate": 0.5, "attempts": 2})), 3);

    assert_eq!(column(&report, "subtasks", "status"), json!(["failed", "skipped", "succeeded", "succeeded"]));
    assert_eq!(column(&report, "subtasks", "attempts"), json!([2, 0, 1, 1]));
    assert_eq!(
        (column(&report, "inputs", "name"), column(&report, "inputs", "cause")),
        (json!(["kept.txt", "lost.txt"]), json!([null, "provider_error"]))
    );
    assert_eq!((&report["result"], &report["conflicts"]), (&json!("Joined"), &json!(["x says 1, y says 2"])));
    assert_has(
        &model.calls_about("synthesis")[0].user,
        &["The whole task", "- y: y", "RESULT(x)", "<missing>", "`bad` failed", "lost.txt", "`after` was skipped"],
    );
}

#[test]
fn a_doomed_run_stops_as_soon_as_that_is_certain() {
    let model = Model::new(|_| Reply::text(json!({"ok": false, "output": "", "summary": "", "notes": "I cannot"})));
    let sandbox = Sandbox::with(&model).set("MUSTER_SLOTS", "1");
    let report = sandbox.run(job(many(400), json!({"attempts": 1, "merge": "synthesize"})), 1);
    assert_eq!(
        (model.count(), &report["cause"], &report["counts"]["skipped"]),
        (41, &json!("too_many_failures"), &json!(359))
    );

    let required = json!([{"id": "key", "instruction": "key", "required": true}, asks("other", &[])]);
    assert_eq!(sandbox.run(job(required, json!({"attempts": 1, "tolerate": 1})), 1)["cause"], "required_failed");
    assert_eq!(model.count(), 42);
}

#[test]
fn a_doomed_run_keeps_the_answers_in_flight_so_a_retry_does_not_pay_for_them_again() {
    let (model, latch) = Model::holding(&["slow"]);
    let sandbox = Sandbox::with(&model);
    let cue = sandbox.path("cue");
    let doomed = format!("until [ -e {} ]; do sleep 0.05; done; false", cue.display());
    let subtasks = json!([asks("slow", &[]), {"id": "bad", "run": doomed}, {"id": "endless", "run": "sleep 600"}]);
    sandbox.write("job.yaml", job(subtasks, json!({"attempts": 1})).to_string());
    let running = sandbox.start("muster", &["run", "job.yaml", "--json"]);
    wait_until("the call", || model.count() == 1);
    sandbox.write("cue", "");
    wait_until("the failure", || sandbox.status("last")["counts"]["failed"] == 1);

    latch.open();
    let report = running.finish().exits(1).json();
    assert_eq!(report["cause"], "too_many_failures");
    assert_eq!(column(&report, "subtasks", "status"), json!(["succeeded", "failed", "skipped"]));
}

#[test]
fn the_jobs_check_must_pass_on_the_final_result() {
    let model =
        Model::new(
            |call| if call.is_synthesis() { Reply::output(["draft", "final"][call.earlier]) } else { call.echo() },
        );
    let sandbox = Sandbox::with(&model);
    assert_eq!(
        sandbox.run(job(many(1), json!({"merge": "synthesize", "check": "grep -q final"})), 0)["result"],
        "final"
    );
    sandbox.run(job(many(2), json!({"check": "grep -q 'RESULT(s1)'"})), 0);
    let report = sandbox.run(job(many(2), json!({"check": "echo not enough; false"})), 1);
    assert_eq!(report["cause"], "check_failed");
    assert_has(&report["reason"], &["not enough"]);
}

#[test]
fn a_fan_in_too_large_for_the_model_is_reduced_as_a_tree_that_loses_nothing() {
    let model = Model::new(|call| {
        let facts: Vec<&str> = call.user.split_whitespace().filter(|word| word.starts_with("FACT-")).collect();
        match call.subject() {
            "condense" | "synthesis" => Reply::output(format!("{} {}", facts.join(" "), "é".repeat(300))),
            "s0" => Reply::output(format!("FACT-first {} FACT-last", "é".repeat(20_000))),
            subject => Reply::output(format!("FACT-{subject} {}", "é".repeat(1000))),
        }
    });
    let sandbox = Sandbox::with(&model);
    sandbox.settings("models: {openai/small: {context: 4000}}");
    let report =
        sandbox.run(job(many(40), json!({"merge": "synthesize", "models": {"synthesizer": "openai/small"}})), 0);

    let facts: Vec<&str> =
        report["result"].as_str().unwrap().split(' ').filter(|word| word.starts_with("FACT-")).collect();
    let expected: Vec<String> = ["first".into(), "last".into()]
        .into_iter()
        .chain((1..40).map(|n| format!("s{n}")))
        .map(|name: String| format!("FACT-{name}"))
        .collect();
    assert_eq!(facts, expected);
    assert!(
        model
            .calls()
            .iter()
            .filter(|call| call.model == "small")
            .all(|call| call.prompt().len() as u64 / 3 + call.max_output_tokens <= 4000)
    );
    assert_has(&report["warnings"], &["condensed"]);
}
