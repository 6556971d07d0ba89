//! The one module that knows streams and subjects.
//!
//! | Stream | Subjects |
//! |---|---|
//! | `MUSTER_JOURNAL` | `muster.run.RUN.decided`, `muster.run.RUN.in.{submitted, requested, claimed.N, reported.N}` |
//! | `MUSTER_OBJECTS` | `muster.object.RUN.WRITER.SHA256.CHUNK` |
//! | `MUSTER_WORK` | `muster.work.POOL` |
//! | `MUSTER_LEASE` | `muster.lease` |
//!
//! Questions for the leading coordinator go to `muster.ask`, which is not stored.

mod asking;
mod feed;
mod journal;
mod lease;
mod objects;
mod purge;
mod queue;
mod store;
mod trouble;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_nats::{
    Client, ConnectOptions, ServerAddr,
    connection::State,
    jetstream::{
        self,
        stream::{Config, DiscardPolicy, RetentionPolicy},
    },
};

pub use self::{
    asking::Reply,
    journal::Entry,
    lease::{LEASE_TERM, Lease},
    queue::{Delivery, Queue},
    trouble::{Full, Outage},
};

const JOURNAL: &str = "MUSTER_JOURNAL";
const OBJECTS: &str = "MUSTER_OBJECTS";
const WORK: &str = "MUSTER_WORK";
const LEASE: &str = "MUSTER_LEASE";

/// Older servers can let two writers win one compare-and-set, or lose a stream when killed.
pub const OLDEST_SERVER: semver::Version = semver::Version::new(2, 10, 27);

/// Whether a nats-server that calls itself `version` will do.
pub fn is_supported(version: &str) -> bool {
    semver::Version::parse(version.trim_start_matches('v')).is_ok_and(|version| version >= OLDEST_SERVER)
}

/// A connection to NATS, with muster's streams in place. Clones share the connection.
#[derive(Clone)]
pub struct Bus {
    client: Client,
    jetstream: jetstream::Context,
    refusal: trouble::Refusal,
}

impl Bus {
    /// `urls` is separated by commas. The first may hold a token, or a user and password.
    pub async fn connect(urls: &str) -> Result<Self> {
        let servers: Result<Vec<ServerAddr>, _> = urls.split(',').map(|url| url.trim().parse()).collect();
        let servers = servers.context("the NATS address is not a URL; write it like nats://127.0.0.1:4222")?;
        let place = format!("{}:{}", servers[0].host(), servers[0].port());
        let options = match (servers[0].username(), servers[0].password()) {
            (Some(user), Some(password)) => ConnectOptions::with_user_and_password(user.into(), password.into()),
            (Some(token), None) => ConnectOptions::with_token(token.into()),
            _ => ConnectOptions::new(),
        };
        // The default interval takes three minutes to notice a silent link.
        let options =
            options.name("muster").ping_interval(Duration::from_secs(5)).request_timeout(Some(Duration::from_secs(5)));
        let client = options.connect(servers).await.with_context(|| {
            format!("cannot reach NATS at {place}; start it with `nats-server -js`, or correct --nats")
        })?;
        let info = client.server_info();
        ensure!(
            is_supported(&info.version),
            "NATS at {place} is version {}, and muster needs {OLDEST_SERVER} or later; upgrade it",
            info.version
        );
        ensure!(
            info.max_payload >= 1 << 20,
            "NATS at {place} has a max_payload of {}; raise it to the default of 1MB",
            info.max_payload
        );
        let bus = Self { jetstream: jetstream::new(client.clone()), client, refusal: Default::default() };
        // Clustered servers name their cluster, and need time to elect a leader when they start.
        bus.create_streams(info.cluster.is_some()).await.with_context(|| {
            format!("cannot set up muster's streams at {place}; check that JetStream is on (`nats-server -js`)")
        })?;
        Ok(bus)
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// Streams that exist are left as they are, so an operator can size and replicate them.
    async fn create_streams(&self, clustered: bool) -> Result<()> {
        // A full stream must refuse new writes. The default drops the oldest.
        let stream = |name: &str, subject: &str| Config {
            name: name.into(),
            subjects: vec![subject.into()],
            discard: DiscardPolicy::New,
            num_replicas: if clustered { 3 } else { 1 },
            ..Config::default()
        };
        let streams = [
            stream(JOURNAL, "muster.run.>"),
            stream(OBJECTS, "muster.object.>"),
            Config { retention: RetentionPolicy::WorkQueue, ..stream(WORK, "muster.work.*") },
            Config { max_age: LEASE_TERM, ..stream(LEASE, lease::SUBJECT) },
        ];
        for config in streams {
            let create = || async { Ok(self.jetstream.get_or_create_stream(config.clone()).await?) };
            if clustered {
                store::persist(create).await?;
            } else if create().await.is_err() {
                // Processes that start together race to create a stream, and the loser may be refused.
                tokio::time::sleep(Duration::from_millis(250)).await;
                create().await?;
            }
        }
        Ok(())
    }
}
