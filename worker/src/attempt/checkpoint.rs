//! Checkpoints: what an attempt leaves for the next, should it be lost, fail or be called off.

use anyhow::Result;
use bytes::Bytes;
use muster_shared::{
    blob::Blob,
    bus::Bus,
    ids::{RunId, Writer},
    research::Reading,
    wire::{Checkpoint, Saved},
};

use super::Attempt;

#[derive(Default)]
pub(super) struct Kept {
    /// The latest. The report carries it.
    pub checkpoint: Option<Checkpoint>,
    /// Objects that must be stored before any record refers to them.
    unstored: Vec<(Blob, Bytes)>,
    /// What has been read since the last checkpoint that was written.
    readings: Vec<Reading>,
    saves: u32,
}

impl Kept {
    /// The checkpoint as it is written.
    pub fn last(&self) -> Option<Checkpoint> {
        self.checkpoint.clone().map(|checkpoint| Checkpoint { readings: self.readings.clone(), ..checkpoint })
    }

    pub fn readings(&self) -> &[Reading] {
        &self.readings
    }

    pub async fn store(&self, bus: &Bus, run: &RunId) -> Result<()> {
        for (blob, bytes) in &self.unstored {
            bus.store(run, blob, bytes.clone()).await?;
        }
        Ok(())
    }
}

impl Attempt<'_> {
    /// The blob for `bytes`, which are stored with the next checkpoint or with the report.
    pub(super) fn keep(&mut self, bytes: Bytes, inline_limit: usize) -> Blob {
        let blob = Blob::of(&bytes, &Writer::attempt(self.ticket.attempt), inline_limit);
        self.kept.unstored.push((blob.clone(), bytes));
        blob
    }

    /// Puts a source on the run's record, so that what cites it can be checked. Gives its text as a blob.
    pub(super) fn note_reading(&mut self, source: &str, text: Result<&str, &str>) -> Option<Blob> {
        let text =
            text.map(|text| self.keep(text.to_owned().into(), 0)).map_err(|why| muster_shared::text::line(why, 300));
        self.kept.readings.push(Reading { source: muster_shared::text::line(source, 2000), text: text.clone() });
        text.ok()
    }

    /// Writes `checkpoint` to the journal. If NATS cannot take it the work goes on, and the report has it.
    pub(super) async fn save(&mut self, checkpoint: Checkpoint) {
        let (bus, run) = (&self.worker.bus, &self.ticket.run);
        (self.kept.checkpoint, self.kept.saves) = (Some(checkpoint), self.kept.saves + 1);
        let saved = Saved {
            generation: self.ticket.generation,
            attempt: self.ticket.attempt,
            number: self.kept.saves,
            checkpoint: self.kept.last().unwrap_or_default(),
        };
        let saving = async {
            self.kept.store(bus, run).await?;
            bus.save(run, saved).await
        };
        match self.cancel.run_until_cancelled(saving).await {
            Some(Ok(())) => (self.kept.unstored, self.kept.readings) = (vec![], vec![]),
            Some(Err(error)) => tracing::warn!(%run, "cannot write a checkpoint: {error:#}"),
            None => {}
        }
    }
}
