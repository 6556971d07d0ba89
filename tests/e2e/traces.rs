//! Traces and logs.

use muster_tests::{Collector, Fleet, KEY, Model, Nats, Reply, Sandbox, assert_has, assert_lacks, wait_until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{asks, job, many};

#[test]
fn a_run_is_one_trace_across_processes_and_a_takeover_with_no_text_in_it_or_in_the_logs() {
    let collector = Collector::default();
    let answer = muster_tests::Latch::default();
    let held = answer.clone();
    let model = Model::new(move |call| match (call.subject(), call.earlier) {
        ("plan", _) => Reply::text(json!({"subtasks": [{"id": "a\n\"b", "instruction": "PRIVATE"}]})),
        ("PRIVATE", 0) => Reply::error(500, "api_error", &format!("PRIVATE, for the key {KEY}")),
        ("PRIVATE", _) => {
            held.wait();
            call.echo()
        }
        _ => call.echo(),
    });
    let variables = vec![("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url.clone()), ("MUSTER_LOG_FORMAT", "json".into())];
    let mut fleet = Fleet::on(vec![Nats::default()], variables);
    fleet.add_worker(&model, &[]);
    let user = fleet.user().set("MUSTER_SERVER", fleet.add_coordinator());
    let run = user.submit("task: PRIVATE\nmodel: openai/m");
    wait_until("the retry", || model.count() == 3);
    let stop = |process: muster_tests::Process| {
        process.signal(Signal::SIGTERM);
        process.finish().exits(0).stderr
    };
    let mut logs = stop(fleet.coordinators.remove(0));
    answer.open();
    user.watch(&run, 0);
    logs.extend([fleet.workers.remove(0), fleet.coordinators.remove(0)].map(stop));

    let expected = [
        "run",
        "run > attempt model",
        "run > attempt model",
        "run > attempt model > chat m",
        "run > attempt model > chat m",
        "run > attempt synthesis",
        "run > attempt synthesis > chat m",
        "run > plan",
        "run > plan > attempt plan",
        "run > plan > attempt plan > chat m",
    ];
    assert_eq!(collector.tree(), expected);
    let spans = collector.spans();
    let all = |name: &str, key: &str| -> Value {
        spans.iter().filter(|span| span.name == name).map(|span| json!(span.attributes.get(key))).collect()
    };
    assert_eq!(all("plan", "muster.plan"), json!([r#"[{"id":"a\n\"b","depends_on":[]}]"#]));
    assert_eq!(all("attempt model", "muster.subtask"), json!(["a\n\"b", "a\n\"b"]));
    assert_eq!(all("attempt model", "muster.outcome"), json!(["failed", "succeeded"]));
    assert_eq!(all("chat m", "error.type"), json!([null, "provider_error", null, null]));
    assert_eq!(all("chat m", "gen_ai.provider.name"), json!(vec!["openai"; 4]));
    assert_eq!(all("chat m", "service.name"), json!(vec!["muster-worker"; 4]));
    let total = |key: &str| all("chat m", key).as_array().unwrap().iter().flat_map(Value::as_u64).sum::<u64>();
    assert_eq!(total("gen_ai.usage.input_tokens") + total("gen_ai.usage.output_tokens"), model.metered());
    assert_lacks(format!("{spans:?}{logs}"), &["PRIVATE", KEY]);

    let lines: Vec<Value> = logs.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let failed = lines.iter().find(|line| line["cause"] == "provider_error").unwrap();
    assert_eq!(json!([failed["run"], failed["subtask"], failed["attempt"]]), json!([run, "a\n\"b", 1]));
    let trace: String = spans[0].trace.iter().map(|byte| format!("{byte:02x}")).collect();
    assert!(lines.iter().any(|line| line["trace_id"] == trace));
}

#[test]
fn a_local_run_keeps_its_trace_through_a_pause_and_text_is_opt_in() {
    let collector = Collector::default();
    let model = Model::echoing();
    let user =
        Sandbox::with(&model).set("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url).set("MUSTER_TRACE_CONTENT", "true");
    let paused = user.run(job(json!([asks("PRIVATE", &[])]), json!({"budget": {"tokens": 10}})), 4);
    user.on("resume", &paused, &["--budget-tokens", "100000"]).exits(0);

    let resumed = ["run > resume", "run > resume > attempt model", "run > resume > attempt model > chat worker"];
    assert_eq!(collector.tree(), [["run", "run > attempt model", "run > plan"], resumed].concat());
    let text = |key: &str| collector.spans().iter().find_map(|span| span.attributes.get(key).cloned()).unwrap();
    assert_eq!(text("muster.result"), "RESULT(PRIVATE)");
    assert_has(text("gen_ai.input.messages"), &["Instruction: PRIVATE"]);
    assert_has(text("gen_ai.output.messages"), &["RESULT(PRIVATE)"]);
}

#[test]
fn a_collector_that_is_down_fails_no_run() {
    let url = format!("http://127.0.0.1:{}", muster_tests::free_port());
    Sandbox::with(&Model::echoing()).set("OTEL_EXPORTER_OTLP_ENDPOINT", url).run(job(many(3), json!({})), 0);
}
