//! Several teams on one fleet: their tokens, what each sees, and their shares of the slots.

use muster_tests::{Browser, Fleet, Model, Nats, Sandbox, assert_has, assert_lacks, wait_until};
use serde_json::{Value, json};

use crate::{
    asks_with, column, job, many,
    sharing::{named, next_starts, stepped},
};

/// A fleet whose users each have their name and `-token` as their token. Its model costs $100 a million input tokens.
pub struct Company {
    pub fleet: Fleet,
    operator: Sandbox,
}

impl Company {
    pub fn of(users: Value) -> Self {
        let operator = Sandbox::default();
        write_users(&operator, users);
        let config = operator.path("settings.yaml").display().to_string();
        Self { fleet: Fleet::on(vec![Nats::default()], vec![("MUSTER_CONFIG", config)]), operator }
    }

    pub fn set_users(&self, users: Value) {
        write_users(&self.operator, users);
    }

    pub fn user(&self, name: &str) -> Sandbox {
        self.fleet.user().set("MUSTER_TOKEN", format!("{name}-token"))
    }

    pub fn ask(&self, name: &str, path: &str, body: Option<&Value>) -> (u16, String) {
        Fleet::request(&format!("{}{path}", self.fleet.url), Some(&format!("{name}-token")), body)
    }
}

fn write_users(operator: &Sandbox, mut users: Value) {
    for user in users.as_array_mut().unwrap() {
        let name = user["name"].as_str().unwrap().to_owned();
        user["token_file"] = json!(operator.write(&name, format!("{name}-token\r\n")).path(&name));
    }
    let models = json!({"openai/worker": {"usd_per_million": {"input": 100, "output": 0}}});
    operator.write("next.yaml", json!({"users": users, "models": models}).to_string());
    std::fs::rename(operator.path("next.yaml"), operator.path("settings.yaml")).unwrap();
}

fn two_teams() -> Value {
    json!([
        {"name": "search", "role": "run", "pools": ["default"]},
        {"name": "ads", "role": "run"},
        {"name": "audit", "role": "read"},
        {"name": "ops", "role": "admin"},
    ])
}

#[test]
fn a_run_user_reaches_only_their_own_runs_by_any_route() {
    let mut company = Company::of(two_teams());
    company.fleet.add_worker(&Model::echoing(), &[]);
    let report = company.user("search").run(job(many(1), json!({})), 0);
    let run = report["run"].as_str().unwrap();
    assert_eq!(report["submitted_by"], "search");

    let routes = company.fleet.json("/v1/openapi.json");
    let mut tried = 0;
    for (route, methods) in routes["paths"].as_object().unwrap().iter().filter(|(route, _)| route.contains("{run}")) {
        let path = route.replace("{run}", run).replace("{attempt}", "0").replace("{sha256}", &"0".repeat(64));
        for method in methods.as_object().unwrap().keys() {
            let (status, body) = Fleet::send(method, &format!("{}{path}", company.fleet.url), Some("ads-token"), None);
            assert!(status == 404 && body.contains("there is no run"), "{method} {path}: {status} {body}");
            tried += 1;
        }
    }
    assert!(tried >= 20);
    let ads = company.user("ads");
    assert_has(ads.muster(&["list"]).exits(0).stderr, &["no runs"]);
    assert_has(ads.muster(&["gc"]).exits(0).stderr, &["Deleted 0 runs"]);
    assert_has(ads.muster(&["gc", "--cache"]).exits(2).stderr, &["only an admin"]);
    assert_eq!(company.ask("ads", "/v1/gc", Some(&json!({"runs": [run]}))).0, 404);
    assert_eq!(company.ask("ads", "/v1/runs", Some(&json!({"run": run, "job": job(many(1), json!({}))}))).0, 409);
    wait_until("the accounts", || {
        company.fleet.json("/v1/fleet")["users"].as_array().is_some_and(|all| all.len() == 4)
    });
    assert_lacks(company.ask("ads", "/v1/fleet", None).1, &["search"]);

    for name in ["search", "audit", "ops"] {
        assert_has(company.user(name).muster(&["list"]).exits(0).stdout, &["USER", run, "search"]);
    }
    assert_has(company.user("audit").muster(&["cancel", run]).exits(2).stderr, &["can only read"]);
    assert_has(company.user("search").muster(&["gc"]).exits(0).stdout, &[run]);
}

#[test]
fn users_share_no_cache_entry_and_no_file_that_they_have_sent() {
    let model = Model::echoing();
    let mut company = Company::of(two_teams());
    company.fleet.add_worker(&model, &[]);
    for (name, calls) in [("search", 1), ("search", 1), ("ads", 2), ("ads", 2)] {
        company.user(name).run(job(many(1), json!({"cache": true})), 0);
        assert_eq!(model.count(), calls);
    }

    let sha256 = muster_types::blob::sha256(b"\"secret\"");
    for run in ["muster-repositories", "unstarted"] {
        let url = format!("{}/v1/runs/{run}/uploads/{sha256}?size=8", company.fleet.url);
        assert_eq!(Fleet::send("put", &url, Some("search-token"), Some(&json!("secret"))).0, 204);
        assert_has(company.ask("search", &format!("/v1/runs/{run}/uploads"), None).1, &[&sha256]);
        assert_eq!(company.ask("ads", &format!("/v1/runs/{run}/uploads"), None).1, "{}");
    }
    let file = json!({"name": "a.txt", "stored": {"sha256": sha256, "size": 8, "text_bytes": 8}});
    let each = json!({"task": "t", "model": "openai/worker", "files": ["a.txt"], "each": {"instruction": "Repeat"}});
    let submission = json!({"run": "unstarted", "job": each, "files": [file]});
    assert_has(company.ask("ads", "/v1/runs", Some(&submission)).1, &["has not been sent"]);
    assert_eq!(company.ask("search", "/v1/runs", Some(&submission)).0, 201);
    company.user("search").watch("unstarted", 0);
    assert_has(&model.calls()[2].user, &["secret"]);
}

