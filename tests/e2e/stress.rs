//! Values, links and servers that are far from the usual.

use std::convert::Infallible;

use axum::{Router, body::Body, http::StatusCode};
use bytes::Bytes;
use muster_tests::{Fleet, Link, Model, Nats, Reply, Sandbox, assert_has, assert_lacks, serve, wait_until};
use serde_json::{Value, json};

use crate::{asks, asks_with, codemod, column, job, many, tokens};

#[test]
fn a_tie_among_many_voters_goes_again_though_its_record_outgrows_a_message_and_is_backed_up() {
    let model = Model::new(|call| match call.subject()[1..].parse::<usize>().unwrap() {
        _ if call.earlier > 0 => Reply::output("agreed"),
        number => Reply::output(["yes", "no"][number % 2]),
    });
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &["--slots", "32"]);
    let user = fleet.user();
    let tied = user.run(job(many(130), json!({"merge": "vote"})), 4);
    let note = "n".repeat(8000);
    let report = user.on("review", &tied, &["merge", "--send-back", &note, "--json"]).exits(0).json();
    assert_eq!((&report["result"], model.count()), (&json!("agreed"), 260));

    let other = Fleet::default();
    for (chore, fleet) in [("backup", &fleet), ("restore", &other)] {
        user.start("muster-coordinator", &[chore, "saved", "--nats", &fleet.nats[0].url()]).finish().exits(0);
    }
    assert!(other.user().on("status", &tied, &["--json"]).json() == report);
}

#[test]
fn a_run_that_takes_a_deleted_runs_id_gets_nothing_of_that_run() {
    let (model, old_answer) = Model::holding(&["old"]);
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &["--slots", "2"]);
    let submit = |instruction: &str, pool: &str| {
        let subtasks = json!([{"id": "only", "instruction": instruction}]);
        let submission = json!({"run": "mine", "job": job(subtasks, json!({"pool": pool}))});
        assert_eq!(fleet.post("/v1/runs", &submission).0, 201);
    };
    submit("old", "default");
    wait_until("the call", || model.count() == 1);
    // The worker hears of nothing until its answer has come, and the new run has an attempt of the same number.
    fleet.workers[0].signal(nix::sys::signal::Signal::SIGSTOP);
    old_answer.open();
    assert_eq!(fleet.delete("/v1/runs/mine"), 204);
    submit("new", "default");
    fleet.workers[0].signal(nix::sys::signal::Signal::SIGCONT);
    let report = fleet.user().watch("mine", 0);
    assert_eq!((&report["result"], &report["usage"]["calls"]), (&json!({"only": "new 0"}), &json!(1)));
}

#[test]
fn a_gateways_error_counts_at_its_worst_case_and_a_providers_own_is_free() {
    let page = |status| Reply::Http { status, headers: vec![], body: "<h1>upstream</h1>".into() };
    for (reply, unmetered) in [
        (Reply::error(502, "bad_gateway", "no"), 1),
        (page(504), 1),
        (page(503), 1),
        (Reply::error(503, "busy", "no"), 0),
    ] {
        let model = Model::new(move |call| if call.earlier == 0 { reply.clone() } else { call.echo() });
        assert_eq!(Sandbox::with(&model).run(job(many(1), json!({})), 0)["usage"]["unmetered_calls"], unmetered);
    }
    let model = Model::new(move |_| page(504));
    let more = json!({"budget": {"tokens": 8000}, "max_output_tokens": 3000, "attempts": 10});
    let report = Sandbox::with(&model).run(job(many(1), more), 4);
    assert_eq!((&report["cause"], model.count()), (&json!("cost_ceiling"), 2));
    assert!(tokens(&report) <= 8000);
}

#[test]
fn a_resume_that_was_held_up_on_its_way_to_nats_does_not_undo_a_later_cancel() {
    let model = Model::echoing();
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &[]);
    let link = Link::to(&fleet.nats[0].url());
    fleet.variables[0].1 = format!("nats://{}", link.address);
    let standby = fleet.add_coordinator();
    let user = fleet.user();
    // It is held before it has read anything, and then as it writes.
    for trigger in ["STREAM.MSG.GET.MUSTER_JOURNAL", "PUB muster.run."] {
        let paused = user.run(job(many(1), json!({"budget": {"tokens": 10}})), 4);
        let url = format!("{standby}/v1/runs/{}/resume", paused["run"].as_str().unwrap());
        link.freeze_at(trigger);
        let more = json!({"budget": {"tokens": 100_000}});
        let resuming = std::thread::spawn(move || Fleet::request(&url, Some("fleet-token"), Some(&more)));
        wait_until("the link to freeze", || link.is_frozen());
        user.on("cancel", &paused, &[]).exits(0);
        link.thaw();
        assert!([409, 503].contains(&resuming.join().unwrap().0));
        assert_eq!(user.on("status", &paused, &["--json"]).json()["status"], "cancelled");
    }
    assert_eq!(model.count(), 0);
}

