//! A fleet of the first release's real binaries is replaced one process at a time, in the middle of its runs.

use std::{
    path::PathBuf,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use muster_tests::{Fleet, Model, Nats, Process, Reply, project, wait_until};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::{asks, code_job, job, many, table_of};

const FIRST_RELEASE: &str = "c43589a";
const SUBTASKS: usize = 150;
const FILES: usize = 30;

#[derive(Clone, Copy, Debug)]
enum Replace {
    Coordinator,
    Worker,
}

fn built(commit: &str) -> PathBuf {
    let built = Command::new(project("scripts/build-earlier")).arg(commit).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    String::from_utf8(built.stdout).unwrap().trim().into()
}

fn stop(process: Process) {
    process.signal(Signal::SIGTERM);
    process.finish().exits(0);
}

fn upgrade(order: [Replace; 4]) {
    // Answers are slow, so that every step of the upgrade finds calls in flight and work still to do.
    let pace = Arc::new(AtomicU64::new(700));
    let model = Model::new({
        let pace = pace.clone();
        move |call| {
            std::thread::sleep(Duration::from_millis(pace.load(Ordering::SeqCst)));
            match call.subject() {
                "edits" => call.turn((0..FILES).map(|turn| Reply::write(&format!("f{turn}"), "text"))),
                _ => call.echo(),
            }
        }
    });
    let old = built(FIRST_RELEASE);
    let worker = ["--slots", "2", "--allow-commands", "--grace", "7s"];
    let mut fleet = Fleet::of_release(Some(old.clone()), vec![Nats::default()], vec![]);
    fleet.add_coordinator();
    fleet.add_worker(&model, &worker);
    fleet.add_worker(&model, &worker);
    let user = fleet.user();
    user.commit(&[("README", "")]);
    let submit_with_old_cli = |server: &str, job: serde_json::Value| {
        user.write("job.yaml", job.to_string());
        let submitted =
            Process::start(user.command(old.join("muster")).args(["submit", "job.yaml", "--server", server])).finish();
        submitted.exits(0).stdout.trim().to_owned()
    };
    let code = submit_with_old_cli(&fleet.url, code_job(json!([asks("edits", &[])]), json!({})));
    let batch = submit_with_old_cli(&fleet.url, job(many(SUBTASKS), json!({"budget": {"tokens": 10_000_000}})));
    wait_until("both runs to be under way", || model.calls_about("edits").len() > 2 && model.count() > 8);

    fleet.release = None;
    let mut old_coordinators = fleet.coordinators.len();
    let mut late = vec![];
    let mut with_rows = vec![];
    for (step, replace) in order.into_iter().enumerate() {
        match replace {
            Replace::Coordinator => {
                fleet.url = fleet.add_coordinator();
                stop(fleet.coordinators.remove(0));
                old_coordinators -= 1;
            }
            Replace::Worker => {
                fleet.start_worker(&model, &worker);
                stop(fleet.workers.remove(0));
            }
        }
        // What one release's coordinator takes in, the other's may have to run.
        late.push(submit_with_old_cli(&fleet.url, job(json!([asks(&format!("late{step}"), &[])]), json!({}))));
        // Its rows are in a page, which only the new workers can read.
        // An old standby may have won the lease, and then `submit` would wait for the upgrade.
        if old_coordinators == 0 {
            let user = fleet.user();
            user.write("t.csv", table_of((0..3).map(|n| n.to_string().repeat(3000))));
            with_rows.push(user.submit("task: t\neach: {rows: t.csv, run: 'printf %.3s {text}'}"));
        }
    }
    let user = user.set("MUSTER_SERVER", &fleet.url);
    let is_at_work = |run: &str| user.status(run)["status"] == "running";
    assert!(is_at_work(&batch) && is_at_work(&code), "the runs ended before the upgrade did");

    pace.store(0, Ordering::SeqCst);
    assert_eq!(user.watch(&batch, 0)["counts"]["succeeded"], SUBTASKS);
    let report = user.watch(&code, 0);
    assert_eq!(user.delivered(&report, &format!("f{}", FILES - 1)), "text");
    late.iter().for_each(|run| drop(user.watch(run, 0)));
    for run in &with_rows {
        assert_eq!(user.watch(run, 0)["result"], json!({"t.csv#1": "000", "t.csv#2": "111", "t.csv#3": "222"}));
    }
    for subtask in 0..SUBTASKS {
        assert_eq!(model.calls_about(&format!("s{subtask}")).len(), 1, "s{subtask} in {order:?}");
    }
    let starts = model.calls_about("edits").iter().filter(|call| call.heard.is_empty()).count();
    assert_eq!(starts, 1, "the agent started again in {order:?}");
}

#[test]
#[ignore = "it builds the first release"]
fn an_upgrade_loses_nothing_and_pays_for_nothing_twice_in_any_order() {
    use Replace::{Coordinator, Worker};
    upgrade([Coordinator, Coordinator, Worker, Worker]);
    upgrade([Worker, Worker, Coordinator, Coordinator]);
    upgrade([Worker, Coordinator, Worker, Coordinator]);
}
