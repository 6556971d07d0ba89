//! Documents, scans and tables in other formats than text, going in and coming out.

use std::collections::BTreeSet;

use muster_formats::tables;
use muster_tests::{Model, Reply, Sandbox, assert_has, assert_lacks};
use muster_types::money::Tokens;
use serde_json::{Value, json};

use crate::{column, document, table_of, tokens};

fn with_documents(model: &Model, names: &[&str]) -> Sandbox {
    let sandbox = Sandbox::with(model);
    for name in names {
        sandbox.write(format!("in/{name}"), document(name));
    }
    sandbox
}

fn copying() -> Model {
    Model::new(|call| Reply::output(call.tagged("file").concat()))
}

const JOB: &str = "task: Copy\nmodel: openai/m\nfiles: in\neach: {}\n";

#[test]
fn documents_are_read_as_text_and_one_that_cannot_be_fails_alone() {
    let model = copying();
    let sandbox = with_documents(
        &model,
        &["locked.docx", "locked.pdf", "page.html", "report.docx", "report.pdf", "sales.xlsx", "slides.pptx"],
    );
    sandbox.write("in/cut.pdf", &document("report.pdf")[..700]);

    let ran = sandbox.write("job.yaml", format!("{JOB}tolerate: 0")).muster(&["run", "job.yaml", "--json"]).exits(3);

    let report = ran.json();
    assert_has(&report["result"]["in/report.pdf"], &["# Quarterly report", "[page 2]", "|"]);
    assert_has(&report["result"]["in/report.docx"], &["# Quarterly report", "|"]);
    assert_has(&report["result"]["in/slides.pptx"], &["Launch plan", "[slide 3]"]);
    assert_has(&report["result"]["in/sales.xlsx"], &["Arrived early", "Wrong size"]);
    assert_has(&report["result"]["in/page.html"], &["trackVisit"]);
    assert_eq!(
        column(&report, "inputs", "cause").as_array().unwrap()[..4],
        [json!("unreadable"), json!("unreadable"), json!("unreadable"), json!(null)]
    );
    assert_has(ran.stderr, &["3 failed (unreadable)", "it is encrypted", "it is cut short"]);
    assert_eq!(model.count(), 5);
    sandbox.on("result", &report, &["--out", "out"]).exits(0);
    assert_has(sandbox.read("out/in/report.pdf.txt"), &["[page 1]"]);

    let converted = &sandbox.run(format!("{JOB}html: text"), 3)["result"]["in/page.html"];
    assert_has(converted, &["# Returns policy"]);
    assert_lacks(converted, &["trackVisit"]);
}

#[test]
fn a_folder_as_an_office_leaves_it_loses_nothing() {
    let model = copying();
    let sandbox = with_documents(&model, &["letterhead.docx"]);
    sandbox.write("in/~$tterhead.docx", "\0").write("in/fax.TIFF", "II*\0");

    let report = sandbox.run(JOB, 3);

    assert_has(
        &report["result"]["in/letterhead.docx"],
        &["[header]", "invoice 77", "within 30 days", "Account 00-11-22"],
    );
    assert_eq!(column(&report, "inputs", "name"), json!(["in/fax.TIFF", "in/letterhead.docx"]));
    assert_has(&report["inputs"][0]["reason"], &["save it as PNG"]);
}

#[test]
fn commands_and_checks_get_a_documents_own_bytes() {
    let model = copying();
    let sandbox = with_documents(&model, &["locked.pdf", "report.pdf"]);

    let report = sandbox.run("task: t\nfiles: in\neach: {run: 'head -c 4 {files}'}", 0);
    assert_eq!(report["result"], json!({"in/locked.pdf": "%PDF", "in/report.pdf": "%PDF"}));
    sandbox.run("task: t\nmodel: openai/m\nfiles: in/report.pdf\neach: {check: 'head -c 4 {files} | grep -q PDF'}", 0);
}

#[test]
fn images_and_scans_go_as_content_parts_in_every_protocol() {
    let model = Model::new(|call| {
        Reply::output(String::from_iter(call.attached.iter().map(|(media_type, _)| media_type.as_str())) + ".")
    });
    let sandbox = with_documents(&model, &["photo.png", "scan.pdf"]);
    sandbox.settings(&format!(
        "providers: {{responses: {{api: responses, base_url: '{}/v1', api_key_env: OPENAI_API_KEY}}}}",
        model.url
    ));

    for name in ["openai/m", "anthropic/m", "responses/m"] {
        let report = sandbox.run(format!("task: Describe\nmodel: {name}\nfiles: in\neach: {{batch: auto}}"), 0);
        assert_eq!(
            report["result"],
            json!({"in/photo.png": "image/png.", "in/scan.pdf": "application/pdf."}),
            "{name}"
        );
    }
    let sent: BTreeSet<Vec<u8>> =
        model.calls().into_iter().flat_map(|call| call.attached).map(|(_, bytes)| bytes).collect();
    assert_eq!(sent, BTreeSet::from([document("photo.png"), document("scan.pdf")]));
}