#[test]
fn a_user_keeps_to_their_pools_and_the_report_and_the_page_say_who_did_what() {
    let mut company = Company::of(two_teams());
    company.fleet.add_worker(&Model::echoing(), &[]);
    let search = company.user("search");
    let elsewhere = json!([asks_with("a", json!({"pool": "gpu"}))]);
    for job in [job(many(1), json!({"pool": "gpu"})), job(elsewhere.clone(), json!({}))] {
        let refused = search.write("job.yaml", job.to_string()).muster(&["submit", "job.yaml"]).exits(2);
        assert_has(refused.stderr, &["search may not use the pool `gpu`", "`default`"]);
    }

    let report = search.run(job(many(1), json!({"approve": true, "budget": {"tokens": 10}})), 4);
    let run = report["run"].as_str().unwrap();
    let edited = json!({"plan": {"subtasks": elsewhere}});
    assert_eq!(company.ask("search", &format!("/v1/runs/{run}/approve"), Some(&edited)).0, 403);
    company.user("ops").on("approve", &report, &[]).exits(4);
    company.fleet.user().on("cancel", &report, &[]).exits(0);
    search.on("cancel", &report, &[]).exits(0);
    assert_has(search.on("resume", &report, &["--pool", "gpu"]).exits(2).stderr, &["may not use"]);
    let report =
        search.on("resume", &report, &["--budget-usd", "5", "--budget-tokens", "90000", "--json"]).exits(0).json();

    assert_eq!(column(&report, "actions", "action"), json!(["submit", "approve", "cancel", "resume"]));
    assert_eq!(column(&report, "actions", "by"), json!(["search", "ops", "MUSTER_TOKEN", "search"]));
    assert_has(
        search.on("status", &report, &[]).stdout,
        &["resume by search, with a budget of $5.00 and 90000 tokens"],
    );
    assert_has(search.muster(&["doctor"]).exits(0).stdout, &["user: search, with $0."]);

    let browser = Browser::open(&format!("{}/#token=ops-token", company.fleet.url));
    browser.shows(&["by search"]);
    browser.go(&format!("{}/#/runs/{run}", company.fleet.url));
    browser.shows(&["Who did what", "MUSTER_TOKEN", "90,000 tokens"]);
    browser.go(&format!("{}/#/fleet", company.fleet.url));
    browser.shows(&["Spent today", "search", &format!("${:.4}", report["usage"]["usd"].as_f64().unwrap())[..5]]);
    assert_eq!(browser.errors(), json!([]));
}

#[test]
fn tokens_come_and_go_without_a_restart_and_a_broken_settings_file_changes_nothing() {
    let mut company = Company::of(json!([{"name": "search", "role": "run"}]));
    let status = |company: &Company, name: &str| company.ask(name, "/v1/access", None).0;
    assert_eq!([status(&company, "search"), status(&company, "ads")], [200, 401]);

    company.set_users(json!([{"name": "ads", "role": "run"}]));
    wait_until("the change", || [status(&company, "search"), status(&company, "ads")] == [401, 200]);

    company.operator.write("settings.yaml", "users: [{name: ads, role: boss}]");
    company.fleet.coordinators[0].said("the users stay as they were");
    company.operator.write("ads", "ads-token\nsecond-token\n");
    wait_until("the second token", || status(&company, "second") == 200);
    assert_eq!(status(&company, "ads"), 200);

    std::fs::remove_file(company.operator.path("ads")).unwrap();
    wait_until("the revocation", || status(&company, "ads") == 401);
    assert_lacks(company.fleet.coordinators[0].stderr(), &["ads-token"]);
}

#[test]
fn a_coordinator_refuses_users_who_could_not_sign_in_or_be_told_apart() {
    for (users, cause) in [
        ("[{name: a, role: run}]", "either a `token_env` or a `token_file`"),
        ("[{name: a, role: run, token_env: UNSET}]", "the user a has no token"),
        ("[{name: a, role: run, token_env: ONE}, {name: b, role: admin, token_env: ONE}]", "is another's too"),
        ("[{name: a, role: run, token_env: ONE}, {name: a, role: run, token_env: TWO}]", "listed twice"),
        ("[{name: a, role: run, token_env: sk-the-token}]", "not a variable's name"),
        ("[{name: a, role: run, token_env: ONE, usd_per_day: -1}]", "0 or more"),
    ] {
        let operator = Sandbox::default().set("ONE", "1").set("TWO", "2");
        let args = ["--config", "settings.yaml", "--nats", &Nats::default().url()];
        let ran = operator
            .write("settings.yaml", format!("users: {users}"))
            .start("muster-coordinator", &args)
            .finish()
            .exits(2);
        assert_has(&ran.stderr, &[cause]);
        assert_lacks(ran.stderr, &["sk-the-token"]);
    }
}

#[test]
fn slots_go_evenly_to_users_whatever_the_number_and_the_priority_of_their_runs() {
    let (model, step) = stepped();
    let mut company = Company::of(two_teams());
    company.fleet.add_worker(&model, &["--slots", "1"]);
    company.user("search").submit(job(named("a", 9), json!({"priority": 5})));
    wait_until("the slot to be taken", || model.count() == 1);
    company.user("search").submit(job(named("b", 9), json!({"priority": 5})));
    company.user("ads").submit(job(named("x", 9), json!({"priority": -5})));
    assert_eq!(next_starts(&model, &step, 8), "xbxaxbxa");
}
