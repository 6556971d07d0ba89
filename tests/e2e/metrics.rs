//! Metrics, as a real Prometheus reads them.

use std::fs;

use muster_tests::{
    Fleet, Model, Nats, Process, Reply, Sandbox, assert_has, assert_lacks, free_port, ops_tool, project, wait_until,
};
use serde_json::{Value, json};

use crate::{asks, job, many};

struct Prometheus {
    url: String,
    _process: Process,
    _place: Sandbox,
}

impl Prometheus {
    fn scraping(urls: &[&str]) -> Self {
        let targets: Vec<&str> = urls.iter().map(|url| url.trim_start_matches("http://")).collect();
        let config = json!({
            "global": {"scrape_interval": "500ms", "evaluation_interval": "1s"},
            "rule_files": [project("deploy/alerts.yaml")],
            "scrape_configs": [{"job_name": "muster", "static_configs": [{"targets": targets}]}],
        });
        let place = Sandbox::default();
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = place.write("config.yaml", config.to_string()).command(ops_tool("prometheus"));
        command.args(["--config.file=config.yaml", "--storage.tsdb.path=data", "--web.listen-address", &address]);
        let mut process = Process::start(&mut command);
        process.said("Server is ready");
        let prometheus = Self { url: format!("http://{address}"), _process: process, _place: place };
        wait_until("the first scrapes", || prometheus.values("sum(up)") == [urls.len() as f64]);
        prometheus
    }

    fn values(&self, query: &str) -> Vec<f64> {
        let url = reqwest::Url::parse_with_params(&format!("{}/api/v1/query", self.url), [("query", query)]).unwrap();
        let (status, body) = Fleet::request(url.as_str(), None, None);
        assert_eq!(status, 200, "{query}: {body}");
        let answer: Value = serde_json::from_str(&body).unwrap();
        let series = answer["data"]["result"].as_array().unwrap();
        series.iter().map(|series| series["value"][1].as_str().unwrap().parse().unwrap()).collect()
    }
}

fn troubled_model() -> Model {
    Model::new(|call| match (call.subject(), call.earlier % 2) {
        ("plan", 0) => Reply::text(json!({"subtasks": many(547)})),
        ("plan", _) => Reply::text(json!({"subtasks": [asks("flaky", &[]), asks("throttled", &[])]})),
        ("flaky", 0) => Reply::error(500, "api_error", "boom"),
        ("throttled", 0) => Reply::throttled("0"),
        _ if call.model == "dead" => Reply::error(503, "api_error", "down"),
        _ if call.model == "slow" => loop {
            std::thread::park();
        },
        _ => call.echo(),
    })
}

