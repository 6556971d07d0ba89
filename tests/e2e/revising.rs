//! Replanning between rounds, and the supervisor.

use muster_tests::{Call, Fleet, Model, Reply, Sandbox, assert_has};
use serde_json::{Value, json};

use crate::{asks, asks_with, column, job, many};

fn revision(subtasks: Value, drop: &[&str]) -> Reply {
    Reply::text(json!({"subtasks": subtasks, "drop": drop}))
}

fn subjects(model: &Model) -> Vec<String> {
    model.calls().iter().map(|call| call.subject().to_owned()).collect()
}

#[test]
fn after_each_round_the_planner_may_add_change_or_drop_what_has_not_started_within_the_same_checks() {
    let model = Model::new(|call| match (call.subject(), call.earlier) {
        ("replan", 0) => revision(many(547), &[]),
        ("replan", 1) => revision(json!([asks("first", &[]), {"id": "x", "run": "touch planted"}]), &[]),
        ("replan", 2) => revision(json!([asks("loop", &["loop"])]), &["needless"]),
        ("replan", 3) => {
            let changed =
                json!({"id": "second", "instruction": "reworded", "depends_on": ["found"], "files": ["a.txt"]});
            revision(json!([asks("found", &["first"]), changed]), &["needless"])
        }
        ("replan", _) => revision(json!([]), &[]),
        _ => call.echo(),
    });
    let user = Sandbox::with(&model);
    user.write("a.txt", "a");
    let subtasks = json!([
        asks("first", &[]),
        asks("second", &["first"]),
        asks_with("needless", json!({"depends_on": "first", "files": "a.txt"}))
    ]);
    let report = user.run(job(subtasks, json!({"replan": {"max_rounds": 2}, "max_subtasks": 50, "attempts": 4})), 0);

    assert_eq!(subjects(&model), ["first", "replan", "replan", "replan", "replan", "found", "replan", "reworded"]);
    let told: Vec<String> = model.calls_about("replan").iter().map(Call::prompt).collect();
    assert_has(&told[0], &[r#""id":"first","status":"succeeded","open":false"#, "Done."]);
    assert_has(&told[1], &["there are 547, and max_subtasks is 50"]);
    assert_has(&told[2], &["`first` has started", "may not write commands"]);
    assert_has(&told[3], &["depends on itself", "no subtask is assigned `a.txt`"]);
    assert_eq!(
        (column(&report, "subtasks", "id"), &report["inputs"][0]["subtask"]),
        (json!(["first", "second", "found"]), &json!("second"))
    );
    assert_eq!(user.status(report["run"].as_str().unwrap())["counts"], report["counts"]);
}

#[test]
fn rounds_are_limited_however_much_the_planner_wants_to_add() {
    let model = Model::new(|call| match call.subject() {
        "replan" => revision(json!([asks(&format!("more{}", call.earlier), &[])]), &[]),
        _ => call.echo(),
    });
    Sandbox::with(&model).run(job(many(1), json!({"replan": true})), 0);
    assert_eq!(subjects(&model), ["s0", "replan", "more0", "replan", "more1", "replan", "more2"]);
}

#[test]
fn an_agent_with_too_many_units_asks_for_a_replan() {
    let model = Model::new(|call| match (call.subject(), call.earlier) {
        ("wide", _) => Reply::tool(
            "delegate",
            json!({"task": "Look", "units": (0..31).map(|n| format!("topic {n}")).collect::<Value>()}),
        ),
        ("replan", 0) => revision(json!([asks("left", &[]), asks("right", &[])]), &["wide"]),
        ("replan", _) => revision(json!([]), &[]),
        _ => Reply::text("Done."),
    });
    let report =
        Sandbox::with(&model).run(job(json!([asks("wide", &[])]), json!({"replan": true, "tools": "delegate"})), 0);
    assert_has(&model.calls_about("replan")[0].user, &["it has 31 units", "topic 30"]);
    assert_eq!((column(&report, "subtasks", "id"), model.count()), (json!(["left", "right"]), 5));
}

#[test]
fn a_supervisor_rewords_splits_or_reassigns_what_is_about_to_fail_in_a_bounded_number_of_calls() {
    let model = Model::new(|call| {
        let failing = call.user.split("<failing id=\"").nth(1).and_then(|rest| rest.split('"').next());
        Reply::text(match (failing, call.subject()) {
            (Some("vague"), _) => json!({"action": "reword", "instruction": "clear"}),
            (Some("big"), _) => json!({"action": "split", "subtasks": [asks("half", &[]), asks("rest", &[])]}),
            (Some("hard"), _) => json!({"action": "reassign", "model": "anthropic/strong", "pool": "special"}),
            (Some(_), _) => json!({"action": "reassign", "model": "openai/dearest"}),
            (_, "vague" | "big" | "hard" | "lost" | "late") if call.model != "strong" => {
                json!({"ok": false, "output": "", "notes": "too much"})
            }
            _ => return call.echo(),
        })
    });
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &[]);
    fleet.add_worker(&model, &["--pool", "special"]);
    let subtasks = json!([
        asks("root", &[]),
        asks("vague", &[]),
        asks("big", &["root"]),
        asks("hard", &[]),
        asks("lost", &[]),
        asks("next", &["big", "vague", "hard"]),
        asks("late", &["next"])
    ]);
    let supervisor = json!({"max_calls": 4, "models": ["anthropic/strong"], "pools": ["special"]});
    let report = fleet.user().run(job(subtasks, json!({"supervisor": supervisor, "attempts": 1, "tolerate": 0.3})), 3);

    assert_eq!(
        column(&report, "subtasks", "id"),
        json!(["root", "vague", "hard", "lost", "next", "late", "half", "rest"])
    );
    assert_eq!(
        (&report["failures"][0]["subtasks"], model.calls_about("supervisor").len()),
        (&json!(["lost", "late"]), 4)
    );
    let mut given =
        model.calls_about("next")[0].tagged("result").iter().map(|it| it.trim().to_owned()).collect::<Vec<_>>();
    given.sort();
    assert_eq!(given, ["RESULT(clear)", "RESULT(half)", "RESULT(hard)", "RESULT(rest)"]);
    assert_eq!(model.calls_about("half")[0].tagged("result"), ["RESULT(root)\n"]);
    assert_has(fleet.workers[1].stderr(), &["\"hard\""]);
}

#[test]
fn no_revision_gets_a_subtask_past_its_check_or_puts_a_model_in_a_commands_place() {
    let model = Model::new(|call| match (call.subject(), call.earlier) {
        ("supervisor", _) => {
            Reply::text(json!({"action": "split", "subtasks": [asks("part", &[]), asks("whole", &["part"])]}))
        }
        ("replan", 0) => revision(json!([asks("second", &["first"])]), &[]),
        ("replan", _) => revision(json!([]), &[]),
        _ => call.echo(),
    });
    let user = Sandbox::with(&model);
    let checked = asks_with("big", json!({"check": "grep -q never"}));
    let report = user.run(job(json!([checked]), json!({"supervisor": {"max_calls": 1}, "attempts": 1})), 1);
    assert_eq!(column(&report, "subtasks", "cause"), json!([null, "check_failed"]));

    let commands =
        json!([{"id": "first", "run": "echo IMPORTANT"}, {"id": "second", "run": "echo hi", "depends_on": "first"}]);
    assert_eq!(user.run(job(commands, json!({"replan": {"max_rounds": 1}})), 0)["result"]["second"], "hi\n");
    let told = [r#""open":false,"command":"echo hi""#, r#""outcome":"IMPORTANT""#, "`second` is a command"];
    assert_has(&model.calls_about("replan")[1].user, &told);
}
