//! `gold`: scoring a run against the right answers in its table.

use std::collections::BTreeSet;

use muster_tests::{Model, Sandbox, assert_has, assert_lacks};
use serde_json::json;

use crate::records;

/// Of 200 rows, the first 100 are labelled: 80 as `cards` and 20 as `loans`.
fn labelled(model: &Model) -> Sandbox {
    let label = |n: u32| {
        if n >= 100 {
            ""
        } else if n < 80 {
            "Cards"
        } else {
            "loans"
        }
    };
    let sandbox = Sandbox::with(model);
    sandbox.write(
        "t.csv",
        (0..200).fold("text,True Team\n".to_owned(), |all, n| format!("{all}ticket {n},{}\n", label(n))),
    );
    sandbox
}

fn job(instruction: &str, batch: u32) -> String {
    let each = json!({"rows": "t.csv", "instruction": instruction, "batch": batch, "gold": {"team": "true_team"}, "schema": {"type": "object", "properties": {"team": {"type": "string"}}}});
    json!({"task": "t", "model": "openai/m", "each": each}).to_string()
}

fn always_one_team() -> Model {
    Model::new(|call| call.for_each_row(|_| json!({"team": "cards"})))
}

#[test]
fn the_report_and_the_summary_give_accuracy_and_confusions_and_no_model_sees_a_label() {
    let model = always_one_team();
    let sandbox = labelled(&model);

    let ran = sandbox.write("job.yaml", job("Route the whole row", 20)).muster(&["run", "job.yaml", "--json"]).exits(0);

    let confusion = json!({"expected": "loans", "got": "cards", "count": 20, "example": "t.csv#81"});
    let accuracy =
        json!({"correct": 80, "total": 100, "low": 0.7112, "high": 0.8666, "failed": 0, "confusions": [confusion]});
    assert_eq!(ran.json()["accuracy"], json!({"team": accuracy}));
    let said = "80.0% (80 of 100; 71.1% to 86.7% with 95% confidence)";
    assert_has(&ran.stderr, &[said, "20 × \"cards\" for \"loans\""]);
    assert_has(sandbox.on("result", &ran.json(), &["--format", "html"]).stdout, &[said]);
    model.calls().iter().for_each(|call| assert_lacks(call.prompt(), &["loans", "True Team"]));
    assert_eq!(records(&sandbox, &ran.json(), &[])[99]["row"]["True Team"], "loans");

    let leak = sandbox.write("job.yaml", job("Is {text} for {true_team}?", 1)).muster(&["run", "job.yaml"]).exits(2);
    assert_has(leak.stderr, &["holds the right answers"]);
}

#[test]
fn pilots_of_two_jobs_draw_the_same_labelled_rows_from_all_over_the_table() {
    let model = always_one_team();
    let sandbox = labelled(&model);
    let pilot = |instruction: &str, batch: u32| {
        let before = model.count();
        sandbox.write("job.yaml", job(instruction, batch));
        let report = sandbox.muster(&["run", "job.yaml", "--pilot", "30", "--json"]).exits(4).json();
        assert_eq!(report["accuracy"]["team"]["total"], 30);
        let asked = model.calls()[before..].iter().flat_map(|call| call.row_values()).collect::<BTreeSet<_>>();
        (asked, report)
    };

    let (one, _) = pilot("Route {text}", 1);
    let (other, report) = pilot("Who takes {text}?", 8);

    assert_eq!(one, other);
    assert!((15..30).contains(&report["accuracy"]["team"]["correct"].as_u64().unwrap()));
    assert_eq!(sandbox.on("resume", &report, &["--json"]).exits(0).json()["accuracy"]["team"]["total"], 100);
}
