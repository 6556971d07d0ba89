//! A long run through faults that are not kills, on three NATS nodes and two coordinators that each have a host of their own.
//! `SOAK_ROUNDS` and `SOAK_SEED` change it, and `SOAK_FAULT` picks the faults whose names have that word.

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    path::PathBuf,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use muster_tests::{Fleet, Host, Model, Nats, Network, Process, Reply, Sandbox, project, wait_for, wait_until};
use nix::sys::signal::Signal;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use serde_json::{Value, json};

use crate::{
    job, many,
    soak::{outputs, setting},
    tokens,
};

const WORKERS: usize = 3;
const SLOTS: usize = 4;
/// More than the workers can do while one lasts and heals.
const SUBTASKS_A_FAULT: usize = 200;

#[derive(Clone, Copy, Debug)]
enum Fault {
    LeaderCutOff,
    LeaderCannotSend,
    LeaderCannotHear,
    NodeCutOff,
    NodeCannotSend,
    EveryNodeCutOff,
    LeaderStopped,
    NodeStopped,
    WorkerStopped,
    LeaderSlow,
    NodeSlow,
    DiskFull,
    ClockAhead,
    ClockBehind,
}

const FAULTS: [Fault; 14] = {
    use Fault::*;
    [
        LeaderCutOff,
        LeaderCannotSend,
        LeaderCannotHear,
        NodeCutOff,
        NodeCannotSend,
        EveryNodeCutOff,
        LeaderStopped,
        NodeStopped,
        WorkerStopped,
        LeaderSlow,
        NodeSlow,
        DiskFull,
        ClockAhead,
        ClockBehind,
    ]
};

struct Rig {
    fleet: Fleet,
    network: Network,
    nodes: [Host; 3],
    coordinators: [(Host, String); 2],
    /// Holds the settings, and the coordinators' offset from the true time.
    operator: Sandbox,
}

