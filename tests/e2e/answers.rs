//! What a model is asked for, and how little is sent with it.

use muster_tests::{Model, Reply, Sandbox, assert_has, assert_lacks};
use serde_json::{Value, json};

fn labelling(batch: u32) -> Value {
    let schema = json!({"type": "object", "properties": {"team": {"enum": ["cards", "loans"]}}, "required": ["team"]});
    let each = json!({"rows": "rows.csv", "instruction": "Route this: {text}", "schema": schema, "batch": batch});
    json!({"task": "t", "model": "openai/m", "each": each, "tolerate": 1, "attempts": 1})
}

#[test]
fn a_row_is_asked_only_for_its_output_and_the_model_can_say_that_it_cannot() {
    let model = Model::new(|call| match call.subject() {
        "Route this: <value>???</value>" => Reply::output(json!({"impossible": "there is no message"})),
        _ => Reply::output(json!({"team": "cards"})),
    });
    let report = Sandbox::with(&model).write("rows.csv", "text\nMy card is lost\n???\n").run(labelling(1), 3);

    let call = &model.calls_about("Route this: <value>My card is lost</value>")[0];
    assert_eq!(call.schema["required"], json!(["output"]));
    assert_has(&call.system, &[r#"{"output": {"team": "cards"|"loans"}}"#]);
    assert!(call.prompt().len() < 260, "{}", call.prompt());
    assert_eq!(report["subtasks"][0]["summary"], r#"{"team":"cards"}"#);
    assert_eq!(report["subtasks"][1]["cause"], "blocked");
    assert_has(&report["subtasks"][1]["reason"], &["there is no message"]);
}

#[test]
fn a_batch_is_sent_only_the_columns_that_its_instruction_names() {
    let model = Model::new(|_| Reply::output(json!({"input_1": {"team": "cards"}, "input_2": {"team": "loans"}})));
    Sandbox::with(&model).write("rows.csv", "text,private\nMy card,alpha\nMy loan,beta\n").run(labelling(2), 0);
    assert_eq!(model.calls()[0].tagged("row"), ["{\"text\":\"My card\"}\n", "{\"text\":\"My loan\"}\n"]);
    assert_lacks(model.calls()[0].prompt(), &["private", "alpha"]);
}

#[test]
fn a_field_of_the_users_own_is_never_taken_for_a_refusal() {
    let model = Model::new(|_| Reply::output(json!({"impossible": "no"})));
    let mut job = labelling(1);
    job["each"]["schema"] = json!({"type": "object", "properties": {"impossible": {"type": "string"}}});
    let report = Sandbox::with(&model).write("rows.csv", "text\na\n").run(job, 0);
    assert_eq!(report["result"]["rows.csv#1"], json!({"impossible": "no"}));
}
