//! Rebuilding a run from its journal.

use std::{
    any::Any,
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use futures::TryStreamExt;
use muster_bus::Bus;
use muster_engine::{
    decision::{Decision, Loaded, Record},
    state::RunState,
};
use muster_service::compute;
use muster_types::{blob::Blob, ids::RunId, report::Progress, retry::Backoff, status::RunStatus};
use serde::{Deserialize, de::DeserializeOwned};

/// A run as far as its decisions have been read.
#[derive(Default)]
pub struct Replay {
    /// `None` until the first record, and once the run is being deleted.
    pub run: Option<RunState>,
    /// The sequence of the last record.
    pub written: u64,
    pub consumed: u64,
    pub epoch: u64,
}

impl Replay {
    pub async fn catch_up(&mut self, bus: &Bus, id: &RunId) -> Result<()> {
        let mut entries = bus.decided_since(id, self.written).await?;
        while let Some(entry) = entries.try_next().await? {
            let mut record: Record =
                bus.read(&entry).await.with_context(|| format!("cannot read the journal of run {id}"))?;
            // Fetching comes first, so that a failure leaves no record half applied.
            for decision in &mut record.decisions {
                if let Decision::Started(start) = decision {
                    start.spec = load(bus, id, &start.spec.blob).await?;
                }
                if let Some(plan) = decision.plan_mut() {
                    *plan = load(bus, id, &plan.blob).await?;
                }
            }
            compute(is_large(record.progress.counts.total), || self.apply(id, record.decisions))?;
            self.run.take_if(|_| record.deleted);
            self.written = entry.sequence;
            self.consumed = record.consumed;
            self.epoch = record.epoch;
        }
        Ok(())
    }

    fn apply(&mut self, id: &RunId, decisions: Vec<Decision>) -> Result<()> {
        for decision in decisions {
            match (&mut self.run, decision) {
                // The id of a deleted run can be used again.
                (_, Decision::Started(start)) => self.run = Some(RunState::new(id.clone(), start)),
                (Some(run), decision) => run.apply(&decision),
                (None, _) => anyhow::bail!("the journal of run {id} has lost its start"),
            }
        }
        Ok(())
    }
}

/// Whether going through a run of this many subtasks takes long enough for other runs to notice.
pub fn is_large(subtasks: usize) -> bool {
    subtasks > 5000
}

/// The setups and plans in memory, by hash, so that the leader and the API hold one copy between them.
static LOADED: Mutex<BTreeMap<String, Weak<dyn Any + Send + Sync>>> = Mutex::new(BTreeMap::new());

pub async fn load<T: DeserializeOwned + Any + Send + Sync>(bus: &Bus, run: &RunId, blob: &Blob) -> Result<Loaded<T>> {
    let loaded = || LOADED.lock().unwrap_or_else(PoisonError::into_inner);
    let hash = blob.sha256();
    let known = loaded().get(&hash).and_then(|value| value.upgrade()?.downcast().ok());
    let value: Arc<T> = match known {
        Some(value) => value,
        None => Arc::new(bus.get_record(run, blob).await?),
    };
    loaded().retain(|_, value| value.strong_count() > 0);
    loaded().insert(hash, Arc::<T>::downgrade(&value));
    Ok(Loaded { blob: blob.clone(), value: Some(value) })
}

/// The part of a record that can be read without those before it.
#[derive(Deserialize)]
pub struct Latest {
    pub consumed: u64,
    pub progress: Progress,
    #[serde(default)]
    deleted: bool,
}

/// `None` for a run that has not started, or has been deleted.
pub async fn latest(bus: &Bus, run: &RunId) -> Result<Option<Latest>> {
    let Some(entry) = bus.last_decided(run).await? else { return Ok(None) };
    let latest: Latest = bus.read(&entry).await?;
    Ok(Some(latest).filter(|latest| !latest.deleted))
}

/// Where the run stands, if it has stopped and every input has been answered.
pub async fn at_rest(bus: &Bus, run: &RunId) -> Result<Option<Progress>> {
    let last = bus.last_input(run).await?.map_or(0, |input| input.sequence);
    let latest = latest(bus, run).await?.filter(|latest| latest.consumed >= last);
    Ok(latest.map(|latest| latest.progress).filter(|progress| progress.status != RunStatus::Running))
}

/// Where the run stands once its input at `sequence` has been answered, or `None` if it is deleted first.
/// Waits longer than a takeover.
pub async fn answered(bus: &Bus, run: &RunId, sequence: u64) -> Result<Option<Progress>> {
    let answered = tokio::time::timeout(Duration::from_secs(30), async {
        let mut backoff = Backoff::new(Duration::from_millis(4), Duration::from_millis(200));
        loop {
            tokio::time::sleep(backoff.next_delay()).await;
            match latest(bus, run).await? {
                Some(latest) if latest.consumed >= sequence => return Ok(Some(latest.progress)),
                None if bus.last_input(run).await?.is_none() => return Ok(None),
                _ => {}
            }
        }
    });
    match answered.await {
        Ok(answer) => answer,
        Err(_) => {
            let stored =
                format!("the request for run {run} is stored, and takes effect when a coordinator can record it");
            Err(why_unanswered(bus).await.context(stored))
        }
    }
}

async fn why_unanswered(bus: &Bus) -> anyhow::Error {
    if let Some(full) = bus.full() {
        full.into()
    } else if let Some(trouble) = bus.trouble() {
        anyhow!(trouble)
    } else if bus.has_no_leader().await {
        anyhow!("no coordinator is leading")
    } else {
        anyhow!(
            "the leading coordinator has not taken it up; if that is of an older release, finish the upgrade, and otherwise see its log"
        )
    }
}
