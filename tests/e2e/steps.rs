//! Jobs of several steps.

use muster_tests::{Call, Latch, Model, Reply, Sandbox, assert_has};
use serde_json::{Value, json};

use crate::{column, records, table_of, tokens};

const JOB: &str = r#"
task: What do customers complain about?
model: openai/m
files: tickets
tolerate: 0.5
steps:
  - name: extract
    each: {instruction: List the complaints, schema: {type: object}}
  - name: serious
    jq: .complaints[] | select(.severity >= 3)
  - name: themes
    reduce: {by: product, instruction: "Summarise the complaints about {product}"}
"#;

/// A ticket lists its complaints as `product:severity`, and a summary counts the records that it was given.
fn answer(call: &Call) -> Reply {
    let complaint = |word: &str| {
        let (product, severity) = word.split_once(':')?;
        Some(json!({"product": product, "severity": severity.parse::<u32>().ok()?, "detail": "x".repeat(200)}))
    };
    match call.subject() {
        "List the complaints" => {
            match call.tagged("file").concat().split_whitespace().map(complaint).collect::<Option<Value>>() {
                Some(complaints) => Reply::output(json!({"complaints": complaints})),
                None => Reply::error(400, "invalid_request_error", "no"),
            }
        }
        _ => {
            let records = call.user.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            let count = |record: Value| record["output"].as_str().map_or(1, |count| count.parse::<u32>().unwrap());
            Reply::output(records.map(count).sum::<u32>().to_string())
        }
    }
}

fn with_tickets(model: &Model, tickets: &[&str]) -> Sandbox {
    let sandbox = Sandbox::with(model);
    for (ticket, name) in tickets.iter().zip('a'..) {
        sandbox.write(format!("tickets/{name}"), ticket);
    }
    sandbox
}

#[test]
fn each_record_names_its_inputs_and_each_input_is_done_filtered_out_or_failed() {
    let model = Model::new(answer);
    let sandbox = with_tickets(&model, &["fan:5 lamp:3 fan:1", "lamp:1", "nonsense", "fan:4"]);

    let ran = sandbox.write("job.yaml", JOB).muster(&["run", "job.yaml"]).exits(3);

    assert_eq!(ran.json(), json!([{"product": "fan", "output": "2"}, {"product": "lamp", "output": "1"}]));
    assert_has(&ran.stderr, &["extract made 3 records (1 failed); serious made 3 records; themes made 2 records"]);
    let report = sandbox.status("last");
    assert_eq!(report["result"], ran.json());
    assert_eq!(column(&report, "inputs", "cause"), json!([null, "filtered_out", "bad_request", null]));
    let lineage = |more: &[&str]| {
        Value::from_iter(records(&sandbox, &report, more).iter().map(|it| json!([it["inputs"], it["status"]])))
    };
    let expected = json!([
        [["tickets/a", "tickets/d"], "succeeded"],
        [["tickets/a"], "succeeded"],
        [["tickets/b"], "skipped"],
        [["tickets/c"], "failed"]
    ]);
    assert_eq!(lineage(&[]), expected);
    let extracted = records(&sandbox, &report, &["--step", "extract"]);
    assert_eq!(extracted[1]["output"]["file"], "tickets/b");
    assert_has(
        sandbox.on("result", &report, &["--step", "serious", "--format", "csv"]).stdout,
        &["output.severity", ",fan,5,"],
    );
    assert_has(sandbox.on("result", &report, &["--step", "nope"]).exits(2).stderr, &["`extract`, `serious`, `themes`"]);
    assert_has(
        &model.calls_about("Summarise the complaints about <value>fan</value>")[0].user,
        &["1 input failed", "`tickets/c`"],
    );
    assert_eq!(tokens(&report), model.metered());
}

#[test]
fn a_large_group_is_a_tree_and_with_the_cache_a_new_last_step_pays_only_for_itself() {
    let model = Model::new(answer);
    let ticket = "fan:5 ".repeat(8);
    let sandbox = with_tickets(&model, &[ticket.as_str(); 12]);
    sandbox.settings("models: {openai/m: {context: 4000}}");
    let job = format!("{JOB}cache: true");

    let first = sandbox.run(&job, 0);
    assert_eq!(first["result"], json!([{"product": "fan", "output": "96"}]));
    assert!(model.count() > 12 + 4 && model.calls().iter().all(|call| call.prompt().len() / 3 <= 2000));
    assert_eq!(records(&sandbox, &first, &[])[0]["inputs"].as_array().unwrap().len(), 12);

    assert_eq!(sandbox.run(&job, 0)["usage"]["calls"], 0);
    let before = model.count();
    assert_eq!(sandbox.run(job.replace("Summarise", "Summarize"), 0)["result"], first["result"]);
    assert!(model.calls()[before..].iter().all(|call| call.subject().starts_with("Summarize")));
}

