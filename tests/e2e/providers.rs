//! Servers that differ from OpenAI's and Anthropic's own, each as its vendor documents it or its users report it.

use muster_tests::{Api, Call, End, Model, Reply, Sandbox, assert_has};
use muster_types::money::Tokens;
use serde_json::{Value, json};

use crate::{asks, asks_with, code_job, column, job, many, tokens};

/// A chat stream of these deltas, which ends for `reason`.
fn chat(deltas: impl IntoIterator<Item = Value>, reason: &str, usage: Value) -> Reply {
    let chunks = deltas.into_iter().map(|delta| json!({"choices": [{"delta": delta}]}));
    Reply::events(chunks.chain([json!({"choices": [{"delta": {}, "finish_reason": reason}], "usage": usage})]))
}

fn small_usage() -> Value {
    json!({"prompt_tokens": 50, "completion_tokens": 10})
}

fn one_slot(model: &Model) -> Sandbox {
    Sandbox::with(model).set("MUSTER_SLOTS", "1")
}

#[test]
fn reasoning_that_only_the_total_counts_is_charged_even_past_the_cap() {
    for cap in [1000, 100] {
        let usage = json!({"prompt_tokens": 50, "completion_tokens": 10, "total_tokens": 960});
        let model = Model::new(move |_| chat([json!({"content": r#"{"output": "x"}"#})], "stop", usage.clone()));
        let report =
            one_slot(&model).run(job(many(30), json!({"budget": {"tokens": 5600}, "max_output_tokens": cap})), 4);
        assert_eq!((&report["cause"], tokens(&report)), (&json!("cost_ceiling"), model.count() as u64 * 960));
        assert!((960..=5600).contains(&tokens(&report)), "{report}");
    }
}

#[test]
fn a_server_that_reports_zeros_is_not_taken_to_be_free() {
    for (input, output, length) in [(0, Some(0), 1), (50, None, 1), (50, Some(0), 300), (0, Some(10), 300)] {
        let usage = json!({"prompt_tokens": input, "completion_tokens": output});
        let content = json!({"output": "x".repeat(length)}).to_string();
        let model = Model::new(move |_| chat([json!({"content": content})], "stop", usage.clone()));
        assert_eq!(Sandbox::with(&model).run(job(many(1), json!({})), 0)["usage"]["unmetered_calls"], 1);
    }
}

#[test]
fn a_server_that_refuses_schemas_is_asked_once_and_muster_checks_its_answers() {
    let vendors = [
        ("This response_format type is unavailable now", &["json_schema"][..], json!("json_object")),
        ("This model does not support response format `json_schema`", &["json_schema", "json_object"], Value::Null),
    ];
    for (message, refused, accepted) in vendors {
        let model = Model::new(move |call| match (call.subject(), &call.body["response_format"]["type"]) {
            (_, kind) if refused.iter().any(|it| kind == it) => Reply::error(400, "invalid_request_error", message),
            ("plan", _) => Reply::text(json!({"subtasks": [asks("a", &[])]})),
            ("a", _) if call.earlier == 0 => Reply::text("Sure!"),
            _ => call.echo(),
        });
        let report = one_slot(&model).run(json!({"task": "t", "model": "openai/m", "attempts": 1}), 0);
        assert_eq!((&report["result"], model.count()), (&json!("RESULT(synthesis)"), 4 + refused.len()));
        for call in &model.calls()[refused.len()..] {
            assert_eq!(call.body["response_format"]["type"], accepted);
            assert_has(&call.system, &["JSON"]);
        }
    }
}

#[test]
fn anthropic_gets_a_schema_that_it_takes_or_none() {
    let model = Model::new(|call| {
        let inputs = call.user.matches("<row ").count();
        let answers: Value = (1..=inputs).map(|n| (format!("input_{n}"), json!({"team": null}))).collect();
        match call.subject() {
            "complex" if !call.schema.is_null() => {
                Reply::error(400, "invalid_request_error", "Schema is too complex for compilation")
            }
            _ if inputs > 0 => Reply::output(answers),
            _ => Reply::output(json!({"team": "cards"})),
        }
    });
    let team = json!({"type": ["string", "null"], "enum": ["cards", "loans", null]});
    let schema = json!({"type": "object", "properties": {"team": team}, "required": ["team"]});
    let user = one_slot(&model);
    user.write("rows.csv", format!("text\n{}", "a row\n".repeat(23)));
    let each = json!({"rows": "rows.csv", "schema": schema, "batch": 20});
    user.run(json!({"task": "Route", "model": "anthropic/m", "each": each, "attempts": 1}), 0);
    assert_eq!(model.calls().iter().map(|call| call.schema.is_object()).collect::<Vec<_>>(), [false, true]);

    let complex = asks_with("complex", json!({"schema": schema}));
    user.run(job(json!([complex, asks("plain", &["complex"])]), json!({"model": "anthropic/m", "attempts": 1})), 0);
    assert!(model.calls_about("plain")[0].schema.is_object());
}

#[test]
fn a_prompt_that_a_policy_refuses_fails_alone_at_once_and_trips_no_breaker() {
    let flagged =
        json!({"error": {"code": 403, "message": "m requires moderation", "metadata": {"reasons": ["violence"]}}});
    let in_stream = json!({"error": {"code": "cyber_policy", "message": "This content was flagged"}});
    let filtered = json!({"error": {"code": "content_filter", "message": "The response was filtered"}});
    for refusal in [Reply::refusal(403, flagged), Reply::events([in_stream]), Reply::refusal(400, filtered)] {
        let model = Model::new(move |call| if call.subject() == "s7" { call.echo() } else { refusal.clone() });
        let report = one_slot(&model).run(job(many(8), json!({"tolerate": 1})), 3);
        assert_eq!((&report["failures"][0]["cause"], &report["failures"][0]["count"]), (&json!("refused"), &json!(7)));
        assert_eq!((model.count(), tokens(&report)), (8, model.metered()));
    }
}

#[test]
fn content_in_parts_and_a_stream_with_no_reason_are_read() {
    let model = Model::new(|call| {
        let thinking = json!({"type": "thinking", "thinking": [{"type": "text", "text": r#"{"output": "draft"}"#}]});
        let deltas = [json!([thinking, {"type": "text", "text": r#"{"output": "#}]), json!(r#""final"}"#)];
        chat(
            deltas.map(|content| json!({"content": content})),
            if call.subject() == "s0" { "STOP" } else { "" },
            small_usage(),
        )
    });
    let report = Sandbox::with(&model).run(job(many(2), json!({})), 0);
    assert_eq!((&report["result"], model.count()), (&json!({"s0": "final", "s1": "final"}), 2));
}

#[test]
fn an_answer_that_the_server_throws_away_is_a_bad_answer_of_unknown_cost() {
    let model = Model::new(|call| {
        let code = if call.tools.is_empty() { "json_validate_failed" } else { "tool_use_failed" };
        let error =
            json!({"error": {"message": "Please adjust your prompt.", "type": "invalid_request_error", "code": code}});
        if call.earlier == 0 { Reply::refusal(400, error) } else { call.echo() }
    });
    let subtasks = json!([asks("asks", &[]), asks_with("agent", json!({"tools": ["fetch"]}))]);
    let report = Sandbox::with(&model).run(job(subtasks, json!({"attempts": 1, "citations": false})), 0);
    assert_eq!((model.count(), &report["usage"]["unmetered_calls"]), (4, &json!(2)));
    assert_has(&model.calls_about("asks")[1].user, &["adjust your prompt"]);
}

#[test]
fn reasoning_goes_back_as_it_came_and_tool_calls_are_told_apart_without_an_index() {
    let model = Model::new(|call| {
        let write =
            |name: &str| json!({"name": "write", "arguments": json!({"path": name, "content": name}).to_string()});
        let detail = |text: &str, signature: Value| json!([{"type": "reasoning.text", "index": 0, "text": text, "signature": signature}]);
        let deltas = [
            json!({"reasoning_content": "", "reasoning_details": detail("Let me ", Value::Null)}),
            json!({"reasoning_details": detail("think", "signed".into())}),
            json!({"reasoning_details": [{"type": "reasoning.encrypted", "index": 0, "data": "sealed"}]}),
            json!({"tool_calls": [{"index": 0, "id": "one", "function": write("a")}]}),
            json!({"tool_calls": [{"index": 0, "extra_content": {"google": {"thought_signature": "sig"}}}]}),
            json!({"tool_calls": [{"index": 0, "id": "two", "function": write("b")}]}),
            json!({"tool_calls": [{"id": "three", "function": {"name": "write", "arguments": r#"{"path": "c", "#}}]}),
            json!({"tool_calls": [{"function": {"arguments": r#""content": "c"}"#}}]}),
        ];
        call.turn([chat(deltas, "tool_calls", small_usage())])
    });
    let user = Sandbox::with(&model);
    let report = user.commit(&[("README", "")]).run(code_job(json!([asks("a", &[])]), json!({})), 0);
    assert_eq!(["a", "b", "c"].map(|name| user.delivered(&report, name)), ["a", "b", "c"]);

    let turn = model.calls()[1].body["messages"][2].clone();
    let thought = json!({"type": "reasoning.text", "index": 0, "text": "Let me think", "signature": "signed"});
    assert_eq!(
        turn["reasoning_details"],
        json!([thought, {"type": "reasoning.encrypted", "index": 0, "data": "sealed"}])
    );
    assert_eq!(turn["reasoning_content"], "");
    assert_eq!(turn["tool_calls"][0]["extra_content"]["google"]["thought_signature"], "sig");
}

#[test]
fn a_tool_call_that_the_server_left_in_the_text_is_made() {
    let written =
        json!({"type": "function", "function": {"name": "write", "arguments": {"path": "a", "content": "made"}}});
    let model =
        Model::new(move |call| call.turn([Reply::text(format!("I will write it.\n\n<tools>\n{written}\n</tools>"))]));
    let user = Sandbox::with(&model);
    let report = user.commit(&[("README", "")]).run(code_job(json!([asks("a", &[])]), json!({})), 0);
    assert_eq!((user.delivered(&report, "a").as_str(), model.count()), ("made", 2));
}

#[test]
fn a_field_that_a_server_refuses_or_demands_is_learnt_from_its_refusal() {
    let model = Model::new(|call| {
        let messages = call.body["messages"].as_array().unwrap();
        if call.max_output_tokens > 4096 {
            Reply::error(400, "invalid_request_error", "max_tokens is too large. This model supports at most 4096")
        } else if messages.iter().any(|it| it["role"] == "assistant" && it["reasoning_content"].is_null()) {
            Reply::error(400, "invalid_request_error", "The `reasoning_content` must be passed back to the API.")
        } else {
            call.turn([Reply::write("a", "a")])
        }
    });
    let user = Sandbox::with(&model);
    user.commit(&[("README", "")]).run(code_job(json!([asks("a", &[])]), json!({"attempts": 1})), 0);
    assert_eq!((model.count(), model.answered()), (4, 2));
}

#[test]
fn a_gateways_error_shows_that_of_the_provider_behind_it() {
    let raw = json!({"error": {"message": "The region is closed"}}).to_string();
    let error = json!({"error": {"code": 400, "message": "Provider returned error", "metadata": {"raw": raw}}});
    let model = Model::new(move |_| Reply::refusal(200, error.clone()));
    let report = Sandbox::with(&model).run(job(many(1), json!({})), 1);
    assert_eq!((&report["subtasks"][0]["cause"], model.count(), tokens(&report)), (&json!("bad_request"), 1, 0));
    assert_has(&report["subtasks"][0]["reason"], &["The region is closed"]);
}

#[test]
fn a_refusal_within_a_stream_before_any_output_costs_nothing() {
    let start = json!({"type": "message_start", "message": {"usage": {"input_tokens": 40, "output_tokens": 1}}});
    let anthropic =
        vec![start, json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})];
    let openrouter = vec![
        json!({"error": {"code": 502, "message": "Provider disconnected"}, "choices": [{"finish_reason": "error"}]}),
    ];
    for (name, events) in [("anthropic/m", anthropic), ("openai/m", openrouter)] {
        let model = Model::new(move |call| if call.earlier == 0 { Reply::events(events.clone()) } else { call.echo() });
        let report = Sandbox::with(&model).run(job(many(1), json!({"model": name})), 0);
        assert_eq!((tokens(&report), &report["usage"]["unmetered_calls"]), (model.metered(), &json!(0)), "{name}");
    }
}

#[test]
fn a_cap_that_is_all_spent_on_thinking_is_raised_once_unless_a_user_chose_it() {
    let thinker = |call: &Call| match call.max_output_tokens {
        output @ ..20_000 => {
            Reply::text("").ending(End::CutOff).using(Tokens { input: 50, output, ..Tokens::default() })
        }
        _ => call.echo(),
    };
    for name in ["openai/m", "anthropic/m"] {
        let model = Model::new(thinker);
        let user = one_slot(&model);
        user.run(job(many(2), json!({"model": name, "attempts": 1})), 0);
        assert_eq!(model.calls().iter().map(|call| call.max_output_tokens).collect::<Vec<_>>(), [8000, 32_000, 32_000]);

        let report = user.run(job(many(1), json!({"model": name, "max_output_tokens": 8000})), 1);
        assert_has(&report["subtasks"][0]["reason"], &["on thinking", "max_output_tokens", "effort"]);
        let paused = user.run(job(many(1), json!({"model": name, "budget": {"tokens": 20_000}})), 4);
        assert_eq!((&paused["cause"], model.count()), (&json!("cost_ceiling"), 5));
    }
}

#[test]
fn openais_newer_models_get_breakpoints_and_their_tools_through_responses_at_any_address() {
    let model = Model::new(|call| {
        if call.tools.is_empty() { call.echo() } else { call.turn([Reply::tool("note", r#"{"text": "x"}"#)]) }
    });
    for api in ["", "api: responses"] {
        let user = one_slot(&model);
        user.settings(&format!("providers: {{openai: {{{api}}}}}")).write("guide.md", "Be brief. ".repeat(600));
        user.write("a.txt", "own a").write("b.txt", "own b");
        let before = model.count();
        let each = json!({"reads": ["guide.md"]});
        user.run(
            json!({"task": "Sum up", "model": "openai/gpt-6.1-sol", "files": "*.txt", "each": each, "attempts": 1}),
            0,
        );
        for call in &model.calls()[before..] {
            assert!(call.marked.contains(&user.read("guide.md")) && !call.marked.contains("own "), "{}", call.marked);
            assert_eq!(call.body["prompt_cache_options"], json!({"mode": "explicit"}));
        }
    }
    let more = json!({"model": "openai/gpt-6.1-sol", "tools": ["fetch"], "citations": false, "attempts": 1});
    let report = Sandbox::with(&model).run(job(json!([asks("agent", &[])]), more), 0);
    assert_eq!(column(&report, "subtasks", "output"), json!(["Did agent."]));
    assert!(model.calls_about("agent").iter().all(|call| call.api == Api::Responses));
}

#[test]
fn an_outside_agent_speaks_responses_to_a_model_that_needs_it() {
    let model = Model::lenient(|_| Reply::text("Done."));
    let call = r#"import os, urllib.request as r
r.urlopen(r.Request(os.environ["URL"], b'{"stream": true, "tools": []}', {"Authorization": "Bearer " + os.environ["TOKEN"]})).read()
open("a", "w").write("a")"#;
    let route = |api: &str, path: &str| json!({"api": api, "variables": {"URL": format!("{{url}}/v1/{path}"), "TOKEN": "{token}"}});
    let mut proxy = route("chat", "chat/completions");
    proxy["responses"] = route("responses", "responses");
    // Named as `openai`, the model is known to need it. Behind a gateway, its refusal says so.
    for (name, cap) in [("openai/gpt-6.1-sol", Value::Null), ("gateway/gpt-6.1-sol", json!("max_completion_tokens"))] {
        let gateway =
            json!({"base_url": format!("{}/v1", model.url), "api_key_env": "OPENAI_API_KEY", "output_cap": cap});
        let agents = json!({"own": {"command": ["python3", "-c", call], "proxy": proxy}});
        let user = Sandbox::with(&model);
        user.commit(&[("README", "")])
            .settings(&json!({"agents": agents, "providers": {"gateway": gateway}}).to_string());
        user.run(code_job(json!([asks("a", &[])]), json!({"model": name, "agent": "own", "attempts": 1})), 0);
    }
    assert_eq!(model.calls().iter().map(|call| call.api).collect::<Vec<_>>(), [Api::Responses; 2]);
}

#[test]
fn streams_recorded_from_llama_cpp_give_their_answers_and_usage() {
    let recorded = |name: &str| {
        let body = std::fs::read_to_string(muster_tests::project(&format!("tests/streams/{name}.sse"))).unwrap();
        Reply::Http { status: 200, headers: vec![("content-type", "text/event-stream")], body }
    };
    let model = Model::new(move |call| match (call.api, call.subject()) {
        (Api::Messages, _) => recorded("messages-answer"),
        (_, "label") => recorded("chat-answer"),
        (_, "cut") => recorded("chat-cut-off"),
        (_, "fix") => recorded("chat-written-edit"),
        _ => call.turn([recorded("chat-tool-call")]),
    });
    let user = Sandbox::with(&model);
    let schema = json!({"type": "object", "required": ["label"]});
    let other = asks_with("other", json!({"schema": schema, "model": "anthropic/m"}));
    let subtasks = json!([asks_with("label", json!({"schema": schema})), other, asks("cut", &[])]);
    let report = user.run(job(subtasks, json!({"attempts": 1, "tolerate": 1})), 3);
    assert_eq!(report["result"], json!({"label": {"label": "change_pin"}, "other": {"label": "change_pin"}}));
    assert_eq!((&report["subtasks"][2]["cause"], tokens(&report)), (&json!("truncated"), 79 + 79 + 72));

    user.commit(&[("add.py", "def add(a, b):\n    return a - b\n")]);
    let subtasks =
        json!([asks_with("fix", json!({"files": "add.py"})), asks_with("greet", json!({"files": "hello.txt"}))]);
    let report = user.run(code_job(subtasks, json!({"attempts": 1})), 0);
    assert_eq!(user.delivered(&report, "add.py"), "def add(a, b):\n    return a + b\n");
    assert_eq!(user.delivered(&report, "hello.txt"), "hello");
}
