//! Files, rows and results in S3.

use muster_tests::{Model, Reply, S3, Sandbox, assert_has};
use serde_json::json;

use crate::{column, document};

#[test]
fn files_and_rows_are_read_from_s3_and_results_are_written_there() {
    let s3 = S3::start();
    let model = Model::new(|call| Reply::output(call.tagged("file").concat()));
    let sandbox = s3.open_to(Sandbox::with(&model));
    s3.write("in/2026/Q1 report é.pdf", document("report.pdf"));
    s3.write("in/note.txt", "a note\n");
    s3.write("in/draft.txt", "a draft\n");
    s3.write("inbox.txt", "not in the folder\n");
    s3.write("sales.xlsx", document("sales.xlsx"));

    let report =
        sandbox.run("task: Copy\nmodel: openai/m\nfiles: s3://docs/in/\nexclude: s3://docs/in/draft.txt\neach: {}", 0);
    assert_eq!(
        column(&report, "inputs", "name"),
        json!(["s3://docs/in/2026/Q1 report é.pdf", "s3://docs/in/note.txt"])
    );
    sandbox.on("result", &report, &["--out", "s3://docs/out/"]).exits(0);
    assert_has(s3.read("out/docs/in/2026/Q1 report é.pdf.txt"), &["# Quarterly report"]);

    sandbox.write("job.yaml", "task: t\nfiles: x\neach: {run: 'cat {files}'}");
    let globbed = sandbox.muster(&["run", "job.yaml", "--files", "s3://docs/i?/**/n*.txt", "--json"]).exits(0).json();
    assert_eq!(globbed["result"], json!({"s3://docs/in/note.txt": "a note\n"}));

    let rows = sandbox.run("task: t\neach: {rows: 's3://docs/sales.xlsx', run: 'echo {id}'}", 0);
    for _ in 0..2 {
        sandbox.on("result", &rows, &["--out", "s3://docs/ids.csv"]).exits(0);
    }
    assert_has(s3.read("ids.csv"), &["s3://docs/sales.xlsx#1,succeeded", "00007"]);
    assert_has(sandbox.on("result", &report, &["--out", "s3://docs/ids.csv"]).exits(2).stderr, &["--force"]);

    assert_has(sandbox.muster(&["run", "Sum up", "--files", "s3://docs/none/*"]).exits(2).stderr, &["matches no file"]);
    let refused =
        sandbox.set("AWS_SECRET_ACCESS_KEY", "wrong").muster(&["run", "Sum up", "--files", "s3://docs/in"]).exits(2);
    assert_has(refused.stderr, &["s3://docs/in", "AWS_SECRET_ACCESS_KEY"]);
}
