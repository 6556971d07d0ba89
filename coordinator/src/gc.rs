//! Deleting runs and what they stored. It needs no leader and no free space, since it is the remedy for a full store.

use std::{
    collections::BTreeSet,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use muster_bus::{Bus, StorageFull};
use muster_engine::decision::Record;
use muster_types::{
    api::{GcRequest, GcResult},
    codec,
    ids::RunId,
    wire::Request,
};

/// Objects are stored before their run is submitted, so those with no run may be of an upload still under way.
const UPLOAD_TIME: Duration = Duration::from_secs(3600);

pub async fn sweep(bus: &Bus, sweep: &GcRequest) -> Result<GcResult> {
    if sweep.cache {
        if !sweep.dry_run {
            bus.remove_cache().await?;
        }
        return Ok(GcResult::default());
    }
    let all: BTreeSet<RunId> = bus.runs().await?.into_iter().collect();
    let mut swept = GcResult::default();
    for run in all.iter().filter(|run| sweep.runs.is_empty() || sweep.runs.contains(run)) {
        if delete(bus, run, sweep).await? { &mut swept.deleted } else { &mut swept.kept }.push(run.clone());
    }
    if sweep.runs.is_empty() && !sweep.dry_run {
        for run in bus.object_owners().await?.difference(&all) {
            if bus.last_stored(run).await?.is_some_and(|at| is_older(at, UPLOAD_TIME))
                && bus.last_input(run).await?.is_none()
            {
                bus.purge_objects(run).await?;
            }
        }
        for pack in &bus.packs().await? {
            if bus.pack_stored_at(pack).await?.is_some_and(|at| is_older(at, UPLOAD_TIME)) {
                bus.purge_pack(pack).await?;
            }
        }
    }
    Ok(swept)
}

/// Deletes a run in any state. Cancelling it first would take a write, which a full store refuses.
pub async fn discard(bus: &Bus, run: &RunId) -> Result<()> {
    bus.purge(run).await?;
    tracing::info!(%run, "run deleted");
    // A leader that holds the run finds it gone when it answers this, and deletes the request too.
    match bus.request(run, Request::Cancel {}, None).await {
        Err(error) if !error.is::<StorageFull>() => Err(error),
        _ => Ok(()),
    }
}

fn is_older(moment: SystemTime, age: Duration) -> bool {
    moment.elapsed().unwrap_or_default() >= age
}

async fn delete(bus: &Bus, run: &RunId, sweep: &GcRequest) -> Result<bool> {
    let Some(last) = bus.last_decided(run).await? else { return Ok(false) };
    let record: Record = bus.read(&last).await?;
    if !record.deleted {
        let ended = record.progress.ended_at.as_deref().map(humantime::parse_rfc3339).transpose()?;
        let is_due = ended.is_some_and(|at| is_older(at, sweep.older_than.unwrap_or_default()));
        // A retry that waits to be answered makes the run live.
        if !is_due || bus.last_request(run).await?.is_some_and(|request| request.sequence > record.consumed) {
            return Ok(false);
        }
    }
    if sweep.dry_run {
        return Ok(true);
    }
    // This record and a leader's reopening of the run cannot both be written.
    let tombstone = Record { decisions: vec![], deleted: true, ..record };
    match bus.decide(run, last.sequence, codec::encode(&tombstone)).await {
        Ok(None) => return Ok(false),
        Err(error) if !error.is::<StorageFull>() => return Err(error),
        _ => bus.purge(run).await?,
    }
    tracing::info!(%run, "run deleted");
    Ok(true)
}
