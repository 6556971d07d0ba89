//! Real nats-servers that a test can kill and start again.

use std::{
    net::TcpListener,
    path::PathBuf,
    sync::atomic::{AtomicU32, Ordering},
    time::Instant,
};

use serde_json::Value;

use crate::{Fleet, Process, Sandbox, nats_server, wait_for, wait_until};

pub struct Nats {
    /// What follows the address in its configuration file.
    pub config: String,
    pub port: u16,
    pub process: Option<Process>,
    /// The monitoring port of a cluster's node.
    monitor: Option<u16>,
    place: Sandbox,
}

/// A port below those that the system hands out, so that no client takes it while its server is down.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || (20_000 + (std::process::id() * 13 + TAKEN.fetch_add(1, Ordering::SeqCst)) % 12_000) as u16;
    std::iter::repeat_with(next).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

impl Default for Nats {
    /// With JetStream on, and every other default.
    fn default() -> Self {
        Self::with("jetstream { store_dir: store }")
    }
}

impl Nats {
    /// Not yet started.
    pub fn with(config: &str) -> Self {
        Self { config: config.into(), port: free_port(), process: None, monitor: None, place: Sandbox::default() }
    }

    /// Three running nodes, all of them in JetStream's group.
    pub fn cluster() -> Vec<Self> {
        let ports = [(); 3].map(|()| free_port());
        let monitors = [(); 3].map(|()| free_port());
        let routes = ports.map(|port| format!("nats://127.0.0.1:{port}"));
        let node = |(port, monitor): (u16, u16)| {
            let cluster = format!("cluster {{ name: test, listen: \"127.0.0.1:{port}\", routes: {routes:?} }}");
            let config = format!(
                "server_name: n{port}\nhttp: \"127.0.0.1:{monitor}\"\njetstream {{ store_dir: store }}\n{cluster}"
            );
            Self { monitor: Some(monitor), ..Self::with(&config) }
        };
        let leads_two = |monitor: &u16| {
            let (_, said) = Fleet::request(&format!("http://127.0.0.1:{monitor}/jsz"), None, None);
            serde_json::from_str::<Value>(&said).is_ok_and(|said| said["meta_cluster"]["replicas"][1].is_object())
        };
        // About one new 2.10 cluster in fifty leaves a node out for good.
        wait_for("a cluster of three", || {
            let mut nodes: Vec<Self> = ports.into_iter().zip(monitors).map(node).collect();
            nodes.iter_mut().for_each(Self::start);
            let started = Instant::now();
            wait_until("an election", || monitors.iter().any(leads_two) || started.elapsed().as_secs() >= 15);
            monitors.iter().any(leads_two).then_some(nodes)
        })
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.place.path(name)
    }

    /// On the same port and store, if it has run before.
    pub fn start(&mut self) {
        self.kill();
        self.place.write("nats.conf", format!("listen: \"127.0.0.1:{}\"\n{}\n", self.port, self.config));
        let mut process = Process::start(self.place.command(nats_server()).args(["-c", "nats.conf"]));
        process.said("Server is ready");
        self.process = Some(process);
    }

    /// Starts a cluster's node again and waits until it has caught up, as a rolling restart does.
    pub fn rejoin(&mut self) {
        let health = format!("http://127.0.0.1:{}/healthz", self.monitor.expect("a node of a cluster"));
        let is_current = || Fleet::request(&health, None, None).0 == 200;
        // Now and then a 2.10 node stays behind its meta leader, and is restarted as a liveness probe would have it.
        wait_until("the node to catch up", || {
            self.start();
            let started = Instant::now();
            wait_until("a verdict", || is_current() || started.elapsed().as_secs() >= 15);
            is_current()
        });
    }

    pub fn kill(&mut self) {
        self.process = None;
    }
}
