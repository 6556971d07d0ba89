//! `muster eval`, and the cases that ship with it.

use std::fs;

use muster_tests::{Browser, Model, Process, Reply, Sandbox, assert_has, project};
use serde_json::{Value, json};

use crate::{asks_with, column};

fn shipped(name: &str) -> String {
    project("evals").join(name).to_str().unwrap().into()
}

/// Runs every case in the folder `suite`.
#[track_caller]
fn eval(user: &Sandbox, suite: &str, args: &[&str], code: i32) -> Value {
    user.muster(&[&["eval", suite, "--model", "openai/m", "--json"], args].concat()).exits(code).json()
}

fn mean(compared: &Value, side: &str, measure: &str) -> f64 {
    compared[side]["measures"][measure]["mean"].as_f64().unwrap()
}

/// Answers `batch-orders`: rightly one input at a time for its first `right` calls, and never all at once.
fn clerk(right: usize) -> Model {
    let answers: Value = serde_json::from_slice(&fs::read(shipped("batch-orders/answer.json")).unwrap()).unwrap();
    let asked = std::sync::atomic::AtomicUsize::new(0);
    Model::new(move |call| {
        let wrong = json!({"item": "pen", "quantity": 999});
        if call.tagged("file").len() > 1 {
            return Reply::output(Value::from_iter((1..=4).map(|nth| (format!("input_{nth}"), wrong.clone()))));
        }
        let is_right = asked.fetch_add(1, std::sync::atomic::Ordering::SeqCst) < right;
        let own = answers.as_object().unwrap().iter().find(|(name, _)| call.user.contains(*name)).unwrap().1;
        Reply::output(if is_right { own.clone() } else { wrong })
    })
}

#[test]
fn an_eval_sets_muster_beside_one_agent_with_the_spread_and_fails_on_a_regression() {
    let model = clerk(8 + 4);
    let case = shipped("batch-orders");
    let user = Sandbox::with(&model);
    let first = eval(&user, &case, &["--repeats", "2", "--out", "first"], 0);
    let orders = &first["cases"][0];
    assert_eq!((mean(orders, "muster", "success"), mean(orders, "baseline", "success")), (1.0, 0.0));
    assert_eq!((mean(orders, "baseline", "completion"), mean(orders, "muster", "plan")), (1.0, 1.0));
    assert!(mean(orders, "muster", "tokens") > mean(orders, "baseline", "tokens"));
    assert_eq!((model.count(), &first["tokens"]), (10, &json!(model.metered())));
    assert_eq!(serde_json::from_str::<Value>(&user.read("first/results.json")).unwrap(), first);

    let against = ["--repeats", "2", "--against", "first/results.json"];
    let uneven = eval(&user, &case, &against, 0);
    let success = &uneven["cases"][0]["muster"]["measures"]["success"];
    assert_eq!([&success["min"], &success["mean"], &success["max"]], [0.0, 0.5, 1.0]);
    assert_eq!(eval(&user, &case, &against, 1)["regressions"], json!(["batch-orders: success went from 100% to 0%"]));

    let browser = Browser::open(&format!("file://{}", user.path("eval-results/index.html").display()));
    browser.shows(&["batch-orders", "success went from 100% to 0%"]);
    assert!(browser.count("svg .series") > 0);
    assert_eq!(browser.errors(), json!([]));
}

#[test]
fn an_eval_stops_within_its_budget_and_keeps_what_it_measured() {
    let model = clerk(usize::MAX);
    let results =
        eval(&Sandbox::with(&model), &shipped("batch-orders"), &["--repeats", "9", "--budget-tokens", "5000"], 4);
    assert!(model.metered() <= 5000);
    assert_eq!((&results["tokens"], mean(&results["overall"], "muster", "success")), (&json!(model.metered()), 1.0));
    assert_has(&results["stopped"], &["budget"]);
}

#[test]
fn a_plan_with_a_part_missing_and_one_with_two_writers_of_a_file_score_worse() {
    let user = Sandbox::with(&Model::echoing());
    user.write("suite/project/a.py", "a").write("suite/project/b.py", "b");
    let writes = |id: &str, files: &[&str]| asks_with(id, json!({"files": files}));
    for (name, subtasks) in [
        ("good", json!([writes("a", &["a.py"]), writes("b", &["b.py"])])),
        ("missing", json!([writes("a", &["a.py"])])),
        ("overlapping", json!([writes("a", &["a.py"]), writes("b", &["*.py"])])),
    ] {
        let job = json!({"task": "Migrate", "repo": "../project", "plan": {"subtasks": subtasks}});
        let parts = json!([{"name": "first", "files": ["a.py"]}, {"name": "second", "files": ["b.py"]}]);
        user.write(format!("suite/{name}/case.yaml"), json!({"job": job, "check": "true", "parts": parts}).to_string());
    }
    let results = eval(&user, "suite", &["--plans-only", "--repeats", "1"], 0);
    let plan = |at: usize| &results["cases"][at]["muster"]["trials"][0]["plan"];
    assert_eq!([0, 1, 2].map(|at| &plan(at)["score"]), [1.0, 0.5, 0.5]);
    assert_eq!((&plan(1)["missing"], &plan(2)["shared"]), (&json!(["second"]), &json!(["a.py"])));
}

