//! Deleting what a run stored.

use std::{collections::BTreeSet, time::SystemTime};

use anyhow::Result;
use muster_types::ids::RunId;

use crate::{Bus, JOURNAL, OBJECTS, journal::run_in, packs::chunks_of, store::with_retries};

impl Bus {
    /// The journal goes first, in one step, so that no record is left that refers to a missing object.
    pub async fn purge(&self, run: &RunId) -> Result<()> {
        self.purge_journal(run, 0).await?;
        self.purge_objects(run).await
    }

    /// Deletes the run's journal before the sequence `before`, or all of it for 0.
    pub async fn purge_journal(&self, run: &RunId, before: u64) -> Result<()> {
        self.purge_subjects(JOURNAL, &format!("muster.run.{run}.>"), before).await
    }

    pub async fn purge_objects(&self, run: &RunId) -> Result<()> {
        let packs = self.packs_of(run).await?;
        self.purge_subjects(OBJECTS, &format!("muster.object.{run}.>"), 0).await?;
        for pack in packs {
            self.purge_pack(&pack).await?;
        }
        Ok(())
    }

    /// Unless a run holds it.
    pub async fn purge_pack(&self, sha256: &str) -> Result<()> {
        if self.is_held(sha256).await? { Ok(()) } else { self.purge_subjects(OBJECTS, &chunks_of(sha256), 0).await }
    }

    async fn purge_subjects(&self, stream: &str, filter: &str, before: u64) -> Result<()> {
        with_retries(|| async {
            self.jetstream.get_stream_no_info(stream).await?.purge().filter(filter).sequence(before).await?;
            Ok(())
        })
        .await
    }

    /// Every run that has objects, whether or not it has a journal.
    pub async fn object_owners(&self) -> Result<BTreeSet<RunId>> {
        let subjects = self.subjects(OBJECTS, "muster.object.*.*.*.0").await?;
        let mut owners: BTreeSet<RunId> = subjects.iter().map(|subject| run_in(subject)).collect::<Result<_>>()?;
        owners.remove(&RunId::repositories());
        Ok(owners)
    }

    /// When the run's newest object was stored.
    pub async fn last_stored(&self, run: &RunId) -> Result<Option<SystemTime>> {
        Ok(self.last(OBJECTS, &format!("muster.object.{run}.>")).await?.map(|message| message.time.into()))
    }
}
