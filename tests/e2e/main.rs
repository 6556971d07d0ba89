//! muster as its users meet it: the real binaries on a real nats-server, with a scripted model.

mod agents;
mod answers;
mod bad_input;
mod blame;
mod branches;
mod breakers;
mod budgets;
mod cache;
mod cascades;
mod chart;
mod codemods;
mod command_line;
mod crashes;
mod daily_budgets;
mod delivery;
mod delivery_crashes;
mod documents;
mod each;
mod edits;
mod evals;
mod examples;
mod execution;
mod fleet;
mod forecasts;
mod formats;
mod gold;
mod inputs;
mod joins;
mod keeping;
mod large_repositories;
mod layers;
mod levels;
mod local;
mod mending;
mod merging;
mod metrics;
mod migration;
mod model_settings;
mod models;
mod output;
mod outside;
mod overflow;
mod page;
mod page_batches;
mod page_faults;
mod page_review;
mod page_steering;
mod page_views;
mod partitions;
mod people;
mod planning;
mod providers;
mod pull_requests;
mod python;
mod rate_limits;
mod real_agents;
mod reference;
mod repositories;
mod research;
mod revising;
mod rules;
mod s3;
mod sandbox;
mod scaling;
mod security;
mod selecting;
mod sharing;
mod shell;
mod soak;
mod specs;
mod steering;
mod steps;
mod storage;
mod stress;
mod subagents;
mod tables;
mod teams;
mod tools;
mod traces;
mod tutorials;
mod upgrades;
mod uploads;
mod users;

use muster_tests::{Sandbox, project};
use serde_json::{Value, json};

/// A job of `subtasks` for the scripted model, whose results are collected. `more` adds keys or replaces them.
fn job(subtasks: Value, more: Value) -> Value {
    let mut job =
        json!({"task": "The whole task", "model": "openai/worker", "merge": "collect", "plan": {"subtasks": subtasks}});
    job.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    job
}

/// The same for the repository in the folder `repo`.
fn code_job(subtasks: Value, more: Value) -> Value {
    let mut job = job(subtasks, more);
    job["repo"] = "repo".into();
    job
}

/// A code job of commands, with no model.
fn codemod(subtasks: Value, more: Value) -> Value {
    let mut job = code_job(subtasks, more);
    job.as_object_mut().unwrap().remove("model");
    job
}

/// A subtask whose instruction is its id.
fn asks(id: &str, depends_on: &[&str]) -> Value {
    json!({"id": id, "instruction": id, "depends_on": depends_on})
}

/// The same, with `more` keys.
fn asks_with(id: &str, more: Value) -> Value {
    let mut subtask = asks(id, &[]);
    subtask.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    subtask
}

/// `count` independent subtasks, `s0` and on.
fn many(count: usize) -> Value {
    (0..count).map(|index| asks(&format!("s{index}"), &[])).collect()
}

/// One field of every entry of one of the report's lists.
fn column(report: &Value, list: &str, field: &str) -> Value {
    report[list].as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

fn tokens(report: &Value) -> u64 {
    ["input_tokens", "output_tokens"].iter().map(|field| report["usage"][field].as_u64().unwrap()).sum()
}

/// The records that `muster result --format jsonl` gives, with `more` flags.
fn records(sandbox: &Sandbox, report: &Value, more: &[&str]) -> Vec<Value> {
    let lines = sandbox.on("result", report, &[&["--format", "jsonl"], more].concat()).exits(0).stdout;
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Commits files whose names and contents are made up by a test.
fn commit_all(sandbox: &Sandbox, files: impl IntoIterator<Item = (String, String)>) {
    for (name, contents) in files {
        sandbox.write(format!("repo/{name}"), contents);
    }
    sandbox.commit(&[]);
}

fn document(name: &str) -> Vec<u8> {
    std::fs::read(project("tests/fixtures/documents").join(name)).unwrap()
}

/// A table whose one column, `text`, has these values.
fn table_of(values: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    values.into_iter().fold("text\n".into(), |table, value| format!("{table}{value}\n"))
}