#[test]
fn the_metrics_are_true_and_feed_every_query_of_the_dashboard_and_the_alerts() {
    let model = troubled_model();
    let operator = Sandbox::default();
    let settings = "models: {openai/m: {usd_per_million: {input: 2, output: 10}}}\nbreaker: {cooldown: 1h}\n\
        users: [{name: search, role: run, token_env: SEARCH, usd_per_day: 50}]";
    let config = operator.write("settings.yaml", settings).path("settings.yaml").display().to_string();
    let mut fleet = Fleet::on(
        vec![Nats::default()],
        vec![("MUSTER_CONFIG", config), ("MUSTER_STORAGE_MIB", "100".into()), ("SEARCH", "s".into())],
    );
    let standby = fleet.add_coordinator();
    let worker = fleet.add_worker(&model, &[]);
    let prometheus = Prometheus::scraping(&[&fleet.url, &standby, &worker]);
    let user = fleet.user();
    // Rates need each counter to have been seen before it rises.
    let reports = [1.0, 2.0].map(|runs| {
        let report = fleet.user().set("MUSTER_TOKEN", "s").run("task: t\nmodel: openai/m", 0);
        wait_until("a scrape", || prometheus.values("sum(muster_runs_ended_total)") == [runs]);
        report
    });

    let value = |query: &str| prometheus.values(query)[0];
    let usd: f64 = reports.iter().map(|report| report["usage"]["usd"].as_f64().unwrap()).sum();
    assert!((value("sum(muster_cost_usd_total)") - usd).abs() < 1e-9);
    for name in ["muster_user_cost_usd_total", "muster_user_spent_today_usd"] {
        wait_until(name, || (value(&format!("sum({name}{{user=\"search\"}})")) - usd).abs() < 1e-9);
    }
    assert_eq!(value("sum(muster_tokens_total)"), model.metered() as f64);
    let coordinating = value(r#"sum(muster_tokens_total{role=~"planner|synthesizer"})"#);
    assert_eq!(value("max(muster_coordination_token_ratio)"), coordinating / model.metered() as f64);
    for query in [
        r#"muster_retries_total{kind="plan", cause="invalid_plan"}"#,
        r#"muster_retries_total{kind="model", cause="provider_error"}"#,
        r#"sum(muster_plan_limits_hit_total{limit="max_subtasks"})"#,
        r#"muster_throttled_calls_total{model="openai/m"}"#,
        r#"muster_attempts_ended_total{kind="synthesis", outcome="succeeded"}"#,
    ] {
        assert_eq!(prometheus.values(query), [2.0], "{query}");
    }

    user.run(job(many(1), json!({"budget": {"tokens": 10}})), 4);
    user.submit(job(many(20), json!({"model": "openai/dead", "tolerate": 1})));
    user.submit(job(many(1), json!({"pool": "nobody"})));
    user.submit(job(many(1), json!({"model": "openai/slow"})));
    // Alerts that wait for a time are pending, which is as good.
    for alert in ["MusterBudgetPause", "MusterPlanLimitHit", "MusterBreakerOpen", "MusterNoWorkers"] {
        wait_until(alert, || !prometheus.values(&format!("ALERTS{{alertname=\"{alert}\"}}")).is_empty());
    }
    assert_eq!(value(r#"count(ALERTS{alertname!="MusterFailureRate"})"#), 4.0);

    let dashboard: Value = serde_json::from_slice(&fs::read(project("deploy/dashboard.json")).unwrap()).unwrap();
    for target in dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let query = target["expr"].as_str().unwrap().replace("$namespace", ".*");
        let query = query.replace("$__rate_interval", "5m").replace("$__range", "1h");
        wait_until(&query, || prometheus.values(&query).iter().any(|value| *value > 0.0));
        if query.contains("max_over_time(muster_cost_usd_total") {
            assert!((value(&query) - usd).abs() < 1e-9, "the spend panel counts from the first call");
        }
    }

    let pages = [&fleet.url, &worker].map(|url| Fleet::request(&format!("{url}/metrics"), None, None).1);
    crate::reference::check_metrics(&pages);
    let manual = fs::read_to_string(project("docs/reference/metrics.md")).unwrap();
    for page in &pages {
        let mut check = operator.write("page", page).command("sh");
        Process::start(check.args(["-c", "\"$0\" check metrics <page"]).arg(ops_tool("promtool"))).finish().exits(0);
        assert_lacks(page, &[reports[0]["run"].as_str().unwrap(), "flaky"]);
        for name in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
            assert!(
                name.starts_with("muster_") && manual.contains(&format!("`{name}`")),
                "{name} is not in the manual"
            );
        }
    }
    let [alerts, runbook] =
        ["deploy/alerts.yaml", "docs/runbook.md"].map(|file| fs::read_to_string(project(file)).unwrap());
    for word in alerts.split(|c: char| !c.is_alphanumeric() && c != '_') {
        match word {
            _ if word.starts_with("muster_") => assert_has(&pages[0], &[&format!("# TYPE {word} ")]),
            _ if word.starts_with("Muster") => assert_has(&runbook, &[&format!("## {word}\n")]),
            _ => {}
        }
    }

    // A new leader knows of paused runs too, though it has no need to load them.
    fleet.coordinators[0].signal(nix::sys::signal::Signal::SIGTERM);
    fleet.url = standby;
    wait_until("the takeover", || fleet.metrics().contains("muster_runs_paused{cause=\"cost_ceiling\"} 1"));
}
