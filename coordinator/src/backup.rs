//! Backups: every run in one file, taken while the fleet works, and restored into any NATS.
//!
//! JetStream's own snapshots are of one stream at a time, so the journal's could refer to objects that the
//! other's lacks. They also restore only into an empty server.

use std::{
    collections::BTreeSet,
    io::{Read, Write},
};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use muster_bus::Bus;
use muster_engine::{
    decision::Record,
    policy::{Moment, stop},
    report,
    run::Run,
};
use muster_types::{blob::sha256, codec, ids::RunId, time, wire::Input};
use serde::{Deserialize, Serialize};

use crate::{replay, replay::Replay};

const MAGIC: &[u8] = b"muster backup\n";

/// A backup is `MAGIC`, then these, each encoded and paired with its hash. This is a storage format.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Item {
    /// What follows is this run's.
    Run(RunId),
    Chunk {
        name: String,
        bytes: Bytes,
    },
    /// Of a pack that runs share. It comes once, with the first run that holds it.
    PackChunk {
        name: String,
        bytes: Bytes,
    },
    Record(Bytes),
    /// Its reports, and last its submission. A run without that was deleted while it was being read.
    Input(Bytes),
    End {},
}

fn put(file: &mut impl Write, item: &Item) -> Result<()> {
    let bytes = codec::encode(item);
    rmp_serde::encode::write(file, &(sha256(&bytes), bytes)).context("cannot write the backup")
}

fn take(file: &mut impl Read) -> Result<Item> {
    let (hash, bytes): (String, Bytes) =
        rmp_serde::from_read(file).ok().context("the backup is cut short or damaged")?;
    ensure!(hash == sha256(&bytes), "the backup is damaged");
    codec::decode(&bytes)
}

/// Returns how many runs were written.
pub async fn backup(bus: &Bus, mut file: impl Write) -> Result<usize> {
    file.write_all(MAGIC)?;
    let mut runs = bus.runs().await?;
    let mut saved = 0;
    let mut packs = BTreeSet::new();
    runs.sort();
    for run in runs {
        match save(bus, &run, &mut packs, &mut file).await {
            Ok(()) => saved += 1,
            Err(_) if replay::latest(bus, &run).await?.is_none() => {}
            Err(error) => return Err(error.context(format!("cannot back up the run {run}"))),
        }
    }
    put(&mut file, &Item::End {})?;
    file.flush()?;
    Ok(saved)
}

/// An object is stored before anything refers to it, so those listed after the journal's end was noted are enough.
/// `packs` are those that the file has so far.
async fn save(bus: &Bus, run: &RunId, packs: &mut BTreeSet<String>, file: &mut impl Write) -> Result<()> {
    let records: Vec<_> = bus.decided_since(run, 0).await?.try_collect().await?;
    let end = records.last().context("it has not started")?.sequence;
    put(file, &Item::Run(run.clone()))?;
    let read = |name: String| async { anyhow::Ok(Item::Chunk { bytes: bus.read_chunk(run, &name).await?, name }) };
    let mut chunks = stream::iter(bus.chunks(run).await?).map(read).buffered(8);
    while let Some(chunk) = chunks.try_next().await? {
        put(file, &chunk)?;
    }
    for pack in bus.packs_of(run).await? {
        if !packs.contains(&pack) {
            save_pack(bus, &pack, file).await?;
            packs.insert(pack);
        }
    }
    records.into_iter().try_for_each(|entry| put(file, &Item::Record(entry.payload)))?;
    let mut reports = bus.reports(run).await?;
    while let Some(entry) = reports.try_next().await?.filter(|entry| entry.sequence < end) {
        put(file, &Item::Input(entry.payload))?;
    }
    let submission = bus.submission(run).await?.zip(replay::latest(bus, run).await?).context("it is being deleted")?;
    put(file, &Item::Input(submission.0.payload))
}

