use std::{fs, fs::File, os::unix::fs::PermissionsExt};

use muster_tests::{Latch, Model, Process, Sandbox, assert_has, is_alive, nats_server, serve, wait_until};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::json;

use crate::{asks, job, many};

/// The host and its nats-server hold this lock for as long as either lives.
fn host_has_gone(sandbox: &Sandbox) -> bool {
    File::open(sandbox.path("../home/.muster/local/lock")).unwrap().try_lock().is_ok()
}

#[test]
fn an_interrupted_or_killed_run_pauses_leaves_no_process_and_repeats_only_what_was_in_flight() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let answer = Latch::default();
        let held = answer.clone();
        let model = Model::new(move |call| {
            if call.subject() == "second" {
                held.wait();
            }
            call.echo()
        });
        let sandbox = Sandbox::with(&model);
        let pid = sandbox.path("pid");
        let command =
            format!("[ -e {0} ] || {{ sleep 300 & echo $! > {0}.new; mv {0}.new {0}; wait; }}", pid.display());
        let subtasks = json!([asks("first", &[]), asks("second", &["first"]), {"id": "command", "run": command}]);
        let mut running = sandbox
            .write("job.yaml", job(subtasks, json!({"attempts": 1})).to_string())
            .start("muster", &["run", "job.yaml"]);
        let run = running.said("Run ");
        wait_until("both to be in flight", || model.count() == 2 && pid.exists());
        running.signal(signal);
        if signal == Signal::SIGINT {
            running.said("Press Ctrl-C again");
            running.signal(signal);
        }
        let ran = running.finish();
        if signal == Signal::SIGINT {
            assert_has(ran.exits(130).stderr, &["paused", &format!("muster resume {run}")]);
        }
        wait_until("every process to end", || host_has_gone(&sandbox) && !is_alive(&sandbox.read("pid")));

        let report = sandbox.muster(&["watch", &run, "--json"]).exits(4).json();
        assert_eq!((&report["cause"], &report["counts"]["succeeded"]), (&json!("interrupted"), &json!(1)));
        answer.open();
        sandbox.muster(&["resume", &run]).exits(0);
        assert_eq!((model.calls_about("first").len(), model.calls_about("second").len()), (1, 2));
    }
}

#[test]
fn ctrl_c_keeps_the_answers_in_flight_and_starts_no_other_call() {
    let (model, answer) = Model::holding(&["s0", "s1"]);
    let sandbox = Sandbox::with(&model);
    let mut subtasks = many(4);
    subtasks[0]["check"] = json!("grep -q s0");
    sandbox.write("job.yaml", job(subtasks, json!({})).to_string());
    let mut running = sandbox.start("muster", &["run", "job.yaml", "--slots", "2"]);
    let run = running.said("Run ");
    wait_until("both to be in flight", || model.count() == 2);
    running.signal(Signal::SIGINT);
    running.said("Waiting up to 30s for the calls in flight");
    answer.open();
    assert_has(running.finish().exits(130).stderr, &["paused: 2/4 done"]);
    assert_eq!(model.count(), 2);

    sandbox.muster(&["resume", &run]).exits(0);
    assert_eq!(model.count(), 4);
}

