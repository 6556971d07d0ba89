//! The tutorials' commands run as written, on the scripted model.

use std::fs;

use muster_tests::{Fleet, Model, Process, Reply, Sandbox, assert_has, binary, ops_tool, project};
use serde_json::json;

/// Runs the page's `sh` blocks as one script, in a folder with the examples and the chart, and gives what it printed.
/// `prelude` goes first.
fn follow(page: &str, user: Sandbox, prelude: &str) -> (Sandbox, String) {
    let page = fs::read_to_string(project(&format!("docs/tutorials/{page}.md"))).unwrap();
    let script: String = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    let user = user.set("PATH", format!("{}:/usr/bin:/bin", binary("muster").parent().unwrap().display()));
    let copy = user.command("cp").arg("-r").args(["examples", "helm"].map(project)).arg(".").status();
    assert!(copy.unwrap().success());
    user.write("../home/.gitconfig", "[user]\nname = Test\nemail = test@localhost\n");
    // A paused run exits with 4, which a person at a terminal does not stop for.
    let script = format!("set -E; trap '[ $? = 4 ] || exit 1' ERR; exec 2>&1\n{prelude}\n{script}");
    let printed = Process::start(user.command("bash").args(["-c", &script])).finish().exits(0).stdout;
    (user, printed)
}

#[test]
fn label_a_table() {
    let model = Model::new(|_| Reply::output(json!({"team": "billing"})));
    let (user, printed) = follow("label-a-table", Sandbox::with(&model), "");

    assert_has(printed, &["paused", "succeeded: 6/6"]);
    assert_eq!(user.read("routed.csv").matches(",billing").count(), 6);
    assert_eq!(model.count(), 2 + 6 + 1, "the first pilot, a call for each row, and then only the new row");
}

#[test]
fn migrate_a_repository() {
    let model = Model::new(|call| {
        let text = call.tagged("file")[0].replace("utcnow()", "now(timezone.utc)");
        let text = text.replace("import datetime", "import datetime, timezone");
        let name = if text.contains("def stamp") { "log.py" } else { "session.py" };
        Reply::text(format!("It now uses an aware time.\n<file name=\"shop/{name}\">\n{text}</file>"))
    });
    let (user, printed) = follow("migrate-a-repository", Sandbox::with(&model), "");

    assert_has(printed, &["The result is on the branch muster/", "2 files changed"]);
    assert_has(user.read("shop-repo/shop/session.py"), &["now(timezone.utc)"]);
}

/// There is no cluster here: Helm renders what it would install, and the CLI talks to a fleet on loopback.
/// `scripts/test-cluster` installs the chart for real.
#[test]
fn run_a_fleet() {
    let mut fleet = Fleet::default();
    fleet.add_worker(&Model::echoing(), &["--allow-commands"]);
    let prelude = format!(
        r#"
        REGISTRY=registry.example.com
        docker() {{ :; }}
        helm() {{
          case $1 in install | upgrade) {} template "${{@:2}}" >>rendered.yaml ;; esac
        }}
        kubectl() {{ [[ $* != *"get secret"* ]] || printf %s "$FLEET_TOKEN" | base64; }}
        FLEET_TOKEN=$MUSTER_TOKEN FLEET_SERVER=$MUSTER_SERVER
        muster() {{ MUSTER_SERVER=$FLEET_SERVER command muster "$@"; }}
        "#,
        ops_tool("helm").display()
    );
    let (user, printed) = follow("run-a-fleet", fleet.user(), &prelude);

    assert_has(printed, &["succeeded: 200/200"]);
    assert_has(
        user.read("rendered.yaml"),
        &["registry.example.com/muster", "replicas: 4", "model-keys", "ScaledObject"],
    );
}
