//! The runs read lately, so that paging through one replays it once.

use std::sync::Arc;

use anyhow::Result;
use lru::LruCache;
use muster_bus::Bus;
use muster_engine::state::RunState;
use muster_types::ids::RunId;
use tokio::sync::{Mutex, OwnedMappedMutexGuard, OwnedMutexGuard};

use crate::{replay, replay::Replay};

const MOST_RUNS: usize = 8;
/// In all of them together, though the latest large one is kept whatever its size.
const MOST_SUBTASKS: usize = 150_000;

pub struct Replays(Mutex<LruCache<RunId, Kept>>);

impl Default for Replays {
    fn default() -> Self {
        Self(Mutex::new(LruCache::unbounded()))
    }
}

struct Kept {
    subtasks: usize,
    replay: Arc<Mutex<Replay>>,
}

impl Replays {
    /// The run as it is now recorded, if there is one.
    pub async fn read(&self, bus: &Bus, run: &RunId) -> Result<Option<OwnedMappedMutexGuard<Replay, RunState>>> {
        // What is kept here may be of a run that another replica has deleted.
        let Some(latest) = replay::latest(bus, run).await? else { return Ok(None) };
        let mut replay = self.keep(run, latest.progress.counts.total).await.lock_owned().await;
        replay.catch_up(bus, run).await?;
        Ok(OwnedMutexGuard::try_map(replay, |replay| replay.run.as_mut()).ok())
    }

    async fn keep(&self, run: &RunId, subtasks: usize) -> Arc<Mutex<Replay>> {
        let mut recent = self.0.lock().await;
        let replay = recent.pop(run).map(|kept| kept.replay).unwrap_or_default();
        let is_over = |recent: &LruCache<RunId, Kept>| {
            let total = recent.iter().fold(subtasks, |sum, (_, kept)| sum + kept.subtasks);
            // A small run does not put out a large one, which would then be replayed for each of its pages.
            recent.len() >= MOST_RUNS || replay::is_large(subtasks) && total > MOST_SUBTASKS
        };
        while is_over(&recent)
            && let Some(oldest) = recent.pop_lru()
        {
            tokio::task::spawn_blocking(move || drop(oldest));
        }

        recent.put(run.clone(), Kept { subtasks, replay: replay.clone() });
        replay
    }
}