fn faketime() -> PathBuf {
    let library = format!(".tools/faketime/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    project(&library)
}

impl Rig {
    fn new(mut network: Network, model: &Model) -> Self {
        let nodes = [(); 3].map(|()| network.add_host());
        let nats = Nats::nodes(nodes.map(Some), "sync_interval: always, max_file_store: 400MB");
        nats.iter().for_each(|node| network.mount_disk(&node.path("store"), 512));
        let operator = Sandbox::default();
        let settings = json!({
            "models": {"openai/worker": {"usd_per_million": {"input": 1, "output": 1}}},
            "users": [{"name": "team", "token_file": operator.path("token"), "role": "run", "usd_per_day": 100}],
        });
        operator.write("settings.yaml", settings.to_string()).write("token", "team-token").write("clock", "+0");
        let config = operator.path("settings.yaml").display().to_string();
        let mut fleet =
            Fleet::on(Nats::cluster(nats), vec![("MUSTER_CONFIG", config), ("MUSTER_NATS_WAIT", "1m".into())]);
        let coordinators = [(); 2].map(|()| {
            let host = network.add_host();
            let place = Sandbox::default().on_host(Some(host)).set("LD_PRELOAD", faketime());
            let place =
                place.set("FAKETIME_TIMESTAMP_FILE", operator.path("clock")).set("FAKETIME_CACHE_DURATION", "1");
            let place = place.set("FAKETIME_DONT_FAKE_MONOTONIC", "1");
            (host, fleet.add_coordinator_in(place, &format!("{}:7400", host.address())))
        });
        let first = fleet.coordinators.remove(0);
        first.signal(Signal::SIGTERM);
        first.finish();
        fleet.url = coordinators[0].1.clone();
        (0..WORKERS).for_each(|_| _ = fleet.start_worker(model, &["--slots", &SLOTS.to_string()]));
        Self { fleet, network, nodes, coordinators, operator }
    }

    fn leader(&self) -> usize {
        let leads = |(_, url): &(Host, String)| {
            Fleet::request(&format!("{url}/metrics"), None, None).1.contains("\nmuster_leader 1")
        };
        wait_for("a leader", || self.coordinators.iter().position(leads))
    }

    fn start(&self, fault: Fault, pick: usize) {
        let leader = self.leader();
        let host = self.coordinators[leader].0;
        let node = self.nodes[pick];
        let others = self.nodes.into_iter().filter(|other| *other != node);
        let cut_both_ways = |one: Host, other: Host| {
            self.network.cut(one, other);
            self.network.cut(other, one);
        };
        match fault {
            Fault::LeaderCutOff => self.nodes.into_iter().for_each(|node| cut_both_ways(host, node)),
            Fault::LeaderCannotSend => self.nodes.into_iter().for_each(|node| self.network.cut(host, node)),
            Fault::LeaderCannotHear => self.nodes.into_iter().for_each(|node| self.network.cut(node, host)),
            Fault::NodeCutOff => others.for_each(|other| cut_both_ways(node, other)),
            Fault::NodeCannotSend => others.for_each(|other| self.network.cut(node, other)),
            Fault::EveryNodeCutOff => (0..3).for_each(|at| cut_both_ways(self.nodes[at], self.nodes[(at + 1) % 3])),
            Fault::LeaderStopped => self.fleet.coordinators[leader].signal(Signal::SIGSTOP),
            Fault::NodeStopped => self.fleet.nats[pick].process.as_ref().unwrap().signal(Signal::SIGSTOP),
            Fault::WorkerStopped => self.fleet.workers[pick].signal(Signal::SIGSTOP),
            Fault::LeaderSlow => self.network.slow(host),
            Fault::NodeSlow => self.network.slow(node),
            Fault::DiskFull => {
                let mut filler = fs::File::create(self.fleet.nats[pick].path("store/filler")).unwrap();
                while filler.write_all(&[0; 1 << 16]).is_ok() {}
            }
            Fault::ClockAhead => _ = self.operator.write("clock", "+1h"),
            Fault::ClockBehind => _ = self.operator.write("clock", "-1h"),
        }
    }

    fn heal(&self) {
        self.network.heal();
        self.operator.write("clock", "+0");
        let servers = self.fleet.nats.iter().filter_map(|node| node.process.as_ref());
        servers
            .chain(&self.fleet.coordinators)
            .chain(&self.fleet.workers)
            .for_each(|it: &Process| it.signal(Signal::SIGCONT));
        self.fleet.nats.iter().for_each(|node| _ = fs::remove_file(node.path("store/filler")));
    }
}

/// What the user has seen of the run, and how often they have raised its budget.
struct Watcher {
    user: Sandbox,
    run: String,
    accepted: BTreeMap<String, Value>,
    budget: u64,
    step: u64,
    top_ups: usize,
}

impl Watcher {
    /// A budget that has run out is all that they mend.
    fn look(&mut self, model: &Model) -> Option<Value> {
        assert!(model.metered() <= self.budget, "{} tokens are spent of {}", model.metered(), self.budget);
        let report = Some(self.user.muster(&["status", &self.run, "--json"])).filter(|ran| ran.code == Some(0))?.json();
        let shown: BTreeMap<String, Value> = outputs(&report).collect();
        assert!(self.accepted.iter().all(|(id, output)| shown.get(id) == Some(output)), "a result is lost or replaced");
        self.accepted = shown;
        if report["status"] == "paused" {
            assert_eq!(report["cause"], "cost_ceiling", "{}", report["reason"]);
            self.budget += self.step;
            self.top_ups += 1;
            let server = self.user.variables["MUSTER_SERVER"].display();
            let top_up = json!({"budget": {"tokens": self.budget}});
            Fleet::request(&format!("{server}/v1/runs/{}/resume", self.run), Some("team-token"), Some(&top_up));
        }
        sleep(Duration::from_millis(300));
        Some(report)
    }
}

#[test]
#[ignore = "it takes up to a quarter of an hour, and needs user namespaces"]
fn a_run_ends_by_itself_through_partitions_freezes_slow_links_a_full_disk_and_clock_jumps() {
    let install =
        Command::new("bash").args(["-ec", "source scripts/lib/tools.sh; fake_time"]).current_dir(project("")).status();
    assert!(install.unwrap().success() && faketime().is_file(), "this needs Debian's libfaketime");
    let Some(network) = Network::enter() else { return };
    let mut dice = StdRng::seed_from_u64(setting("SOAK_SEED", 1) as u64);
    let word = std::env::var("SOAK_FAULT").unwrap_or_default();
    let mut faults = FAULTS.repeat(setting("SOAK_ROUNDS", 1));
    faults.retain(|fault| format!("{fault:?}").contains(&word));
    faults.shuffle(&mut dice);

    // Each answer names its call. Some calls fail, so that backoffs are timed under each fault.
    let model = Model::new(|call| {
        sleep(Duration::from_millis(1500));
        match call.earlier == 0 && call.subject().ends_with("07") {
            true => Reply::error(500, "api_error", "try again"),
            false => Reply::output(format!("{} {}", call.subject(), call.earlier)),
        }
    });
    let mut rig = Rig::new(network, &model);
    let subtasks = (faults.len() + 1) * SUBTASKS_A_FAULT;
    let user = rig.fleet.user().set("MUSTER_TOKEN", "team-token");
    let step = subtasks as u64 * 8;
    let more = json!({"tolerate": 0, "max_output_tokens": 50, "budget": {"tokens": step}});
    let run = user.submit(job(many(subtasks), more));
    let mut watcher = Watcher { user, run, accepted: BTreeMap::new(), budget: step, step, top_ups: 0 };

    for fault in &faults {
        let before = model.count();
        assert!(watcher.accepted.len() < subtasks, "the run ended before its faults did");
        rig.start(*fault, dice.random_range(0..3));
        // Longer than a lease, and than a worker may be silent.
        sleep(Duration::from_secs(20));
        let during = model.count() - before;
        rig.heal();
        let healed = Instant::now();
        let goal = wait_for("the API", || watcher.look(&model).map(|_| watcher.accepted.len())) + WORKERS * SLOTS;
        wait_until("new results", || watcher.look(&model).is_some() && watcher.accepted.len() > goal);
        let unwell = rig.fleet.nats.iter().filter(|node| !node.is_healthy()).count();
        println!(
            "{fault:?}: {during} calls in its 20 s; new results {:.0?} after it; {unwell} nodes unwell",
            healed.elapsed()
        );
    }

    let report = loop {
        let before = watcher.accepted.len();
        let has_ended = |report: &Value| !report["ended_at"].is_null();
        let report =
            wait_for("progress", || watcher.look(&model).filter(|it| has_ended(it) || watcher.accepted.len() > before));
        if has_ended(&report) {
            break report;
        }
    };
    assert_eq!((&report["status"], watcher.accepted.len()), (&json!("succeeded"), subtasks));
    let calls: Vec<String> = model.calls().iter().map(|call| format!("{} {}", call.subject(), call.earlier)).collect();
    for (id, output) in &watcher.accepted {
        let output = output.as_str().unwrap();
        assert!(output.starts_with(&format!("{} ", id.trim_matches('"'))) && calls.iter().any(|call| call == output));
    }
    assert!(model.metered() <= tokens(&report), "every call is in the cost");
    assert!(watcher.top_ups > 0, "the run never met its budget");
    let repeated = model.answered() - subtasks;
    println!(
        "{subtasks} subtasks through {} faults and {} top-ups; {repeated} calls repeated",
        faults.len(),
        watcher.top_ups
    );

    // NATS leaves a node whose disk was full out until it is restarted, which is the manual's remedy.
    rig.fleet.nats.iter_mut().filter(|node| !node.is_healthy()).for_each(Nats::rejoin);
}
