//! `--keep`: a changed job pays only for the inputs that have no result that still passes.

use muster_tests::{Model, Reply, Sandbox, assert_has};
use serde_json::{Value, json};

use crate::{records, table_of};

#[track_caller]
fn go_on(sandbox: &Sandbox, job: &str, earlier: &Value, code: i32) -> Value {
    let args = ["run", "job.yaml", "--json", "--keep", earlier["run"].as_str().unwrap()];
    sandbox.write("job.yaml", job).muster(&args).exits(code).json()
}

#[test]
fn a_new_instruction_pays_for_the_rows_that_failed_changed_or_no_longer_pass() {
    let model = Model::new(|call| {
        let version = if call.subject().starts_with("Better") { 2 } else { 1 };
        call.for_each_row(|text| {
            if text == "hard" && version == 1 { json!(null) } else { json!({"text": text, "version": version}) }
        })
    });
    let sandbox = Sandbox::with(&model);
    let job = |lead: &str, batch: u32, check: &str| {
        format!(
            "task: t\nmodel: openai/m\ntolerate: 1\neach: {{rows: t.csv, instruction: '{lead} {{text}}', batch: {batch}, schema: {{type: object}}, check: '{check}'}}"
        )
    };
    sandbox.write("t.csv", table_of(["a", "hard", "b", "c", "d"])).write("job.yaml", job("Try", 3, "exit 0"));
    let ran = sandbox.muster(&["run", "job.yaml", "--json"]).exits(3);
    let first = ran.json();
    assert_has(
        &ran.stderr,
        &[
            "1 failed (bad_output): `t.csv#2`",
            &format!("muster run job.yaml --keep {}", first["run"].as_str().unwrap()),
        ],
    );

    sandbox.write("t.csv", table_of(["new", "d", "c", "b", "hard", "a"]));
    let stricter = r#"grep -qv "c.,.version.:1""#;
    for batch in [1, 3] {
        let before = model.count();
        let second = go_on(&sandbox, &job("Better", batch, stricter), &first, 0);

        let versions: Value =
            records(&sandbox, &second, &[]).iter().map(|record| record["output"]["version"].clone()).collect();
        assert_eq!(versions, json!([2, 1, 2, 1, 2, 1]));
        assert_eq!(second["kept"], 3);
        assert_eq!(model.calls()[before..].iter().map(|call| call.row_values().len()).sum::<usize>(), 3);
    }
    assert_eq!(sandbox.status(first["run"].as_str().unwrap()), first);
    sandbox.write("t.csv", "text,id\na,1\n");
    assert_has(&go_on(&sandbox, &job("Better", 1, "exit 0"), &first, 0)["warnings"], &["--keep keeps nothing"]);
}

#[test]
fn a_run_that_fails_still_shows_every_kept_result() {
    let model =
        Model::new(|call| if call.row_values()[0] == "hard" { Reply::text("no") } else { Reply::output(json!({})) });
    let sandbox = Sandbox::with(&model);
    let job = |tolerate: u8| {
        format!(
            "task: t\nmodel: openai/m\nattempts: 1\ntolerate: {tolerate}\neach: {{rows: t.csv, instruction: 'Try {{text}}', schema: {{type: object}}}}"
        )
    };
    sandbox.write("t.csv", table_of(["hard", "a", "b", "c"])).write("job.yaml", job(1));
    sandbox.muster(&["run", "job.yaml"]).exits(3);

    let args = ["run", "job.yaml", "--json", "--keep", "last", "--slots", "1"];
    let report = sandbox.write("job.yaml", job(0)).muster(&args).exits(1).json();
    assert_eq!((&report["kept"], &report["counts"]["succeeded"]), (&json!(3), &json!(3)));
}

#[test]
fn files_are_kept_by_their_contents_and_need_no_samples_or_critic_again() {
    let model = Model::new(|call| match call.subject() {
        "critic" => Reply::text(json!({"reasons": [], "passes": true})),
        _ => Reply::output(format!("{} {}", call.subject(), call.tagged("file").concat().trim())),
    });
    let sandbox = Sandbox::with(&model);
    sandbox.write("in/a", "a").write("in/b", "b").write("in/c", "c");
    let first = sandbox.run("task: Old\nmodel: openai/m\nfiles: in\neach: {}", 0);

    sandbox.write("in/b", "B");
    let job = "task: New\nmodel: openai/m\nfiles: in\ncritic: true\neach: {samples: 3, check: 'grep -qv \"Old c\"'}";
    let second = go_on(&sandbox, job, &first, 0);

    assert_eq!(second["result"], json!({"in/a": "Old a", "in/b": "New B", "in/c": "New c"}));
    assert_eq!([model.calls_about("New").len(), model.calls_about("critic").len()], [6, 2]);
    let planned = sandbox.muster(&["run", "Sum up", "--files", "in", "--keep", "last"]).exits(2);
    assert_has(planned.stderr, &["--keep: only a job with `each`"]);
}

#[test]
fn a_code_job_keeps_its_patches_on_a_new_head() {
    let sandbox = Sandbox::default();
    sandbox.commit(&[("a.txt", "a\n"), ("b.txt", "b\n"), ("c.txt", "c\n"), ("d.txt", "d\n")]);
    let job = |word: &str, batch: u32| {
        format!(
            "task: t\nrepo: repo\nfiles: '*.txt'\neach: {{run: 'for f in {{files}}; do echo {word} >> $f; done', batch: {batch}}}"
        )
    };
    let firsts = [1, 4].map(|batch| sandbox.run(job("old", batch), 0));

    sandbox.commit(&[("b.txt", "changed\n"), ("e.txt", "e\n")]);
    for first in firsts {
        let second = go_on(&sandbox, &job("new", 2), &first, 0);

        let files = ["a.txt", "b.txt", "c.txt", "d.txt", "e.txt"].map(|name| sandbox.delivered(&second, name));
        assert_eq!(files, ["a\nold\n", "changed\nnew\n", "c\nold\n", "d\nold\n", "e\nnew\n"]);
        assert_eq!(second["kept"], 3);
    }
}
