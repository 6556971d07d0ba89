//! Processes that die, freeze or are told to stop.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    thread::sleep,
    time::Duration,
};

use muster_tests::{Fleet, Model, Nats, Reply, assert_has, assert_lacks, is_alive, wait_until};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::{asks, column, job, many};

#[test]
fn a_call_that_lasts_five_times_the_ack_wait_is_made_once() {
    let model = Model::new(|call| {
        sleep(Duration::from_secs(50));
        call.echo()
    });
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &[]);
    fleet.add_worker(&model, &[]);
    fleet.user().run(job(many(1), json!({})), 0);
    assert_eq!(model.count(), 1);
}

#[test]
fn a_late_answer_from_a_worker_that_was_given_up_counts_for_its_cost_alone() {
    let (model, answer) = Model::holding(&["a"]);
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &[]);
    let user = fleet.user();
    let run = user.submit(job(json!([asks("a", &[])]), json!({"attempts": 1})));
    wait_until("the first call", || model.count() == 1);
    fleet.workers[0].signal(Signal::SIGSTOP);
    fleet.add_worker(&model, &[]);
    let report = user.watch(&run, 0);
    assert_eq!((&report["result"], &report["usage"]["calls"]), (&json!({"a": "a 1"}), &json!(2)));
    assert_eq!(report["usage"]["unmetered_calls"], 1);

    answer.open();
    wait_until("the late answer to be sent", || model.answered() == 2);
    // Otherwise the leader may call the attempt off before its answer is read, and it stays counted at its worst.
    fleet.coordinators[0].signal(Signal::SIGSTOP);
    fleet.workers[0].signal(Signal::SIGCONT);
    fleet.workers[0].said("attempt ended");
    fleet.coordinators[0].signal(Signal::SIGCONT);
    wait_until("its true cost", || user.status(&run)["usage"]["unmetered_calls"] == 0);
    let report = user.status(&run);
    assert_eq!((&report["result"], model.count()), (&json!({"a": "a 1"}), 2));
    assert_eq!(crate::tokens(&report), model.metered());
}

#[test]
fn a_call_that_outlasts_its_coordinator_and_nats_server_is_made_once() {
    let (model, answer) = Model::holding(&["s0"]);
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &[]);
    fleet.add_worker(&model, &[]);
    let standby = fleet.add_coordinator();
    let user = fleet.user().set("MUSTER_SERVER", &standby);
    let mut subtasks = many(10);
    subtasks.as_array_mut().unwrap().push(asks("last", &["s0"]));
    let run = user.submit(job(subtasks, json!({})));
    wait_until("all but one", || user.status(&run)["counts"]["succeeded"] == 9);
    assert_lacks(fleet.coordinators[1].stderr(), &["leading"]);

    drop(fleet.coordinators.remove(0));
    fleet.nats[0].start();
    fleet.coordinators[0].said("leading");
    answer.open();
    assert_eq!(user.watch(&run, 0)["result"]["s0"], "s0 0");
    assert_eq!(model.count(), 11);
}

#[test]
fn a_frozen_leader_is_replaced_and_changes_nothing_when_it_wakes() {
    let (model, answer) = Model::holding(&["a"]);
    let (second, second_answer) = Model::holding(&["b"]);
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &[]);
    fleet.add_worker(&second, &["--pool", "other"]);
    let standby = fleet.add_coordinator();
    let user = fleet.user().set("MUSTER_SERVER", &standby);
    let subtasks = json!([asks("a", &[]), {"id": "b", "instruction": "b", "depends_on": "a", "pool": "other"}]);
    let run = user.submit(job(subtasks, json!({})));
    wait_until("the first call", || model.count() == 1);

    // The report of `a` waits in the frozen leader's socket, and would have it dispatch `b` again.
    fleet.coordinators[0].signal(Signal::SIGSTOP);
    answer.open();
    wait_until("the standby to dispatch", || second.count() == 1);
    fleet.coordinators[0].signal(Signal::SIGCONT);
    fleet.coordinators[0].said("stepping down");
    second_answer.open();
    assert_eq!(column(&user.watch(&run, 0), "subtasks", "attempts"), json!([1, 1]));
    assert_eq!((model.count(), second.count()), (1, 1));
    assert_lacks(fleet.coordinators[1].stderr(), &["setting the run aside", "stepping down"]);
}

