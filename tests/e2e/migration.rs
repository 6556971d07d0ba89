//! The payments example, edited by a scripted agent and judged by its own tests.

use muster_tests::{Call, Model, Process, Reply, Sandbox, assert_has, project};
use serde_json::json;

use crate::column;

const MODELS: &str = "from dataclasses import dataclass, field\nfrom uuid import uuid4\n\n\n@dataclass\nclass Payment:\n    cents: int\n    status: str = 'charged'\n    id: str = field(default_factory=lambda: uuid4().hex)\n";
const EVENTS: &str = "from dataclasses import dataclass\n\n\n@dataclass\nclass Charged:\n    payment_id: str\n\n\n@dataclass\nclass Refunded:\n    payment_id: str\n";
const SERVICE: &str = "from .events import Charged, Refunded\nfrom .models import Payment\n\n\nclass PaymentService:\n    def __init__(self, bus):\n        self.bus, self.payments = bus, {}\n\n    def charge(self, cents):\n        payment = Payment(cents)\n        self.payments[payment.id] = payment\n        self.bus.publish(Charged(payment.id))\n        return payment\n\n    def refund(self, payment_id):\n        self.payments[payment_id].status = 'refunded'\n        self.bus.publish(Refunded(payment_id))\n";

fn migrate(call: &Call) -> Reply {
    let edit = |old: &str, new: &str| json!({"path": "payments/api.py", "old": old, "new": new});
    let subtask = |id: &str, depends_on: &[&str]| json!({"id": id, "instruction": id, "files": [format!("payments/{id}.py")], "depends_on": depends_on, "check": id});
    let subtasks = [
        subtask("models", &[]),
        subtask("events", &[]),
        subtask("service", &["models", "events"]),
        subtask("api", &["service"]),
    ];
    match call.subject() {
        "plan" => call.plan(json!({"conventions": ["Money is an int of cents"], "subtasks": subtasks})),
        "models" => call.turn([Reply::write("payments/models.py", MODELS)]),
        "events" => call.turn([Reply::write("payments/events.py", EVENTS), Reply::tool("check", json!({"name": "events"}))]),
        "service" => call.turn([Reply::write("payments/service.py", SERVICE)]),
        "api" => call.turn([
            Reply::tool("edit", edit("from . import service\n", "from framework import EventBus\n\nfrom .service import PaymentService\n\nservice = PaymentService(EventBus())\n"))
                .and("edit", edit("float(request[\"amount\"]))[\"id\"]", "int(float(request[\"amount\"]) * 100)).id")),
            Reply::text("Done."),
            Reply::tool("edit", edit("int(float", "round(float")),
        ]),
        _ => call.echo(),
    }
}

#[test]
fn the_payments_migration_passes_its_own_tests_through_each_api() {
    for provider in ["anthropic", "openai", "responses"] {
        let model = Model::new(migrate);
        let user = Sandbox::with(&model).set("PATH", format!("/usr/bin:/bin:{}", std::env::var("PATH").unwrap()));
        user.settings(&format!(
            "providers: {{responses: {{api: responses, base_url: '{}/v1', api_key_env: OPENAI_API_KEY}}}}",
            model.url
        ));
        Process::start(user.command("cp").arg("-R").arg(project("examples/payments")).arg("repo")).finish().exits(0);
        user.commit(&[]);
        let tests = || {
            Process::start(
                user.command("python3").args(["-B", "-m", "unittest", "discover"]).current_dir(user.path("repo")),
            )
            .finish()
        };
        tests().exits(1);

        let report =
            user.muster(&["run", "repo/migrate.yaml", "--model", &format!("{provider}/m"), "--json"]).exits(0).json();
        assert_eq!(user.commits(&report), ["models", "events", "service", "api"], "{provider}");
        assert_eq!(
            (column(&report, "subtasks", "iterations"), &report["result"]),
            (json!([1, 1, 1, 2]), &json!("RESULT(synthesis)"))
        );
        assert_eq!(column(&report, "subtasks", "exit"), json!(vec!["completed"; 4]));
        assert_eq!(crate::tokens(&report), model.metered());
        assert_has(
            model.calls_about("plan")[0].prompt(),
            &["tests/test_api.py", "from .events import fire", "class EventBus"],
        );
        assert_has(model.calls_about("events")[2].prompt(), &["The check passed", "Money is an int of cents"]);
        assert_has(model.calls_about("api")[2].prompt(), &["AssertionError: 1998 != 1999", "Did service."]);

        let branch = report["branch"].as_str().unwrap();
        assert_eq!(
            user.git(&["diff", "--name-only", "main", branch]),
            ["api", "events", "models", "service"].map(|it| format!("payments/{it}.py\n")).concat()
        );
        user.git(&["checkout", "-q", branch]);
        assert_has(tests().exits(0).stderr, &["Ran 7 tests"]);
    }
}
