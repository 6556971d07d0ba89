//! The built-in agent: how its loop ends, what its tools refuse, and what survives the loss of its worker.

use std::os::unix::fs::symlink;

use muster_tests::{End, Fleet, Latch, Model, Reply, Sandbox, assert_has, assert_lacks, wait_until};
use serde_json::{Value, json};

use crate::{code_job, column};

/// A subtask whose instruction is its id, and whose file is named after it.
fn edits(id: &str, more: Value) -> Value {
    let mut subtask =
        json!({"id": id, "instruction": id, "files": id, "check": format!("cat {id}; grep -qx good {id}")});
    subtask.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    subtask
}

#[test]
fn an_agent_ends_in_one_of_seven_ways_and_only_the_diff_and_the_check_make_a_success() {
    let model = Model::new(|call| match call.subject() {
        "completed" => call.turn([Reply::write("completed", "good\n")]),
        "signal" => call.turn([
            Reply::write(".muster-done", "too soon"),
            Reply::write("signal", "good\n").and("write", json!({"path": ".muster-done", "content": "It is good."})),
        ]),
        "throttled" => Reply::throttled("1"),
        "poor" => Reply::tool("tree", "{}"),
        "blocked" => Reply::tool("give_up", json!({"reason": "the schema is missing"})),
        "wandering" if call.earlier % 2 == 0 => Reply::write("wandering", &"again ".repeat(call.earlier + 1)),
        _ => Reply::text("All done, and every test passes."),
    });
    let user = Sandbox::with(&model);
    user.commit(&[("README", "")]);
    let subtasks = json!([
        edits("completed", json!({})),
        edits("signal", json!({})),
        edits("stuck", json!({})),
        edits("throttled", json!({})),
        edits("poor", json!({"budget": {"tokens": 6000}})),
        edits("blocked", json!({})),
        edits("wandering", json!({"max_iterations": 4})),
        edits("liar", json!({"check": null})),
    ]);
    let more = json!({"tolerate": 1, "attempts": 1, "rate_limit_wait": "1s", "max_output_tokens": 100});
    let report = user.run(code_job(subtasks, more), 3);

    let exits = [
        "completed",
        "file_signal",
        "circuit_breaker",
        "rate_limit",
        "cost_ceiling",
        "blocked",
        "max_iterations",
        "circuit_breaker",
    ];
    assert_eq!(column(&report, "subtasks", "exit"), json!(exits));
    assert_eq!(column(&report, "subtasks", "iterations"), json!([1, 2, 3, 0, 0, 0, 4, 3]));
    assert_has(&report["subtasks"][7]["reason"], &["no file was changed"]);
    assert_eq!(
        user.git(&["ls-tree", "--name-only", report["branch"].as_str().unwrap()]),
        "README\ncompleted\nsignal\n"
    );
    assert_eq!(report["result"]["signal"], "It is good.");

    let fetched = user.on("fetch", &report, &["--json"]).exits(0).json();
    let lost = fetched["patches"].as_array().unwrap().iter().find(|patch| patch["subtask"] == "wandering").unwrap();
    assert_eq!(user.git(&["show", &format!("{}:wandering", lost["ref"].as_str().unwrap())]), "again ".repeat(7));
}

#[test]
fn tools_keep_to_the_subtasks_files_and_cannot_leave_the_worktree() {
    let outside = Sandbox::default();
    let secret = outside.write("secret", "the secret").path("secret");
    let paths =
        ["../../stdin", secret.to_str().unwrap(), "mine/out", "mine/folder/secret", ".git/config", "mine/../.git/HEAD"]
            .map(String::from);
    let model = Model::new(move |call| {
        let each = |tool: &str, paths: &[String]| {
            paths.iter().fold(Reply::text(""), |reply, path| {
                reply.and(tool, json!({"path": path, "content": "x", "pattern": "secret"}))
            })
        };
        call.turn(
            [
                each("read", &paths),
                each("write", &[&paths[..], &["theirs", "mine/in", "mine/up/theirs"].map(String::from)].concat()),
                each("search", &["mine".into()])
                    .and("move", json!({"from": "mine/a", "to": "b"}))
                    .and("delete", json!({"path": "theirs"})),
                Reply::tool("read", json!({"path": "mine/in"})).and("shell", "{}").and("edit", "{not json"),
                Reply::write("mine/cut", "half").ending(End::CutOff),
            ]
            .into_iter()
            .take(if call.user.contains("cut off") { 0 } else { 5 })
            .chain([Reply::write("mine/new/file", "x")]),
        )
    });
    let user = Sandbox::with(&model);
    user.write("repo/mine/a", "a");
    for (target, link) in
        [(secret.clone(), "out"), (outside.path(""), "folder"), ("../theirs".into(), "in"), ("..".into(), "up")]
    {
        symlink(target, user.path("repo/mine").join(link)).unwrap();
    }
    user.commit(&[("theirs", "their text")]);
    let report = user.run(code_job(json!([{"id": "a", "instruction": "a", "files": "mine"}]), json!({})), 0);

    let heard = &model.calls()[4].heard;
    assert_eq!(
        heard.iter().map(|results| results.matches("Error: ").count()).collect::<Vec<_>>(),
        [6, 9, 2, 2],
        "{heard:#?}"
    );
    assert_has(&heard[3], &["their text", "no tool `shell`", "arguments are not valid"]);
    assert_lacks(model.calls()[4].prompt(), &["the secret"]);
    assert_eq!(user.git(&["diff", "--name-status", "main", report["branch"].as_str().unwrap()]), "A\tmine/new/file\n");
    assert_eq!(outside.read("secret"), "the secret");
}

