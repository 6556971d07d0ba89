use muster_tests::{Api, End, KEY, Model, Reply, Sandbox, assert_has, assert_lacks};
use muster_types::money::Tokens;
use serde_json::{Value, json};

use crate::{asks, column, job, many};

const PROVIDERS: [(&str, Api); 3] =
    [("anthropic", Api::Messages), ("responses", Api::Responses), ("openai", Api::Chat)];

fn sandbox(model: &Model) -> Sandbox {
    let sandbox = Sandbox::with(model);
    let priced: Value = PROVIDERS
        .iter()
        .map(|(name, _)| {
            (
                format!("{name}/m"),
                json!({"usd_per_million": {"input": 2, "output": 10, "cache_read": 0.5, "cache_write": 4}}),
            )
        })
        .collect();
    let responses =
        json!({"api": "responses", "base_url": format!("{}/v1", model.url), "api_key_env": "OPENAI_API_KEY"});
    sandbox.settings(&json!({"providers": {"responses": responses}, "models": priced}).to_string());
    sandbox
}

#[test]
fn each_api_plans_works_and_synthesises_with_native_schemas_and_exact_usage() {
    for (provider, api) in PROVIDERS {
        let model = Model::new(|call| {
            let reply = if call.is_planning() {
                Reply::text(json!({"subtasks": [asks("日本語 é", &[])]}))
            } else {
                call.echo()
            };
            reply.using(Tokens { input: 1000, output: 50, cache_read: 600, cache_write: 100 })
        });
        let report =
            sandbox(&model).run(json!({"task": "t", "model": format!("{provider}/m"), "max_output_tokens": 777}), 0);
        assert!(
            model
                .calls()
                .iter()
                .all(|call| call.api == api && call.schema["type"] == "object" && call.max_output_tokens == 777)
        );
        assert_eq!(report["subtasks"][0]["output"], "RESULT(日本語 é)");
        // Each call: 300 plain at $2, 600 read at $0.5, 100 written at $4, and 50 out at $10 a million.
        let usage = json!({"input_tokens": 3000, "output_tokens": 150, "usd": 0.0054, "cache_read_tokens": 1800, "cache_write_tokens": 300, "calls": 3, "unmetered_calls": 0, "unmetered_tokens": 0, "unmetered_usd": 0.0, "metering": "exact"});
        assert_eq!(report["usage"], usage, "{provider}");
    }
}

#[test]
fn a_price_comes_from_the_bundled_list_and_an_unknown_one_is_null() {
    let model = Model::new(|call| call.echo().using(Tokens { input: 10_000, output: 1000, ..Tokens::default() }));
    let usd = |name: &str| Sandbox::with(&model).run(job(many(1), json!({"model": name})), 0)["usage"]["usd"].clone();
    assert_eq!([usd("anthropic/claude-sonnet-5-5"), usd("openai/unheard-of")], [json!(0.03), Value::Null]);
}

#[test]
fn a_cut_off_refused_or_broken_answer_is_never_a_result_even_if_its_json_is_whole() {
    let model = Model::new(|call| {
        let ends = [
            ("cut", End::CutOff),
            ("refused", End::Refused),
            ("dropped", End::Dropped),
            ("errored", End::Errored),
            ("fine", End::Finished),
        ];
        call.echo().ending(ends.into_iter().find(|(name, _)| *name == call.subject()).unwrap().1)
    });
    for (provider, _) in PROVIDERS {
        let subtasks: Value = ["cut", "refused", "dropped", "errored", "fine"].iter().map(|id| asks(id, &[])).collect();
        let report = sandbox(&model)
            .run(job(subtasks, json!({"model": format!("{provider}/m"), "attempts": 1, "tolerate": 1})), 3);
        assert_eq!(
            column(&report, "subtasks", "cause"),
            json!(["truncated", "refused", "provider_error", "provider_error", null]),
            "{provider}"
        );
        assert_eq!(report["result"], json!({"fine": "RESULT(fine)"}));
        assert_eq!(
            (&report["usage"]["calls"], &report["usage"]["unmetered_calls"]),
            (&json!(5), &json!(2)),
            "{provider}"
        );
    }
}

