//! The examples, and the jobs and settings in the manual, run as written.

use std::fs;

use muster_tests::{Model, Process, Reply, Sandbox, assert_has};
use serde_json::{Value, json};

use crate::column;

fn project(path: &str) -> String {
    muster_tests::project(path).to_str().unwrap().to_owned()
}

fn payments_plan() -> Value {
    let subtask = |id: &str, depends_on: &[&str]| json!({"id": id, "instruction": id, "files": [format!("payments/{id}.py")], "depends_on": depends_on, "done_when": format!("{id} is migrated")});
    let subtasks = [
        subtask("models", &[]),
        subtask("events", &[]),
        subtask("service", &["models", "events"]),
        subtask("api", &["service"]),
    ];
    json!({"conventions": ["Events go through EventBus"], "subtasks": subtasks})
}

#[test]
fn the_payments_example_makes_exactly_six_calls() {
    let model = Model::new(|call| if call.is_planning() { Reply::text(payments_plan()) } else { call.echo() });
    let report =
        Sandbox::with(&model).muster(&["run", &project("examples/payments/job.yaml"), "--json"]).exits(0).json();

    assert_eq!(model.count(), 6);
    assert_has(
        model.calls_about("plan")[0].prompt(),
        &["Migrate the payments module", "def post_refund", "at most 12", "a single subtask"],
    );
    for id in ["models", "events", "service", "api"] {
        let prompt = model.calls_about(id)[0].prompt();
        assert_has(
            &prompt,
            &["Events go through EventBus", &format!("{id} is migrated"), &format!("payments/{id}.py")],
        );
        assert_has(&prompt, &["As background", "Migrate the payments module"]);
    }
    assert_eq!(model.calls_about("service")[0].tagged("result"), ["RESULT(models)\n", "RESULT(events)\n"]);
    assert_eq!(model.calls_about("api")[0].tagged("result"), ["RESULT(service)\n"]);
    assert_eq!(
        model.calls_about("api")[0].tagged("file"),
        [fs::read_to_string(project("examples/payments/payments/api.py")).unwrap()]
    );
    assert_eq!(model.calls_about("synthesis")[0].tagged("result").len(), 4);
    assert_eq!((&report["result"], &report["planned_by"]), (&json!("RESULT(synthesis)"), &json!("planner")));
    assert_eq!(column(&report, "inputs", "subtask"), json!(["api", "events", "models", "service"]));
    assert_eq!(
        report["usage"]["input_tokens"].as_u64().unwrap() + report["usage"]["output_tokens"].as_u64().unwrap(),
        model.metered()
    );
}

#[test]
fn the_other_model_examples_run() {
    let model = Model::new(|call| match call.subject() {
        "plan" => Reply::text(json!({"subtasks": [{"id": "all", "instruction": "Read them", "files": ["texts"]}]})),
        subject if subject.starts_with("Label") => Reply::output(json!({"sentiment": "mixed", "topic": "quality"})),
        subject if subject.starts_with("Give this invoice") => {
            Reply::output(json!({"supplier": "s", "currency": "GBP", "total": 1}))
        }
        subject if subject.starts_with("Is this support") => Reply::output(json!({"kind": "broken"})),
        _ => call.echo(),
    });
    let sandbox = Sandbox::with(&model);
    for (example, inputs, calls) in [
        ("documents/job.yaml", 3, 3),
        ("complaints/job.yaml", 8, 11),
        ("payments/planned.yaml", 4, 5),
        ("reviews/job.yaml", 3, 3),
        ("licences/job.yaml", 3, 3),
    ] {
        let report = sandbox.muster(&["run", &project(&format!("examples/{example}")), "--json"]).exits(0).json();
        assert_eq!(column(&report, "inputs", "status"), json!(vec!["succeeded"; inputs]), "{example}");
        assert_eq!(report["usage"]["calls"], calls, "{example}");
    }
}

#[test]
fn the_command_example_needs_no_model() {
    let words = |folder: &str| -> usize {
        fs::read_dir(project(folder))
            .unwrap()
            .filter_map(|file| fs::read_to_string(file.unwrap().path()).ok())
            .map(|text| text.split_whitespace().count())
            .sum()
    };
    let result = Sandbox::default().muster(&["run", &project("examples/word-count/job.yaml")]).exits(0).json();
    assert_eq!(result["total"], (words("examples/licences/texts") + words("examples/payments/payments")).to_string());
}