#[test]
fn a_long_task_stays_within_the_window_and_sees_both_ends_of_a_long_failure() {
    let model = Model::new(|call| match call.earlier {
        0..12 => Reply::tool("read", json!({"path": "big", "from_line": call.earlier * 50 + 1})),
        12 => Reply::text("Done."),
        13 => Reply::write("a", "good\n"),
        _ => Reply::text("Done now."),
    });
    let user = Sandbox::with(&model);
    user.settings("models: {openai/worker: {context: 8000}}");
    user.commit(&[("big", &(1..=3000).map(|line| format!("line {line} of a long file\n")).collect::<String>())]);
    let check = "grep -qx good a || { echo FIRST; seq 100000; echo LAST; exit 1; }";
    user.run(code_job(json!([edits("a", json!({"check": check}))]), json!({"max_output_tokens": 1000})), 0);

    let calls = model.calls();
    assert!(
        calls.iter().all(|call| call.bytes / 3 + 1000 <= 8000),
        "{:?}",
        calls.iter().map(|call| call.bytes).collect::<Vec<_>>()
    );
    assert!(calls.iter().any(|call| call.user.contains("outgrew your context")));
    for (turn, call) in calls[1..=12].iter().enumerate() {
        assert_has(call.prompt(), &[&format!("line {} of", turn * 50 + 1), "Instruction: a"]);
    }
    assert_has(calls[13].prompt(), &["FIRST", "bytes left out", "LAST"]);
}

#[test]
fn a_lost_worker_or_a_failing_provider_costs_only_the_call_in_flight() {
    let latch = Latch::default();
    let held = latch.clone();
    let model = Model::new(move |call| match call.earlier {
        1 | 3 | 5 | 7 => Reply::error(500, "api_error", "boom"),
        8 => {
            held.wait();
            call.echo()
        }
        _ => call.turn(["1", "2", "3", "4", "5"].map(|name| Reply::write(name, name))),
    });
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &[]);
    let user = fleet.user();
    user.commit(&[("README", "")]);
    let run = user.submit(code_job(json!([{"id": "a", "instruction": "a"}]), json!({})));
    wait_until("the fifth turn", || model.count() == 9);
    drop(fleet.workers.remove(0));
    fleet.add_worker(&model, &[]);

    let report = user.watch(&run, 0);
    latch.open();
    assert_eq!(
        model.calls().iter().map(|call| call.heard.len()).collect::<Vec<_>>(),
        [0, 1, 1, 2, 2, 3, 3, 4, 4, 4, 5]
    );
    assert_eq!(user.git(&["ls-tree", "--name-only", report["branch"].as_str().unwrap()]), "1\n2\n3\n4\n5\nREADME\n");
}

#[test]
fn a_run_that_pauses_for_money_in_the_middle_of_a_conversation_repeats_no_call() {
    let model =
        Model::new(|call| call.turn((0..6).map(|turn| Reply::write(&format!("f{turn}"), &"text ".repeat(200)))));
    let user = Sandbox::with(&model);
    user.commit(&[("README", "")]);
    let job = code_job(
        json!([{"id": "a", "instruction": "a"}]),
        json!({"budget": {"tokens": 7000}, "max_output_tokens": 400}),
    );
    let paused = user.run(job, 4);
    assert!((1..6).contains(&model.count()) && model.metered() <= 7000);
    let report = user.on("resume", &paused, &["--budget-tokens", "100000", "--json"]).exits(0).json();
    assert_eq!((model.count(), &report["subtasks"][0]["changed_files"]), (7, &json!(6)));
}

#[test]
fn an_agent_whose_provider_always_fails_at_the_same_turn_uses_up_its_attempts() {
    let model = Model::new(|call| call.turn([Reply::tool("tree", "{}"), Reply::error(500, "api_error", "down")]));
    let user = Sandbox::with(&model);
    let report =
        user.commit(&[("README", "")]).run(code_job(json!([edits("stuck", json!({}))]), json!({"attempts": 2})), 1);
    assert_eq!((&report["subtasks"][0]["cause"], model.count()), (&json!("provider_error"), 3));
}

#[test]
fn what_an_agent_did_before_a_failed_check_reaches_its_commit_its_dependents_and_the_synthesis() {
    let model = Model::new(|call| match call.subject() {
        "synthesis" => call.echo(),
        "after" => call.turn([Reply::write("b.py", "new\n")]),
        _ => call.turn([
            Reply::write("a.py", "def sum_up(): retrun 1\n"),
            Reply::text(
                "Sure! I have renamed total to sum_up, as you asked, and I think that it reads much better now.",
            ),
            Reply::write("a.py", "def sum_up(): return 1\n"),
            Reply::text("Fixed a typo."),
        ]),
    });
    let user = Sandbox::with(&model);
    user.commit(&[("a.py", "def total(): return 1\n"), ("b.py", "old\n")]);
    let subtasks = json!([
        {"id": "rename", "instruction": "Give total a better name. Keep it short.", "files": ["a.py"], "check": "grep -q return a.py"},
        {"id": "after", "instruction": "after", "files": ["b.py"], "depends_on": ["rename"]},
    ]);
    let report = user.run(code_job(subtasks, json!({"merge": "synthesize"})), 0);
    let commit = |format: &str| user.git(&["log", "-1", format, report["subtasks"][0]["commit"].as_str().unwrap()]);
    assert_eq!(commit("--format=%s"), "rename: Give total a better name\n");
    for told in [
        commit("--format=%b"),
        model.calls_about("after")[0].user.clone(),
        model.calls_about("synthesis")[0].user.clone(),
    ] {
        assert_has(told.replace('\n', " "), &["renamed total to sum_up", "Then: Fixed a typo."]);
    }
}
