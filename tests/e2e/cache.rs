//! `cache: true`.

use muster_tests::{End, Fleet, Model, Reply, Sandbox, assert_has};
use serde_json::{Value, json};

use crate::{asks, asks_with, code_job, codemod, job, many, tokens};

const EACH: &str = "task: t\nmodel: openai/worker\nfiles: '*.txt'\neach: {}\ncache: true";

fn cached(subtasks: Value) -> Value {
    job(subtasks, json!({"cache": true}))
}

/// How many calls a run makes.
#[track_caller]
fn calls(user: &Sandbox, model: &Model, job: impl ToString) -> usize {
    let before = model.count();
    user.run(job, 0);
    model.count() - before
}

#[test]
fn changing_one_file_of_fifty_makes_one_call_on_another_machine_and_the_report_shows_the_saving() {
    let model = Model::new(|call| Reply::output(call.tagged("file")[0].to_uppercase()));
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &[]);
    fleet.add_worker(&model, &["--pool", "other"]);
    let user = fleet.user();
    let other = fleet.user();
    for nth in 0..50 {
        user.write(format!("{nth}.txt"), format!("text {nth}"));
        other.write(format!("{nth}.txt"), format!("text {nth}"));
    }
    let first = user.run(EACH, 0);
    let second = other.write("7.txt", "next 7").run(format!("{EACH}\npool: other"), 0);
    assert_eq!((model.count(), &second["cache"]["hits"]), (51, &json!(49)));
    assert_eq!(second["cache"]["saved_tokens"], tokens(&first) - tokens(&second));
    assert_eq!((&second["result"]["7.txt"], &second["result"]["8.txt"]), (&json!("NEXT 7\n"), &json!("TEXT 8\n")));
    assert_has(other.on("status", &second, &[]).exits(0).stdout, &["cache", "49"]);

    assert_eq!(calls(&user, &model, EACH.replace("cache: true", "")), 50);
    user.muster(&["gc", "--cache"]).exits(0);
    assert_eq!([(); 2].map(|()| calls(&user, &model, EACH)), [50, 0]);
}

#[test]
fn a_change_to_anything_that_a_subtask_saw_runs_it_again() {
    let model = Model::new(|call| Reply::output(format!("{} {}", call.subject(), call.earlier)));
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &["--allow-commands"]);
    let user = fleet.user();
    user.write("a.txt", "same").write("b.txt", "same");
    let base = cached(json!([asks_with("a", json!({"files": ["a.txt"]})), asks("next", &["a"]), asks("apart", &[])]));
    assert_eq!([(); 2].map(|()| calls(&user, &model, &base)), [3, 0]);
    for (parent, key, value, expected) in [
        ("", "task", json!("Another task"), 3),
        ("", "model", json!("openai/other"), 3),
        ("/plan", "conventions", json!(["Be brief"]), 3),
        ("/plan/subtasks/0", "instruction", json!("other"), 2),
        ("/plan/subtasks/0", "done_when", json!("it is short"), 2),
        ("/plan/subtasks/0", "schema", json!({"type": "string"}), 2),
        ("/plan/subtasks/0", "check", json!("exit 0"), 2),
        ("/plan/subtasks/0", "files", json!(["b.txt"]), 2),
        ("/plan/subtasks/0", "reads", json!(["b.txt"]), 2),
        ("/plan/subtasks/0", "timeout", json!("1m"), 0),
        ("", "budget", json!({"tokens": 900_000}), 0),
    ] {
        let mut changed = base.clone();
        changed.pointer_mut(parent).unwrap()[key] = value;
        assert_eq!(calls(&user, &model, changed), expected, "{key}");
    }
}