#[test]
fn when_the_host_or_its_nats_server_is_killed_the_command_says_so_and_a_resume_goes_on() {
    for victim in ["host", "nats-server"] {
        let (model, answer) = Model::holding(&["second"]);
        let sandbox = Sandbox::with(&model);
        // The server is the same process as this script, and the host is its parent.
        let pids = sandbox.path("");
        let nats = nats_server();
        let script =
            format!("#!/bin/sh\necho $$ > {pids:?}/nats-server; echo $PPID > {pids:?}/host; exec {nats:?} \"$@\"");
        let wrapper = sandbox.write("wrapper", script).path("wrapper");
        fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();
        let sandbox = sandbox.set("MUSTER_NATS_SERVER", wrapper);
        let job = job(json!([asks("first", &[]), asks("second", &["first"])]), json!({"attempts": 1}));
        let mut running = sandbox.write("job.yaml", job.to_string()).start("muster", &["run", "job.yaml"]);
        let run = running.said("Run ");
        wait_until("the second call", || model.count() == 2);

        kill(Pid::from_raw(sandbox.read(victim).trim().parse().unwrap()), Signal::SIGKILL).unwrap();
        assert_has(running.finish().exits(5).stderr, &["local mode stopped", &format!("muster resume {run}")]);
        wait_until("every process to end", || host_has_gone(&sandbox));
        assert_eq!(
            sandbox.muster(&["resume", &run]).exits(0).json(),
            json!({"first": "first 0", "second": "second 1"})
        );
        assert_has(sandbox.read("../home/.muster/local/nats.conf"), &["sync_interval: always"]);
        answer.open();
    }
}

#[test]
fn commands_that_share_a_home_share_a_host_and_keep_their_own_models() {
    let both_started = Latch::default();
    let second_started = Latch::default();
    let models =
        [(both_started.clone(), second_started.clone()), (second_started, both_started)].map(|(mine, theirs)| {
            Model::new(move |call| {
                mine.open();
                theirs.wait();
                call.echo()
            })
        });
    let first = Sandbox::with(&models[0]);
    let second = Sandbox::with(&models[1]).set("MUSTER_HOME", first.path("../home/.muster"));
    let running = [(&first, 5), (&second, 9)].map(|(user, count)| {
        user.write("job.yaml", job(many(count), json!({})).to_string()).start("muster", &["run", "job.yaml"])
    });
    for process in running {
        process.finish().exits(0);
    }
    assert_eq!(models.each_ref().map(Model::count), [5, 9]);
    assert_eq!(second.muster(&["list", "--json"]).exits(0).json().as_array().unwrap().len(), 2);
    wait_until("the host to end", || host_has_gone(&first));
}

/// Serves a release of nats-server as its makers do, and under /damaged one that lacks a byte.
pub fn nats_mirror() -> String {
    let mirror = Sandbox::default();
    fs::create_dir(mirror.path("release")).unwrap();
    mirror.write("release/nats-server", format!("#!/bin/sh\nexec '{}' \"$@\"\n", nats_server().display()));
    Process::start(mirror.command("tar").args(["czf", "archive", "release/nats-server"])).finish().exits(0);
    let archive = fs::read(mirror.path("archive")).unwrap();
    let sum = muster_types::blob::sha256(&archive);
    let names = ["linux-amd64", "linux-arm64", "darwin-amd64", "darwin-arm64"]
        .map(|platform| format!("{sum}  nats-server-v2.15.1-{platform}.tar.gz\n"));
    serve(axum::Router::new().fallback(move |uri: axum::http::Uri| async move {
        match uri.path() {
            path if path.ends_with("/v2.15.1/SHA256SUMS") => names.concat().into_bytes(),
            path if path.starts_with("/damaged") => archive[1..].to_vec(),
            _ => archive,
        }
    }))
}

#[test]
fn without_nats_server_muster_says_how_to_get_it_and_checks_what_it_downloads() {
    let url = nats_mirror();
    let mut user = Sandbox::default().set("PATH", "/nowhere").set("MUSTER_NATS_MIRROR", format!("{url}/damaged"));
    user.variables.remove("MUSTER_NATS_SERVER");

    assert_has(user.muster(&["list"]).exits(5).stderr, &["nats-server was not found", "muster doctor --install-nats"]);
    assert_has(
        user.muster(&["doctor", "--install-nats"]).exits(1).stdout,
        &["does not match the release's SHA256SUMS"],
    );
    let user = user.set("MUSTER_NATS_MIRROR", url);
    assert_has(
        user.muster(&["doctor", "--install-nats"]).exits(0).stdout,
        &[".muster/bin/nats-server", "ok    local mode", "OPENAI_API_KEY is not set"],
    );
    user.muster(&["list"]).exits(0);
}