#[test]
fn a_budget_covers_an_image_by_its_tokens_and_not_by_its_bytes() {
    let model = copying();
    let sandbox = Sandbox::with(&model);
    (0..8).for_each(|n| {
        sandbox.write(format!("in/{n}.png"), document("photo.png"));
    });

    let report = sandbox
        .run("task: t\nmodel: anthropic/m\nfiles: in\neach: {}\nmax_output_tokens: 50\nbudget: {tokens: 15000}", 4);

    assert!((4000..=15_000).contains(&model.metered()), "{}", model.metered());
    assert_eq!(tokens(&report), model.metered());
}

#[test]
fn a_scan_that_a_server_drops_or_refuses_gets_no_answer() {
    let model = Model::new(|call| match call.model.as_str() {
        "drops" => Reply::output("A confident answer").using(Tokens { input: 90, output: 5, ..Tokens::default() }),
        _ => {
            Reply::error(500, "server_error", "image input is not supported - hint: you may need to provide the mmproj")
        }
    });
    let sandbox = with_documents(&model, &["photo.png"]);

    for (name, reason) in
        [("drops", "dropped `in/photo.png` without reading it"), ("refuses", "image input is not supported")]
    {
        let report = sandbox.run(JOB.replace("openai/m", &format!("openai/{name}")), 1);
        assert_has(&report["inputs"][0]["reason"], &[reason]);
        assert_eq!(report["subtasks"][0]["attempts"], 1);
    }
}

#[test]
fn rows_come_from_a_sheet_from_parquet_and_from_a_json_array() {
    let sandbox = with_documents(&Model::echoing(), &["sales.xlsx", "rows.parquet"]);
    sandbox.write("in/t.json", "[\n  {\"id\": 7,\n   \"text\": \"x\"}\n]");
    let job = |table: &str, fields: &str| format!("task: t\neach: {{rows: in/{table}, run: 'echo {fields}'}}");

    let sales = sandbox.run(job("sales.xlsx", "{id} {date}"), 0);
    assert_eq!(sales["result"]["in/sales.xlsx#1"], "00007 2026-01-15\n");
    assert_has(&sales["warnings"], &["Returns"]);
    assert_eq!(sandbox.run(job("sales.xlsx, sheet: Returns", "{text}"), 0)["inputs"][0]["row"]["text"], "Wrong size");
    assert_eq!(sandbox.run(job("rows.parquet", "{id}"), 0)["result"]["in/rows.parquet#3"], "9007199254740993\n");
    assert_eq!(sandbox.run(job("t.json", "{id}"), 0)["result"], json!({"in/t.json#1": "7\n"}));
    let refused = sandbox.write("job.yaml", job("sales.xlsx, sheet: Costs", "x")).muster(&["run", "job.yaml"]).exits(2);
    assert_has(refused.stderr, &["`in/sales.xlsx`", "Costs", "Returns"]);
}

#[test]
fn workbooks_and_parquet_come_out_with_typed_columns() {
    let model = Model::new(|call| {
        call.for_each_row(|text| json!({"length": text.len(), "share": 0.5, "sure": true, "note": "=1+1"}))
    });
    let sandbox = Sandbox::with(&model);
    sandbox.write("t.csv", table_of(["007", "four"]));
    let report = sandbox
        .run("task: t\nmodel: openai/m\neach: {rows: t.csv, instruction: 'On {text}', schema: {type: object}}", 0);

    for name in ["out.parquet", "out.xlsx", "out.parquet", "out.xlsx"] {
        sandbox.on("result", &report, &["--out", name]).exits(0);
    }

    let mut lines = vec![];
    tables::parquet_to_json_lines(&sandbox.path("out.parquet"), &mut lines).unwrap();
    let first: Value = serde_json::from_slice(lines.split(|byte| *byte == b'\n').next().unwrap()).unwrap();
    let expected = json!({"input": "t.csv#1", "status": "succeeded", "subtask": "t.csv#1", "text": "007", "output.length": 3, "output.share": 0.5, "output.sure": true, "output.note": "=1+1", "cause": null, "reason": null});
    assert_eq!(first, expected);
    let mut sheet = vec![];
    tables::sheet_to_csv(&sandbox.path("out.xlsx"), None, &mut sheet).unwrap();
    assert_has(String::from_utf8(sheet).unwrap(), &["t.csv#1,succeeded,t.csv#1,007,3,0.5,TRUE,=1+1"]);
}
