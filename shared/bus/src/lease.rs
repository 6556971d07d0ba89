//! The lease that picks the leading coordinator. It only picks: the compare-and-set on each
//! run's decisions is what stops a deposed leader.

use std::time::Duration;

use anyhow::Result;
use muster_types::codec;
use serde::{Deserialize, Serialize};

use crate::{Bus, LEASE};

pub(crate) const SUBJECT: &str = "muster.lease";

/// How long a lease outlives its last renewal. Shorter would not ride out a NATS election.
pub const LEASE_TERM: Duration = Duration::from_secs(15);

/// One coordinator's view of the lease.
pub struct Lease {
    bus: Bus,
    name: String,
}

#[derive(Serialize, Deserialize)]
struct Holder {
    /// `None` once released.
    name: Option<String>,
    after: u64,
}

impl Lease {
    pub fn new(bus: Bus, name: String) -> Self {
        Self { bus, name }
    }

    /// Takes the lease if it is free, or renews it if it is ours. Returns a number that rises with each success.
    pub async fn hold(&self) -> Result<Option<u64>> {
        self.replace(Some(&self.name), |holder| holder.is_none_or(|name| name == self.name)).await
    }

    /// The number of its latest renewal or release.
    pub async fn latest(&self) -> Result<Option<u64>> {
        Ok(self.bus.last_once(LEASE, SUBJECT).await?.map(|last| last.sequence))
    }

    /// Takes the lease from a holder that has not renewed it since `latest`.
    pub async fn take_after(&self, latest: u64) -> Result<Option<u64>> {
        let holder = Holder { name: Some(self.name.clone()), after: latest };
        self.bus.write_after(LEASE, SUBJECT, latest, codec::encode(&holder)).await
    }

    /// Takes the lease from whoever has it, for a caller that knows it is the only coordinator.
    pub async fn seize(&self) -> Result<Option<u64>> {
        self.replace(Some(&self.name), |_| true).await
    }

    /// Lets a standby take over without waiting for the term to end.
    pub async fn release(&self) -> Result<()> {
        self.replace(None, |holder| holder == Some(&self.name)).await.map(drop)
    }

    async fn replace(&self, name: Option<&str>, may: impl Fn(Option<&str>) -> bool) -> Result<Option<u64>> {
        let (after, holder) = match self.bus.last(LEASE, SUBJECT).await? {
            Some(last) => (last.sequence, codec::decode::<Holder>(&last.payload)?.name),
            None => (0, None),
        };
        if !may(holder.as_deref()) {
            return Ok(None);
        }
        self.bus
            .write_after(LEASE, SUBJECT, after, codec::encode(&Holder { name: name.map(str::to_owned), after }))
            .await
    }
}
