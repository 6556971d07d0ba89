//! The command line as people type it.

use muster_tests::{Fleet, Model, Reply, Sandbox, assert_has, assert_lacks};
use serde_json::json;

use crate::{column, job, many};

const ROWS: &str = "task: t\nmodel: openai/m\neach: {rows: t.csv, instruction: 'Route {text}'}\n";

#[test]
fn out_with_a_files_name_writes_that_file_and_replaces_no_other() {
    let user = Sandbox::with(&Model::echoing());
    let report = user.write("t.csv", "text\nLost card\n").run(ROWS, 0);
    let csv = user.on("result", &report, &["--format", "csv"]).exits(0).stdout;
    assert_eq!(user.on("result", &report, &["--format", "csv", "--out", "o.csv"]).exits(0).stdout, "");
    user.on("result", &report, &["--out", "new/implied.csv"]).exits(0);
    assert_eq!([user.read("o.csv"), user.read("new/implied.csv")], [csv.clone(), csv.clone()]);
    assert_has(user.on("result", &report, &["--out", "t.csv"]).exits(2).stderr, &["--force"]);

    assert_eq!(user.on("result", &report, &["--format", "csv", "--out", "folder"]).exits(0).stdout, csv);
    assert_eq!(user.read("folder/t.csv#1.txt"), "RESULT(Route Lost card)");
    assert_eq!(std::fs::read_dir(user.path("folder")).unwrap().count(), 1);
}

#[test]
fn the_task_may_follow_the_files_and_what_is_excluded_is_never_read() {
    let model = Model::new(|call| match call.subject() {
        "plan" => call.plan(json!({"subtasks": [{"id": "a", "instruction": "a", "files": ["docs/a.txt"]}]})),
        _ => call.echo(),
    });
    let user = Sandbox::with(&model);
    user.write("docs/a.txt", "public").write("docs/private/b.txt", "SECRET");
    let run = |args: &[&str]| user.muster(&[&["run", "--model", "openai/m", "--json"], args].concat());
    for args in
        [&["--files", "docs/a.txt", "summarise this"][..], &["--files", "docs", "--exclude", "**/b.txt", "summarise"]]
    {
        let report = run(args).exits(0).json();
        assert_eq!(column(&report, "inputs", "name"), json!(["docs/a.txt"]));
        assert_has(&report["task"], &["summarise"]);
    }
    assert!(model.calls().iter().all(|call| !call.prompt().contains("SECRET")));
    assert_has(run(&["Do it", "--files", "docs", "--exclude", "b.txt"]).exits(2).stderr, &["--exclude", "`**/b.txt`"]);
    assert_has(run(&["--files", "docs/a.txt", "docs/private/b.txt"]).exits(2).stderr, &["put the job first"]);
}

#[test]
fn a_code_job_takes_its_check_and_its_exclusions_from_flags() {
    let user = Sandbox::default();
    user.commit(&[("a.txt", "old\n"), ("vendor/b.txt", "old\n")]);
    user.write("job.yaml", "task: t\nrepo: repo\nfiles: '**/*.txt'\neach: {run: 'echo new > {files}'}");
    let run = |check: &str| user.muster(&["run", "job.yaml", "--exclude", "vendor", "--check", check, "--json"]);
    assert_eq!(user.commits(&run("grep -q new a.txt").exits(0).json()), ["a.txt"]);
    assert_eq!(run("grep -q new vendor/b.txt").exits(1).json()["cause"], "check_failed");
}

#[test]
fn a_run_is_named_by_last_or_by_a_unique_part_and_a_row_of_a_batch_has_logs() {
    let mut fleet = Fleet::default();
    fleet.add_worker(&Model::new(|_| Reply::output(json!({"input_1": "a", "input_2": "b"}))), &[]);
    let user = fleet.user();
    for name in ["job-10", "job-11"] {
        fleet.post("/v1/runs", &json!({"run": name, "job": job(many(1), json!({}))}));
        user.watch(name, 0);
    }
    let report = user.write("t.csv", "text\nLost\nLate\n").run(ROWS.replace("}'}", "}', batch: 2}"), 0);
    let id = report["run"].as_str().unwrap();
    for (name, meant) in [("last", id), (&id[id.len() - 7..], id), ("b-10", "job-10")] {
        assert_eq!(user.status(name)["run"], meant);
    }
    assert_has(user.muster(&["status", "job-1"]).exits(2).stderr, &["`job-10`", "`job-11`"]);
    assert_has(user.muster(&["gc", "b-10"]).exits(2).stderr, &["there is no run"]);
    assert_has(user.muster(&["logs", "last", "t.csv#2"]).exits(0).stdout, &["Late", "succeeded"]);
}

