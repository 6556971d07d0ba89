//! Runs that share a fleet, and subtasks that share the start of their prompts.

use std::sync::{Arc, Mutex, mpsc};

use muster_tests::{Call, Fleet, Latch, Model, Reply, Sandbox, wait_until};
use serde_json::{Value, json};

use crate::{asks, asks_with, job, many};

pub fn named(prefix: &str, count: usize) -> Value {
    (0..count).map(|nth| asks(&format!("{prefix}{nth}"), &[])).collect()
}

/// Answers one call for each message that is sent to it.
pub fn stepped() -> (Model, mpsc::Sender<()>) {
    let (step, steps) = mpsc::channel();
    let steps = Mutex::new(steps);
    let model = Model::new(move |call| {
        let _ = steps.lock().unwrap().recv();
        call.echo()
    });
    (model, step)
}

/// Frees `count` slots one at a time, and gives the first letter of the subtask that takes each.
pub fn next_starts(model: &Model, step: &mpsc::Sender<()>, count: usize) -> String {
    let take = |_| {
        let before = model.count();
        step.send(()).unwrap();
        wait_until("the next call", || model.count() > before);
        model.calls()[before].subject().chars().next().unwrap()
    };
    (0..count).map(take).collect()
}

#[test]
fn five_subtasks_behind_ten_thousand_start_with_the_next_free_slots() {
    let (model, step) = stepped();
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &["--slots", "12"]);
    let user = fleet.user();
    user.submit(job(many(10_000), json!({})));
    wait_until("every slot to be taken", || model.count() == 12);
    user.submit(job(named("few", 5), json!({})));
    assert_eq!(next_starts(&model, &step, 6), "fffffs");
}

#[test]
fn equal_runs_take_turns_and_a_higher_priority_goes_first() {
    let (model, step) = stepped();
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &["--slots", "1"]);
    let user = fleet.user();
    user.submit(job(named("low", 9), json!({"priority": -1})));
    wait_until("the slot to be taken", || model.count() == 1);
    user.submit(job(named("a", 2), json!({})));
    user.submit(job(named("b", 2), json!({})));
    user.write("job.yaml", job(named("urgent", 2), json!({})).to_string());
    user.muster(&["submit", "job.yaml", "--priority", "5"]).exits(0);
    let order = next_starts(&model, &step, 7);
    assert!(["uuababl", "uubabal"].contains(&order.as_str()), "{order}");
}

#[test]
fn the_longest_chain_and_the_largest_input_start_first() {
    let model = Model::echoing();
    let user = Sandbox::with(&model);
    let large = asks_with("large", json!({"files": ["large.txt"]}));
    let subtasks = json!([asks("alone", &[]), asks("head", &[]), asks("tail", &["head"]), large]);
    user.write("large.txt", "word ".repeat(5000)).write("job.yaml", job(subtasks, json!({})).to_string());
    user.muster(&["run", "job.yaml", "--slots", "1"]).exits(0);
    assert_eq!(Vec::from_iter(model.calls().iter().map(Call::subject)), ["large", "head", "alone", "tail"]);
}

/// Six subtasks, each with a file of its own and a reference of `words` words.
fn with_reference(user: &Sandbox, words: usize) -> Value {
    user.write("guide.md", "word ".repeat(words));
    let subtask = |nth: usize| {
        user.write(format!("{nth}.txt"), format!("own {nth}"));
        asks_with(&format!("s{nth}"), json!({"files": [format!("{nth}.txt")], "reads": ["guide.md"]}))
    };
    job((0..6).map(subtask).collect(), json!({"model": "anthropic/worker"}))
}

#[test]
fn one_call_warms_a_long_marked_prefix_and_the_next_takes_over_if_it_fails() {
    let events = Arc::new(Mutex::new(String::new()));
    let rest = Latch::default();
    let seen = events.clone();
    let together = rest.clone();
    let model = Model::new(move |call| {
        let nth = {
            let mut seen = seen.lock().unwrap();
            seen.push('(');
            seen.matches('(').count()
        };
        match nth {
            // Any sibling that did not wait would come in this time.
            1 | 2 => std::thread::sleep(std::time::Duration::from_millis(200)),
            6 => together.open(),
            _ => together.wait(),
        }
        seen.lock().unwrap().push(')');
        if nth == 1 { Reply::error(500, "api_error", "down") } else { call.echo() }
    });
    let user = Sandbox::with(&model);
    user.run(with_reference(&user, 4000), 0);
    assert_eq!(&events.lock().unwrap()[..8], "()()((((");
    let calls = model.calls();
    assert!(calls.iter().all(|call| call.marked == calls[0].marked));
    assert!(calls[0].marked.contains(&user.read("guide.md")) && !calls[0].marked.contains("own "));
}

#[test]
fn nothing_waits_for_a_prefix_that_saves_little() {
    let all = Arc::new(std::sync::Barrier::new(6));
    let model = Model::new(move |call| {
        all.wait();
        call.echo()
    });
    let user = Sandbox::with(&model);
    let run = user.run(with_reference(&user, 20), 0);
    assert_eq!(run["usage"]["calls"], 6);
    assert!(model.calls().iter().all(|call| call.marked.is_empty()));
}
