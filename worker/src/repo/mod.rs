//! A worker's copies of the repositories that its runs edit. All of it is disposable: the object store has the rest.

mod cache;
mod compose;
mod home;
mod packs;
mod tree;

use std::{
    collections::HashMap,
    convert::Infallible,
    hash::Hash,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Result;
use muster_types::{code::Repository, ids::RunId};
use tokio::{sync::OnceCell, task::spawn_blocking, time::Instant};

pub use self::{
    cache::{Bundled, Cache, Commits, Start, worktree::Worktree},
    compose::Composition,
    tree::{Change, Entry, Tree},
};
use self::{home::Home, packs::Pack};
use crate::backend::Backend;

/// How long a run's cache outlives its last attempt here.
const IDLE: Duration = Duration::from_secs(120);

/// The same for a large repository's pack, which the next run on it is likely to need.
const PACK_IDLE: Duration = Duration::from_secs(3600);

/// Something that is made once, and when it was last in use.
type Slot<T> = (Arc<OnceCell<Arc<T>>>, Instant);

#[derive(Default)]
pub struct Repos {
    home: OnceCell<Home>,
    /// By base too, since the id of a deleted run can be used again.
    caches: Mutex<HashMap<(RunId, String), Slot<Cache>>>,
    /// By their hashes.
    packs: Mutex<HashMap<String, Slot<Pack>>>,
}

/// The cell for `key`. It is a new one if a cleaner of temporary files has taken what the last one held.
fn cell_for<K: Eq + Hash, T>(
    slots: &Mutex<HashMap<K, Slot<T>>>,
    key: K,
    has_vanished: fn(&T) -> bool,
) -> Arc<OnceCell<Arc<T>>> {
    let mut slots = locked(slots);
    let (cell, used) = slots.entry(key).or_insert_with(|| (Arc::default(), Instant::now()));
    if cell.get().is_some_and(|held| has_vanished(held)) {
        *cell = Arc::default();
    }
    *used = Instant::now();
    cell.clone()
}

fn take_idle<K, T>(slots: &Mutex<HashMap<K, Slot<T>>>, idle: Duration) -> Vec<(K, Slot<T>)> {
    let is_idle = |_: &_, (cell, used): &mut Slot<T>| {
        if Arc::strong_count(cell) > 1 || cell.get().is_some_and(|held| Arc::strong_count(held) > 1) {
            *used = Instant::now();
        }
        used.elapsed() >= idle
    };
    locked(slots).extract_if(is_idle).collect()
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Repos {
    /// The run's cache. Of attempts that start together, one fills it and the rest wait.
    pub async fn open(&self, backend: &Arc<dyn Backend>, run: &RunId, repository: &Repository) -> Result<Arc<Cache>> {
        let cell = cell_for(&self.caches, (run.clone(), repository.base.commit.clone()), Cache::has_vanished);
        let fill = async || {
            let home = self.home.get_or_try_init(async || spawn_blocking(Home::new).await?).await?.path()?;
            let pack = self.pack(&home, &**backend, repository).await?;
            anyhow::Ok(Arc::new(Cache::new(&home, backend, run, repository, pack.as_deref()).await?))
        };
        cell.get_or_try_init(fill).await.cloned()
    }

    async fn pack(&self, home: &Path, backend: &dyn Backend, repository: &Repository) -> Result<Option<Arc<Pack>>> {
        let Some(object) = &repository.pack else { return Ok(None) };
        let cell = cell_for(&self.packs, object.sha256.clone(), Pack::has_vanished);
        let fetch = async || Pack::fetch(home, backend, &repository.base, object).await.map(Arc::new);
        Ok(Some(cell.get_or_try_init(fetch).await?.clone()))
    }

    /// Removes what dead workers left behind, and the caches of runs that have gone quiet.
    pub async fn keep_tidy(&self) -> Infallible {
        loop {
            let idle = (take_idle(&self.caches, IDLE), take_idle(&self.packs, PACK_IDLE));
            let _ = spawn_blocking(move || (drop(idle), home::sweep())).await;
            tokio::time::sleep(IDLE / 4).await;
        }
    }

    /// A reset that is still under way would make its folders again after `remove`.
    pub async fn finish_resets(&self) {
        let caches: Vec<_> = locked(&self.caches).values().filter_map(|(cell, _)| cell.get().cloned()).collect();
        let resets: Vec<_> = caches.iter().flat_map(|cache| std::mem::take(&mut *locked(&cache.spare))).collect();
        futures::future::join_all(resets).await;
    }

    /// For a worker that is about to exit.
    pub fn remove(&self) {
        self.home.get().into_iter().for_each(Home::remove);
    }
}