#[test]
fn a_pilot_shows_its_inputs_and_a_resume_that_fits_and_an_edited_job_is_noticed() {
    let user = Sandbox::with(&Model::echoing());
    user.settings("models: {openai/m: {usd_per_million: {input: 100, output: 100}}}");
    let rows: String = (0..200).map(|number| format!("ticket {number:03}\n")).collect();
    let job = format!("{ROWS}max_output_tokens: 100\nbudget: {{usd: 0.5}}\n");
    user.write("t.csv", format!("text\n{rows}")).write("job.yaml", &job);
    let pilot = user.muster(&["run", "job.yaml", "--pilot", "2"]).exits(4);
    assert_eq!(pilot.json()["t.csv#1"], "RESULT(Route ticket 000)");
    assert_has(&pilot.stderr, &["t.csv#1\n  text: ticket 000\n  => RESULT(Route ticket 000)", "The budget of $0.50"]);

    let advice = pilot.stderr.split("Run the rest with: muster ").nth(1).unwrap();
    user.write("job.yaml", job.replace("Route", "Sort"));
    let resumed = user.muster(&advice.split_whitespace().collect::<Vec<_>>()).exits(0);
    assert_has(resumed.stderr, &["job.yaml has been edited"]);
    user.write("job.yaml", job.replace('\n', "\r\n"));
    assert_lacks(user.muster(&["resume", "last"]).exits(0).stderr, &["edited"]);
}

#[test]
fn retry_takes_a_new_tolerance_and_each_reason_for_failing_is_shown() {
    let user = Sandbox::default();
    let failing = |id: &str, error: &str| {
        let noise = "yes ============ | head -40";
        json!({"id": id, "run": format!("{noise}; echo 'E   {error}'; {noise}; exit 1")})
    };
    let subtasks = json!([failing("a", "KeyError: 1"), failing("b", "TypeError: no"), {"id": "c", "run": "echo ok"}]);
    let report = user.run(job(subtasks, json!({"attempts": 1})), 1);
    assert_has(user.on("status", &report, &[]).stdout, &["--tolerate 1"]);
    assert_has(user.on("retry", &report, &["--tolerate", "2"]).exits(2).stderr, &["from 0 to 1"]);
    let retried = user.on("retry", &report, &["--tolerate", "0.7"]).exits(3);
    assert_eq!(retried.json(), json!({"c": "ok\n"}));
    assert_has(
        &retried.stderr,
        &["`a`: the command exited with 1: KeyError: 1", "`b`: the command exited with 1: TypeError: no"],
    );
    assert_lacks(&retried.stderr, &["====="]);
}

#[test]
fn a_program_pipes_a_job_in_and_reads_events() {
    let user = Sandbox::default();
    user.write("a.txt", "words");
    let run = |job: &str, code: i32| -> Vec<serde_json::Value> {
        let mut shell = user.command("sh");
        shell.args(["-c", r#"printf %s "$1" | "$0" run - --events"#]).arg(muster_tests::binary("muster")).arg(job);
        let said = muster_tests::Process::start(&mut shell).finish().exits(code).stderr;
        said.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };

    let events = run("task: Copy\nfiles: a.txt\neach: {run: 'cat {files}'}", 0);
    let (first, last) = (&events[0], events.last().unwrap());
    assert_eq!([&first["event"], &last["event"], &last["status"]], ["started", "state", "succeeded"]);
    assert_eq!(first["run"], last["run"]);

    let events = run("task: Copy\nfiles: b.txt", 2);
    assert_eq!([&events[0]["event"], &events[0]["faults"][0]["key"]], ["error", "files[0]"]);
}
