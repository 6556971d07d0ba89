//! `params`, `extra_body`, `headers` and `structured_output`, and `muster doctor --call`.

use muster_tests::{Call, End, Model, Reply, Sandbox, assert_has, assert_lacks};
use muster_types::money::Tokens;
use serde_json::{Value, json};

use crate::{job, many};

const SECRET: &str = "gateway-secret-0123";

fn settings(model: &Model) -> Value {
    let headers = json!({"x-team": "search", "api-key": {"env": "GATEWAY_KEY"}});
    let gateway = json!({"base_url": format!("{}/v1", model.url), "api_key_env": "OPENAI_API_KEY", "headers": headers, "structured_output": "json"});
    let small =
        json!({"params": {"temperature": 1, "seed": 7}, "extra_body": {"top_k": 20, "response_format": {"x": 1}}});
    json!({"providers": {"gateway": gateway}, "models": {"gateway/small": small}})
}

#[test]
fn each_setting_reaches_the_request_and_is_part_of_the_cache_key() {
    let model = Model::echoing();
    let user = Sandbox::with(&model).set("GATEWAY_KEY", SECRET);
    let mut settings = settings(&model);
    let mut job =
        job(many(1), json!({"model": "gateway/small", "cache": true, "params": {"temperature": 0, "effort": "low"}}));
    user.settings(&settings.to_string()).run(&job, 0);

    let Call { body, headers, .. } = &model.calls()[0];
    let sent = ["temperature", "seed", "reasoning_effort", "top_k", "response_format"].map(|it| &body[it]);
    assert_eq!(json!(sent), json!([0.0, 7, "low", 20, {"type": "json_object", "x": 1}]));
    assert_eq!([&headers["x-team"], &headers["api-key"]], ["search", SECRET]);

    let user = user.set("GATEWAY_KEY", "a-new-secret");
    assert_eq!(user.run(&job, 0)["cache"]["hits"], 1);
    job["params"]["temperature"] = 0.5.into();
    assert_eq!(user.run(&job, 0)["cache"]["hits"], 0);
    for (pointer, value) in [
        ("/models/gateway~1small/params/seed", json!(8)),
        ("/models/gateway~1small/extra_body/top_k", json!(40)),
        ("/providers/gateway/headers/x-team", json!("ads")),
        ("/providers/gateway/structured_output", json!("none")),
    ] {
        *settings.pointer_mut(pointer).unwrap() = value;
        assert_eq!(user.settings(&settings.to_string()).run(&job, 0)["cache"]["hits"], 0, "{pointer}");
    }
}

#[test]
fn effort_goes_where_each_protocol_takes_it_and_a_refused_parameter_is_named() {
    let model = Model::echoing();
    let user = Sandbox::with(&model);
    user.settings("providers: {openai: {api: responses}}");
    for name in ["anthropic/m", "openai/gpt-6.1-sol"] {
        user.run(job(many(1), json!({"model": name, "params": {"effort": "high"}})), 0);
        let report = user.run(job(many(1), json!({"model": name, "params": {"temperature": 0, "effort": "high"}})), 1);
        assert_has(
            &report["subtasks"][0]["reason"],
            &[&format!("{name} refuses `temperature`; change or remove it in `params`")],
        );
    }
    let calls = model.calls();
    assert_eq!([&calls[0].body["output_config"]["effort"], &calls[1].body["reasoning"]["effort"]], ["high", "high"]);
    assert!(calls[0].schema.is_object());
}

#[test]
fn a_faulty_setting_is_refused_with_its_place_and_a_header_stays_secret() {
    let model = Model::new(|_| Reply::error(401, "authentication_error", &format!("{SECRET} is wrong")));
    let job = job(many(1), json!({"model": "gateway/small"}));
    for (pointer, value, said) in [
        (
            "/models/gateway~1small/extra_body",
            json!({"max_tokens": 99_999}),
            "extra_body.max_tokens: is muster's to set",
        ),
        ("/models/gateway~1small/params", json!({"temperature": 7}), "params.temperature: 7 is out of range"),
        ("/providers/gateway/headers", json!({"a b": "c"}), "is not a header's name"),
        ("/providers/gateway/headers", json!({"api-key": {"env": SECRET}}), "is not a variable's name"),
        ("/providers/gateway/headers", json!({"api-key": {"env": "UNSET"}}), "UNSET is not set"),
    ] {
        let mut settings = settings(&model);
        *settings.pointer_mut(pointer).unwrap() = value;
        let user = Sandbox::with(&model).set("GATEWAY_KEY", SECRET);
        let refused = user
            .settings(&settings.to_string())
            .write("job.yaml", job.to_string())
            .muster(&["run", "job.yaml"])
            .exits(2);
        assert_has(&refused.stderr, &[said]);
        assert_lacks(&refused.stderr, &[SECRET]);
    }
    let user = Sandbox::with(&model).set("GATEWAY_KEY", SECRET);
    assert_lacks(user.settings(&settings(&model).to_string()).run(job, 4), &[SECRET]);
}

#[test]
fn doctor_calls_each_model_and_says_what_works() {
    let model = Model::new(|call| match call.model.as_str() {
        "locked" => Reply::error(401, "authentication_error", "wrong key"),
        "poor" if !call.schema.is_null() => {
            Reply::error(400, "invalid_request_error", "response_format is unavailable")
        }
        "poor" => Reply::text("1, ".repeat(200)),
        _ if !call.tools.is_empty() => call.turn([Reply::tool("get_code", r#"{"door": "north"}"#)]),
        _ if !call.schema.is_null() => Reply::text(r#"{"sky_colour": "blue"}"#),
        _ => Reply::text("1, 2").ending(End::CutOff).using(Tokens { input: 20, output: 16, ..Tokens::default() }),
    });
    let user = Sandbox::with(&model);
    user.settings("model: anthropic/good\nmodels: {openai/poor: {}, openai/locked: {}}").muster(&["doctor"]).exits(0);
    assert_eq!(model.count(), 0);

    let good = ["key", "usage: reported, 20", "output cap: obeyed", "schemas: enforced", "tools"]
        .map(|it| format!("ok    anthropic/good {it}"));
    assert_has(
        user.muster(&["doctor", "--call", "anthropic/good"]).exits(0).stdout,
        &good.each_ref().map(String::as_str),
    );
    assert_eq!(model.count(), 4);
    assert_has(
        user.muster(&["doctor", "--call"]).exits(1).stdout,
        &[
            "ok    anthropic/good tools",
            "FAIL  openai/locked key: openai: HTTP 401: wrong key; check OPENAI_API_KEY",
            "FAIL  openai/poor output cap: the model wrote 150 tokens",
            "off   openai/poor schemas: not sent, and JSON mode is used",
            "off   openai/poor tools: the model called none",
        ],
    );
}
