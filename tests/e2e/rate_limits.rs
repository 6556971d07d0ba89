//! Limits that only a provider's refusals reveal, across a fleet.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use muster_tests::{Fleet, Model, Reply, wait_until};
use serde_json::json;

use crate::{column, job, many};

#[test]
fn after_a_storm_the_whole_fleet_waits_restarts_staggered_and_uses_no_attempt() {
    let arrivals = AtomicUsize::new(0);
    let times = Arc::new(Mutex::new((None, vec![])));
    let seen = times.clone();
    let model = Model::new(move |call| {
        if arrivals.fetch_add(1, Ordering::SeqCst) >= 8 {
            seen.lock().unwrap().1.push(Instant::now());
            return call.echo();
        }
        wait_until("all eight", || arrivals.load(Ordering::SeqCst) >= 8);
        seen.lock().unwrap().0.get_or_insert(Instant::now());
        Reply::throttled("5")
    });
    let mut fleet = Fleet::default();
    for _ in 0..8 {
        fleet.add_worker(&model, &["--slots", "1"]);
    }
    let report = fleet.user().run(job(many(16), json!({"attempts": 1})), 0);

    assert_eq!((model.count(), column(&report, "subtasks", "attempts")), (24, json!(vec![1; 16])));
    let (refused, restarts) = &*times.lock().unwrap();
    // A slow machine only lengthens these.
    assert!(restarts[0] - refused.unwrap() >= Duration::from_secs(5));
    assert!(restarts[7] - refused.unwrap() >= Duration::from_secs(7), "{restarts:?}");
}

/// The scheduler's own tests check this on a pretend clock, for several kinds of limit.
#[test]
#[ignore = "it measures a rate, so it needs a quiet machine"]
fn an_unannounced_limit_of_forty_a_second_is_used_well_by_a_hundred_slots() {
    let accepted = Arc::new(Mutex::new(Vec::<Instant>::new()));
    let starts = accepted.clone();
    let model = Model::new(move |call| {
        let mut starts = starts.lock().unwrap();
        if starts.iter().rev().nth(39).is_some_and(|start| start.elapsed() < Duration::from_secs(1)) {
            return Reply::throttled("1");
        }
        starts.push(Instant::now());
        drop(starts);
        sleep(Duration::from_millis(200));
        call.echo()
    });
    let mut fleet = Fleet::default();
    for _ in 0..4 {
        fleet.add_worker(&model, &["--slots", "25"]);
    }
    fleet.user().run(job(many(1000), json!({"attempts": 1})), 0);

    let starts = accepted.lock().unwrap();
    let rate = 1000.0 / (starts[999] - starts[0]).as_secs_f64();
    let refused = model.count() - 1000;
    println!("{rate:.1} calls a second; {refused} of {} refused", model.count());
    assert!(rate >= 28.0 && refused < 150 && starts.len() == 1000);
}