#[test]
fn one_workers_wrong_key_sets_it_aside_and_every_workers_pauses_the_run() {
    let refusing = Model::new(|_| Reply::error(401, "authentication_error", "wrong key"));
    let sound = Model::new(|call| match call.model.as_str() {
        "forbidden" => Reply::error(403, "permission_error", "not for you"),
        _ => call.echo(),
    });
    let mut fleet = Fleet::default();
    fleet.add_worker(&refusing, &["--slots", "2"]);
    fleet.add_worker(&sound, &["--slots", "2"]);
    fleet.add_worker(&sound, &["--slots", "2"]);
    let user = fleet.user();
    let report = user.run(job(many(30), json!({"attempts": 1})), 0);
    assert_eq!((&report["counts"]["succeeded"], sound.count()), (&json!(30), 30));
    assert!((1..=4).contains(&refusing.count()), "{}", refusing.count());
    let name = fleet.workers[0].said("working name=\"").split('"').next().unwrap().to_owned();
    assert_has(user.muster(&["doctor"]).exits(1).stdout, &[&format!("the worker {name} is set aside"), "wrong key"]);

    assert_eq!(user.run(job(many(3), json!({"model": "openai/forbidden"})), 4)["cause"], "bad_key");
    let workers = json!({"all": fleet.json("/v1/workers")});
    assert_eq!(column(&workers, "all", "set_aside").as_array().unwrap().iter().filter(|it| it.is_string()).count(), 1);
    user.run(job(many(3), json!({})), 0);
}

#[test]
fn results_too_large_to_hold_at_once_are_printed_and_saved_whole() {
    let user = Sandbox::default();
    let large = |id: &str| json!({"id": id, "run": format!("yes '\"é{id}' | head -c 18000000")});
    user.write(
        "job.yaml",
        job(json!([large("a"), large("b"), {"id": "c", "run": "echo small"}]), json!({})).to_string(),
    );
    let printed = user.muster(&["run", "job.yaml"]).exits(0).json();
    let expected = json!({"a": "\"éa\n".repeat(3_600_000), "b": "\"éb\n".repeat(3_600_000), "c": "small\n"});
    assert!(printed == expected);
    user.muster(&["result", "last", "--out", "out"]).exits(0);
    assert!(user.read("out/b.txt") == expected["b"] && user.read("out/c.txt") == "small\n");
}

#[test]
fn an_answer_or_an_error_that_never_ends_is_cut_off() {
    for (status, kind, said) in [
        (200, "text/event-stream", "without ending"),
        (200, "application/json", "without ending"),
        (500, "text/plain", "HTTP 500"),
    ] {
        let answer = move || async move {
            let endless = futures::stream::repeat(Ok::<_, Infallible>(Bytes::from(vec![b'x'; 1 << 20])));
            (StatusCode::from_u16(status).unwrap(), [("content-type", kind)], Body::from_stream(endless))
        };
        let user = Sandbox::default();
        user.settings(&format!("providers: {{odd: {{base_url: '{}'}}}}", serve(Router::new().fallback(answer))));
        let report = user.run(job(many(1), json!({"model": "odd/m", "attempts": 1})), 1);
        assert_has(&report["reason"], &[said]);
    }
}

#[test]
fn a_schema_whose_references_multiply_is_refused_before_any_call() {
    let level = |level: usize| {
        let next =
            if level < 24 { json!({"$ref": format!("#/$defs/d{}", level + 1)}) } else { json!({"type": "null"}) };
        (format!("d{level}"), json!({"allOf": [next, next]}))
    };
    let schema = json!({"$ref": "#/$defs/d0", "$defs": (0..=24).map(level).collect::<Value>()});
    let model = Model::echoing();
    let user = Sandbox::with(&model);
    user.write("job.yaml", job(json!([asks_with("a", json!({"schema": schema}))]), json!({})).to_string());
    assert_has(user.muster(&["run", "job.yaml"]).exits(2).stderr, &["once each $ref is written out"]);
    assert_eq!(model.count(), 0);
}

#[test]
fn when_nats_comes_back_with_small_messages_the_run_and_doctor_say_so_and_nothing_is_lost() {
    let answer = muster_tests::Latch::default();
    let held = answer.clone();
    let model = Model::new(move |_| {
        held.wait();
        Reply::output("x".repeat(200_000))
    });
    let mut fleet = Fleet::on(vec![Nats::default()], vec![]);
    fleet.add_worker(&model, &[]);
    let user = fleet.user();
    let run = user.submit(job(json!([asks("a", &[])]), json!({})));
    wait_until("the call", || model.count() == 1);
    let usual = fleet.nats[0].config.clone();
    fleet.nats[0].config += "\nmax_payload: 65536";
    fleet.nats[0].start();
    answer.open();
    wait_until("the reason", || {
        fleet.get(&format!("{}/v1/runs/{run}/progress", fleet.url)).1.contains("max_payload of 65536")
    });
    wait_until("doctor's verdict", || {
        let said = user.muster(&["doctor"]);
        said.code == Some(1) && said.stdout.contains("max_payload of 65536")
    });
    fleet.nats[0].config = usual;
    fleet.nats[0].start();
    user.watch(&run, 0);
    assert_eq!(model.count(), 1);
}

#[test]
fn a_confined_command_finds_no_token_in_local_modes_files_and_cannot_join_its_host() {
    let user = Sandbox::default();
    user.commit(&[("a.txt", "a\n")]);
    let local = user.path("../home/.muster/local");
    let command = format!(
        "cat {0}/host.json {0}/nats.conf; MUSTER_HOME={0}/.. {1} list 2>&1 || echo refused",
        local.display(),
        muster_tests::binary("muster").display()
    );
    let report = user.run(codemod(json!([{"id": "look", "run": command}]), json!({})), 0);
    let seen = report["subtasks"][0]["output"].as_str().unwrap();
    assert_has(seen, &["\"port\"", "token: $TOKEN", "refused"]);
    assert_lacks(seen, &["\"token\"", "nats://", report["run"].as_str().unwrap()]);
}
