//! Races, consensus and pipelines.

use muster_tests::{Fleet, Model, Reply, Sandbox, assert_has, wait_until};
use serde_json::{Value, json};

use crate::{codemod, column, outside::script};

/// Counts its iterations in `answer`, which passes once it holds the agent's name, from iteration `needs` on.
fn agent(name: &str, needs: u32, before: &str) -> Value {
    script(&format!(
        "{before}\necho try >> answer; [ $(grep -c try answer) -lt {needs} ] || echo good {name} >> answer; echo {name}"
    ))
}

fn job(strategy: &str, agents: &[&str], more: Value) -> Value {
    let mut job = json!({"task": "t", "repo": "repo", "strategy": strategy, "agents": agents, "check": "cat answer; grep -q good answer"});
    job.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    job
}

fn entrants(report: &Value, field: &str) -> Value {
    column(&report["subtasks"][0], "helpers", field)
}

#[test]
fn a_race_a_consensus_and_a_pipeline_each_survive_the_loss_of_one_of_two_workers() {
    let model = Model::echoing();
    let place = Sandbox::default();
    let mut fleet = Fleet::default();
    // The second iteration of `held` says which worker has it, and waits until that has been killed.
    let hold = format!(
        "[ -e answer ] && mkdir {0}/$MUSTER_RUN && echo $PPID > {0}/$MUSTER_RUN/pid && sleep 600",
        place.path("").display()
    );
    let agents = json!({"held": agent("held", 3, &hold), "quick": agent("quick", 1, ""), "never": agent("never", 99, ""), "fifth": agent("fifth", 5, "")});
    place.write("settings.yaml", json!({"agents": agents, "commands": {"writable": [place.path("")]}}).to_string());
    let settings = place.path("settings.yaml");
    let add_worker =
        |fleet: &mut Fleet| fleet.add_worker(&model, &["--allow-commands", "--config", settings.to_str().unwrap()]);
    let user = fleet.user();
    user.commit(&[("README", "")]);
    add_worker(&mut fleet);
    let mut reports = vec![];
    for job in [
        job("race", &["held", "quick"], json!({})),
        job("consensus", &["fifth", "held", "never"], json!({"max_iterations": 6})),
        job(
            "pipeline",
            &["never", "held", "quick"],
            json!({"max_iterations": 3, "check": "cat answer; grep -q quick answer"}),
        ),
    ] {
        add_worker(&mut fleet);
        let run = user.submit(job);
        let pid = || std::fs::read_to_string(place.path(format!("{run}/pid"))).ok()?.trim().parse::<u32>().ok();
        wait_until("an agent to be held", || pid().is_some());
        fleet.workers.retain(|worker| Some(worker.id()) != pid());
        assert_eq!(fleet.workers.len(), 1);
        reports.push(user.watch(&run, 0));
    }
    assert_has(user.muster(&["doctor"]).stdout, &["agent:held"]);
    let [race, consensus, pipeline] = &reports[..] else { unreachable!() };

    assert_eq!(
        (entrants(race, "status"), entrants(race, "won")),
        (json!(["succeeded", "succeeded"]), json!([false, true]))
    );
    assert_eq!(
        (user.delivered(race, "answer").as_str(), &race["subtasks"][0]["agent"]),
        ("try\ngood quick\n", &json!("quick"))
    );
    let fetched = user.on("fetch", race, &["--json"]).exits(0).json();
    let loser =
        fetched["patches"].as_array().unwrap().iter().rfind(|patch| patch["subtask"] == "task@agent-1").unwrap();
    assert_eq!(
        user.git(&["show", &format!("{}:answer", loser["ref"].as_str().unwrap())]),
        "try\ntry\ntry\ngood held\n"
    );

    assert_eq!(
        (entrants(consensus, "iterations"), entrants(consensus, "won")),
        (json!([5, 3, 6]), json!([false, true, false]))
    );
    assert_eq!(entrants(pipeline, "exit"), json!(["max_iterations", "max_iterations", "completed"]));
    assert_eq!(
        (user.commits(pipeline).len(), user.delivered(pipeline, "answer").as_str()),
        (3, "try\ntry\ntry\ngood quick\n")
    );
}

#[test]
fn a_pipeline_shares_its_iterations_and_tells_each_stage_its_part() {
    let user = Sandbox::default();
    let stage = script(
        "grep -E '^(Yours is|An earlier|Earlier stages)' | grep -Eo 'first stage|Continue it|Review their' >> answer",
    );
    user.commit(&[("README", "")]).settings(&json!({"agents": {"stage": stage}}).to_string());
    let check = "cat answer; test $(wc -l < answer) = 15";
    let report = user.run(job("pipeline", &["stage"; 3], json!({"max_iterations": 15, "check": check})), 0);
    assert_eq!(entrants(&report, "iterations"), json!([5, 5, 5]));
    let parts = ["first stage\n", "Continue it\n", "Review their\n"].map(|part| part.repeat(5));
    assert_eq!(user.delivered(&report, "answer"), parts.concat());
    assert_eq!(user.git(&["show", &format!("{}~2:answer", report["branch"].as_str().unwrap())]), parts[0]);
}