async fn save_pack(bus: &Bus, sha256: &str, file: &mut impl Write) -> Result<()> {
    let owner = RunId::repositories();
    for name in bus.chunks(&owner).await?.into_iter().filter(|name| name.contains(sha256)) {
        put(file, &Item::PackChunk { bytes: bus.read_chunk(&owner, &name).await?, name })?;
    }
    Ok(())
}

#[derive(Default)]
pub struct Restored {
    pub added: usize,
    /// Runs that NATS has already, which are left as they are.
    pub present: usize,
}

/// A run that is being restored. Nothing lists it until its submission is written.
struct Arrival {
    run: RunId,
    /// The sequence of its last record.
    written: u64,
    is_paused: bool,
}

pub async fn restore(bus: &Bus, mut file: impl Read) -> Result<Restored> {
    let mut magic = [0; MAGIC.len()];
    ensure!(file.read_exact(&mut magic).is_ok() && magic == MAGIC, "this is not a muster backup");
    let mut restored = Restored::default();
    let mut arrival = None;
    let outcome = unpack(bus, &mut file, &mut restored, &mut arrival).await;
    if let Some(Arrival { run, .. }) = arrival {
        bus.purge(&run).await?;
    }
    outcome.with_context(|| format!("stopped after restoring {} whole runs", restored.added))?;
    Ok(restored)
}

async fn unpack(bus: &Bus, file: &mut impl Read, restored: &mut Restored, arrival: &mut Option<Arrival>) -> Result<()> {
    loop {
        match (take(file)?, &mut *arrival) {
            (Item::End {}, _) => return Ok(()),
            (Item::Run(run), _) => {
                if let Some(unfinished) = arrival.take() {
                    bus.purge(&unfinished.run).await?;
                }
                if bus.submission(&run).await?.is_some() {
                    restored.present += 1;
                } else {
                    // An earlier restore may have been killed halfway.
                    bus.purge(&run).await?;
                    *arrival = Some(Arrival { run, written: 0, is_paused: false });
                }
            }
            (Item::PackChunk { name, bytes }, _) => bus.write_chunk(&RunId::repositories(), &name, bytes).await?,
            (_, None) => {}
            (Item::Chunk { name, bytes }, Some(Arrival { run, .. })) => bus.write_chunk(run, &name, bytes).await?,
            (Item::Record(bytes), Some(arrival)) => {
                let record = bus.read_payload(&arrival.run, &bytes).await?;
                arrival.record(bus, record).await?
            }
            (Item::Input(bytes), Some(arriving)) => {
                arriving.pause(bus).await?;
                match bus.read_payload(&arriving.run, &bytes).await? {
                    Input::Reported(report) => bus.report(&arriving.run, report).await?,
                    Input::Submitted(submitted) => {
                        bus.submit(&arriving.run, submitted).await?;
                        *arrival = None;
                        restored.added += 1;
                    }
                    Input::Claimed(_) | Input::Saved(_) | Input::Requested(_) | Input::RequestedBy { .. } => {
                        bail!("the backup is damaged")
                    }
                }
            }
        }
    }
}

impl Arrival {
    /// Sequences and epochs are those of the old store. Answering every report again changes nothing.
    async fn record(&mut self, bus: &Bus, record: Record) -> Result<()> {
        let record = codec::encode(&Record { epoch: 0, consumed: 0, ..record });
        self.written = bus.decide(&self.run, self.written, record).await?.context("another restore is under way")?;
        Ok(())
    }

    async fn pause(&mut self, bus: &Bus) -> Result<()> {
        if std::mem::replace(&mut self.is_paused, true) {
            return Ok(());
        }
        let mut replay = Replay::default();
        replay.catch_up(bus, &self.run).await?;
        let Some(state) = replay.run.filter(|state| state.is_active()) else { return Ok(()) };
        let mut run = Run::from_replay(state);
        run.decide(Moment { now: time::now(), jitter: 0.0 }, |_| stop::pause_as_restored());
        let decisions = run.take_decisions();
        let progress = report::progress(run.state());
        let writer = "restore".into();
        self.record(bus, Record { writer, epoch: 0, consumed: 0, decisions, progress, deleted: false }).await
    }
}
