//! `cascade`: a cheap model first, and the job's where that one is unsure.

use muster_tests::{Call, Model, Reply, Sandbox, assert_has};
use serde_json::{Value, json};

use crate::{records, table_of, tokens};

const SETTINGS: &str = "models:
  openai/big: {usd_per_million: {input: 10, output: 40}}
  openai/small: {usd_per_million: {input: 1, output: 4}}
";

fn truth(row: usize) -> &'static str {
    ["cards", "loans"][row % 2]
}

fn rows_of(call: &Call) -> Vec<usize> {
    call.row_values().iter().map(|row| row.parse().unwrap()).collect()
}

/// The job's model is always right. `cheap` gives the other's answer for a row, with its confidence.
fn models(cheap: fn(usize) -> (&'static str, f64)) -> Model {
    Model::new(move |call| {
        if call.model == "big" {
            return call.for_each_row(|row| json!({"team": truth(row.parse().unwrap())}));
        }
        let (teams, confidences): (Vec<_>, Vec<_>) = rows_of(call).into_iter().map(cheap).unzip();
        let keyed = teams.iter().zip(1..).map(|(team, nth)| (format!("input_{nth}"), json!({"team": team})));
        Reply::text(match call.schema["properties"]["confidence"]["type"] == "array" {
            true => json!({"output": Value::from_iter(keyed), "confidence": confidences}),
            false => json!({"output": {"team": teams[0]}, "confidence": confidences[0]}),
        })
    })
}

/// Right on 90%. It doubts most of its wrong answers, and a few of its right ones.
fn mostly_knows(row: usize) -> (&'static str, f64) {
    let is_wrong = row % 10 == 3;
    let is_unsure = if is_wrong { row % 100 != 3 } else { row % 20 == 4 };
    (truth(row + usize::from(is_wrong)), if is_unsure { 0.4 } else { 0.95 })
}

fn job(batch: u32, more: Value) -> Value {
    let schema = json!({"type": "object", "properties": {"team": {"enum": ["cards", "loans"]}}, "required": ["team"]});
    let each = json!({"rows": "t.csv", "instruction": "Route {text}", "batch": batch, "schema": schema});
    let mut job = json!({"task": "t", "model": "openai/big", "cascade": {"model": "openai/small"}, "each": each});
    job.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    job
}

fn user_with_rows(model: &Model, rows: usize) -> Sandbox {
    let user = Sandbox::with(model);
    user.settings(SETTINGS).write("t.csv", table_of(0..rows));
    user
}

fn asked_of(model: &Model, name: &str) -> Vec<usize> {
    let mut rows: Vec<usize> = model.calls().iter().filter(|call| call.model == name).flat_map(rows_of).collect();
    rows.sort_unstable();
    rows
}

fn usd(report: &Value) -> f64 {
    report["usage"]["usd"].as_f64().unwrap()
}

#[test]
fn a_cascade_keeps_its_agreement_for_under_two_fifths_of_the_cost_and_says_who_gave_each_output() {
    let model = models(mostly_knows);
    let user = user_with_rows(&model, 3000);
    let ran = user.write("job.yaml", job(20, json!({})).to_string()).muster(&["run", "job.yaml", "--json"]).exits(0);
    let report = ran.json();
    let own = asked_of(&model, "big");
    assert_eq!((asked_of(&model, "small"), tokens(&report)), (Vec::from_iter(0..3000), model.metered()));
    let mut wrong = 0;
    for (row, record) in records(&user, &report, &[]).iter().enumerate() {
        assert_eq!(record["model"], if own.contains(&row) { "openai/big" } else { "openai/small" });
        wrong += usize::from(record["output"]["team"] != truth(row));
    }
    let cascade = &report["cascade"];
    assert_eq!(
        json!([cascade["sampled"], cascade["escalated"], cascade["cheap"]]),
        json!([240, own.len() - 240, 3000 - own.len()])
    );
    assert!(wrong <= 150 && model.count() <= 150 + own.len().div_ceil(20), "{wrong} are wrong");
    assert_has(ran.stderr, &["Cascade: openai/small answered for", "Agreement on the sample: 9", "It saved $"]);
    assert_has(user.on("result", &report, &["--format", "csv"]).stdout, &[",reason,model"]);

    let alone = usd(&user.run(job(20, json!({"cascade": null})), 0));
    println!("{wrong} wrong, for {} of the cost", usd(&report) / alone);
    assert!(usd(&report) < 0.4 * alone, "{} of {alone}", usd(&report));
    assert!((cascade["saved_usd"].as_f64().unwrap() / (alone - usd(&report)) - 1.0).abs() < 0.05);
}

#[test]
fn a_useless_cheap_model_is_asked_only_about_the_sample() {
    let model = models(|_| ("cards", 0.99));
    let user = user_with_rows(&model, 1000);
    let report = user.run(job(20, json!({})), 0);
    assert_eq!((asked_of(&model, "small").len(), asked_of(&model, "big")), (240, Vec::from_iter(0..1000)));
    assert_eq!((&report["cascade"]["stopped"], &report["cascade"]["cheap"]), (&json!(true), &json!(0)));
    assert_has(&report["warnings"], &["The cascade stopped using openai/small"]);
}

#[test]
fn a_pilot_a_pause_a_resume_and_the_cache_repeat_nothing() {
    let model = models(mostly_knows);
    let user = user_with_rows(&model, 200);
    let job = job(
        1,
        json!({"cache": true, "cascade": {"model": "openai/small", "agreement": 0.9}, "max_output_tokens": 100}),
    );
    let piloted =
        user.write("job.yaml", job.to_string()).muster(&["run", "job.yaml", "--pilot", "20", "--json"]).exits(4).json();
    assert_eq!(model.count(), 40);
    user.on("resume", &piloted, &["--budget-tokens", "15000"]).exits(4);
    let report = user.on("resume", &piloted, &["--budget-tokens", "1000000", "--json"]).exits(0).json();
    let own = asked_of(&model, "big");
    assert!(own.len() < 100 && own.windows(2).all(|pair| pair[0] < pair[1]), "{own:?}");
    assert_eq!(asked_of(&model, "small"), Vec::from_iter(0..200));
    assert!((0.6..1.6).contains(&(piloted["forecast"]["usd"].as_f64().unwrap() / usd(&report))));

    let again = user.run(job, 0);
    assert_eq!((tokens(&again), &again["result"]), (0, &report["result"]));
}

#[test]
fn a_sample_that_was_cut_short_sets_no_threshold() {
    let model = models(mostly_knows);
    let user = user_with_rows(&model, 1000);
    let paused = user.run(job(20, json!({"budget": {"tokens": 11_000}, "max_output_tokens": 400})), 4);
    let finished = user.on("resume", &paused, &["--finish", "--json"]).exits(3).json();
    assert!(finished["cascade"]["sampled"].as_u64().unwrap() < 240 && finished["cascade"]["agreement"].is_null());
    let report = user.on("retry", &paused, &["--budget-tokens", "10000000", "--json"]).exits(0).json();
    assert!(report["cascade"]["cheap"].as_u64().unwrap() > 600);
}

#[test]
fn with_a_batch_the_cheap_model_goes_live_and_the_jobs_waits() {
    let model = models(mostly_knows);
    let report = user_with_rows(&model, 600).run(job(10, json!({"delivery": "batch"})), 0);
    assert!(model.calls().iter().all(|call| call.is_batched == (call.model == "big")));
    let escalated = report["cascade"]["escalated"].as_u64().unwrap() as usize;
    assert_eq!(model.batches.sizes(), [15, escalated.div_ceil(10)]);
}

#[test]
fn token_probabilities_count_before_the_models_word_and_a_server_that_refuses_them_is_not_asked_again() {
    let model = Model::new(|call| {
        let row = rows_of(call)[0];
        let (team, confidence) = mostly_knows(row);
        match call.model.as_str() {
            "big" => Reply::output(json!({"team": truth(row)})),
            "plain" if call.body["logprobs"] == true => {
                Reply::error(400, "invalid_request_error", "logprobs is not supported")
            }
            "plain" => Reply::text(json!({"output": {"team": team}, "confidence": confidence})),
            _ => {
                let pieces = [(r#"{"output": {"team": ""#, 1.0), (team, confidence), (r#""}, "confidence": 1}"#, 1.0)];
                let chunk = |(text, chance): (&str, f64)| json!({"choices": [{"delta": {"content": text}, "logprobs": {"content": [{"token": text, "logprob": chance.ln()}]}}]});
                let last = json!({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 90, "completion_tokens": 9}});
                Reply::events(pieces.map(chunk).into_iter().chain([last]))
            }
        }
    });
    let user = user_with_rows(&model, 200);
    for cheap in ["openai/small", "openai/plain"] {
        let report = user.run(job(1, json!({"cascade": {"model": cheap, "agreement": 0.9}})), 0);
        let threshold = report["cascade"]["threshold"].as_f64().unwrap();
        assert!(threshold < 0.96 && report["cascade"]["cheap"].as_u64().unwrap() > 100, "{}", report["cascade"]);
    }
    assert!(asked_of(&model, "plain").len() < 240);
}

#[test]
fn for_free_text_the_check_decides() {
    let model = Model::new(|call| {
        call.for_each_row(|row| json!(if call.model == "small" && row.ends_with('7') { "bad" } else { "good" }))
    });
    let user = user_with_rows(&model, 60);
    let each = json!({"rows": "t.csv", "instruction": "Describe {text}", "batch": 5, "check": "grep -q good"});
    let report = user.run(job(1, json!({"each": each, "attempts": 1})), 0);
    assert_eq!((asked_of(&model, "small").len(), asked_of(&model, "big")), (60, vec![7, 17, 27, 37, 47, 57]));
    assert_eq!(
        json!([report["cascade"]["cheap"], report["cascade"]["escalated"], report["cascade"]["sampled"]]),
        json!([54, 6, 0])
    );
    assert!(records(&user, &report, &[]).iter().all(|record| record["output"] == "good"));
}

#[test]
fn a_cascade_that_cannot_work_says_why_before_any_call() {
    let model = models(mostly_knows);
    let user = user_with_rows(&model, 10);
    for (more, why) in [
        (json!({"each": {"rows": "t.csv"}}), "free text cannot be compared"),
        (json!({"each": null}), "whose own `each` asks a model"),
        (json!({"critic": true}), "does not go with `critic`"),
        (json!({"cascade": {"model": "openai/big"}}), "is the job's own model"),
        (json!({"model": "openai/small", "cascade": {"model": "openai/big"}}), "costs more than the job's model"),
        (json!({"cascade": {"model": "openai/small", "agreement": 95}}), "cascade.agreement"),
        (json!({"cascade": "openai/small"}), "cascade: keys are expected here"),
    ] {
        let mut job = job(1, more);
        job.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        assert_has(user.write("job.yaml", job.to_string()).muster(&["run", "job.yaml"]).exits(2).stderr, &[why]);
    }
    assert_eq!(model.count(), 0);
    assert_has(&user.run(job(1, json!({})), 0)["warnings"], &["too few inputs"]);
    assert!(asked_of(&model, "small").is_empty());
}
