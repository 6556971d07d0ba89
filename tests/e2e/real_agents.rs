//! The real Claude Code, Codex, OpenCode and Aider, through the proxy to the scripted model. `scripts/test --ignored real_agents`
//! installs them.

use std::{path::Path, process::Command};

use muster_tests::{Model, Reply, Sandbox, assert_lacks};
use serde_json::json;

use crate::tokens;

#[test]
#[ignore = "downloads about 2 GB"]
fn each_real_agent_makes_an_edit_through_the_proxy_is_metered_exactly_and_is_stopped_by_a_small_budget() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let install =
        Command::new("bash").args(["-ec", "source scripts/lib/tools.sh; coding_agents"]).current_dir(root).status();
    assert!(install.unwrap().success());
    let newest = "openai/gpt-6.1-sol";
    let agents = [
        ("claude", "anthropic/m"),
        ("codex", newest),
        ("opencode", "openai/m"),
        ("opencode", newest),
        ("aider", "openai/m"),
    ];
    for ((agent, name), sandbox) in agents.into_iter().flat_map(|agent| [(agent, "basic"), (agent, "strict")]) {
        let model = Model::lenient(move |call| match (agent, call.earlier % 2) {
            ("aider", _) => Reply::text("calc.py\n```\nfixed\n```\n"),
            ("claude", 0) => Reply::tool("Bash", json!({"command": "echo fixed > calc.py"})),
            ("codex", 0) => Reply::tool("exec_command", json!({"cmd": "echo fixed > calc.py"})),
            ("opencode", 0) => Reply::tool("bash", json!({"command": "echo fixed > calc.py", "description": "Fix"})),
            _ => Reply::text("Fixed it."),
        });
        let user = Sandbox::with(&model).set("PATH", format!("{}/.tools/agents/bin:/usr/bin:/bin", root.display()));
        let commands = json!({"sandbox": sandbox, "readable": [root.join(".tools/agents")]});
        user.commit(&[("calc.py", "broken\n")]).settings(&json!({"commands": commands}).to_string());
        let job = |more: serde_json::Value| {
            json!({"task": "Fix calc.py", "repo": "repo", "files": "calc.py", "agent": agent, "model": name,
                "check": "grep -x fixed calc.py", "attempts": 1, "max_output_tokens": 500, "timeout": "2m", "budget": more})
        };
        let run = |budget, code| user.run(job(budget), code);
        let report = run(json!({"tokens": 1_000_000}), 0);
        assert_eq!(
            (user.delivered(&report, "calc.py").as_str(), tokens(&report)),
            ("fixed\n", model.metered()),
            "{agent}"
        );
        assert_lacks(user.on("logs", &report, &["task"]).exits(0).stdout, &["HTTPSConnection"]);
        let calls = model.count();
        let first = model.calls()[0].bytes as u64;
        println!("{agent}, {sandbox}: {calls} calls, {} tokens, a first request of {first} bytes", model.metered());

        // Enough for the first call, where there is a second.
        let budget = if calls > 1 { first + 1200 } else { first / 2 };
        let paused = run(json!({"tokens": budget}), 4);
        assert_eq!((&paused["cause"], model.count() - calls), (&json!("cost_ceiling"), calls - 1), "{agent}");
        assert!(tokens(&paused) <= budget);
    }
}
