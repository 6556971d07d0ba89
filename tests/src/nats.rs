//! Real nats-servers that a test can kill and start again.

use std::{
    net::TcpListener,
    path::PathBuf,
    sync::atomic::{AtomicU32, Ordering},
};

use serde_json::Value;

use crate::{Fleet, Host, Process, Sandbox, nats_server, process::cluster_nats_server, wait_until};

pub struct Nats {
    /// What follows the address in its configuration file.
    pub config: String,
    pub port: u16,
    pub process: Option<Process>,
    /// The monitoring address of a cluster's node.
    monitor: Option<String>,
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

    /// Three nodes that are not yet started, of the version that the chart ships. `storage` adds keys to `jetstream`.
    pub fn nodes(hosts: [Option<Host>; 3], storage: &str) -> Vec<Self> {
        let places = hosts.map(|host| Sandbox::default().on_host(host));
        let listens = places.each_ref().map(|place| format!("{}:{}", place.address(), free_port()));
        let routes = listens.each_ref().map(|listen| format!("nats://{listen}"));
        let node = |(place, listen): (Sandbox, &String)| {
            let port = free_port();
            let monitor = format!("{}:{}", place.address(), free_port());
            let cluster = format!("cluster {{ name: test, listen: {listen:?}, routes: {routes:?} }}");
            let config = format!(
                "server_name: n{port}\nhttp: {monitor:?}\njetstream {{ store_dir: store\n{storage} }}\n{cluster}"
            );
            Self { config, port, process: None, monitor: Some(monitor), place }
        };
        places.into_iter().zip(&listens).map(node).collect()
    }

    /// Starts `nodes`, and returns once all of them are in JetStream's group.
    pub fn cluster(mut nodes: Vec<Self>) -> Vec<Self> {
        nodes.iter_mut().for_each(Self::start);
        let leads_two = |node: &Self| {
            let said = serde_json::from_str::<Value>(&node.monitor("jsz").1);
            said.is_ok_and(|said| said["meta_cluster"]["replicas"][1].is_object())
        };
        wait_until("a cluster of three", || nodes.iter().any(leads_two));
        nodes
    }

    fn monitor(&self, path: &str) -> (u16, String) {
        Fleet::request(&format!("http://{}/{path}", self.monitor.as_ref().expect("a node of a cluster")), None, None)
    }

    pub fn url(&self) -> String {
        format!("nats://{}:{}", self.place.address(), self.port)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.place.path(name)
    }

    /// On the same port and store, if it has run before.
    pub fn start(&mut self) {
        self.kill();
        self.place.write("nats.conf", format!("listen: \"{}:{}\"\n{}\n", self.place.address(), self.port, self.config));
        let program = if self.monitor.is_some() { cluster_nats_server() } else { nats_server() };
        let mut process = Process::start(self.place.command(program).args(["-c", "nats.conf"]));
        process.said("Server is ready");
        self.process = Some(process);
    }

    /// Starts a cluster's node again and waits until it has caught up, as a rolling restart does.
    pub fn rejoin(&mut self) {
        self.start();
        wait_until("the node to catch up", || self.is_healthy());
    }

    /// What the chart's readiness probe asks.
    pub fn is_healthy(&self) -> bool {
        self.monitor("healthz").0 == 200
    }

    pub fn kill(&mut self) {
        self.process = None;
    }
}
