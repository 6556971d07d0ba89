//! Real nats-servers that a test can kill and start again.

use std::{
    net::TcpListener,
    path::PathBuf,
    sync::atomic::{AtomicU32, Ordering},
};

use crate::{Process, Sandbox, nats_server};

pub struct Nats {
    /// What follows the address in its configuration file.
    pub config: String,
    pub port: u16,
    pub process: Option<Process>,
    place: Sandbox,
}

/// A port below those that the system hands out, so that no client takes it while its server is down.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || (20_000 + (std::process::id() * 500 + TAKEN.fetch_add(1, Ordering::SeqCst)) % 12_000) as u16;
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
        Self { config: config.into(), port: free_port(), process: None, place: Sandbox::default() }
    }

    pub fn cluster() -> Vec<Self> {
        let ports = [(); 3].map(|()| free_port());
        let routes = ports.map(|port| format!("nats://127.0.0.1:{port}"));
        let node = |port| {
            let cluster = format!("cluster {{ name: test, listen: \"127.0.0.1:{port}\", routes: {routes:?} }}");
            Self::with(&format!("server_name: n{port}\njetstream {{ store_dir: store }}\n{cluster}"))
        };
        ports.map(node).into()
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

    pub fn kill(&mut self) {
        self.process = None;
    }
}
