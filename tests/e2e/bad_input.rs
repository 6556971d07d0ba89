use muster_tests::{Model, Sandbox, assert_has};
use serde_json::json;

use crate::{job, many};

#[test]
fn bad_jobs_exit_with_2_and_their_place_cause_and_remedy_before_any_call() {
    let model = Model::echoing();
    let sandbox = Sandbox::with(&model);
    sandbox.write("a.txt", "a").write("latin.txt", b"caf\xe9").write("t.csv", "name,city\nx,y\n");
    sandbox.write("t.xlsx", b"PK\xff");
    let plan = "task: t\nplan:\n  subtasks:\n    - {id: a, instruction: x}\n";
    let jobs = [
        "task: t\natempts: 2".to_owned(),
        format!("{plan}    - {{id: b, instruction: x, depends: [a]}}"),
        format!(
            "{plan}    - {{id: b, instruction: x, depends_on: [c]}}\n    - {{id: c, instruction: x, depends_on: [a, b]}}"
        ),
        format!("{plan}    - {{id: b, instruction: x, depends_on: [a, nobody]}}"),
        format!("{plan}    - {{id: a, run: ls}}"),
        format!("{plan}    - {{id: b}}"),
        format!("{plan}    - {{id: b, run: ls, check: unti}}\nchecks: {{unit: pytest}}"),
        format!("{plan}    - {{id: b, run: ls, schema: {{type: strng}}}}"),
        format!("{plan}files: a.txt"),
        format!("{plan}each: {{}}"),
        "task: t\ntolerate: 10\nattempts: 0\nbudget: {usd: -1}".into(),
        "task: t\nattempts: -1".into(),
        "task: t\ntolerate: 10%".into(),
        "task: t\ntimeout: 30".into(),
        "task: t\nmerge: average".into(),
        "task: t\nmodel: gpt-4".into(),
        "task: t\nmodel: opnai/m".into(),
        "task: t\nmodel: openai/m\nbudget: {usd: 5}".into(),
        "task: t\nfiles:\n  - a.txt\n  - src/**/*.py".into(),
        "task: t\nfiles:\n  - *.txt".into(),
        "task: t\nfiles: [**/*.txt]".into(),
        "task: t\neach:\n  instruction: {name}".into(),
        "task: t\nplan:\n  subtasks: {id: a}".into(),
        format!("{plan}    - {{id: b, run: ls, required: yes}}"),
        "task: t\nfiles: latin.txt".into(),
        "task: t\nencoding: klingon".into(),
        "task: t\neach: {rows: t.csv, instruction: 'Greet {nmae}'}".into(),
        "task: t\nfiles: a.txt\neach: {batch: 0}".into(),
        "task: t\ntask: u".into(),
        "task: Fix this: now".into(),
        "task: t\nplan:\n\tsubtasks: []".into(),
        "files: a.txt".into(),
        "task: ''".into(),
        "".into(),
        "- task: t".into(),
        "task: t\nfiles: a.txt\neach: {schema: {sentiment: string}}".into(),
        "task: t\neach: {rows: t.csv, run: 'echo {name} {customer}'}".into(),
        "task: t\neach: {rows: t.csv, run: \"cat <<'END'\\n{name}\\nEND\"}".into(),
        "task: t\neach: {rows: t.xlsx, run: ls}".into(),
    ];
    let refusal = |job: &String| sandbox.write("job.yaml", job).muster(&["run", "job.yaml"]).exits(2).stderr;
    let folder = sandbox.path("").canonicalize().unwrap();
    insta::assert_snapshot!(
        jobs.iter().map(refusal).collect::<Vec<_>>().join("\n").replace(folder.to_str().unwrap(), "FOLDER")
    );
    assert_eq!((model.count(), sandbox.muster(&["list", "--json"]).json()), (0, json!([])));
}

#[test]
fn a_no_break_space_that_spoils_a_line_is_named() {
    let sandbox = Sandbox::default();
    for job in ["task:\u{a0}t", "task: t\nattempts:\u{a0}2", "task: t\neach:\n\u{a0}\u{a0}run: ls"] {
        assert_has(sandbox.write("job.yaml", job).muster(&["run", "job.yaml"]).exits(2).stderr, &["no-break space"]);
    }
}

