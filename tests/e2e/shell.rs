//! The `shell` tool of a code job's agent.

use muster_tests::{Fleet, Model, Reply, Sandbox, assert_has, wait_until};
use serde_json::json;

const JOB: &str = "task: Go\nmodel: openai/m\nrepo: repo\nfiles: a.txt\neach: {}\ntimeout: 12s\ntools: shell";

fn shell(command: &str) -> Reply {
    Reply::tool("shell", json!({"command": command}))
}

#[test]
fn an_agents_commands_are_confined_as_the_jobs_are_and_what_they_change_is_its_patch() {
    let model = Model::new(|call| {
        call.turn([
            shell("echo '{files}' > a.txt; echo stray > b.txt; echo \"key=$OPENAI_API_KEY.\"; touch $HOME/escaped"),
            shell("sleep 100"),
            Reply::text("Done."),
            shell("git checkout -q b.txt"),
        ])
    });
    let user = Sandbox::with(&model);
    user.commit(&[("a.txt", "a\n"), ("b.txt", "b\n")]);
    let report = user.run(JOB, 0);

    assert_eq!(["a.txt", "b.txt"].map(|name| user.delivered(&report, name)), ["{files}\n", "b\n"]);
    let heard = &model.calls().pop().unwrap().heard;
    assert_has(&heard[0], &["exited with 1", "key=.", "Permission denied"]);
    assert_has(&heard[1], &["did not finish"]);
    assert_has(&heard[2], &["it changed `b.txt`"]);
    assert!(!user.path("../home/escaped").exists());
}

#[test]
fn it_takes_a_job_that_grants_it_and_a_worker_that_allows_commands() {
    let model = Model::new(|call| call.turn([shell("echo ran > a.txt"), Reply::write("a.txt", "written\n")]));
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &[]);
    let user = fleet.user();
    user.commit(&[("a.txt", "a\n")]);
    let run = user.submit(JOB);
    wait_until("it says what it waits for", || user.status(&run)["reason"].to_string().contains("--allow-commands"));
    assert_eq!(model.count(), 0);

    let user = Sandbox::with(&model);
    user.commit(&[("a.txt", "a\n")]);
    let ungranted = user.run(JOB.replace("tools: shell", "tools: read"), 0);
    assert_has(&model.calls().pop().unwrap().heard[0], &["no tool"]);
    assert_eq!(user.delivered(&ungranted, "a.txt"), "written\n");
}