#[test]
fn answers_from_servers_that_bend_the_protocol_are_read_exactly() {
    let exact = r#"{"id": 123456789012345678901234567890, "price": 1.10, "code": "```{"}"#;
    let chunk =
        json!({"choices": [{"delta": {"content": r#"{"ok": true, "output": "whole"}"#}, "finish_reason": "stop"}]})
            .to_string();
    let model = Model::new(move |call| {
        let raw =
            |kind: &'static str, body: String| Reply::Http { status: 200, headers: vec![("content-type", kind)], body };
        match call.subject() {
            "fence" => Reply::text(format!(
                "Here you go {{friend}}:\n```json\n{{\"ok\": true,\n \"output\": {exact}}}\n```\nAnything else?"
            )),
            "mark" => raw("text/event-stream", format!("\u{feff}data: {chunk}\n\n")),
            "unstreamed" => raw("application/json", chunk.replace("delta", "message")),
            _ => raw("text/event-stream", format!("data: {}", &chunk[..chunk.len() - 5])),
        }
    });
    let subtasks: Value = ["fence", "mark", "unstreamed", "torn"].iter().map(|id| asks(id, &[])).collect();
    let sandbox = Sandbox::with(&model);
    let report = sandbox.run(job(subtasks, json!({"attempts": 1, "tolerate": 1})), 3);
    assert_eq!(column(&report, "subtasks", "status"), json!(["succeeded", "succeeded", "succeeded", "failed"]));
    for format in ["text", "json", "jsonl"] {
        assert_has(sandbox.on("result", &report, &["--format", format]).stdout, &[exact]);
    }
}

#[test]
fn a_rate_limit_is_waited_out_and_uses_no_attempt() {
    let limited = Reply::Http { status: 429, headers: vec![("retry-after-ms", "600")], body: "slow down".into() };
    let model = Model::new(move |call| if call.earlier < 3 { limited.clone() } else { call.echo() });
    let report = Sandbox::with(&model).run(job(many(1), json!({"attempts": 1, "timeout": "1500ms"})), 0);
    assert_eq!((model.count(), &report["subtasks"][0]["attempts"]), (4, &json!(1)));
}

#[test]
fn what_only_a_person_can_mend_pauses_the_run_at_once_and_keeps_the_key_secret() {
    let refusals = [
        (Reply::error(401, "authentication_error", &format!("{KEY} is wrong")), "bad_key", "check OPENAI_API_KEY"),
        (Reply::error(404, "not_found_error", "no such model"), "unknown_model", "check the model's name"),
        (Reply::error(429, "insufficient_quota", "no money"), "out_of_credit", "add credit"),
    ];
    for (refusal, cause, remedy) in refusals {
        let model = Model::new(
            move |call| if (call.subject(), call.earlier) == ("s1", 0) { refusal.clone() } else { call.echo() },
        );
        let sandbox = Sandbox::with(&model).set("MUSTER_SLOTS", "1");
        let report = sandbox.run(job(many(5), json!({"attempts": 1})), 4);
        assert_eq!((model.count(), &report["cause"]), (2, &json!(cause)));
        assert_has(&report["reason"], &[remedy]);
        assert_lacks(format!("{report}{}", sandbox.on("logs", &report, &["s1"]).stdout), &[KEY]);
        sandbox.on("resume", &report, &[]).exits(0);
        assert_eq!(model.count(), 6);
    }
}

#[test]
fn a_models_concurrency_setting_holds_whatever_the_slots() {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    static FLYING: AtomicUsize = AtomicUsize::new(0);
    static MOST: AtomicUsize = AtomicUsize::new(0);
    let model = Model::new(|call| {
        MOST.fetch_max(FLYING.fetch_add(1, SeqCst) + 1, SeqCst);
        muster_tests::wait_until("a second call at once", || MOST.load(SeqCst) >= 2);
        std::thread::sleep(std::time::Duration::from_millis(20));
        FLYING.fetch_sub(1, SeqCst);
        call.echo()
    });
    Sandbox::with(&model).settings("models: {openai/worker: {concurrency: 2}}").run(job(many(16), json!({})), 0);
    assert_eq!(MOST.load(SeqCst), 2);
}

#[test]
fn a_connection_to_llama_cpp_is_not_used_again() {
    use std::io::{BufRead, BufReader, Read, Write};
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let settings = format!("providers: {{own: {{base_url: 'http://{}/v1'}}}}", listener.local_addr().unwrap());
    let message = json!({"content": json!({"ok": true, "output": "done"}).to_string()});
    let body = json!({"choices": [{"message": message, "finish_reason": "stop"}]}).to_string();
    std::thread::spawn(move || {
        let mut answered = vec![];
        for connection in listener.incoming() {
            let mut connection = BufReader::new(connection.unwrap());
            let head = connection.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let length = head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last().unwrap();
            connection.read_exact(&mut vec![0; length]).unwrap();
            let head = "HTTP/1.1 200 OK\r\nServer: llama.cpp\r\nContent-Type: application/json";
            write!(connection.get_mut(), "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
            // It looks open, and would never answer again.
            answered.push(connection);
        }
    });
    let chain = json!([asks("a", &[]), asks("b", &["a"]), asks("c", &["b"])]);
    let job = job(chain, json!({"model": "own/m", "attempts": 1, "timeout": "30s"}));
    let sandbox = Sandbox::default();
    sandbox.write("job.yaml", job.to_string()).write("own.yaml", settings);
    sandbox.muster(&["run", "job.yaml", "--config", "own.yaml"]).exits(0);
}
