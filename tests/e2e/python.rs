//! The Python package. Each test runs a file of `python/tests` on the real binary, with the scripted model.

use std::{fs, io::Write, os::unix::fs::symlink, path::Path};

use muster_tests::{Call, Fleet, Model, Process, Reply, Sandbox, binary, installed, project, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::local::nats_mirror;

/// A row's text steers its answer: `say JSON`, `refuse`, or `hold PATH` until that file exists.
fn answer(call: &Call) -> Reply {
    if call.row_values().first().is_some_and(|text| text == "refuse") {
        return Reply::error(400, "invalid_request_error", "the scripted model refuses this row");
    } else if call.row_values().is_empty() {
        return call.echo();
    }
    call.for_each_row(|text| match text.split_once(' ') {
        Some(("say", output)) => serde_json::from_str(output).unwrap(),
        Some(("hold", path)) => {
            wait_until("a test to let an answer go", || Path::new(path).exists());
            "held".into()
        }
        _ if call.prompt().contains("urgent") => json!({"team": "billing", "urgent": false}),
        _ => Value::from(text.to_uppercase()),
    })
}

/// Writes each prompt as a line of `calls` before it answers.
fn model(calls: &Path) -> Model {
    let log = fs::File::options().create(true).append(true).open(calls).unwrap();
    Model::new(move |call| {
        (&log).write_all(format!("{}\n", json!(call.user)).as_bytes()).unwrap();
        answer(call)
    })
}

/// Lays the command out as pip does, so that the tests need not wait for a wheel. `scripts/release try` installs a real one.
fn install_command(user: &Sandbox) {
    user.write("../lib/muster_llm-0.dist-info/METADATA", "Name: muster-llm\nVersion: 0\n");
    user.write("../lib/muster_llm-0.dist-info/RECORD", "../bin/muster,,\n");
    fs::create_dir(user.path("../bin")).unwrap();
    symlink(binary("muster"), user.path("../bin/muster")).unwrap();
}

fn pytest(file: &str, prepare: impl FnOnce(Sandbox, &Model) -> Sandbox) {
    let folder = TempDir::new().unwrap();
    let calls = folder.path().join("calls.jsonl");
    let model = model(&calls);
    let user = prepare(Sandbox::with(&model).set("MODEL_CALLS", &calls), &model);
    install_command(&user);
    let path = std::env::join_paths([project("python"), user.path("../lib")]).unwrap();
    let mut command = user.command(installed("pytest", "python"));
    command.env("PYTHONPATH", path).args(["-m", "pytest", "-q", "--tb=short"]).arg(project("python/tests").join(file));
    let ran = Process::start(&mut command).finish();
    assert_eq!(ran.code, Some(0), "{}{}", ran.stdout, ran.stderr);
}

#[test]
fn frames_keep_their_rows_and_types() {
    pytest("test_frames.py", |user, _| user);
}

#[test]
fn jobs_run_and_fail_with_musters_own_words() {
    pytest("test_jobs.py", |user, _| user.set("MUSTER_NATS_MIRROR", nats_mirror()));
}

#[test]
fn an_interrupt_pauses_a_run_in_a_terminal_a_loop_and_a_notebook() {
    pytest("test_interrupts.py", |user, _| user);
}

#[test]
fn a_fleet_does_the_work_and_the_manual_runs_as_written() {
    let mut fleet = Fleet::default();
    pytest("test_fleet.py", |user, model| {
        fleet.add_worker(model, &[]);
        user.set("FLEET", &fleet.url).set("MUSTER_TOKEN", &fleet.user().variables["MUSTER_TOKEN"])
    });
}
