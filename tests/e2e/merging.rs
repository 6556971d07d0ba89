//! Votes, fields, the judge, the critic, and a synthesis of more than fits.

use muster_tests::{Call, Model, Reply, Sandbox, assert_has, assert_lacks};
use serde_json::{Value, json};

use crate::{asks, asks_with, codemod, column, job, many};

/// Commands that print these answers.
fn saying(answers: &[Value], more: Value) -> Value {
    let says = |(n, answer): (usize, &Value)| json!({"id": format!("s{n}"), "run": format!("echo '{}'", answer.as_str().map_or(answer.to_string(), Into::into))});
    let mut job = codemod(answers.iter().enumerate().map(says).collect(), more);
    job.as_object_mut().unwrap().remove("repo");
    job
}

#[test]
fn a_vote_needs_no_model_and_a_tie_is_a_conflict() {
    let user = Sandbox::default();
    let report = user.run(
        saying(&[json!("Lyon"), json!("Paris"), json!(" paris.")], json!({"merge": "vote", "check": "grep -x Paris"})),
        0,
    );
    assert_eq!((&report["result"], &report["review"]), (&json!("Paris\n"), &json!([])));
    assert_has(&report["conflicts"], &["2 for `Paris` (`s1`, `s2`); 1 for `Lyon`"]);

    let tied = user.run(saying(&[json!("Lyon"), json!("Paris")], json!({"merge": "vote"})), 4);
    assert_eq!(
        (&tied["cause"], &tied["result"], &tied["review"]),
        (&json!("needs_review"), &Value::Null, &json!(["@merge"]))
    );
    assert_has(&tied["conflicts"], &["A tie"]);
    assert_eq!(user.on("review", &tied, &["merge", "--pick", "2"]).exits(0).stdout, "Paris\n");
}

#[test]
fn a_step_that_only_prepares_has_no_vote_and_a_choice_that_fails_the_check_can_be_made_again() {
    let user = Sandbox::default();
    let mut job =
        saying(&["data", "Oslo", "Bergen"].map(Value::from), json!({"merge": "vote", "check": "grep -q Oslo"}));
    job["plan"]["subtasks"][1]["depends_on"] = "s0".into();
    let tied = user.run(job, 4);
    assert_lacks(&tied["conflicts"], &["data"]);
    user.on("review", &tied, &["merge", "--pick", "2"]).exits(4);
    assert_has(user.on("review", &tied, &[]).exits(0).stdout, &["the last choice was refused"]);
    let picked = user.on("review", &tied, &["merge", "--pick", "1", "--json"]).exits(0).json();
    assert_eq!(picked["result"], "Oslo\n");
    assert_has(&picked["conflicts"], &["A person picked"]);
}

#[test]
fn a_synthesis_that_finds_a_conflict_goes_to_review() {
    let model = Model::new(|call| match call.subject() {
        "synthesis" => Reply::text(json!({"ok": true, "output": "Either", "conflicts": ["x against y"]})),
        _ => call.echo(),
    });
    let user = Sandbox::with(&model);
    let report = user.run(job(many(2), json!({"merge": "synthesize"})), 0);
    assert_eq!(report["review"], json!(["@synthesis"]));
    user.on("review", &report, &["synthesis", "--send-back", "Prefer x"]).exits(0);
    assert_has(&model.calls()[3].user, &["Either", "Prefer x"]);
}

#[test]
fn samples_ask_one_subtask_several_times_and_its_dependents_get_the_majority() {
    let model = Model::new(|call| match call.subject() {
        "pick" => Reply::output(["red", "blue", "blue"][call.earlier]),
        "shape" => Reply::output(
            [json!({"a": 1, "b": 1}), json!({"a": 1, "b": 2}), json!({"a": 2, "b": 2})][call.earlier].clone(),
        ),
        _ => call.echo(),
    });
    let subtasks = json!([
        asks_with("pick", json!({"samples": 3})),
        asks_with("shape", json!({"samples": 3, "schema": {"type": "object"}})),
        asks("next", &["pick"])
    ]);
    let report = Sandbox::with(&model).run(job(subtasks, json!({})), 0);
    assert_eq!((&report["result"]["shape"], model.count()), (&json!({"a": 1, "b": 2}), 7));
    assert_eq!(model.calls_about("next")[0].tagged("result"), ["blue\n"]);
}

fn claims() -> [Value; 2] {
    [
        json!({"name": "Oslo", "founded": {"value": 1040, "confidence": 0.9, "evidence": ["a saga"]}, "river": "Aker"}),
        json!({"name": "oslo", "founded": {"value": 1048, "confidence": 0.4, "evidence": ["a charter"]}, "river": "Alna", "area": 454}),
    ]
}

#[test]
fn fields_are_merged_by_confidence_with_a_diff_and_what_is_level_goes_to_review() {
    let user = Sandbox::default();
    let report = user.run(saying(&claims(), json!({"merge": "fields"})), 4);
    let diff = [
        "river: \"Aker\" (`s0`; confidence 0.5, evidence 0) against \"Alna\" (`s1`; confidence 0.5, evidence 0); not decided",
        "founded: 1040 (`s0`; confidence 0.9, evidence 1) against 1048 (`s1`; confidence 0.4, evidence 1); took the first",
    ];
    assert_eq!(report["conflicts"], json!(diff));
    let result = user.on("review", &report, &["merge", "--pick", "2"]).exits(0).json();
    assert_eq!(result, json!({"name": "Oslo", "founded": claims()[0]["founded"], "river": "Alna", "area": 454}));
    assert_has(
        &user.run(saying(&[json!("prose")], json!({"merge": "fields"})), 1)["reason"],
        &["`s0` is not one", "`schema`"],
    );
}