#[test]
fn a_record_goes_through_later_steps_while_another_input_is_still_at_the_first() {
    let has_gone_on = Latch::default();
    let model = Model::new(move |call| {
        match call.plain_subject().as_str() {
            "First slow" => has_gone_on.wait(),
            "Second FIRST QUICK" => has_gone_on.open(),
            _ => {}
        }
        Reply::output(call.plain_subject().to_uppercase())
    });
    let sandbox = Sandbox::with(&model);
    sandbox.write("t.csv", table_of(["slow", "quick"]));
    let steps = json!([
        {"name": "one", "each": {"rows": "t.csv", "instruction": "First {text}"}},
        {"name": "two", "each": {"instruction": "Second {output}"}},
        {"name": "three", "each": {"run": "printf '{\"length\": %s}' $(printf %s {output} | wc -c)"}},
    ]);

    let report = sandbox.run(json!({"task": "t", "model": "openai/m", "steps": steps}), 0);

    assert_eq!(report["result"][0], json!({"text": "slow", "output": "SECOND FIRST SLOW", "length": 17}));
}

#[test]
fn a_filter_that_errs_or_runs_away_fails_only_its_record_and_can_read_nothing_else() {
    let sandbox = Sandbox::default();
    sandbox.write("t.csv", table_of(["1", "x", "3", "huge"]));
    let job = |filter: &str| {
        json!({"task": "t", "tolerate": 1, "steps": [{"name": "f", "rows": "t.csv", "jq": filter}]}).to_string()
    };

    let report =
        sandbox.run(job(r#"if .text == "huge" then [range(100000) | "x" * 1000000] else .text | tonumber end"#), 3);

    assert_eq!(report["result"], json!([{"output": 1}, {"output": 3}]));
    assert_eq!(column(&report, "inputs", "cause"), json!([null, "jq_failed", null, "jq_failed"]));
    assert_has(&report["inputs"][3]["reason"], &["256 MiB of memory"]);
    for filter in ["env", "$ENV", "input", "import \"a\" as $a; $a", ".a |"] {
        assert_has(
            sandbox.write("job.yaml", job(filter)).muster(&["run", "job.yaml"]).exits(2).stderr,
            &["steps[0].jq"],
        );
    }
}

#[test]
fn a_record_that_lacks_a_named_field_is_not_asked_about() {
    let model = Model::new(answer);
    let sandbox = with_tickets(&model, &["fan:5"]);

    let report = sandbox.run(JOB.replace("product", "item"), 1);

    assert_has(&report["inputs"][0]["reason"], &["no field `item`; it has `product`, `severity`"]);
    assert_eq!(model.count(), 1);
}

#[test]
fn steps_share_one_budget_and_go_on_after_a_pause_without_paying_twice() {
    let model = Model::new(answer);
    let sandbox = with_tickets(&model, &["fan:5 lamp:4"; 10]);

    let paused = sandbox.run(format!("{JOB}max_output_tokens: 200\nbudget: {{tokens: 2500}}"), 4);
    assert!((1..=2500).contains(&model.metered()));
    let report = sandbox.on("resume", &paused, &["--budget-tokens", "50000", "--json"]).exits(0).json();

    assert_eq!(report["result"][1], json!({"product": "lamp", "output": "10"}));
    assert_eq!(model.count(), 12);
}

#[test]
fn mistakes_that_would_fail_nothing_are_refused_or_warned_of() {
    let model = Model::new(|_| Reply::output(json!({"status": "new"})));
    let sandbox = Sandbox::with(&model);
    sandbox.write("t.csv", "Ticket Text,severity,status\nlate,1,open\nlost,5,open\n");
    let job = |filter: &str| {
        let schema = json!({"type": "object", "properties": {"status": {"type": "string"}}});
        let steps = json!([
            {"name": "ask", "each": {"rows": "t.csv", "instruction": "On {ticket_text}", "schema": schema}},
            {"name": "pick", "jq": filter},
            {"name": "again", "each": {"instruction": "Again {ticket_text}"}},
            {"name": "sum", "reduce": {"by": "Severity", "instruction": "Sum {Severity}"}},
        ]);
        json!({"task": "t", "model": "openai/m", "steps": steps}).to_string()
    };

    let refused = sandbox.write("job.yaml", job("select(.severity >= 3)")).muster(&["run", "job.yaml"]).exits(2);
    assert_has(refused.stderr, &["steps[1].jq", "`(.severity | tonumber)`"]);

    let report = sandbox.run(job("select((.severity | tonumber) >= 3)"), 0);
    assert_eq!(report["result"], json!([{"severity": "5", "status": "new"}]));
    assert_eq!(model.calls_about("Again <value>lost</value>").len(), 1);
    assert_has(&report["warnings"], &["the answer's `status` replaces the column"]);

    assert_has(&sandbox.run(job("select(.severty > 3)"), 0)["warnings"], &["`pick` made no record"]);
}
