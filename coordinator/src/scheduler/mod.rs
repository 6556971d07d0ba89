//! Runs say what is ready; the scheduler says what goes. It stores nothing: heartbeats and
//! repeated questions rebuild it after a takeover.

mod fleet;
mod limiter;

use std::collections::BTreeMap;

use muster_shared::ids::{Millis, Pool, RunId};

pub use self::{
    fleet::{Fleet, SILENT_TICKS},
    limiter::Limiter,
};
use crate::run::Run;

/// The run that gets the next free slot: of those with work ready, the one with the fewest attempts live.
///
/// No more is published than a pool has slots, so that the order can still change until the last moment.
pub fn next<'a>(fleet: &Fleet, runs: impl Iterator<Item = &'a Run> + Clone, now: Millis) -> Option<RunId> {
    let mut busy: BTreeMap<&Pool, usize> = BTreeMap::new();
    runs.clone().for_each(|run| *busy.entry(run.pool()).or_default() += run.live().len());
    let able = runs
        .filter(|run| run.has_ready(now) && busy[run.pool()] < fleet.slots(run.pool()) && fleet.lack(run).is_none());
    able.min_by_key(|run| run.live().len()).map(|run| run.id().clone())
}
