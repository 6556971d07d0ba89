//! Each input of a batch is accepted, fails, goes again and is cached by itself.

use muster_tests::{Latch, Model, Reply, Sandbox, assert_has};
use serde_json::{Value, json};

use crate::{column, records, table_of};

const JOB: &str = "task: t\nmodel: openai/m\neach: {rows: t.csv, instruction: 'Shout {text}', batch: 20}\n";

fn shouting() -> Model {
    Model::new(|call| call.for_each_row(|text| text.to_uppercase().into()))
}

fn rows_asked(model: &Model, from_call: usize) -> Vec<String> {
    let mut rows: Vec<String> = model.calls()[from_call..].iter().flat_map(|call| call.row_values()).collect();
    rows.sort();
    rows
}

#[test]
fn three_bad_rows_lose_three_and_not_their_batches() {
    let is_mended = Latch::default();
    let model = Model::new({
        let is_mended = is_mended.clone();
        move |call| match call.row_values().iter().any(|text| text == "row 5") && !is_mended.is_open() {
            true => Reply::error(400, "content_filter", "flagged"),
            false => call.for_each_row(|text| match text {
                "row 25" if !is_mended.is_open() => json!(25),
                "row 45" if !is_mended.is_open() => json!("quiet"),
                _ => text.to_uppercase().into(),
            }),
        }
    });
    let sandbox = Sandbox::with(&model);
    sandbox.write("t.csv", table_of((1..=60).map(|n| format!("row {n}"))));
    let job = JOB.replace("batch: 20", "batch: 20, schema: {type: string}, check: 'grep -q ROW'");

    let report = sandbox.run(format!("{job}tolerate: 0.05"), 3);

    let failed = records(&sandbox, &report, &[]).into_iter().filter(|record| record["output"].is_null());
    let failed: Value = failed.map(|record| json!([record["input"], record["cause"]])).collect();
    assert_eq!(failed, json!([["t.csv#5", "refused"], ["t.csv#25", "bad_output"], ["t.csv#45", "check_failed"]]));
    assert_has(&report["reason"], &["3 of 60 inputs failed"]);
    assert_eq!(rows_asked(&model, 0).iter().filter(|row| ["row 26", "row 46"].contains(&row.as_str())).count(), 2);
    assert_has(sandbox.on("logs", &report, &["t.csv#45"]).exits(0).stdout, &["row 46", "attempt 3"]);
    assert_has(&sandbox.run(format!("{job}tolerate: 0.04"), 1)["reason"], &["3 of 60 inputs", "allows 2"]);

    is_mended.open();
    let before = model.count();
    assert_eq!(sandbox.on("retry", &report, &["--json"]).exits(0).json()["result"]["t.csv#45"], "ROW 45");
    assert_eq!(rows_asked(&model, before), ["row 25", "row 45", "row 5"]);
}

#[test]
fn the_cache_pays_once_for_each_distinct_input_whatever_its_batch() {
    let model = shouting();
    let sandbox = Sandbox::with(&model);
    let table = |texts: Vec<String>| {
        texts.iter().zip(1..).fold("id,text\n".to_owned(), |all, (text, id)| format!("{all}{id},{text}\n"))
    };
    sandbox.write("t.csv", table((0..100).map(|n| format!("row {}", n % 30)).collect()));

    let first = sandbox.run(format!("{JOB}cache: true"), 0);

    assert_eq!(rows_asked(&model, 0).len(), 30);
    assert_eq!(first["cache"]["hits"], 70);
    assert_eq!(first["result"]["t.csv#100"], "ROW 9");

    // A new first row moves every other to another place, and the last run asks about one row at a time.
    let before = model.count();
    sandbox.write("t.csv", table(["new".into()].into_iter().chain((0..30).map(|n| format!("row {n}"))).collect()));
    assert_eq!(sandbox.run(format!("{JOB}cache: true"), 0)["result"]["t.csv#31"], "ROW 29");
    assert_eq!(sandbox.run(format!("{}cache: true", JOB.replace("20", "1")), 0)["cache"]["hits"], 31);
    assert_eq!(rows_asked(&model, before), ["new"]);
}

#[test]
fn a_commands_batch_is_halved_down_to_the_file_at_fault_unless_it_may_run_only_once() {
    let sandbox = Sandbox::default();
    for name in ["a", "b", "c", "d"] {
        sandbox.write(format!("in/{name}"), name);
    }
    let job = "task: t\nfiles: in\ntolerate: 1\neach: {run: '! grep -q c {files}', batch: 4}\n";

    let halved = sandbox.run(format!("{job}attempts: 2"), 3);
    assert_eq!(column(&halved, "inputs", "status"), json!(["succeeded", "succeeded", "failed", "succeeded"]));
    assert_eq!(sandbox.run(format!("{job}attempts: 1"), 1)["counts"]["total"], 1);
}