#[test]
fn the_yaml_in_the_manual_and_the_examples_fits_the_published_schemas() {
    let sandbox = Sandbox::default();
    let schema = |of: &str| jsonschema::validator_for(&sandbox.muster(&["schema", of]).exits(0).json()).unwrap();
    let jobs = schema("job");
    let cases = schema("case");
    let settings = schema("settings");
    let pages =
        fs::read_dir(project("docs")).unwrap().map(|page| page.unwrap().path()).chain([project("README.md").into()]);
    let pages = pages.filter(|page| page.extension().is_some_and(|it| it == "md"));
    let pages: Vec<String> = pages.map(|page| fs::read_to_string(page).unwrap()).collect();
    let mut documents: Vec<String> = pages
        .iter()
        .flat_map(|page| page.split("```yaml\n").skip(1))
        .map(|rest| rest.split("```").next().unwrap().to_owned())
        .collect();
    assert!(documents.len() > 3);
    documents.extend(
        ["complaints", "documents", "licences", "payments", "research", "reviews", "word-count"]
            .map(|name| fs::read_to_string(project(&format!("examples/{name}/job.yaml"))).unwrap()),
    );
    for text in documents {
        let value: Value = serde_saphyr::from_str(&text).unwrap();
        if value.get("task").is_some() {
            jobs.validate(&value).unwrap_or_else(|error| panic!("{error}:\n{text}"));
            serde_json::from_value::<muster_jobfile::job::Job>(value).unwrap().validate().unwrap();
        } else if value.get("parts").is_some() {
            cases.validate(&value).unwrap_or_else(|error| panic!("{error}:\n{text}"));
        } else if value.get("pools").is_some() || value.get("settings").is_some() {
            crate::chart::helm(&["-f", sandbox.write("values.yaml", text).path("values.yaml").to_str().unwrap()])
                .exits(0);
        } else if value.get("rules").is_none() {
            settings.validate(&value).unwrap_or_else(|error| panic!("{error}:\n{text}"));
        }
    }
}

#[test]
fn muster_works_against_the_benchmarks_model() {
    let sandbox = Sandbox::default();
    let plan = payments_plan().to_string().replace("\"instruction\":\"api\"", "\"instruction\":\"[[id=api fail=1]]\"");
    sandbox.write("plan.json", plan);
    let path = std::env::var_os("PATH").unwrap();
    let serve = ["-c", "exec python3 \"$0\" 0 --plan plan.json >&2", &project("tests/bench/model.py")];
    let mut model = Process::start(sandbox.command("/bin/sh").env("PATH", path).args(serve));
    let sandbox =
        sandbox.set("OPENAI_BASE_URL", format!("http://127.0.0.1:{}/v1", model.said(""))).set("OPENAI_API_KEY", "none");
    for name in ["models", "events", "service", "api"] {
        sandbox.write(format!("payments/{name}.py"), "pass\n");
    }
    let report = sandbox.run("task: Migrate\nfiles: payments\nmodels: {planner: openai/planner, worker: openai/worker, synthesizer: openai/synthesizer}", 0);
    assert_eq!(
        (&report["result"], column(&report, "subtasks", "attempts")),
        (&json!("RESULT(api)"), json!([1, 1, 1, 2]))
    );
}

#[test]
#[ignore = "builds muster twice more"]
fn cargo_install_gives_a_muster_that_runs_outside_the_checkout() {
    let checkout = fs::canonicalize(project("")).unwrap();
    for source in
        [["--path".to_owned(), project("cli")], ["--git".to_owned(), format!("file://{}", checkout.display())]]
    {
        let sandbox = Sandbox::default();
        let mut cargo = std::process::Command::new(env!("CARGO"));
        cargo.args(["install", "--locked", "--root"]).arg(sandbox.path("installed")).args(&source);
        assert!(cargo.args((source[0] == "--git").then_some("muster")).status().unwrap().success());
        sandbox.write("a.txt", "installed").write("job.yaml", "task: t\nfiles: a.txt\neach: {run: 'cat {files}'}");
        let ran =
            Process::start(sandbox.command(sandbox.path("installed/bin/muster")).args(["run", "job.yaml"])).finish();
        assert_eq!(ran.exits(0).json(), json!({"a.txt": "installed"}));
    }
}
