//! What is stored: deleting it, running out of room for it, and backing it up.

use std::{fs, path::Path};

use muster_tests::{Fleet, Model, Nats, Reply, Sandbox, assert_has, wait_until};
use serde_json::json;

use crate::{asks, column, job, many};

fn bytes_under(folder: &Path) -> u64 {
    let size = |entry: fs::DirEntry| {
        if entry.path().is_dir() { bytes_under(&entry.path()) } else { entry.metadata().map_or(0, |file| file.len()) }
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}

#[test]
fn gc_deletes_ended_runs_with_their_objects_and_never_a_live_one() {
    let (model, answer) = Model::holding(&["live"]);
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &["--allow-commands"]);
    let user = fleet.user();
    user.write("small.txt", "kept ".repeat(10_000));
    let reads = json!({"id": "reads", "run": "wc -c < small.txt", "files": "small.txt", "depends_on": "live"});
    let live = user.submit(job(json!([asks("live", &[]), reads]), json!({})));
    let paused = user.run(job(many(1), json!({"budget": {"tokens": 10}})), 4);
    let ended = user.run(job(json!([{"id": "big", "run": "seq 5000000"}]), json!({})), 0)["run"].clone();
    let stored = || bytes_under(&fleet.nats[0].path("store"));
    assert!(stored() > 38_000_000);

    let gc =
        |args: &[&str], code| user.muster(&[&["gc", "--json"], args].concat()).exits(code).json()["deleted"].clone();
    assert_eq!([gc(&["--older-than", "1h"], 0), gc(&[&live], 1)], [json!([]), json!([])]);
    assert_eq!([gc(&["--dry-run"], 0), gc(&[], 0), gc(&[], 0)], [json!([ended]), json!([ended]), json!([])]);
    // The server keeps the blocks at either end, which other runs share.
    wait_until("the space to come back", || stored() < 20_000_000);
    assert_has(user.muster(&["result", ended.as_str().unwrap()]).exits(2).stderr, &["there is no run"]);

    answer.open();
    assert_eq!(user.watch(&live, 0)["result"]["reads"].as_str().unwrap().trim(), "50000");
    user.on("resume", &paused, &["--budget-tokens", "100000"]).exits(0);
}

/// A fleet whose store a few of its model's answers fill.
fn cramped() -> (Model, Fleet) {
    let model = Model::new(|call| Reply::output(call.subject().repeat(250_000)));
    let mut fleet = Fleet::on(vec![Nats::with("jetstream { store_dir: store, max_file_store: 8MB }")], vec![]);
    fleet.add_worker(&model, &["--slots", "1"]);
    (model, fleet)
}

#[test]
fn a_full_store_says_so_loses_nothing_and_goes_on_after_gc() {
    let (model, fleet) = cramped();
    let user = fleet.user();
    let old = user.run(job(many(5), json!({})), 0);
    let run = user.submit(job(many(5), json!({})));
    wait_until("the reason", || user.status(&run)["reason"].as_str().is_some_and(|why| why.contains("no room")));

    user.write("big.txt", "x".repeat(2_000_000)).write("big.yaml", "task: t\nfiles: big.txt\neach: {run: ls}");
    assert_has(user.muster(&["submit", "big.yaml"]).exits(5).stderr, &["no room", "muster gc"]);
    assert!(user.on("result", &old, &[]).exits(0).json() == old["result"]);

    user.on("gc", &old, &[]).exits(0);
    assert!(user.watch(&run, 0)["result"] == old["result"]);
    assert_eq!(model.count(), 10, "the answer that could not be stored was kept");
}

#[test]
fn a_run_that_fills_the_store_alone_can_be_read_and_deleted_and_the_fleet_goes_on() {
    let (_model, fleet) = cramped();
    let user = fleet.user();
    let waiting = user.submit(job(many(1), json!({"pool": "nobody"})));
    let runaway = user.submit(job(many(40), json!({})));
    wait_until("the reason", || user.status(&runaway)["reason"].as_str().is_some_and(|why| why.contains("--delete")));
    assert_has(user.muster(&["result", &runaway, "--format", "jsonl"]).exits(0).stdout, &["s0s0"]);

    for run in [&runaway, &waiting] {
        user.muster(&["cancel", run, "--delete"]).exits(0);
    }
    let next = user.run(job(many(1), json!({})), 0);
    assert_eq!(column(&fleet.json("/v1/runs"), "items", "run"), json!([next["run"]]));
    wait_until("the leader to let go", || fleet.metrics().contains("muster_runs_running 0"));
}

#[test]
fn retention_deletes_ended_runs_and_keeps_paused_ones() {
    let mut fleet = Fleet::on(vec![Nats::default()], vec![("MUSTER_RETAIN", "5s".into())]);
    fleet.add_worker(&Model::echoing(), &[]);
    let user = fleet.user();
    let paused = user.run(job(many(1), json!({"budget": {"tokens": 10}})), 4);
    user.run(job(many(1), json!({})), 0);
    wait_until("the sweep", || column(&fleet.json("/v1/runs"), "items", "run") == json!([paused["run"]]));
}

#[test]
fn a_backup_of_a_working_fleet_restores_into_another_and_repeats_only_what_was_in_flight() {
    let (model, answer) = Model::holding(&["s3"]);
    let mut old = Fleet::default();
    let mut new = Fleet::default();
    let operator = Sandbox::default();
    old.add_worker(&model, &["--allow-commands"]);
    let ended = old.user().run(job(json!([{"id": "big", "run": "seq 300000"}]), json!({})), 0);
    let run = old.user().submit(job(many(10), json!({})));
    wait_until("all but one", || old.user().status(&run)["counts"]["succeeded"] == 9 && model.count() == 10);
    let chore = |fleet: &Fleet, args: &[&str]| {
        operator.start("muster-coordinator", &[args, &["--nats", &fleet.nats[0].url()]].concat()).finish()
    };
    assert_has(chore(&old, &["backup", "whole"]).exits(0).stderr, &["2 runs"]);
    drop(old);

    let whole = fs::read(operator.path("whole")).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    operator.write("cut", &whole[..whole.len() / 2]).write("flipped", flipped).write("other", "task: t");
    for (file, error) in [("cut", "cut short"), ("flipped", "damaged"), ("other", "not a muster backup")] {
        assert_has(chore(&new, &["restore", file]).exits(1).stderr, &[error]);
    }
    new.add_worker(&model, &[]);
    chore(&new, &["restore", "whole"]).exits(0);
    let user = new.user();
    assert!(user.on("status", &ended, &["--json"]).json() == ended);
    assert_has(&user.watch(&run, 4)["reason"], &["restored from a backup"]);
    user.muster(&["resume", &run]).exits(0);
    assert_eq!(model.count(), 11);

    assert_has(chore(&new, &["restore", "whole"]).exits(0).stderr, &["Restored 0 runs, and left 2"]);
    user.watch(&run, 0);
    answer.open();
}