#[test]
fn failed_empty_cut_off_degraded_and_fetching_work_is_never_cached() {
    let model = Model::new(|call| match (call.subject(), call.model.as_str()) {
        ("failed", _) => Reply::text(json!({"ok": false, "output": "no", "summary": "", "notes": "cannot"})),
        ("empty", _) => Reply::output(json!([])),
        ("cut", _) => call.echo().ending(End::CutOff),
        ("degraded", "worker") => Reply::error(500, "server_error", "down"),
        _ => call.echo(),
    });
    let user = Sandbox::with(&model);
    let empty = asks_with("empty", json!({"schema": {"type": "array", "items": {"type": "string"}}}));
    let fetching = asks_with("fetching", json!({"tools": ["fetch"]}));
    let subtasks =
        json!([asks("failed", &[]), asks("cut", &[]), asks("degraded", &[]), empty, fetching, asks("sound", &[])]);
    let more = json!({"cache": true, "attempts": 1, "tolerate": 0.5, "models": {"fallback": "openai/spare"}});
    let reports = [(); 2].map(|()| user.run(job(subtasks.clone(), more.clone()), 3));
    assert_eq!(crate::column(&reports[1], "subtasks", "status"), crate::column(&reports[0], "subtasks", "status"));
    assert_eq!((&reports[1]["subtasks"][2]["degraded"], &reports[1]["cache"]["hits"]), (&json!(true), &json!(1)));
    assert_eq!(model.calls_about("sound").len(), 1);
}

#[test]
fn a_result_that_its_critic_refused_is_not_reused() {
    let model = Model::new(|call| match call.subject() {
        "critic" => Reply::text(json!({"passes": !call.user.contains("draft 0"), "reasons": ["Too thin"]})),
        _ => Reply::output(format!("draft {}", call.earlier)),
    });
    let user = Sandbox::with(&model);
    let judged = job(many(1), json!({"cache": true, "critic": true}));
    assert_eq!(user.run(&judged, 0)["result"]["s0"], "draft 1");
    assert_eq!((user.run(&judged, 0)["result"]["s0"].clone(), model.count()), (json!("draft 1"), 4));
}

#[test]
fn an_agents_edit_is_reused_until_a_file_that_it_read_changes() {
    let model = Model::new(|call| {
        let read = |path: &str| Reply::tool("read", json!({"path": path}));
        call.turn([read("lib.txt"), read("a.txt"), Reply::write("a.txt", "edited\n")])
    });
    let user = Sandbox::with(&model);
    let edit = code_job(json!([asks_with("edit", json!({"files": ["a.txt"]}))]), json!({"cache": true}));
    user.commit(&[("a.txt", "old\n"), ("lib.txt", "1"), ("unread.txt", "1")]);
    assert_eq!(calls(&user, &model, &edit), 4);
    let report = user.commit(&[("unread.txt", "2")]).run(&edit, 0);
    assert_eq!(model.count(), 4);
    assert_eq!(["a.txt", "unread.txt"].map(|name| user.delivered(&report, name)), ["edited\n", "2"]);
    assert_eq!(calls(user.commit(&[("lib.txt", "2")]), &model, &edit), 4);
}

#[test]
fn a_command_in_a_repository_is_keyed_on_its_whole_starting_tree() {
    let user = Sandbox::default();
    let copy =
        codemod(json!([{"id": "copy", "run": "cat other.txt > a.txt", "files": ["a.txt"]}]), json!({"cache": true}));
    user.commit(&[("a.txt", "old"), ("other.txt", "1")]);
    let run = || {
        let report = user.run(&copy, 0);
        (user.delivered(&report, "a.txt"), report["cache"]["hits"].as_u64().unwrap())
    };
    assert_eq!([run(), run()], [("1".into(), 0), ("1".into(), 1)]);
    user.commit(&[("other.txt", "2")]);
    assert_eq!(run(), ("2".into(), 0));
}

#[test]
fn a_full_cache_drops_its_oldest_and_says_what_is_too_large_for_it() {
    let model = Model::new(|call| Reply::output("x".repeat(if call.subject() == "huge" { 400_000 } else { 200_000 })));
    let user = Sandbox::with(&model);
    user.settings("cache: {max_mib: 1}");
    let one = |id: &str| cached(json!([asks(id, &[])]));
    assert_eq!(calls(&user, &model, one("oldest")), 1);
    assert_eq!(calls(&user, &model, cached(many(6))), 6);
    assert_eq!(["newest", "newest", "oldest"].map(|id| calls(&user, &model, one(id))), [1, 0, 1]);
    assert_has(&user.run(one("huge"), 0)["warnings"], &["did not take `huge`", "cache.max_mib"]);
}

