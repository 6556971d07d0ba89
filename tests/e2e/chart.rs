//! The chart as helm renders it. `scripts/test-cluster` runs it on real pods.

use muster_tests::{Process, Ran, Sandbox, assert_has, ops_tool, project};
use serde_json::{Value, json};

pub fn helm(args: &[&str]) -> Ran {
    let place = Sandbox::default();
    let mut command = place.command(ops_tool("helm"));
    Process::start(command.current_dir(project("")).args(["template", "muster", "helm"]).args(args)).finish()
}

struct Chart(Vec<Value>);

impl Chart {
    fn with(args: &[&str]) -> Self {
        let rendered = helm(args).exits(0).stdout;
        let documents = rendered.split("\n---\n").map(|document| serde_saphyr::from_str::<Value>(document).unwrap());
        Self(documents.filter(|document| !document.is_null()).collect())
    }

    fn get(&self, kind: &str, name: &str) -> &Value {
        self.0.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name).unwrap_or(&Value::Null)
    }

    fn pod(&self, name: &str) -> &Value {
        &self.get("Deployment", name)["spec"]["template"]["spec"]
    }
}

#[test]
fn the_defaults_give_a_standby_synced_storage_and_a_grace_that_covers_the_drain() {
    let chart = Chart::with(&[]);
    assert_eq!(chart.get("Deployment", "muster-coordinator")["spec"]["replicas"], 2);
    assert_has(&chart.get("ConfigMap", "muster-nats")["data"], &["sync_interval: always", "max_file_store: 9216Mi"]);
    let worker = chart.pod("muster-worker-default");
    assert_eq!(worker["terminationGracePeriodSeconds"], 635);
    assert_eq!(worker["containers"][0]["command"].as_array().unwrap().last().unwrap(), "--grace=630s");
    assert_has(worker, &["nats://muster-nats-0.muster-nats.default.svc:4222"]);
    assert!(!worker.to_string().contains("MUSTER_TOKEN"), "workers do not get the API's token");
}

#[test]
fn a_pool_takes_the_defaults_that_it_does_not_replace_even_with_false_zero_or_nothing() {
    let chart = Chart::with(&["-f", "tests/helm/everything.yaml"]);
    let [default, python] =
        ["default", "python"].map(|pool| &chart.pod(&format!("muster-worker-{pool}"))["containers"][0]);
    assert_eq!(
        [default, python].map(|worker| worker["command"].to_string().contains("--allow-commands")),
        [false, true]
    );
    assert_eq!(json!([default["envFrom"], python["envFrom"]]), json!([[{"secretRef": {"name": "keys"}}], null]));
    assert_eq!(
        [&default["image"], &python["image"]],
        [&json!(concat!("muster:", env!("CARGO_PKG_VERSION"))), &json!("example.com/muster-python:7")]
    );
    let replicas = |pool: &str| chart.get("Deployment", &format!("muster-worker-{pool}"))["spec"]["replicas"].clone();
    assert_eq!(["default", "python", "idle"].map(replicas), [json!(null), json!(null), json!(0)]);
    assert!(chart.get("Secret", "muster").is_null());

    let scaler = &chart.get("ScaledObject", "muster-worker-default")["spec"];
    let trigger = json!({"url": "http://muster.default.svc:7400/metrics/pools/default", "valueLocation": "runnable", "targetValue": "8"});
    assert_eq!((&scaler["minReplicaCount"], &scaler["triggers"][0]["metadata"]), (&json!(0), &trigger));

    // helm writes large numbers in its own way, and muster must read them.
    let settings = chart.get("ConfigMap", "muster")["data"]["pool-python.yaml"].as_str().unwrap();
    assert_has(settings, &["PIP_INDEX_URL", "tokens_per_minute"]);
    Sandbox::default().write("s.yaml", settings).muster(&["doctor", "--config", "s.yaml"]).exits(0);
}

#[test]
fn an_outside_nats_replaces_the_charts_own() {
    let chart = Chart::with(&["-f", "tests/helm/outside-nats.yaml"]);
    assert!(chart.get("StatefulSet", "muster-nats").is_null() && chart.pod("muster-worker-default").is_null());
    assert_has(
        chart.pod("muster-worker-other"),
        &["tls://nats.example.com:4222", "MUSTER_NATS_CREDS", "nats/nats.creds"],
    );
}

