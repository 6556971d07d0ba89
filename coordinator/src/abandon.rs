//! Pausing a local run whose worker has gone, so that it does not wait for one that will never come.

use anyhow::Result;
use muster_bus::Bus;
use muster_types::{
    ids::{Pool, RunId},
    wire::Request,
};

use crate::replay;

/// Returns once the pause is recorded. Reports that the worker wrote before it went come first in the journal, and count.
pub async fn abandon(bus: &Bus, run: &RunId, pool: Option<Pool>) -> Result<()> {
    if bus.last_input(run).await?.is_some() && replay::at_rest(bus, run).await?.is_none() {
        replay::answered(bus, run, bus.request(run, Request::Abandon { pool }, None).await?).await?;
    }
    Ok(())
}
