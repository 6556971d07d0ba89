//! Rebuilding a run from its journal.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use muster_shared::{blob::Blob, bus::Bus, codec, ids::RunId, report::Progress, retry::Backoff};
use serde::{Deserialize, de::DeserializeOwned};

use crate::run::{Amendment, Decision, Loaded, Record, Run};

/// A run as far as its decisions have been read.
#[derive(Default)]
pub struct Replay {
    /// `None` until the first record.
    pub run: Option<Run>,
    /// The sequence of the last record.
    pub written: u64,
    pub consumed: u64,
    pub epoch: u64,
}

impl Replay {
    pub async fn catch_up(&mut self, bus: &Bus, id: &RunId) -> Result<()> {
        for entry in bus.decided_since(id, self.written).await? {
            let mut record: Record =
                codec::decode(&entry.payload).with_context(|| format!("cannot read the journal of run {id}"))?;
            // Fetching comes first, so that a failure leaves no record half applied.
            for decision in &mut record.decisions {
                match decision {
                    Decision::Started(start) => {
                        start.setup = load(bus, id, &start.setup.blob).await?;
                        if let Some(plan) = &mut start.prepared {
                            *plan = load(bus, id, &plan.blob).await?;
                        }
                    }
                    Decision::Amended(Amendment::Planned { plan }) => *plan = load(bus, id, &plan.blob).await?,
                    _ => {}
                }
            }
            for decision in record.decisions {
                match (&mut self.run, decision) {
                    (Some(run), decision) => run.apply(&decision),
                    (None, Decision::Started(start)) => self.run = Some(Run::new(id.clone(), start)),
                    (None, _) => anyhow::bail!("the journal of run {id} has lost its start"),
                }
            }
            (self.written, self.consumed, self.epoch) = (entry.sequence, record.consumed, record.epoch);
        }
        Ok(())
    }
}

pub async fn load<T: DeserializeOwned>(bus: &Bus, run: &RunId, blob: &Blob) -> Result<Loaded<T>> {
    Ok(Loaded { blob: blob.clone(), value: Some(Arc::new(bus.get_record(run, blob).await?)) })
}

/// The part of a record that can be read without those before it.
#[derive(Deserialize)]
pub struct Latest {
    pub consumed: u64,
    pub progress: Progress,
}

pub async fn latest(bus: &Bus, run: &RunId) -> Result<Option<Latest>> {
    bus.last_decided(run).await?.map(|entry| codec::decode(&entry.payload)).transpose()
}

/// Where the run stands once its input at `sequence` has been answered. Waits longer than a takeover.
pub async fn answered(bus: &Bus, run: &RunId, sequence: u64) -> Result<Progress> {
    let answered = tokio::time::timeout(Duration::from_secs(30), async {
        let mut backoff = Backoff::new(Duration::from_millis(4), Duration::from_millis(200));
        loop {
            backoff.wait().await;
            if let Some(latest) = latest(bus, run).await?.filter(|latest| latest.consumed >= sequence) {
                return Ok(latest.progress);
            }
        }
    });
    answered.await.with_context(|| {
        format!("no coordinator is leading; the request for run {run} is stored, and takes effect when one does")
    })?
}
