//! Prompts that muster took to fit, and that the server refuses or cuts short.

use muster_tests::{Call, Model, Reply, Sandbox, assert_has};
use muster_types::money::Tokens;
use serde_json::{Value, json};

use crate::{asks, column, job, many, tokens};

/// The first word of each line of what the call is given, so that a result shows all that was read.
fn first_words(call: &Call) -> Reply {
    let words = |text: &str| text.lines().filter_map(|line| line.split(' ').next()).collect::<Vec<_>>().join("\n");
    let files = call.tagged("file");
    if call.user.contains("key=") {
        return Reply::output(
            files.iter().zip(1..).map(|(text, n)| (format!("input_{n}"), words(text))).collect::<Value>(),
        );
    }
    Reply::output(words(&files.concat()))
}

fn refusing_past(bytes: usize, answer: impl Fn(&Call) -> Reply + Send + Sync + 'static) -> Model {
    Model::new(move |call| match call.prompt().len() {
        length if length > bytes => Reply::error(400, "invalid_request_error", "prompt is too long"),
        _ => answer(call),
    })
}

fn lines(count: usize) -> String {
    (0..count).map(|n| format!("{n} is a line of a rather long file\n")).collect()
}

fn numbers(count: usize) -> String {
    (0..count).map(|n| n.to_string()).collect::<Vec<_>>().join("\n")
}

#[test]
fn a_batch_or_a_file_that_is_refused_for_its_size_is_answered_in_parts() {
    let model = refusing_past(5000, first_words);
    let user = Sandbox::with(&model);
    user.write("a.txt", lines(60)).write("b.txt", lines(70)).write("c.txt", lines(400)).write("d.txt", lines(3));
    for batch in [4, 1] {
        let report = user.run(
            json!({"task": "t", "model": "openai/m", "files": "*.txt", "each": {"batch": batch}, "attempts": 1}),
            0,
        );
        let expected = json!({"a.txt": numbers(60), "b.txt": numbers(70), "c.txt": numbers(400), "d.txt": numbers(3)});
        assert_eq!(report["result"], expected);
        assert_has(&report["warnings"], &["answered in parts"]);
    }
}

#[test]
fn parts_that_were_answered_before_a_pause_are_not_paid_for_again() {
    let model = refusing_past(5000, first_words);
    let user = Sandbox::with(&model);
    user.write("a.txt", lines(1000));
    let job = json!({"task": "t", "model": "openai/m", "files": "a.txt", "each": {}, "max_output_tokens": 500});
    let whole = tokens(&user.run(&job, 0));

    let calls = model.count();
    let stopping = Model::new(move |call| match call.prompt().len() {
        _ if call.earlier == calls / 2 => Reply::error(402, "billing_error", "no credit"),
        5001.. => Reply::error(400, "invalid_request_error", "prompt is too long"),
        _ => first_words(call),
    });
    let user = Sandbox::with(&stopping);
    let paused = user.write("a.txt", lines(1000)).run(&job, 4);
    assert!(stopping.answered() > 0);
    let report = user.on("resume", &paused, &["--json"]).exits(0).json();
    assert_eq!((&report["result"]["a.txt"], stopping.metered()), (&json!(numbers(1000)), whole));
}

#[test]
fn results_that_are_refused_for_their_size_are_condensed() {
    let model = refusing_past(5000, |call| match call.subject() {
        "condense" | "synthesis" | "last" => call.echo(),
        _ => Reply::output(lines(80)),
    });
    let subtasks = json!([asks("a", &[]), asks("b", &[]), asks("c", &[]), asks("last", &["a", "b", "c"])]);
    let report = Sandbox::with(&model).run(job(subtasks, json!({"merge": "synthesize", "attempts": 1})), 0);
    assert_eq!(
        (&report["result"], column(&report, "subtasks", "attempts")),
        (&json!("RESULT(synthesis)"), json!([1, 1, 1, 1]))
    );
    assert_has(&report["warnings"], &["`last` exceeded", "`@synthesis` exceeded"]);
}

#[test]
fn a_request_larger_than_a_whole_rate_limit_is_shrunk_or_fails_at_once() {
    let model = Model::new(|call| match call.prompt().len() as u64 / 4 + call.max_output_tokens {
        requested @ 6001.. => {
            let message =
                format!("Request too large for m on tokens per min (TPM): Limit 6000, Requested {requested}.");
            Reply::error(429, "rate_limit_exceeded", &message)
        }
        _ => call.echo(),
    });
    let user = Sandbox::with(&model);
    user.run(job(many(1), json!({"attempts": 1})), 0);
    assert_eq!(model.count(), 2);

    let report = user.run(job(json!([{"id": "long", "instruction": lines(1000)}]), json!({})), 1);
    assert_eq!((&report["subtasks"][0]["cause"], model.count()), (&json!("context_overflow"), 3));
}

#[test]
fn an_overflow_that_the_output_cap_causes_lowers_the_cap_and_cuts_no_file() {
    let model = Model::new(|call| match call.max_output_tokens {
        cap @ 7000.. => {
            let message = format!(
                "This model's maximum context length is 8192 tokens (1200 in the messages, {cap} in the completion)."
            );
            Reply::error(400, "BadRequestError", &message)
        }
        _ => first_words(call),
    });
    let job = json!({"task": "t", "model": "openai/m", "files": "a.txt", "each": {}});
    let report = Sandbox::with(&model).write("a.txt", lines(140)).run(job, 0);
    assert_eq!((&report["warnings"], model.answered()), (&json!([]), 1));
}

#[test]
fn an_answer_to_a_prompt_that_was_cut_short_is_never_accepted() {
    // Older releases of Ollama fill the context, and newer ones half of it.
    for kept in [2048, 1026] {
        let model = Model::new(move |call| match call.prompt().len() as u64 / 4 {
            2049.. => Reply::output("of the end alone").using(Tokens { input: kept, output: 5, ..Tokens::default() }),
            _ => first_words(call),
        });
        let user = Sandbox::with(&model);
        user.write("a.txt", lines(280)).write("b.txt", lines(900));
        let report =
            user.run(json!({"task": "t", "model": "openai/m", "files": "*.txt", "each": {}, "attempts": 1}), 0);
        assert_eq!(report["result"], json!({"a.txt": numbers(280), "b.txt": numbers(900)}));
        assert_eq!(tokens(&report), model.metered());
        // It reads only `max_tokens`.
        assert!(model.calls().iter().all(|call| call.body["max_tokens"] == call.max_output_tokens));

        let report = user.run(job(json!([{"id": "long", "instruction": lines(1000)}]), json!({})), 1);
        assert_has(&report["subtasks"][0]["reason"], &["OLLAMA_CONTEXT_LENGTH"]);
    }
}

#[test]
fn a_prompt_that_only_takes_few_tokens_is_accepted() {
    let model = Model::new(|call| {
        let input = call.prompt().replace("--", "").len() as u64 / 4;
        call.echo().using(Tokens { input, output: 5, ..Tokens::default() })
    });
    let instruction = format!("ruled\n{}{}", lines(200), "-".repeat(20_000));
    let report = Sandbox::with(&model).run(job(json!([{"id": "a", "instruction": instruction}]), json!({})), 0);
    assert_eq!((&report["result"]["a"], model.count()), (&json!("RESULT(ruled)"), 2));
}
