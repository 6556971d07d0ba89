//! The runs read lately, so that paging through one replays it once.

use std::{collections::VecDeque, sync::Arc};

use anyhow::Result;
use muster_shared::{bus::Bus, ids::RunId};
use tokio::sync::{Mutex, OwnedMappedMutexGuard, OwnedMutexGuard};

use crate::{
    replay::{self, Replay},
    run::Run,
};

const MOST_RUNS: usize = 8;
/// In all of them together, though the latest large one is kept whatever its size.
const MOST_SUBTASKS: usize = 150_000;

/// The latest first.
#[derive(Default)]
pub struct Replays(Mutex<VecDeque<Kept>>);

struct Kept {
    run: RunId,
    subtasks: usize,
    replay: Arc<Mutex<Replay>>,
}

impl Replays {
    /// The run as it is now recorded, if there is one.
    pub async fn read(&self, bus: &Bus, run: &RunId) -> Result<Option<OwnedMappedMutexGuard<Replay, Run>>> {
        // What is kept here may be of a run that another replica has deleted.
        let Some(latest) = replay::latest(bus, run).await? else { return Ok(None) };
        let mut replay = self.keep(run, latest.progress.counts.total).await.lock_owned().await;
        replay.catch_up(bus, run).await?;
        Ok(OwnedMutexGuard::try_map(replay, |replay| replay.run.as_mut()).ok())
    }

    async fn keep(&self, run: &RunId, subtasks: usize) -> Arc<Mutex<Replay>> {
        let mut recent = self.0.lock().await;
        let known = recent.iter().position(|kept| kept.run == *run).and_then(|at| recent.remove(at));
        let replay = known.map(|kept| kept.replay).unwrap_or_default();
        let is_over = |recent: &VecDeque<Kept>| {
            let total = recent.iter().fold(subtasks, |sum, kept| sum + kept.subtasks);
            // A small run does not put out a large one, which would then be replayed for each of its pages.
            recent.len() >= MOST_RUNS || replay::is_large(subtasks) && total > MOST_SUBTASKS
        };
        while is_over(&recent)
            && let Some(oldest) = recent.pop_back()
        {
            tokio::task::spawn_blocking(move || drop(oldest));
        }

        recent.push_front(Kept { run: run.clone(), subtasks, replay: replay.clone() });
        replay
    }
}
