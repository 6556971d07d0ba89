//! The one crate that knows NATS streams and subjects. It is internal to muster.
//!
//! | Stream | Subjects |
//! |---|---|
//! | `MUSTER_JOURNAL` | `muster.run.RUN.decided`, `muster.run.RUN.in.{submitted, requested, saved.N.K, reported.N}` |
//! | `MUSTER_OBJECTS` | `muster.object.RUN.WRITER.SHA256.CHUNK` |
//! | `MUSTER_WORK` | `muster.work.POOL_vWIRE` |
//! | `MUSTER_LEASE` | `muster.lease` |
//! | `MUSTER_CACHE` | `muster.cache.KEY.CHUNK` |
//! | `MUSTER_SPEND` | `muster.spend.USER.DAY` |
//!
//! An attempt's subjects end in `.gGENERATION`, where its run has one.
//! Questions for the leading coordinator go to `muster.ask`, which is not stored.

mod archive;
mod cache;
mod connect;
mod errors;
mod follow;
mod journal;
mod lease;
mod objects;
mod oversize;
mod packs;
mod pages;
mod purge;
mod queue;
mod requests;
mod spend;
mod store;

use std::{sync::atomic::Ordering, time::Duration};

use anyhow::{Context, Result, ensure};
use async_nats::{
    Client,
    connection::State,
    jetstream,
    jetstream::stream::{Config, DiscardPolicy},
};

pub use self::{
    connect::NatsOptions,
    errors::{Outage, StorageFull},
    journal::{Entry, LastRequest},
    lease::{LEASE_TERM, Lease},
    queue::{Delivery, Queue},
};

const JOURNAL: &str = "MUSTER_JOURNAL";
const OBJECTS: &str = "MUSTER_OBJECTS";
const WORK: &str = "MUSTER_WORK";
const CACHE: &str = "MUSTER_CACHE";
const LEASE: &str = "MUSTER_LEASE";
const SPEND: &str = "MUSTER_SPEND";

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
    last_storage_full: errors::LastStorageFull,
    recent_pages: pages::RecentPages,
}

impl Bus {
    pub async fn connect(access: &NatsOptions) -> Result<Self> {
        let deadline = access.deadline();
        let (client, place) = access.open(deadline).await?;
        let info = client.server_info();
        ensure!(
            is_supported(&info.version),
            "NATS at {place} is version {}, and muster needs {OLDEST_SERVER} or later; upgrade it",
            info.version
        );

        let bus = Self {
            jetstream: jetstream::new(client.clone()),
            client,
            last_storage_full: Default::default(),
            recent_pages: Default::default(),
        };
        bus.check_message_size(errors::LEAST_MAX_PAYLOAD).with_context(|| format!("cannot use NATS at {place}"))?;
        // Clustered servers name their cluster, and need time to elect a leader when they start.
        while let Err(error) = bus.create_streams(info.cluster.is_some()).await {
            if !error.is::<Outage>() || tokio::time::Instant::now() > deadline {
                let remedy = "check that JetStream is on (`nats-server -js`), that a cluster has three nodes up, and that the user's permissions and its account's limits allow them";
                return Err(error.context(format!("cannot set up muster's streams at {place}; {remedy}")));
            }
        }
        Ok(bus)
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// Grows each time that the connection is made again.
    pub fn connections(&self) -> u64 {
        self.client.statistics().connects.load(Ordering::Relaxed)
    }

    /// The bytes in one copy of the journal and the objects.
    pub async fn stored_bytes(&self) -> Result<u64> {
        let mut bytes = 0;
        for stream in [JOURNAL, OBJECTS] {
            bytes += self.jetstream.get_stream(stream).await?.cached_info().state.bytes;
        }
        Ok(bytes)
    }

    fn stream(&self, name: &str, subject: &str) -> Config {
        Config {
            name: name.into(),
            subjects: vec![subject.into()],
            // A full stream must refuse new writes. The default drops the oldest.
            discard: DiscardPolicy::New,
            num_replicas: if self.client.server_info().cluster.is_some() { 3 } else { 1 },
            ..Config::default()
        }
    }

    /// Streams that exist are left as they are, so an operator can size and replicate them.
    async fn create_streams(&self, clustered: bool) -> Result<()> {
        let stream = |name: &str, subject: &str| self.stream(name, subject);
        let streams = [
            stream(JOURNAL, "muster.run.>"),
            stream(OBJECTS, "muster.object.>"),
            Config { max_age: LEASE_TERM, ..stream(LEASE, lease::SUBJECT) },
        ];
        for config in streams {
            let create = || async { Ok(self.jetstream.get_or_create_stream(config.clone()).await?) };
            if clustered {
                store::with_retries(create).await?;
            } else if create().await.is_err() {
                // Processes that start together race to create a stream, and the loser may be refused.
                tokio::time::sleep(Duration::from_millis(250)).await;
                create().await?;
            }
        }
        store::with_retries(|| self.create_work_stream()).await.map(drop)
    }
}
