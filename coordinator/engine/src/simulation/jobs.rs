//! The jobs that worlds are given.

use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use crate::{
    decision::Start,
    scenario::{plan_of, start_of, start_with_rows, with},
};

pub fn any(random: &mut StdRng) -> Start {
    let mut keys = json!({
        "attempts": random.random_range(1..6),
        "tolerate": random.random_range(0.0..1.0),
        "max_output_tokens": 100,
        "merge": if random.random() { "synthesize" } else { "collect" },
        "approve": random.random_bool(0.1),
        "critic": random.random_bool(0.15),
        "let_through": random.random::<bool>(),
        "supervisor": random.random_bool(0.2),
        "replan": random.random_bool(0.4),
        "priority": random.random_range(0..2),
    });
    if random.random() {
        keys["models"] = json!({"fallback": "local/spare"});
    }
    if random.random_bool(0.7) {
        keys["budget"] = json!({"tokens": random.random_range(100..3000)});
    }
    if random.random_bool(0.25) {
        keys["delivery"] = json!("batch");
    }
    if random.random_bool(0.25) {
        return by_input(random, keys);
    }
    let is_code = random.random_bool(0.35);
    if is_code {
        keys["repo"] = json!(".");
        keys["check"] = json!("make test");
    } else if random.random_bool(0.2) {
        keys["merge"] = json!("vote");
    }
    let mut start = start_of(if random.random_bool(0.25) { keys } else { plan_of(subtasks(random, is_code), keys) });
    start.pilot = random.random_bool(0.1).then_some(2);
    start
}

/// A graph of plain subtasks, with a few that have a team, subagents or samples.
fn subtasks(random: &mut StdRng, is_code: bool) -> Vec<Value> {
    let mut subtasks = plain_subtasks(random, 12);
    for subtask in &mut subtasks {
        match (random.random_range(0..8), is_code) {
            (0, true) => {
                subtask["strategy"] = json!(["race", "consensus", "pipeline"].choose(random));
                subtask["agents"] = json!(["local/m", "local/spare"]);
            }
            (0, false) => subtask["tools"] = json!("delegate"),
            (1, false) => subtask["samples"] = json!(3),
            _ => {}
        }
    }
    subtasks
}

pub fn plain_subtasks(random: &mut StdRng, most: usize) -> Vec<Value> {
    let ids: Vec<String> = (0..random.random_range(1..=most)).map(|index| format!("s{index}")).collect();
    let subtask = |index: usize| {
        let earlier: Vec<&String> = ids[..index].iter().filter(|_| random.random_bool(0.15)).collect();
        with(&ids[index], json!({"depends_on": earlier}))
    };
    (0..ids.len()).map(subtask).collect()
}

/// Batches of rows, alone or as the first of several steps.
fn by_input(random: &mut StdRng, mut keys: Value) -> Start {
    let each = json!({"rows": "t.csv", "instruction": "{n}", "batch": random.random_range(1..6)});
    keys["cache"] = random.random::<bool>().into();
    keys.as_object_mut().unwrap().retain(|key, _| !["approve", "replan", "supervisor"].contains(&key.as_str()));
    let has_cascade = random.random_bool(0.3);
    if has_cascade {
        keys["each"] = each;
        keys["each"]["schema"] = json!({"type": "integer"});
        keys["critic"] = json!(false);
        keys["cascade"] = json!({"model": "local/cheap", "agreement": 0.6});
    } else if random.random() {
        keys["each"] = each;
    } else {
        keys.as_object_mut().unwrap().retain(|key, _| !["critic", "let_through", "merge"].contains(&key.as_str()));
        keys["steps"] = json!([
            {"name": "first", "each": each},
            {"name": "filter", "jq": "."},
            {"name": "again", "each": {"instruction": "{n}", "batch": 2}},
            {"name": "groups", "reduce": {"instruction": "Sum", "by": "n"}},
            {"name": "all", "reduce": {"instruction": "Sum"}},
        ]);
    }
    let mut start = start_with_rows(keys, random.random_range(1..if has_cascade { 30 } else { 12 }));
    start.pilot = random.random_bool(0.1).then_some(1);
    start
}
