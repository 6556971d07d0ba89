//! Outside agents, as shell scripts: what they are given, how their outcome is judged, and how they are metered.

use muster_tests::{KEY, Model, Reply, Sandbox, assert_has, assert_lacks};
use serde_json::{Value, json};

use crate::{codemod, column, tokens};

/// An agent that is this script.
pub fn script(text: &str) -> Value {
    json!({"command": ["sh", "-c", text]})
}

/// Calls its model three times through the proxy, asking for more than it may, and writes what it saw.
const CALLER: &str = r#"
import json, os, sys, urllib.error, urllib.request
def call(token):
    messages = [{"role": "system", "content": "s"}, {"role": "user", "content": "Instruction: " + os.environ["MODEL"]}]
    body = json.dumps({"model": "dearest", "max_tokens": 99999, "stream": True, "messages": messages}).encode()
    try:
        return urllib.request.urlopen(urllib.request.Request(os.environ["URL"], body, {"Authorization": "Bearer " + token})).read().decode()
    except urllib.error.HTTPError as error:
        return str(error.code)
seen = [call("guess")] + [call(os.environ["TOKEN"]) for _ in range(3)]
open("seen", "w").write("\n".join(seen) + str(dict(os.environ)))
print("Done.")
"#;

pub fn caller() -> Value {
    let variables = json!({"URL": "{url}/v1/chat/completions", "TOKEN": "{token}", "MODEL": "{model}"});
    json!({"command": ["python3", "-c", CALLER], "keys": ["OPENAI_API_KEY"], "proxy": {"api": "chat", "variables": variables}})
}

fn user_with(user: Sandbox, agents: Value) -> Sandbox {
    user.commit(&[("README", "")]).settings(&json!({"agents": agents}).to_string());
    user
}

#[test]
fn only_the_diff_and_the_check_make_an_outside_agents_success_and_it_hears_the_raw_failure() {
    let agents = json!({
        "learner": script("if grep -q 'saw bad'; then echo good; else echo bad; fi > learner; echo Learnt."),
        "signal": script("echo good > signal; echo Signalled. > .muster-done"),
        "blocked": script("echo 'No schema.' > .muster-blocked"),
        "stuck": script("echo bad > stuck; echo done"),
        "liar": script("echo 'All done.'"),
        "erring": script("echo good > erring; echo 'API Error: 401 invalid key'"),
        "crashing": script("echo good > crashing; exit 7"),
        "straying": script("echo good > straying; echo x > README"),
    });
    let subtask = |id: &String| {
        let check = (id != "liar").then(|| format!("echo saw $(cat {id}); grep -qx good {id}"));
        json!({"id": id, "instruction": "Do it", "agent": id, "files": id, "check": check})
    };
    let subtasks = agents.as_object().unwrap().keys().map(subtask).collect();
    let user = user_with(Sandbox::default(), agents);
    let report = user.run(codemod(subtasks, json!({"tolerate": 1, "attempts": 1})), 3);

    let exits = json!([
        "completed",
        "file_signal",
        "blocked",
        "circuit_breaker",
        "circuit_breaker",
        null,
        null,
        "circuit_breaker"
    ]);
    assert_eq!(column(&report, "subtasks", "exit"), exits);
    assert_eq!(
        (&report["result"], &report["subtasks"][0]["iterations"]),
        (&json!({"learner": "Learnt.", "signal": "Signalled."}), &json!(2))
    );
    let reasons =
        ["No schema.", "no file was changed", "printed an error: API Error: 401", "exited with 7", "changed `README`"];
    assert_has(column(&report, "subtasks", "reason"), &reasons);
    assert_eq!(user.git(&["ls-tree", "--name-only", report["branch"].as_str().unwrap()]), "README\nlearner\nsignal\n");
    assert_eq!((&report["usage"]["metering"], &report["usage"]["usd"]), (&json!("unknown"), &Value::Null));
    assert_has(user.muster(&["doctor"]).stdout, &["ok    agent learner", "agent aider"]);
}

