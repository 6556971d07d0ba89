use std::io::{BufRead, BufReader, Write};

use muster_tests::{Fleet, Model, Reply, Sandbox, assert_has, wait_until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{asks, column, job};

#[test]
fn four_hundred_files_on_three_workers_take_one_call_each() {
    let model = Model::new(|call| Reply::output(call.tagged("file")[0].to_uppercase()));
    let mut fleet = Fleet::default();
    let workers = [(); 3].map(|()| fleet.add_worker(&model, &["--slots", "8"]));
    let user = fleet.user();
    for n in 0..400 {
        user.write(format!("src/{n:03}.txt"), format!("file {n}\n"));
    }
    let report = user.run("task: Shout\nmodel: openai/m\nfiles: src/*.txt\neach: {instruction: Shout it}", 0);

    assert_eq!(model.count(), 400);
    assert_eq!(column(&report, "subtasks", "output"), (0..400).map(|n| format!("FILE {n}\n")).collect::<Value>());
    assert_eq!(column(&report, "inputs", "status"), json!(vec!["succeeded"; 400]));
    for worker in workers {
        assert_has(
            Fleet::request(&format!("{worker}/metrics"), None, None).1,
            &["muster_worker_slots 8", "muster_model_call_seconds_count"],
        );
    }
    assert_has(
        fleet.get(&format!("{}/metrics", fleet.url)).1,
        &["kind=\"model\",outcome=\"succeeded\"} 400", "muster_leader 1"],
    );
    let page: Value = serde_json::from_str(
        &fleet.get(&format!("{}/v1/runs/{}/inputs?offset=10&limit=5", fleet.url, report["run"].as_str().unwrap())).1,
    )
    .unwrap();
    assert_eq!((&page["items"][0]["name"], &page["next"]), (&json!("src/010.txt"), &json!(15)));
    assert_has(user.muster(&["doctor"]).exits(0).stdout, &["3 workers"]);
}

#[test]
fn inputs_and_results_of_twenty_megabytes_pass_whole_through_a_default_server() {
    let model = Model::new(|call| Reply::output(call.tagged("file")[0]));
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &["--allow-commands"]);
    let text: String = (0..1_300_000).map(|n| format!("línea {n:08}\n")).collect();
    assert!(text.len() > 20_000_000);
    let subtasks = json!([{"id": "model", "instruction": "copy", "files": "big.txt"}, {"id": "command", "run": "cat", "depends_on": "model"}]);
    let report = fleet.user().write("big.txt", &text).run(job(subtasks, json!({})), 0);
    assert!(report["subtasks"][0]["output"] == text.as_str());
    assert!(
        serde_json::from_str::<Value>(report["result"]["command"].as_str().unwrap()).unwrap() == json!({"model": text})
    );
}

#[test]
fn the_api_takes_a_token_and_probes_need_none() {
    let fleet = Fleet::default();
    let status = |path: &str, token: Option<&str>| Fleet::request(&format!("{}{path}", fleet.url), token, None).0;
    assert_eq!(
        [status("/v1/runs", None), status("/v1/runs", Some("fleet-toke")), status("/v1/workers", None)],
        [401; 3]
    );
    assert_eq!(["/healthz", "/readyz", "/metrics"].map(|path| status(path, None)), [200; 3]);
    assert_has(fleet.user().set("MUSTER_TOKEN", "wrong").muster(&["list"]).exits(2).stderr, &["MUSTER_TOKEN"]);
    assert_has(
        Sandbox::default()
            .start("muster-coordinator", &["--nats", &fleet.nats[0].url(), "--listen", "0.0.0.0:0"])
            .finish()
            .exits(2)
            .stderr,
        &["MUSTER_TOKEN"],
    );

    let user = fleet.user();
    drop(fleet);
    assert_has(user.muster(&["list"]).exits(5).stderr, &["cannot reach the coordinator"]);
}

#[test]
fn a_program_can_submit_over_http_and_sending_twice_starts_one_run() {
    let fleet = Fleet::default();
    let with = |name: &str| json!({"run": "mine", "job": {"task": "t", "files": ["**"], "each": {"run": "cat {files}"}}, "files": [{"name": name, "text": "hi"}]});
    assert_eq!(
        ["a.txt", "a.txt", "b.txt", "/etc/a", "a/../b"].map(|name| fleet.post("/v1/runs", &with(name)).0),
        [201, 201, 409, 400, 400]
    );
    assert_eq!(fleet.user().muster(&["list", "--json"]).json().as_array().unwrap().len(), 1);
}

#[test]
fn a_worker_runs_commands_only_when_allowed_and_the_run_says_what_it_waits_for() {
    let model = Model::echoing();
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &[]);
    let user = fleet.user();
    let run = user.submit(job(json!([{"id": "a", "run": "echo ran"}]), json!({})));
    wait_until("the reason", || user.muster(&["status", &run]).stdout.contains("--allow-commands"));
    let mut watching = user.start("muster", &["watch", &run]);
    watching.said("Run ");
    watching.signal(Signal::SIGINT);
    assert_has(watching.finish().exits(130).stderr, &["running"]);

    // A rolling update starts the new worker first.
    fleet.add_worker(&model, &["--allow-commands"]);
    wait_until("both workers", || user.muster(&["doctor"]).stdout.contains("workers of the pool default differ"));
    assert_eq!(user.muster(&["logs", &run, "a", "--json"]).json(), json!([]));
    let stopped = fleet.workers.remove(0);
    stopped.signal(Signal::SIGTERM);
    stopped.finish().exits(0);
    assert_eq!(user.muster(&["watch", &run]).exits(0).json(), json!({"a": "ran\n"}));
}

#[test]
fn a_subtask_that_names_a_pool_waits_for_it_and_holds_up_no_other() {
    let models = [Model::echoing(), Model::echoing()];
    let mut fleet = Fleet::default();
    fleet.add_worker(&models[0], &[]);
    let user = fleet.user();
    let run = user.submit(job(json!([{"id": "a", "instruction": "a", "pool": "gpu"}, asks("b", &[])]), json!({})));
    wait_until("the reason", || user.status(&run)["reason"].as_str().is_some_and(|why| why.contains("pool `gpu`")));
    wait_until("the other", || user.status(&run)["counts"]["succeeded"] == 1);

    fleet.add_worker(&models[1], &["--pool", "gpu"]);
    user.watch(&run, 0);
    assert_eq!(models.map(|model| (model.count(), model.calls_about("a").len())), [(1, 0), (1, 1)]);
}

#[test]
fn an_old_nats_server_is_refused_at_connect() {
    // No supported source has such a server, so this plays its greeting.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("nats://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.write_all(b"INFO {\"version\":\"2.9.10\",\"max_payload\":1048576,\"headers\":true}\r\n");
            for _ in BufReader::new(&client).lines().map_while(Result::ok).filter(|line| line == "PING") {
                let _ = (&client).write_all(b"PONG\r\n");
            }
        }
    });
    for program in ["muster-worker", "muster-coordinator"] {
        assert_has(
            Sandbox::default().start(program, &["--nats", &url]).finish().exits(1).stderr,
            &["version 2.9.10", "2.10.27 or later"],
        );
    }
}
