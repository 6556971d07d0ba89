//! What a release stored opens whole in every later one.

use std::{fs, path::Path};

use muster_tests::{Call, Fleet, Model, Nats, Process, Reply, Sandbox, wait_until};
use muster_types::money::Tokens;
use serde_json::{Value, json};

use crate::{asks, asks_with, code_job, column, document, job, many, table_of};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures");
const LOCAL: &str = "../home/.muster/local";

/// Everything that the CLI can say of each stored run.
fn read_out(user: &Sandbox) -> Value {
    let read = |listed: &Value| {
        let report = user.on("status", listed, &["--json"]).exits(0).json();
        let ids = column(&report, "subtasks", "id");
        let logs = ids.as_array().unwrap().iter().map(|id| user.on("logs", listed, &[id.as_str().unwrap(), "--json"]));
        json!({"report": report, "logs": logs.map(|ran| ran.exits(0).json()).collect::<Value>()})
    };
    user.muster(&["list", "--json"]).exits(0).json().as_array().unwrap().iter().map(read).collect()
}

/// Later versions may add fields.
fn assert_holds(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (_, Value::Object(fields)) => {
            fields.iter().for_each(|(key, then)| assert_holds(&now[key], then, &format!("{place}.{key}")))
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_holds(now, then, place))
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

/// The answers that succeed, both before a fixture is stored and when its runs go on.
fn carry_on(call: &Call) -> Reply {
    match call.subject() {
        "edits" => call.turn((0..6).map(|turn| Reply::write(&format!("f{turn}"), &"text ".repeat(200)))),
        "races" => call.turn([Reply::write("answer", &call.model)]),
        "parent" => call.turn([Reply::tool("delegate", json!({"task": "Look", "units": ["a", "b", "c", "d"]}))]),
        "Look" => Reply::output(json!({"points": ["found"], "sources": [], "confidence": 1}))
            .using(Tokens { input: 1500, ..Tokens::default() }),
        "critic" => Reply::text(json!({"reasons": ["Too short"], "passes": call.earlier > 0})),
        "tied" => Reply::output(format!("answer {}", call.earlier)),
        "Count <value>1</value>" if call.is_batched && call.earlier == 0 => Reply::expired(),
        subject if subject.starts_with("Count") => Reply::output(1),
        "Shout {text}" => {
            call.for_each_row(|text| if text == "odd" { Value::Null } else { text.to_uppercase().into() })
        }
        _ => call.echo(),
    }
}

#[test]
fn every_stored_format_opens_whole_and_its_unfinished_runs_go_on() {
    for format in 1..=muster_types::codec::FORMAT {
        let model = Model::new(carry_on);
        let fixture = format!("{FIXTURES}/format-{format}");
        let user = Sandbox::with(&model);
        fs::create_dir_all(user.path(LOCAL)).unwrap();
        Process::start(user.command("tar").args(["xzof", &format!("{fixture}.tar.gz"), "-C", LOCAL])).finish().exits(0);
        // Its code jobs deliver their branches to the repository that they started from.
        fs::rename(user.path(LOCAL).join(".git"), user.path(".git")).unwrap();
        let then: Value = serde_json::from_slice(&fs::read(format!("{fixture}.json")).unwrap()).unwrap();
        assert_holds(&read_out(&user), &then, &fixture);

        let fleet = Fleet::default();
        let restore = ["restore", &format!("{fixture}.backup"), "--nats", &fleet.nats[0].url()];
        user.start("muster-coordinator", &restore).finish().exits(0);
        assert_holds(&read_out(&fleet.user()), &then, "the backup");

        for report in then.as_array().unwrap().iter().map(|run| &run["report"]) {
            let before = model.count();
            match report["cause"].as_str() {
                Some("needs_approval") => user.on("approve", report, &[]),
                Some("needs_review") => user.on("review", report, &["tied", "--pick", "1"]),
                _ => user.on("retry", report, &["--budget-tokens", "1000000"]),
            }
            .exits(0);
            for done in report["subtasks"].as_array().unwrap().iter().filter(|subtask| subtask["status"] == "succeeded")
            {
                assert!(
                    model.calls()[before..].iter().all(|call| done["id"] != call.subject()),
                    "{done} is paid twice"
                );
            }
        }
        // The stored conversation goes on, and does not start again.
        assert!(!model.calls_about("edits")[0].heard.is_empty() && !model.calls_about("parent")[0].heard.is_empty());
    }
}

/// A format's fixture is written once, and never replaced.
#[test]
#[ignore = "it adds a fixture"]
fn the_current_format_has_a_fixture() {
    let fixture = format!("{FIXTURES}/format-{}", muster_types::codec::FORMAT);
    if !Path::new(&format!("{fixture}.json")).exists() {
        let user = store_a_run_of_each_kind();
        fs::write(format!("{fixture}.json"), format!("{}\n", read_out(&user))).unwrap();
        let pack = ["czf", &format!("{fixture}.tar.gz"), "--exclude=hooks", "-C", LOCAL, "store", "-C"];
        Process::start(user.command("tar").args(pack).arg(user.path("repo")).arg(".git")).finish().exits(0);
        let mut nats = Nats::with(&format!("jetstream {{ store_dir: {:?} }}", user.path(LOCAL).join("store")));
        nats.start();
        user.start("muster-coordinator", &["backup", &format!("{fixture}.backup"), "--nats", &nats.url()])
            .finish()
            .exits(0);
    }
    assert!(Path::new(&format!("{fixture}.tar.gz")).exists());
}

fn store_a_run_of_each_kind() -> Sandbox {
    let model = Model::new(|call| match (call.subject(), call.earlier) {
        ("plan", 0) => Reply::text(json!({"subtasks": [asks("loop", &["loop"])]})),
        ("plan", _) => {
            Reply::text(json!({"conventions": ["Be brief"], "subtasks": [asks("long", &[]), asks("next", &["long"])]}))
        }
        ("long", _) => Reply::output("é ".repeat(4000)),
        ("s0" | "s1" | "s2", _) => call.echo().using(Tokens { input: 400, ..Tokens::default() }),
        ("flaky", 0) => Reply::error(500, "api_error", "boom"),
        ("degraded", 0 | 1) => Reply::text("no JSON"),
        ("refused", _) => Reply::error(400, "invalid_request_error", "no"),
        ("hangs", _) => loop {
            std::thread::park();
        },
        _ => carry_on(call),
    });
    let user = Sandbox::with(&model);
    user.settings("models: {openai/worker: {context: 6000, usd_per_million: {input: 2, output: 10}}}");
    user.run(json!({"task": "Planned, repaired and condensed", "model": "openai/worker"}), 0);
    let subtasks =
        json!([asks("flaky", &[]), asks("degraded", &[]), asks("refused", &[]), asks("skipped", &["refused"])]);
    user.run(job(subtasks, json!({"tolerate": 1, "merge": "synthesize", "models": {"fallback": "openai/spare"}})), 3);
    user.run(job(many(8), json!({"budget": {"tokens": 1600}, "max_output_tokens": 100})), 4);
    user.write("rows.csv", "name\nÅsa\nBo\n");
    user.run("task: Rows\neach: {rows: rows.csv, run: 'echo {name}', check: grep .}\ncheck: grep Bo", 0);

    store_runs_by_input(&user);
    store_runs_that_save(&user);

    let limited = |tokens: u64| json!({"budget": {"tokens": tokens}, "max_output_tokens": 400});
    user.commit(&[("README", "")]);
    let codemod = json!({"id": "codemod", "run": "echo more >> README", "files": "README"});
    user.run(code_job(json!([codemod, asks("edits", &["codemod"])]), limited(7000)), 4);
    let race = json!({"strategy": "race", "agents": ["openai/one", "openai/two"], "check": "test -f answer"});
    user.run(code_job(json!([asks("races", &[])]), race), 0);
    store_a_migration(&user);
    user.run(job(json!([asks_with("parent", json!({"tools": "delegate"}))]), limited(5500)), 4);
    let helped = json!([asks_with("judged", json!({"critic": true})), asks_with("tied", json!({"samples": 2}))]);
    user.run(job(helped, json!({})), 4);
    user.run(job(many(1), json!({"approve": true})), 4);
    user.run(job(json!([asks("s0", &[])]), json!({"cache": true})), 0);
    user.write("job.yaml", job(many(4), json!({"cache": true, "priority": 1})).to_string());
    user.muster(&["run", "job.yaml", "--pilot", "2"]).exits(4);

    user.write("job.yaml", job(json!([asks("done", &[]), asks("hangs", &["done"])]), json!({})).to_string());
    let mut running = user.start("muster", &["run", "job.yaml"]);
    wait_until("the call", || !model.calls_about("hangs").is_empty());
    user.muster(&["cancel", &running.said("Run ")]).exits(0);
    running.finish().exits(1);
    user
}

/// A document, a batch that is split, kept results, and steps that a pilot has left half done.
fn store_runs_by_input(user: &Sandbox) {
    user.write("report.pdf", document("report.pdf"));
    user.run("task: Read\nmodel: openai/worker\nfiles: report.pdf\neach: {}", 0);

    user.write("labelled.csv", "text,loud\na,A\nodd,\nb,X\na,\nc,\n");
    let each = json!({"rows": "labelled.csv", "instruction": "Shout {text}", "batch": 3, "gold": {"output": "loud"}});
    let earlier = user.run(json!({"task": "t", "model": "openai/worker", "cache": true, "each": each}), 0);

    user.write("labelled.csv", "text,loud\na,A\nb,X\nd,D\ne,\nf,\n");
    let steps = json!([{"name": "shout", "each": each}, {"name": "pick", "jq": "{output}"}, {"name": "sum", "reduce": {"instruction": "Sum"}}]);
    user.write("job.yaml", json!({"task": "t", "model": "openai/worker", "steps": steps}).to_string());
    user.muster(&["run", "job.yaml", "--pilot", "2", "--keep", earlier["run"].as_str().unwrap()]).exits(4);
}

/// Files chosen by content and ordered by imports, a patch that is blamed once, and a branch for each folder.
fn store_a_migration(user: &Sandbox) {
    user.commit(&[("lib/core.py", "old = 1\n"), ("app/main.py", "import lib.core\nold = 2\n")]);
    let run = "sed -i s/old/new/ {files}; [ $MUSTER_ATTEMPT{files} != 1app/main.py ] || echo 'def (' >> {files}";
    let each = json!({"run": run, "order": "imports"});
    let check = "python3 -B -c 'import app.main'";
    let split = json!({"by": "folder"});
    let job = json!({"task": "t", "repo": "repo", "files": "**/*.py", "containing": "old", "each": each, "check": check, "split": split});
    user.run(job, 0);
}

/// A provider's batch that left a call to go live, and a cascade that a pilot has left within its sample.
fn store_runs_that_save(user: &Sandbox) {
    user.write("numbers.csv", table_of(0..12));
    let each = json!({"rows": "numbers.csv", "instruction": "Count {text}", "schema": {"type": "integer"}});
    let mut job = json!({"task": "t", "model": "openai/worker", "delivery": "batch", "each": each});
    user.run(&job, 0);
    job["cascade"] = json!({"model": "openai/small", "agreement": 0.6});
    user.run(&job, 0);
    user.muster(&["run", "job.yaml", "--pilot", "2"]).exits(4);
}