#[test]
fn a_prompt_of_200_kb_arrives_whole_on_standard_input_and_in_a_file() {
    let user = user_with(
        Sandbox::default(),
        json!({"copier": {"command": ["sh", "-c", "cat > stdin; cp \"$0\" file", "{prompt_file}"]}}),
    );
    let task: String = (0..10_000).map(|n| format!("$(line) '{n}' é {{files}}\n")).collect();
    let args = ["run", "--from", "task.md", "--repo", "repo", "--agent", "copier", "--json"];
    let report = user.write("task.md", &task).muster(&args).exits(0).json();
    assert!(
        task.len() > 200_000
            && ["stdin", "file"].iter().all(|name| user.delivered(&report, name).contains(task.trim()))
    );
}

#[test]
fn a_proxied_agent_holds_no_key_is_metered_exactly_and_is_stopped_by_the_budget() {
    let model = Model::new(|call| match (call.subject(), call.earlier) {
        ("worker", 1) => Reply::throttled("0.1"),
        ("broken", _) => Reply::error(500, "api_error", "down"),
        ("locked", _) => Reply::error(401, "authentication_error", "no"),
        _ => Reply::text("HELLO").using(muster_types::money::Tokens { input: 400, ..Default::default() }),
    });
    let user = user_with(Sandbox::with(&model), json!({"caller": caller()}));
    let job = |name: &str, budget: u64| json!({"task": "t", "repo": "repo", "agent": format!("caller:openai/{name}"), "max_output_tokens": 50, "attempts": 1, "budget": {"tokens": budget}});
    let report = user.run(job("worker", 100_000), 0);
    assert_eq!(
        (tokens(&report), &report["usage"]["metering"], &report["subtasks"][0]["cost"]["tokens"]),
        (model.metered(), &json!("exact"), &json!(1200))
    );
    assert!(model.calls().iter().all(|call| call.model == "worker" && call.max_output_tokens == 50));
    let seen = user.delivered(&report, "seen");
    assert_has(&seen, &["401\n", "LLO", "[DONE]", "/scratch/home-"]);
    assert_lacks(&seen, &[KEY, "429\n"]);

    let paused = user.run(job("poor", 1000), 4);
    assert_eq!((&paused["cause"], model.calls_about("poor").len()), (&json!("cost_ceiling"), 2));
    assert_eq!(user.run(job("locked", 100_000), 4)["cause"], "bad_key");
    assert_has(&user.run(job("broken", 100_000), 1)["reason"], &["HTTP 500"]);
}

#[test]
fn a_budget_must_opt_in_to_an_agent_that_makes_its_own_calls_whose_figures_are_labelled() {
    let text = r#"echo "$0 $1 $OWN_KEY" >> log; echo '{"usage": {"in": 70, "out": 30}, "usd": 0.6}'"#;
    let usage = json!({"input": ["/usage/in"], "output": ["/usage/out"], "usd": ["/usd"]});
    let agent = json!({"command": ["sh", "-c", text], "keys": ["OWN_KEY"], "cap": ["--most", "{usd}"], "usage": usage});
    let user = user_with(Sandbox::default().set("OWN_KEY", "mine"), json!({"own": agent}));
    let mut job =
        json!({"task": "t", "repo": "repo", "agent": "own", "check": "test $(wc -l < log) = 3", "budget": {"usd": 1}});
    let refusal = |job: &Value| user.write("job.yaml", job.to_string()).muster(&["run", "job.yaml"]).exits(2).stderr;
    assert_has(refusal(&job), &["`own`", "allow_unmetered"]);

    job["allow_unmetered"] = true.into();
    let paused = user.run(&job, 4);
    assert_eq!(
        (tokens(&paused), &paused["usage"]["usd"], &paused["usage"]["metering"]),
        (200, &json!(1.2), &json!("reported"))
    );
    let report = user.on("resume", &paused, &["--budget-usd", "2", "--json"]).exits(0).json();
    assert_eq!(user.delivered(&report, "log"), "--most 1.0000 mine\n--most 0.4000 mine\n--most 0.8000 mine\n");

    job["agent"] = "codx".into();
    assert_has(refusal(&job), &["did you mean `codex`"]);
}
