use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use muster_tests::{Model, Reply, Sandbox, assert_has};
use serde_json::{Map, Value, json};

use crate::column;

/// Answers with each file's own text, as a batch or alone.
fn copying() -> Model {
    Model::new(|call| match call.schema["properties"]["output"]["anyOf"][0]["properties"].as_object() {
        Some(keys) => Reply::output(
            keys.keys().cloned().zip(call.tagged("file").into_iter().map(Value::from)).collect::<Map<_, _>>(),
        ),
        None => Reply::output(call.tagged("file").concat()),
    })
}

#[test]
fn batches_make_fewer_calls_and_the_same_result() {
    let model = copying();
    let sandbox = Sandbox::with(&model);
    for n in 0..30 {
        sandbox.write(format!("docs/{n:02}.md"), format!("text {n}\n").repeat(if n == 7 { 3000 } else { 1 }));
    }
    let run =
        |batch: &str| sandbox.run(format!("task: Copy\nmodel: openai/m\nfiles: docs\neach: {{batch: {batch}}}"), 0);
    let reports = [run("1"), run("4"), run("auto")];
    assert_eq!(reports.each_ref().map(|report| report["usage"]["calls"].clone()), [30, 8, 4]);
    assert!(reports.iter().all(|report| report["result"] == reports[0]["result"]));
    assert_eq!(reports[2]["subtasks"][1]["files"], json!(["docs/07.md"]), "a large file goes alone");
    sandbox.on("result", &reports[2], &["--out", "out"]).exits(0);
    assert_eq!(sandbox.read("out/docs/29.md"), "text 29\n");
}

#[test]
fn an_input_that_a_batch_leaves_out_goes_again_alone() {
    let model = Model::new(|call| match call.subject() {
        "Say {want}" => Reply::output(json!({"input_1": "A"})),
        _ => Reply::output(["bad", "B"][call.earlier]),
    });
    let sandbox = Sandbox::with(&model);
    sandbox.write("t.csv", "want\nA\nB\n");

    let report = sandbox.run(
        "task: t\nmodel: openai/m\neach: {rows: t.csv, instruction: 'Say {want}', batch: 2, check: 'grep -qx {want}'}",
        0,
    );

    assert_has(&model.calls()[1].user, &["Say <value>B</value>", "its batch left it out"]);
    assert_has(&model.calls()[2].user, &["check exited with 1"]);
    assert_eq!(report["result"], json!({"t.csv#1": "A", "t.csv#2": "B"}));
}

#[test]
fn a_file_too_big_for_the_context_is_split_and_none_of_it_is_cut_off() {
    let model = copying();
    let sandbox = Sandbox::with(&model);
    let text: String = (0..3000).map(|n| format!("línea {n}\n")).collect();
    sandbox.write("big.txt", &text).write("small.txt", "small\n").settings("models: {openai/m: {context: 4000}}");
    let report = sandbox.run("task: Copy\nmodel: openai/m\nfiles: '*.txt'\neach: {}", 0);
    assert!(model.count() > 5 && model.calls().iter().all(|call| call.prompt().len() / 3 <= 2000));
    assert_eq!(column(&report, "inputs", "name"), json!(["big.txt", "small.txt"]));
    sandbox.on("result", &report, &["--out", "out"]).exits(0);
    assert_eq!(sandbox.read("out/big.txt"), text);
}

