//! The end-to-end tests' surroundings: a scripted model, and real muster and nats-server processes
//! on loopback, each with a cleared environment and a scratch home.

mod browser;
mod collector;
mod fleet;
mod github;
mod link;
mod model;
mod nats;
mod network;
mod process;
mod s3;
mod sandbox;

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

pub use self::{
    browser::Browser,
    collector::{Collector, Span},
    fleet::Fleet,
    github::GitHub,
    link::Link,
    model::{Api, Batches, Call, End, Model, Reply, serve},
    nats::{Nats, free_port},
    network::{Host, Network},
    process::{Process, Ran, binary, installed, is_alive, nats_server, ops_tool, project},
    s3::S3,
    sandbox::{KEY, Sandbox},
};

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

/// Waits until `found` gives something, and fails the test if that takes absurdly long.
pub fn wait_for<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(value) = found() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Holds a scripted answer back until the test lets it go.
#[derive(Clone, Default)]
pub struct Latch(Arc<AtomicBool>);

impl Latch {
    pub fn open(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub fn is_open(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    pub fn wait(&self) {
        wait_until("a latch to open", || self.is_open());
    }
}

#[track_caller]
pub fn assert_has(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{}", muster_types::text::clip(&text, 4000));
    }
}

#[track_caller]
pub fn assert_lacks(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(!text.contains(part), "{part:?} is in:\n{}", muster_types::text::clip(&text, 4000));
    }
}
