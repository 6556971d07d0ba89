//! The packs of large repositories, which runs share. A run that needs one stores a hold on it among its own objects, and
//! a pack is deleted with the last run that holds it.

use std::{collections::BTreeSet, time::SystemTime};

use anyhow::Result;
use bytes::Bytes;
use muster_types::ids::RunId;

use crate::{Bus, OBJECTS};

/// Where a hold's subject has this, an object's has its writer.
const HOLD: &str = "holds";

/// The subjects of one pack's chunks, whoever sent them.
pub(crate) fn chunks_of(sha256: &str) -> String {
    format!("muster.object.{}.*.{sha256}.*", RunId::repositories())
}

impl Bus {
    pub async fn hold_pack(&self, run: &RunId, sha256: &str) -> Result<()> {
        self.write_chunk(run, &format!("{HOLD}.{sha256}.0"), Bytes::from_static(b"held")).await
    }

    /// The hashes of the packs that `run` holds.
    pub async fn packs_of(&self, run: &RunId) -> Result<BTreeSet<String>> {
        let holds = self.subjects(OBJECTS, &format!("muster.object.{run}.{HOLD}.*.0")).await?;
        Ok(holds.iter().filter_map(|subject| subject.rsplit('.').nth(1)).map(Into::into).collect())
    }

    /// The hashes of all packs, whole or not.
    pub async fn packs(&self) -> Result<BTreeSet<String>> {
        let chunks = self.subjects(OBJECTS, &chunks_of("*")).await?;
        Ok(chunks.iter().filter_map(|subject| subject.rsplit('.').nth(1)).map(Into::into).collect())
    }

    pub(crate) async fn is_held(&self, sha256: &str) -> Result<bool> {
        Ok(!self.subjects(OBJECTS, &format!("muster.object.*.{HOLD}.{sha256}.0")).await?.is_empty())
    }

    /// When a pack's newest chunk was stored.
    pub async fn pack_stored_at(&self, sha256: &str) -> Result<Option<SystemTime>> {
        Ok(self.last(OBJECTS, &chunks_of(sha256)).await?.map(|message| message.time.into()))
    }
}