#[test]
fn bad_arguments_settings_and_keys_exit_with_2() {
    let sandbox = Sandbox::default();
    sandbox
        .write("job.json", job(many(1), json!({})).to_string())
        .write("broken.json", "{\"task\": \"t\",\n \"files\": [\"a\",]}");
    sandbox.write("typo.yaml", "models:\n  openai/gpt-5.1: {context: 5}");
    sandbox.write("check.yaml", "task: t\nfiles: job.json\neach: {check: 'if true; then'}");
    sandbox.write("pasted.yaml", "providers: {openai: {api_key_env: sk-pasted}}");
    let said = sandbox.muster(&["run", "job.json", "--config", "pasted.yaml"]).exits(2).stderr;
    assert!(said.contains("api_key_env") && !said.contains("sk-pasted"), "{said}");
    for (args, parts) in [
        (&["run", "job.json"][..], &["job.json:1:", "OPENAI_API_KEY is not set"][..]),
        (&["run", "Do something"], &["ANTHROPIC_API_KEY or OPENAI_API_KEY"]),
        (&["run", "check.yaml"], &["check.yaml:3:", "the shell cannot read"]),
        (&["run", "check"], &["`check.yaml`"]),
        (&["run", "absent.yaml"], &["cannot read absent.yaml"]),
        (&["run", "broken.json"], &["broken.json:2:", "trailing comma"]),
        (&["run", "Do it", "--files", "*.nope"], &["--files: `*.nope` matches no file"]),
        (&["run", "job.json", "--slots", "0"], &["--slots"]),
        (&["run", "job.json", "--config", "typo.yaml"], &["typo.yaml:2:20", "256 or more"]),
        (&["submit", "job.json"], &["--server"]),
        (&["status", "no-such-run"], &["muster list"]),
        (&["status", "a.*"], &["not a run id"]),
    ] {
        assert_has(sandbox.muster(args).exits(2).stderr, parts);
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let sandbox = Sandbox::default();
    let sparse = |name: &str, mebibytes: u64| {
        std::fs::File::create(sandbox.path(name)).unwrap().set_len(mebibytes << 20).unwrap()
    };
    sparse("huge.yaml", 33);
    sparse("huge.bin", 257);
    let nested = format!("{}1{}", "{\"a\": ".repeat(10_000), "}".repeat(10_000));
    let laughs: String = (1..40).map(|n| format!("    a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    sandbox
        .write("deep.yaml", format!("task: t\neach: {{schema: {nested}}}"))
        .write("deep.json", format!("{{\"task\": \"t\", \"each\": {{\"schema\": {nested}}}}}"));
    sandbox.write("laughs.yaml", format!("task: t\neach:\n  schema:\n    a0: &a0 [x]\n{laughs}"));
    sandbox.write("file.yaml", "task: t\nfiles: huge.bin\neach: {run: ls}");
    sandbox.write("rows.yaml", "task: t\neach: {rows: t.csv, run: ls}").write("t.csv", "a\n".repeat(250_002));
    for (job, limit) in [
        ("huge.yaml", "32 MiB"),
        ("deep.yaml", "64 levels"),
        ("deep.json", "64 levels"),
        ("laughs.yaml", "alias"),
        ("file.yaml", "256 MiB"),
        ("rows.yaml", "limit is 250000; use `batch`"),
    ] {
        assert_has(sandbox.muster(&["run", job]).exits(2).stderr, &[limit]);
    }
}

#[test]
fn a_job_file_gives_the_same_result_however_it_was_saved() {
    let sandbox = Sandbox::default();
    let yaml = "task: 2024\nmerge: collect\nplan:\n  subtasks:\n    - id: 1\n      run: |\n        echo é\n        echo no\n    - {id: no, run: true, depends_on: [1]}\n";
    let json = "{\n\t\"task\": \"\\ud83d\\ude00\", \"merge\": \"collect\", \"plan\": {\"subtasks\": [{\"id\": \"1\", \"run\": \"echo é; echo no\"}, {\"id\": \"no\", \"run\": \"true\"}]}}";
    let utf16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<u8>>();
    for (name, bytes) in [
        ("job.yaml", yaml.into()),
        ("job.yml", format!("\u{feff}---\n{yaml}").replace('\n', "\r\n").into_bytes()),
        ("JOB.YAML", utf16(yaml)),
        ("job.json", format!("\u{feff}{json}").into_bytes()),
    ] {
        assert_eq!(
            sandbox.write(name, bytes).muster(&["run", name]).exits(0).json(),
            json!({"1": "é\nno\n", "no": ""}),
            "{name}"
        );
    }
}
