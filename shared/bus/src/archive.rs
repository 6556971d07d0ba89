//! Reading and writing a run's stored pieces as they are, for backups.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use muster_types::ids::RunId;

use crate::{Bus, OBJECTS};

fn prefix(run: &RunId) -> String {
    format!("muster.object.{run}.")
}

impl Bus {
    /// The names of the chunks of the run's objects.
    pub async fn chunks(&self, run: &RunId) -> Result<Vec<String>> {
        let subjects = self.subjects(OBJECTS, &format!("{}>", prefix(run))).await?;
        Ok(subjects.iter().filter_map(|subject| Some(subject.strip_prefix(&prefix(run))?.into())).collect())
    }

    pub async fn read_chunk(&self, run: &RunId, name: &str) -> Result<Bytes> {
        Ok(self.last(OBJECTS, &(prefix(run) + name)).await?.context("one of its objects is missing")?.payload)
    }

    pub async fn write_chunk(&self, run: &RunId, name: &str, bytes: Bytes) -> Result<()> {
        ensure!(name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'.'), "{name:?} names no object");
        self.write_after(OBJECTS, &(prefix(run) + name), 0, bytes).await.map(drop)
    }
}