#[test]
fn a_judge_rules_on_the_disagreements_alone_after_a_bounded_debate() {
    let model = Model::new(|call| match call.subject() {
        "judge" if call.user.contains("Lyon") => {
            Reply::text(json!({"rulings": [{"dispute": 1, "reason": "Neither has evidence", "position": null}]}))
        }
        "judge" => Reply::text(
            json!({"rulings": [{"dispute": 1, "reason": "A charter is dated", "position": 2}, {"dispute": 2, "reason": "", "position": 1}]}),
        ),
        side => Reply::output(format!("ARGUMENT {} {}", &side[19..20], call.earlier)),
    });
    let user = Sandbox::with(&model);
    let judged = |answers: &[Value], debate: u32| {
        let mut job = saying(answers, json!({"merge": "judge", "debate": debate}));
        job["model"] = "openai/judge".into();
        job
    };
    let report = user.run(judged(&claims(), 2), 0);
    assert_eq!(
        (&report["result"]["founded"]["value"], &report["result"]["river"], model.count()),
        (&json!(1048), &json!("Aker"), 5)
    );
    let ruling = &model.calls_about("judge")[0].user;
    assert_has(ruling, &["a charter", "ARGUMENT 1 0", "ARGUMENT 2 1"]);
    assert_lacks(ruling, &["Oslo", "454"]);
    assert_has(&model.calls()[2].user, &["ARGUMENT 1 0", "ARGUMENT 2 0"]);
    assert_has(&report["conflicts"], &["A charter is dated"]);

    user.run(judged(&[json!("Paris"), json!("Paris")], 2), 0);
    assert_eq!(model.count(), 5);
    assert_eq!(user.run(judged(&[json!("Paris"), json!("Lyon")], 0), 4)["cause"], "needs_review");
}

#[test]
fn a_critic_sends_a_result_back_with_reasons_before_its_dependents_start() {
    let model = Model::new(|call| match call.subject() {
        "critic" => Reply::text(json!({"reasons": ["It names no year"], "passes": call.user.contains("good 1")})),
        id => Reply::output(format!("{id} {}", call.earlier)),
    });
    let user = Sandbox::with(&model);
    let judged = |id: &str| asks_with(id, json!({"critic": true, "done_when": "it names the year"}));
    let subtasks = json!([judged("good"), asks("next", &["good"]), judged("poor")]);
    let report = user.run(job(subtasks.clone(), json!({"tolerate": 0.5, "models": {"judge": "openai/strict"}})), 3);
    assert_eq!(
        (column(&report, "subtasks", "attempts"), &report["subtasks"][2]["cause"]),
        (json!([2, 1, 3]), &json!("rejected"))
    );
    assert_has(&model.calls_about("good")[1].user, &["It names no year", "good 0"]);
    assert_eq!(model.calls_about("next").iter().map(|call| call.tagged("result")).collect::<Vec<_>>(), [["good 1\n"]]);
    assert!(
        model
            .calls_about("critic")
            .iter()
            .all(|call| call.model == "strict" && call.user.contains("Done when: it names the year"))
    );

    let report = user.run(job(json!([subtasks[2], asks("next", &["poor"])]), json!({"let_through": true})), 0);
    assert_eq!(
        (column(&report, "subtasks", "low_confidence"), &report["review"]),
        (json!([true, false]), &json!(["poor"]))
    );
    assert_has(user.on("result", &report, &["--format", "csv"]).exits(0).stdout, &[",low_confidence\n", ",true\n"]);
}

#[test]
fn two_hundred_results_are_synthesized_in_a_window_of_sixteen_thousand_tokens_and_none_is_lost() {
    let facts = |call: &Call| {
        call.user.split_whitespace().filter(|word| word.starts_with("FACT")).collect::<Vec<_>>().join(" ")
    };
    let model = Model::new(move |call| match call.subject() {
        "condense" | "synthesis" => {
            Reply::output(facts(call) + " " + &"padding ".repeat(if call.is_condensing() { 700 } else { 0 }))
        }
        id => Reply::output(format!("FACT-{id} {}", "padding ".repeat(200))),
    });
    let user = Sandbox::with(&model);
    let report = user
        .settings("models: {openai/worker: {context: 16000}}")
        .run(job(many(200), json!({"merge": "synthesize"})), 0);
    assert_eq!(
        report["result"].as_str().unwrap().trim(),
        (0..200).map(|n| format!("FACT-s{n}")).collect::<Vec<_>>().join(" ")
    );
    assert!(model.calls().iter().all(|call| call.prompt().len() as u64 / 3 + call.max_output_tokens <= 16_000));
    assert!(model.calls_about("condense").iter().any(|call| call.user.contains("@condense")), "the tree has one level");
}