#[test]
fn an_agent_that_saw_a_checks_output_is_keyed_on_the_whole_tree() {
    let model = Model::new(|call| match call.subject() {
        "asks" => call.turn([Reply::tool("check", json!({"name": "show"})), Reply::write("new.txt", "new")]),
        _ => call.turn([
            Reply::tool("write", json!({"path": "new.txt", "content": "wrong", "done": true, "summary": "Done."})),
            Reply::write("new.txt", "right"),
        ]),
    });
    let user = Sandbox::with(&model);
    for (id, check) in [("asks", "exit 0"), ("fails", "cat lib.txt; grep right new.txt")] {
        let subtask = asks_with(id, json!({"files": ["new.txt"], "check": check}));
        let edit = code_job(json!([subtask]), json!({"cache": true, "checks": {"show": "cat lib.txt"}}));
        user.commit(&[("lib.txt", id)]);
        assert_eq!([(); 2].map(|()| calls(&user, &model, &edit)), [3, 0]);
        assert_eq!(calls(user.commit(&[("lib.txt", "changed")]), &model, &edit), 3, "{id}");
    }
}

#[test]
fn a_variable_that_commands_are_given_is_part_of_the_key() {
    let mut user = Sandbox::default();
    user.settings("commands: {env: [MODE]}").write("a.txt", "a");
    for (mode, hits) in [("A", 0), ("B", 0), ("A", 1)] {
        user = user.set("MODE", mode);
        let report = user.run("task: t\nfiles: a.txt\neach: {run: 'printf $MODE'}\ncache: true", 0);
        assert_eq!((&report["result"]["a.txt"], &report["cache"]["hits"]), (&json!(mode), &json!(hits)));
    }
}

#[test]
fn a_result_that_a_person_replaced_does_not_come_back() {
    let model = Model::new(|call| Reply::output(json!({"nth": call.earlier, "confidence": 0.2})));
    let user = Sandbox::with(&model);
    let unsure = job(
        json!([asks_with("a", json!({"schema": {"type": "object"}}))]),
        json!({"cache": true, "min_confidence": 0.5}),
    );
    let first = user.run(&unsure, 0);
    user.write("mine.json", "{}").on("review", &first, &["a", "--edit", "mine.json"]).exits(0);
    assert_eq!(user.run(&unsure, 0)["result"]["a"]["nth"], 1);
}

#[test]
fn a_batch_that_has_only_moved_and_a_part_that_is_the_same_are_reused() {
    let model = Model::new(|call| match call.tagged("file")[..] {
        [one, other] => Reply::output(json!({"input_1": one, "input_2": other})),
        _ => call.echo(),
    });
    let user = Sandbox::with(&model);
    for nth in 1..=6 {
        user.write(format!("{nth}.txt"), nth.to_string());
    }
    let batched = EACH.replace("{}", "{batch: 2}");
    assert_eq!(calls(&user, &model, &batched), 3);
    let moved = user.run(batched.replace("*.txt", "[3-6].txt"), 0);
    assert_eq!((model.count(), &moved["result"]["5.txt"]), (3, &json!("5\n")));

    let split = EACH.replace("*.txt", "big.md");
    let lines = "a line\n".repeat(1000);
    user.settings("models: {openai/worker: {context: 4000}}");
    assert_eq!(calls(user.write("big.md", &lines), &model, &split), 2);
    assert_eq!(calls(user.write("big.md", lines + "one more\n"), &model, &split), 1);
}

#[test]
fn the_saving_leaves_out_the_worst_case_of_a_call_that_was_lost() {
    let model = Model::new(|call| if call.earlier == 0 { call.echo().ending(End::Dropped) } else { call.echo() });
    let user = Sandbox::with(&model);
    let first = user.run(cached(many(1)), 0);
    let metered = tokens(&first) - first["usage"]["unmetered_tokens"].as_u64().unwrap();
    assert_eq!(first["subtasks"][0]["cost"]["unmetered"]["tokens"], first["usage"]["unmetered_tokens"]);
    assert_eq!(user.run(cached(many(1)), 0)["cache"]["saved_tokens"], metered);
}