#[test]
fn a_code_case_is_checked_on_its_branch_and_its_own_folder_is_left_alone() {
    let model = Model::new(|call| match call.subject() {
        "plan" => call.plan(json!({"subtasks": [asks_with("edit", json!({"files": ["a.txt"]}))]})),
        "edit" => call.turn([Reply::tool("read", json!({"path": "a.txt"})), Reply::write("a.txt", "new\n")]),
        "synthesis" => call.echo(),
        _ => Reply::text("Nothing to do."),
    });
    let user = Sandbox::with(&model);
    let case = "job: {task: Migrate, repo: project}\ncheck: grep new a.txt\nparts: [{name: a, files: [a.txt]}]";
    user.write("case/project/a.txt", "old\n").write("case/case.yaml", case);
    let overall = &eval(&user, "case", &["--repeats", "1"], 0)["overall"];
    assert_eq!((mean(overall, "muster", "success"), mean(overall, "baseline", "success")), (1.0, 0.0));
    assert_eq!(user.read("case/project/a.txt"), "old\n");
}

#[test]
fn a_faulty_case_is_refused_before_any_other_is_paid_for() {
    let model = clerk(usize::MAX);
    let user = Sandbox::with(&model);
    user.write("bad/a.txt", "a");
    user.write("bad/case.yaml", "job: {task: t, files: a.txt}\ncheck: 'true'\nparts: [{name: b, files: [b.txt]}]");
    let refused = user.muster(&["eval", &shipped("batch-orders"), "bad", "--model", "openai/m"]).exits(2);
    assert_has(refused.stderr, &["case.yaml:3", "`b.txt` matches none"]);
    assert_eq!(model.count(), 0);
}

#[test]
fn every_shipped_case_is_planned_and_its_check_tells_its_answer_from_none() {
    let model = Model::new(|call| {
        let plan = json!({"subtasks": [asks_with("all", json!({"files": ["**"]}))]});
        call.plan(plan)
    });
    let results = eval(&Sandbox::with(&model), &shipped(""), &["--plans-only", "--repeats", "1"], 0);
    let names = column(&results, "cases", "name");
    assert_eq!(names.as_array().unwrap().len(), 20);
    for (at, name) in names.as_array().unwrap().iter().enumerate() {
        let trial = &results["cases"][at]["muster"]["trials"][0];
        assert!(trial["planned_by"] == "planner" || trial["planned_by"] == "each", "{name}: {trial}");
        let folder = shipped(name.as_str().unwrap());
        let case: Value = serde_saphyr::from_str(&fs::read_to_string(format!("{folder}/case.yaml")).unwrap()).unwrap();
        let place = Sandbox::default().set("MUSTER_CASE", &folder).set("CHECK", case["check"].as_str().unwrap());
        let place = place.set("PATH", std::env::var_os("PATH").unwrap());
        let sh = |script: &str| Process::start(place.command("/bin/sh").args(["-c", script])).finish();
        let solve = match case["job"]["repo"].as_str() {
            Some(repo) => {
                sh(&format!("cp -R \"$MUSTER_CASE/{repo}/.\" .")).exits(0);
                "git apply \"$MUSTER_CASE/solution.patch\" &&"
            }
            None => "cat \"$MUSTER_CASE\"/answer.* |",
        };
        sh("echo {} | sh -c \"$CHECK\"").exits(1);
        if case["kind"] == "research" {
            sh("cat \"$MUSTER_CASE\"/docs/* | sh -c \"$CHECK\"").exits(1);
        }
        sh(&format!("{solve} sh -c \"$CHECK\"")).exits(0);
    }
}

#[test]
fn an_earlier_result_is_never_overwritten_or_compared_with_what_it_is_not() {
    let user = Sandbox::with(&clerk(usize::MAX));
    let case = shipped("batch-orders");
    eval(&user, &case, &["--repeats", "1", "--plans-only"], 0);
    let against = |args: &[&str]| {
        user.muster(&[&["eval", &case, "--model", "openai/m", "--against", "eval-results/results.json"], args].concat())
    };
    assert_has(against(&["--plans-only"]).exits(2).stderr, &["where this eval would write"]);
    assert_has(against(&["--out", "next"]).exits(2).stderr, &["differs from this eval in --plans-only"]);
    assert_has(against(&["--plans-only", "--out", "next", "--tolerance", "10"]).exits(2).stderr, &["0.1 for 10%"]);
}

#[test]
fn a_check_that_fails_says_why_and_one_that_cannot_start_stops_the_eval_with_its_spend() {
    let model = Model::echoing();
    let user = Sandbox::with(&model);
    for (name, check) in [("a", "echo wrong year; exit 3"), ("b", "no-such-program")] {
        let case =
            format!("job: {{task: t, files: a.txt, each: {{}}}}\ncheck: {check}\nparts: [{{name: a, files: [a.txt]}}]");
        user.write(format!("suite/{name}/a.txt"), "a").write(format!("suite/{name}/case.yml"), case);
    }
    let stopped = user.muster(&["eval", "suite", "--model", "openai/m", "--json"]).exits(2);
    assert_has(&stopped.stderr, &["a, muster (run ", "exited with 3: wrong year", "the check of `b` cannot run"]);
    assert_eq!(stopped.json()["tokens"], model.metered());
}