#[test]
fn bad_values_are_refused_by_name() {
    for (value, named) in [
        ("pools.default.slot=4", "slot"),
        ("pools.Bad_Name.slots=4", "Bad_Name"),
        ("nats.replicas=2", "replicas"),
        ("settings.providers.own.base_ur=x", "base_ur"),
        ("pools.default.settings.model=openai/m", "model"),
        ("coordinator.retain=30 dais", "retain"),
        ("pools.default=null,test.model=openai/m", "test.model"),
        ("ingress.enabled=true", "ingress.host"),
        ("poolDefaults.autoscaling.minReplicas=11", "maxReplicas"),
    ] {
        assert_has(helm(&["--set", value]).exits(1).stderr, &[named]);
    }
}

#[test]
fn objects_have_distinct_names_their_namespace_and_the_teams_labels_and_digest() {
    let digest = format!("sha256:{}", "0".repeat(64));
    let values = format!(
        "enabled=true,fullnameOverride={},commonLabels.team=ml,image.digest={digest},poolDefaults.autoscaling.kind=keda,\
         pools.gpu-large-memory-a.slots=1,pools.gpu-large-memory-b.image.tag=own",
        "n".repeat(35)
    );
    let chart = Chart::with(&["-n", "ml", "--set", &values]);
    let mut names = std::collections::BTreeSet::new();
    for object in &chart.0 {
        let metadata = &object["metadata"];
        assert!(names.insert(format!("{} {}", object["kind"], metadata["name"])), "{metadata}");
        assert_eq!([&metadata["namespace"], &metadata["labels"]["team"]], ["ml", "ml"]);
    }
    let image = |pool| {
        chart.pod(&format!("{}-worker-gpu-large-memory-{pool}", "n".repeat(35)))["containers"][0]["image"].clone()
    };
    assert_eq!(
        [image("a"), image("b")],
        [format!("muster:{}@{digest}", env!("CARGO_PKG_VERSION")), "muster:own".into()]
    );
}

#[test]
fn users_take_their_tokens_from_secrets_and_a_change_to_them_restarts_no_pod() {
    let with_users =
        |users: &str| Chart::with(&["--set-json", &format!("settings.users={users}"), "--set", "userSecrets={teams}"]);
    let one = with_users(r#"[{"name": "search", "role": "run", "usd_per_day": 200}]"#);
    let two = with_users(r#"[{"name": "search", "role": "run"}, {"name": "ads", "role": "read"}]"#);
    for name in ["muster-coordinator", "muster-worker-default"] {
        assert_eq!(one.get("Deployment", name), two.get("Deployment", name));
    }
    assert_has(one.pod("muster-coordinator"), &["/etc/muster-users", r#""name":"teams""#]);
    assert!(!one.pod("muster-worker-default").to_string().contains("teams"));
    let settings = one.get("ConfigMap", "muster")["data"]["coordinator.yaml"].as_str().unwrap();
    assert_has(settings, &["token_file: /etc/muster-users/search"]);
    Sandbox::default().write("s.yaml", settings).muster(&["doctor", "--config", "s.yaml"]).exits(0);
    assert_has(
        helm(&["--set-json", r#"settings.users=[{"name": "a", "role": "run"}]"#]).exits(1).stderr,
        &["userSecrets"],
    );
}

#[test]
fn the_chart_takes_every_key_of_the_settings() {
    let chart: Value = serde_json::from_slice(&std::fs::read(project("helm/values.schema.json")).unwrap()).unwrap();
    let chart = chart["definitions"].to_string();
    let settings = Sandbox::default().muster(&["schema", "settings"]).exits(0).json();
    let parts = ["ProviderSettings", "ModelSettings", "CommandSettings", "FetchSettings", "McpSettings", "User"];
    for part in parts.map(|name| &settings["$defs"][name]).into_iter().chain([&settings]) {
        part["properties"].as_object().unwrap().keys().for_each(|key| assert_has(&chart, &[&format!("\"{key}\"")]));
    }
}