#[test]
fn a_subtask_that_kills_its_worker_every_time_fails_for_good_and_the_run_ends() {
    let model = Model::echoing();
    let mut fleet = Fleet::default();
    for _ in 0..4 {
        fleet.add_worker(&model, &["--allow-commands"]);
    }
    let subtasks = json!([asks("a", &[]), {"id": "poison", "run": "kill -9 $PPID", "depends_on": "a"}]);
    let report = fleet.user().run(job(subtasks, json!({"tolerate": 0.5, "merge": "synthesize", "attempts": 100})), 3);
    assert_eq!(column(&report, "subtasks", "cause"), json!([null, "worker_lost"]));
    assert_eq!(fleet.workers.iter_mut().map(|worker| usize::from(worker.has_ended())).sum::<usize>(), 3);
    assert_has(&model.calls_about("synthesis")[0].user, &["`poison` failed"]);
}

#[test]
fn a_worker_that_is_told_to_stop_finishes_what_it_can_hands_back_the_rest_and_uses_no_attempt() {
    let stuck = Model::holding(&["a"]);
    let quick = Model::holding(&["a"]);
    for ((model, answer), finishes) in [(stuck, false), (quick, true)] {
        let mut fleet = Fleet::default();
        let probes = fleet.add_worker(&model, &["--grace", if finishes { "60s" } else { "3s" }]);
        let user = fleet.user();
        let run = user.submit(job(json!([asks("a", &[]), asks("b", &["a"])]), json!({"attempts": 1})));
        wait_until("the first call", || model.count() == 1);
        let stopped = fleet.workers.remove(0);
        stopped.signal(Signal::SIGTERM);
        wait_until("the drain", || fleet.get(&format!("{probes}/readyz")).0 == 503);
        if finishes {
            answer.open();
        }
        stopped.finish().exits(0);
        assert_eq!(model.count(), 1, "it takes nothing new");

        fleet.add_worker(&model, &[]);
        assert_eq!(column(&user.watch(&run, 0), "subtasks", "attempts"), json!([1, 1]));
        assert_eq!(model.calls_about("a").len(), if finishes { 1 } else { 2 });
        assert_lacks(user.muster(&["logs", &run, "a"]).stdout, &["lost"]);
        answer.open();
    }
}

#[test]
fn with_nats_down_a_worker_that_is_told_to_stop_still_ends_its_commands_and_exits() {
    let (model, answer) = Model::holding(&["a"]);
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &["--grace", "2s", "--allow-commands"]);
    let user = fleet.user();
    let pid = user.path("pid");
    let command =
        format!("[ -e {0} ] || {{ trap '' TERM; echo $$ > {0}.new; mv {0}.new {0}; sleep 300; }}", pid.display());
    let run = user.submit(job(json!([asks("a", &[]), {"id": "command", "run": command}]), json!({"attempts": 1})));
    wait_until("both to be in flight", || model.count() == 1 && pid.exists());

    fleet.nats[0].kill();
    let stopped = fleet.workers.remove(0);
    stopped.signal(Signal::SIGTERM);
    assert_has(stopped.finish().exits(0).stderr, &["leaving without reporting"]);
    wait_until("the command to end", || !is_alive(&user.read("pid")));
    fleet.nats[0].start();
    fleet.start_worker(&model, &["--allow-commands"]);
    user.watch(&run, 0);
    answer.open();
}

#[test]
fn three_nodes_carry_a_run_through_the_loss_of_each_in_turn() {
    static ALLOWED: AtomicUsize = AtomicUsize::new(15);
    let model = Model::new(|call| {
        let number: usize = call.subject()[1..].parse().unwrap();
        wait_until("its turn", || number < ALLOWED.load(Ordering::SeqCst));
        Reply::output(call.subject().repeat(2000))
    });
    let mut fleet = Fleet::on(Nats::cluster(Nats::nodes([None; 3], "")), vec![]);
    fleet.add_worker(&model, &["--slots", "4"]);
    let user = fleet.user();
    let run = user.submit(job(many(60), json!({"tolerate": 0})));
    for node in 0..3 {
        fleet.nats[node].kill();
        let allowed = ALLOWED.fetch_add(15, Ordering::SeqCst) + 15;
        wait_until("progress on two nodes", || {
            let ran = user.muster(&["status", &run, "--json"]);
            ran.code == Some(0) && ran.json()["counts"]["succeeded"].as_u64() > Some(allowed as u64 - 10)
        });
        fleet.nats[node].rejoin();
    }
    let outputs = column(&user.watch(&run, 0), "subtasks", "output");
    assert!(outputs == json!((0..60).map(|n| format!("s{n}").repeat(2000)).collect::<Vec<_>>()));
    assert_eq!(model.count(), 60);
}
