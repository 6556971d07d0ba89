//! A long run under random kills. `SOAK_SUBTASKS`, `SOAK_KILLS` and `SOAK_SEED` change it.

use std::{collections::BTreeMap, thread::sleep, time::Duration};

use muster_tests::{Fleet, Model, Nats, Reply, Sandbox, free_port, wait_for, wait_until};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::{job, many, tokens};

const WORKER: [&str; 2] = ["--slots", "8"];

pub fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn status(user: &Sandbox, run: &str) -> Value {
    wait_for("the API", || Some(user.muster(&["status", run, "--json"])).filter(|ran| ran.code == Some(0))).json()
}

pub fn outputs(report: &Value) -> impl Iterator<Item = (String, Value)> {
    let done = report["subtasks"].as_array().unwrap().iter().filter(|subtask| subtask["status"] == "succeeded");
    done.map(|subtask| (subtask["id"].to_string(), subtask["output"].clone()))
}

#[test]
#[ignore = "it takes several minutes"]
fn soak_ten_thousand_subtasks_through_a_hundred_kills() {
    let subtasks = setting("SOAK_SUBTASKS", 10_000);
    let kills = setting("SOAK_KILLS", 100);
    let mut dice = StdRng::seed_from_u64(setting("SOAK_SEED", 1) as u64);
    // Each answer names its call, so a result that was lost and made again is not the same.
    let model = Model::new(|call| {
        sleep(Duration::from_millis(300));
        Reply::output(format!("{} {}", call.subject(), call.earlier))
    });
    let mut fleet = Fleet::on(vec![Nats::with("jetstream { store_dir: store, sync_interval: always }")], vec![]);
    let mut addresses = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
    for address in &addresses {
        fleet.add_coordinator_at(address);
    }
    fleet.coordinators.remove(0).signal(nix::sys::signal::Signal::SIGTERM);
    let user = fleet.user().set("MUSTER_SERVER", format!("http://{}", addresses[0]));
    (0..4).for_each(|_| _ = fleet.start_worker(&model, &WORKER));

    // The budget runs out several times.
    let step = subtasks as u64 * 25;
    let mut budget = step;
    let mut pauses = 0;
    let mut overspend = 0;
    let more = json!({"tolerate": 0, "max_output_tokens": 50, "budget": {"tokens": budget}});
    let run = user.submit(job(many(subtasks), more));
    let mut accepted = BTreeMap::new();
    let mut killed = BTreeMap::<&str, usize>::new();
    let mut all_killed = 0;
    let report = loop {
        let due = if all_killed < kills { (all_killed + 1) * subtasks / (kills + 1) } else { usize::MAX };
        let mut polls = 0;
        wait_until("a kill to be due", || {
            polls += 1;
            model.count() >= due || polls > 200
        });
        if model.count() >= due {
            all_killed += 1;
            let victim = match dice.random_range(0..10) {
                0..6 => {
                    drop(fleet.workers.remove(dice.random_range(0..4)));
                    fleet.start_worker(&model, &WORKER);
                    "workers"
                }
                6..8 => {
                    let index = dice.random_range(0..2);
                    drop(fleet.coordinators.remove(index));
                    addresses[index..].rotate_left(1);
                    fleet.add_coordinator_at(&addresses[1]);
                    "coordinators"
                }
                _ => {
                    fleet.nats[0].start();
                    "nats-servers"
                }
            };
            *killed.entry(victim).or_default() += 1;
        }
        let report = status(&user, &run);
        outputs(&report).for_each(|(id, output)| _ = accepted.entry(id).or_insert(output));
        overspend = overspend.max(model.metered().saturating_sub(budget));
        match report["status"].as_str().unwrap() {
            "running" => {}
            "paused" => {
                assert_eq!(report["cause"], "cost_ceiling");
                budget += step;
                pauses += 1;
                fleet.url = format!("http://{}", addresses[0]);
                let top_up = json!({"budget": {"tokens": budget}});
                wait_until("the top-up", || fleet.post(&format!("/v1/runs/{run}/resume"), &top_up).0 == 200);
            }
            _ => break report,
        }
    };

    let kept: BTreeMap<String, Value> = outputs(&report).collect();
    let lost = subtasks - accepted.iter().filter(|(id, output)| kept.get(*id) == Some(output)).count();
    let repeated = model.count() - subtasks;
    println!("killed {killed:?}; {pauses} budget pauses; lost {lost}, repeated {repeated}, overspend {overspend}");
    assert_eq!((lost, overspend, all_killed), (0, 0, kills));
    assert!(repeated <= killed["workers"] * 8, "only a dead worker's calls are repeated");
    assert!(model.metered() <= tokens(&report), "every call is in the cost");
}
