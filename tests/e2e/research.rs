//! The research example: 23 real pages, of which one fails.

use std::{fs, process::Command};

use muster_tests::{Call, Fleet, Latch, Model, Process, Reply, Sandbox, assert_has, project, wait_until};
use serde_json::{Value, json};

use crate::column;

/// The example's site, its job for that site, and the path of its settings.
fn example() -> (Process, String, String) {
    let mut python = Command::new("python3");
    let kept = ["PATH", "HOME", "RUSTUP_HOME"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut site = Process::start(python.env_clear().envs(kept).arg(project("examples/research/serve.py")).arg("0"));
    let job = fs::read_to_string(project("examples/research/job.yaml"))
        .unwrap()
        .replace("http://127.0.0.1:8023/", &site.said("Serving "));
    (site, job, project("examples/research/settings.yaml").to_str().unwrap().into())
}

fn urls(text: &str) -> Vec<&str> {
    text.split_whitespace().filter(|word| word.starts_with("http://")).collect()
}

/// Eight words from the longest paragraph of a page.
fn quotation(page: &str) -> String {
    let longest = page.lines().filter(|line| !line.contains(['"', '['])).max_by_key(|line| line.len()).unwrap();
    longest.split_whitespace().skip(2).take(8).collect::<Vec<_>>().join(" ")
}

fn is_parent(call: &Call) -> bool {
    call.subject().starts_with("Find what")
}

fn answer(call: &Call) -> Reply {
    if call.is_synthesis() {
        let found = call.tagged("result")[0];
        let gap = call.user.split("- Not available: ").nth(1).unwrap().lines().next().unwrap();
        let page = urls(found)[0];
        return Reply::output(format!(
            "{found}Invented [source: {page} \"unsafe code is always fine\"].\nNot read: {gap}"
        ));
    } else if !is_parent(call) {
        let names = call.user.split("<file name=\"").skip(1).map(|rest| rest.split('"').next().unwrap());
        let sources: Value = names
            .zip(call.tagged("file"))
            .map(|(name, page)| json!({"source": name, "quote": quotation(page)}))
            .collect();
        let points = vec![
            "The chapter names an invariant that unsafe code must keep, and shows how a small slip breaks it.";
            call.tagged("file").len()
        ];
        return Reply::output(json!({"points": points, "sources": sources, "confidence": 0.8}));
    }
    let Some(links) = call.heard.first() else {
        return Reply::tool("fetch", json!({"url": urls(&call.user)[0], "links": true}));
    };
    let can_delegate = call.tools.contains(&"delegate".into());
    match (can_delegate, urls(links).get(call.heard.len() - 1)) {
        (true, _) if call.heard.len() == 1 => {
            Reply::tool("delegate", json!({"task": "List the guarantees and mistakes", "units": urls(links)}))
        }
        (false, Some(url)) => Reply::tool("fetch", json!({"url": url})),
        (false, None) => Reply::text(format!("See {}", urls(links)[0])),
        (true, _) => {
            let answers = call.heard[1].lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            let sources: Vec<Value> =
                answers.flat_map(|answer| answer["sources"].as_array().unwrap().clone()).collect();
            Reply::text(
                sources
                    .iter()
                    .map(|it| format!("A finding [source: {} {}].\n", it["source"].as_str().unwrap(), it["quote"]))
                    .collect::<String>(),
            )
        }
    }
}

/// How many tokens the parent's prompt gained after it had the list of pages.
fn growth(model: &Model) -> usize {
    let sizes: Vec<usize> =
        model.calls().iter().filter(|call| is_parent(call)).map(|call| call.prompt().len() / 4).collect();
    sizes.last().unwrap() - sizes[1]
}

#[test]
fn the_research_example_survives_its_worker_while_the_parent_waits_and_gives_checked_citations_and_the_gap() {
    let (_site, job, settings) = example();
    let latch = Latch::default();
    let held = latch.clone();
    let model = Model::new(move |call| {
        if call.subject().starts_with("List") && call.earlier == 3 {
            held.wait();
        }
        answer(call)
    });
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &["--slots", "1", "--config", &settings]);
    let user = fleet.user();
    let run = user.submit(&job);
    wait_until("the fourth subagent", || model.count() == 6);
    assert_eq!(user.status(&run)["subtasks"][0]["status"], "waiting");
    drop(fleet.workers.remove(0));
    fleet.add_worker(&model, &["--slots", "1", "--config", &settings]);

    let report = user.watch(&run, 0);
    latch.open();
    assert_eq!(column(&report["subtasks"][0], "helpers", "status"), json!(vec!["succeeded"; 8]));
    // Three of the parent's, eight subagents, the one that was lost, and the synthesis.
    assert_eq!((model.count(), &report["subtasks"][0]["attempts"]), (13, &json!(1)));
    let statuses = column(&report, "citations", "status");
    assert_eq!(
        statuses,
        json!([vec!["verified"; 22], vec!["misquoted", "unread"]].concat()),
        "{}",
        report["citations"]
    );
    assert_has(&report["result"], &["leaking.html (HTTP 500"]);
    assert_has(
        &report["warnings"],
        &["Not available: http://", "leaking.html", "unsafe code is always fine", "which this run did not read"],
    );
    assert_eq!(column(&report, "sources", "read").as_array().unwrap().iter().filter(|read| **read == false).count(), 1);

    let alone = Model::new(answer);
    let user = Sandbox::with(&alone);
    user.write("job.yaml", job.replace("[fetch, delegate]", "[fetch]"))
        .muster(&["run", "job.yaml", "--config", &settings])
        .exits(0);
    println!(
        "the parent's context grew by {} tokens with subagents, and by {} without",
        growth(&model),
        growth(&alone)
    );
    assert!(growth(&model) <= 22 * 100 + 400 && growth(&alone) > 20 * growth(&model));
}