#[test]
fn rows_in_any_encoding_that_is_marked_or_named_give_the_same_prompts() {
    let model = Model::echoing();
    let sandbox = Sandbox::with(&model);
    let table = "name;city\r\nZoë;{name}\r\n";
    let utf16: Vec<u8> = format!("\u{feff}{table}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin: Vec<u8> = table.chars().map(|c| c as u8).collect();
    let job = "task: t\nmodel: openai/m\neach: {rows: t.csv, instruction: 'Greet {name} in {city} as {\"a\": 1}'}\n";
    for (bytes, more) in [
        (table.as_bytes(), ""),
        (format!("\u{feff}{table}").as_bytes(), ""),
        (&utf16, ""),
        (&latin, "encoding: windows-1252"),
    ] {
        let report = sandbox.write("t.csv", bytes).run(format!("{job}{more}"), 0);
        assert_eq!(report["result"], json!({"t.csv#1": "RESULT(Greet Zoë in {name} as {\"a\": 1})"}));
    }
    let refused = sandbox.write("job.yaml", job).muster(&["run", "job.yaml"]).exits(2);
    assert_has(refused.stderr, &["`t.csv` is not UTF-8", "`encoding`"]);
    assert_eq!(model.count(), 4);
}

#[test]
fn a_row_stays_text_in_a_command() {
    let sandbox = Sandbox::default();
    sandbox.write("t.jsonl", "{\"v\": \"$(echo ran); 'x' \\\"y\\\" *\"}\n{\"v\": 12345678901234567890.10}\n");
    let report = sandbox.run("task: t\neach:\n  rows: t.jsonl\n  run: printf '%s|' {v} \"{v}\"", 0);
    assert_eq!(
        column(&report, "subtasks", "output"),
        json!(["$(echo ran); 'x' \"y\" *|".repeat(2), "12345678901234567890.10|".repeat(2)])
    );
}

#[test]
fn any_file_name_works() {
    let sandbox = Sandbox::default();
    let long = "n".repeat(255);
    let mut names = vec![
        "-rf",
        "a b.txt",
        "it's \"q\" $(x);.txt",
        "[id].tsx",
        "*",
        "new\nline",
        "ü/日本.md",
        "a.>.b",
        "back\\slash",
        "{files}",
        &long,
    ];
    names.sort_unstable();
    for name in &names {
        sandbox.write(format!("job/{name}"), name);
    }
    sandbox
        .write("job/.job.yaml", "task: t\nfiles: ['**', ../above.txt]\neach: {run: 'cat {files}'}")
        .write("above.txt", "above");
    // Some file systems refuse a name that is not UTF-8.
    let odd = std::fs::write(sandbox.path("job").join(OsStr::from_bytes(b"caf\xe9")), "odd").is_ok();
    let report = sandbox.muster(&["run", "job/.job.yaml", "--json"]).exits(0).json();

    let mut expected: Map<String, Value> = names.iter().map(|name| (name.to_string(), json!(name))).collect();
    expected.extend(
        [("../above.txt".into(), json!("above"))].into_iter().chain(odd.then(|| ("caf%E9".into(), json!("odd")))),
    );
    assert_eq!(report["result"], Value::Object(expected));
    sandbox.on("result", &report, &["--out", "out"]).exits(0);
    for name in names {
        assert_eq!(sandbox.read(format!("out/{name}")), name);
        assert_has(sandbox.on("logs", &report, &["--", name]).exits(0).stdout, &["succeeded"]);
    }
    assert_eq!(sandbox.read("out/__/above.txt"), "above");
}

#[test]
fn a_deep_search_skips_what_git_ignores_and_a_plain_glob_does_not() {
    let sandbox = Sandbox::default();
    sandbox.write(".git/HEAD", "").write(".gitignore", "vendor/\n*.log\n");
    for name in ["a.js", "src/b.js", "vendor/c.js", ".cache/d.js", "e.log"] {
        sandbox.write(name, "");
    }
    let report = sandbox.run("task: t\nfiles: ['./**/*.js', '*.log', src/../a.js]\neach: {run: 'true'}", 0);
    assert_eq!(column(&report, "inputs", "name"), json!(["a.js", "e.log", "src/b.js"]));
}

#[test]
fn an_empty_file_is_skipped_with_no_call_and_is_no_failure() {
    let model = copying();
    let sandbox = Sandbox::with(&model);
    sandbox.write("a.md", "a\n").write("b.md", "\u{feff} \r\n").write("c.md", "c\n");
    let report = sandbox.run("task: Copy\nmodel: openai/m\nfiles: '*.md'\neach: {}\ntolerate: 0", 0);
    assert_eq!((&report["result"], model.count()), (&json!({"a.md": "a\n", "c.md": "c\n"}), 2));
    assert_eq!(column(&report, "inputs", "reason"), json!([null, "it is empty", null]));
    sandbox.write("job.yaml", "task: Copy\nmodel: openai/m\nfiles: b.md\neach: {}");
    assert_has(sandbox.muster(&["run", "job.yaml"]).exits(2).stderr, &["every input is empty"]);
}

#[test]
fn combine_makes_one_checked_answer_of_a_large_files_parts_in_as_many_rounds_as_it_takes() {
    // Each answer is a count of lines, padded so that they do not all fit one call.
    let model = Model::new(|call| {
        let lines: usize = match call.tagged("answers_for_parts")[..] {
            [answers] => answers.lines().filter_map(|line| line.strip_prefix("lines ")?.parse::<usize>().ok()).sum(),
            _ => call.tagged("file").concat().lines().count(),
        };
        Reply::output(format!("lines {lines}\n{}", "pad ".repeat(300)))
    });
    let sandbox = Sandbox::with(&model);
    let text: String = (0..5000).map(|n| format!("línea {n}\n")).collect();
    sandbox.write("big.txt", &text).settings("models: {openai/m: {context: 4000}}");
    let job = "task: Count\nmodel: openai/m\nfiles: big.txt\n";
    assert_has(&sandbox.run(format!("{job}each: {{}}"), 0)["warnings"], &["`combine: true`"]);
    let report = sandbox.run(format!("{job}each: {{combine: true, check: 'grep -qx \"lines 5000\"'}}"), 0);
    assert_has(&report["result"]["big.txt"], &["lines 5000"]);
    assert!(model.calls().iter().all(|call| call.prompt().len() / 3 <= 2000));
    assert!(model.calls().iter().filter(|call| !call.tagged("answers_for_parts").is_empty()).count() > 2);
}
