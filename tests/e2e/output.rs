use muster_tests::{Model, Reply, Sandbox, assert_has, assert_lacks};
use serde_json::{Value, json};

/// Three rows, of which the last fails.
fn labelled() -> (Sandbox, Value) {
    let model = Model::new(|call| match call.subject() {
        "one" => Reply::output(json!({"label": "=HYPERLINK(\"x\")", "score": -1.5})),
        "two" => Reply::output(json!({"label": "a, \"b\"\nc", "score": 2})),
        _ => Reply::text(json!({"ok": false, "notes": "it is \u{1b}[2J unreadable"})),
    });
    let sandbox = Sandbox::with(&model);
    sandbox.write("t.csv", "text,status\none,new\ntwo,@old\nthree,\n");
    let report = sandbox.run("task: Label\nmodel: openai/m\nattempts: 1\ntolerate: 0.5\neach: {rows: t.csv, instruction: '{text}', schema: {type: object}}", 3);
    (sandbox, report)
}

#[test]
fn results_come_as_csv_json_lines_and_files_and_account_for_every_input() {
    let (sandbox, report) = labelled();
    let export = |format: &str| sandbox.on("result", &report, &["--format", format]).exits(0).stdout;
    insta::assert_snapshot!(format!("{}\n{}\n{}", export("csv"), export("jsonl"), export("text")));
    assert_eq!(csv::Reader::from_reader(export("csv").as_bytes()).records().map(Result::unwrap).count(), 3);
    assert_eq!(serde_json::from_str::<Value>(&export("json")).unwrap(), report);

    assert_has(
        sandbox.on("result", &report, &["--out", "out"]).exits(0).stderr,
        &["2 files", "No output for `t.csv#3`"],
    );
    sandbox.on("result", &report, &["--out", "out"]).exits(0);
    sandbox.write("out/t.csv#1.json", "my edits");
    assert_has(sandbox.on("result", &report, &["--out", "out"]).exits(2).stderr, &["--force"]);
    assert_eq!(sandbox.read("out/t.csv#1.json"), "my edits");
}

#[test]
fn status_and_list_show_a_run_to_people_and_to_programs() {
    let (sandbox, report) = labelled();
    assert_eq!(sandbox.on("status", &report, &["--json"]).exits(0).json(), report);
    assert_eq!(sandbox.on("watch", &report, &["--json"]).exits(3).json(), report);
    let status = sandbox.on("status", &report, &[]).exits(0).stdout;
    assert_has(&status, &["t.csv#3  failed", "1 failed (blocked)", "partial: 2/3 done", "muster retry"]);
    assert_lacks(&status, &["\u{1b}"]);

    let newer = sandbox.run("task: Newer\nmerge: collect\nplan: {subtasks: [{id: a, run: echo}]}", 0);
    let heads = [newer, report].map(|mut report| {
        report.as_object_mut().unwrap().retain(|key, _| key != "inputs" && key != "subtasks");
        report
    });
    assert_eq!(sandbox.muster(&["list", "--json"]).exits(0).json(), json!(heads));
    assert_has(
        sandbox.muster(&["list"]).exits(0).stdout,
        &["succeeded  1/1   $0.00    Newer", "partial    2/3   unknown  Label"],
    );
}

#[test]
fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        assert_has(Sandbox::default().muster(&["completions", shell]).exits(0).stdout, &["submit", "budget-usd"]);
    }
}
