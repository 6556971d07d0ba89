//! A worker's copies of the repositories that its runs edit. All of it is disposable: the object store has the rest.

mod cache;
mod compose;
mod home;
mod tree;

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Result;
use muster_types::{code::Repository, ids::RunId};
use tokio::{sync::OnceCell, task::spawn_blocking, time::Instant};

use self::home::Home;
pub use self::{
    cache::{Bundled, Cache, Start, worktree::Worktree},
    compose::{Composition, MergeConflict},
    tree::{Change, Tree},
};
use crate::backend::Backend;

/// How long a run's cache outlives its last attempt here.
const IDLE: Duration = Duration::from_secs(120);

type Slot = (Arc<OnceCell<Arc<Cache>>>, Instant);

#[derive(Default)]
pub struct Repos {
    home: OnceCell<Home>,
    /// By base too, since the id of a deleted run can be used again.
    caches: Mutex<HashMap<(RunId, String), Slot>>,
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Repos {
    /// The run's cache. Of attempts that start together, one fills it and the rest wait.
    pub async fn open(&self, backend: &Arc<dyn Backend>, run: &RunId, repository: &Repository) -> Result<Arc<Cache>> {
        let cell = {
            let mut caches = locked(&self.caches);
            let key = (run.clone(), repository.base.commit.clone());
            let (cell, used) = caches.entry(key).or_insert_with(|| (Arc::default(), Instant::now()));
            if cell.get().is_some_and(|cache| cache.has_vanished()) {
                *cell = Arc::default();
            }
            *used = Instant::now();
            cell.clone()
        };
        let fill = async || {
            let home = self.home.get_or_try_init(async || spawn_blocking(Home::new).await?).await?;
            anyhow::Ok(Arc::new(Cache::new(&home.path()?, backend, run, repository).await?))
        };
        cell.get_or_try_init(fill).await.cloned()
    }

    /// Removes what dead workers left behind, and the caches of runs that have gone quiet.
    pub async fn keep_tidy(&self) -> Infallible {
        loop {
            let is_idle = |_: &_, (cell, used): &mut Slot| {
                if Arc::strong_count(cell) > 1 || cell.get().is_some_and(|cache| Arc::strong_count(cache) > 1) {
                    *used = Instant::now();
                }
                used.elapsed() >= IDLE
            };
            let idle: Vec<_> = locked(&self.caches).extract_if(is_idle).collect();
            let _ = spawn_blocking(move || (drop(idle), home::sweep())).await;
            tokio::time::sleep(IDLE / 4).await;
        }
    }

    /// For a worker that is about to exit.
    pub fn remove(&self) {
        self.home.get().into_iter().for_each(Home::remove);
    }
}