#[test]
fn a_race_can_cancel_its_losers_a_tie_goes_to_the_first_listed_and_a_judge_may_choose_another() {
    let model = Model::new(|call| match call.subject() {
        "judge" => Reply::text(json!({"rulings": [{"dispute": 1, "reason": "It is clearer", "position": 2}]})),
        _ => call.turn([Reply::write("answer", "good model\n")]),
    });
    let user = Sandbox::with(&model);
    let agents = json!({"asleep": script("sleep 600"), "late": agent("late", 1, "sleep 1"), "quick": agent("quick", 1, ""), "bad": script("exit 1")});
    user.commit(&[("README", "")]).settings(&json!({"agents": agents}).to_string());

    let raced = user.run(job("race", &["asleep", "quick"], json!({"cancel_losers": true})), 0);
    assert_eq!(entrants(&raced, "status"), json!(["cancelled", "succeeded"]));
    assert_eq!(user.run(job("consensus", &["late", "quick"], json!({})), 0)["subtasks"][0]["agent"], "late");

    let judged = user.run(
        job("consensus", &["quick", "openai/worker"], json!({"judge": true, "models": {"judge": "openai/judge"}})),
        0,
    );
    assert_eq!(user.delivered(&judged, "answer"), "good model\n");
    assert_has(&model.calls_about("judge")[0].user, &["+good quick", "+good model"]);
    assert_eq!(judged["subtasks"][0]["cost"]["tokens"], model.metered());

    let subtasks = json!([
        {"id": "first", "run": "echo try > answer", "files": "answer"},
        {"id": "raced", "instruction": "i", "files": "answer", "depends_on": "first", "strategy": "race", "agents": ["bad", "quick"]},
        {"id": "lost", "instruction": "i", "files": "other", "strategy": "race", "agents": ["bad", "bad"]},
    ]);
    let report = user.run(codemod(subtasks, json!({"attempts": 1, "tolerate": 0.5})), 3);
    assert_eq!(user.delivered(&report, "answer"), "try\ntry\ngood quick\n");
    assert_has(&report["subtasks"][2]["reason"], &["none of its agents passed; bad: the agent `bad` exited with 1"]);
}

#[test]
fn a_diff_beats_doing_nothing_and_neither_a_loser_nor_a_reviewer_costs_the_work_that_has_passed() {
    let user = Sandbox::default();
    let mut dear = script(r#"sleep 1; date +%N >> answer; echo '{"usd": 1}'"#);
    dear["usage"] = json!({"usd": ["/usd"]});
    let agents = json!({"idle": script("true"), "late": agent("late", 1, "sleep 1"), "quick": agent("quick", 1, ""), "dear": dear, "critical": script("echo Wrong. > .muster-blocked")});
    user.commit(&[("README", "")]).settings(&json!({"agents": agents}).to_string());
    let raced = user.run(job("race", &["idle", "late"], json!({"check": "test -f README", "cancel_losers": true})), 0);
    assert_eq!(entrants(&raced, "won"), json!([false, true]));

    let poor = json!({"allow_unmetered": true, "budget": {"usd": 2}});
    let raced = user.run(job("race", &["dear", "quick"], poor.clone()), 0);
    assert_eq!(
        (entrants(&raced, "exit"), entrants(&raced, "iterations")),
        (json!(["cost_ceiling", "completed"]), json!([2, 1]))
    );
    let paused = user.run(job("consensus", &["dear", "quick"], poor), 4);
    assert_eq!(user.on("resume", &paused, &["--finish", "--json"]).exits(0).json()["subtasks"][0]["agent"], "quick");

    let piped = user.run(job("pipeline", &["quick", "critical"], json!({"attempts": 1})), 0);
    assert_has(&piped["warnings"], &["an earlier stage, because `task@agent-2` failed: its agent gave up: Wrong."]);
}

#[test]
fn an_entrants_tokens_are_work_and_not_coordination() {
    let model = Model::new(|call| call.turn([Reply::write("answer", "good\n")]));
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &["--allow-commands"]);
    let user = fleet.user();
    user.commit(&[("README", "")]).run(job("race", &["openai/one", "openai/two"], json!({})), 0);
    wait_until("the tokens to be counted", || fleet.metrics().contains("muster_tokens_total{"));
    assert_has(fleet.metrics(), &["muster_coordination_token_ratio 0\n"]);
}
