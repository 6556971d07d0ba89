//! The worker that a command hosts for its own run, with its own keys, settings and slots.

use anyhow::Result;
use muster_bus::Bus;
use muster_jobfile::settings::Settings;
use muster_types::{
    ids::{Pool, RunId},
    wire,
};
use muster_worker::{Drain, Options, Worker};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::Session;

pub struct LocalWorker {
    pub pool: Pool,
    run: RunId,
    bus: Bus,
    stop: CancellationToken,
    task: JoinHandle<Result<()>>,
}

impl LocalWorker {
    pub async fn start(session: &mut Session, run: &RunId, slots: usize, settings: Settings) -> Result<Self> {
        let pool = Pool::private();
        let bus = session.bus().await?;
        let stop = CancellationToken::new();
        // The queue exists before the run does, so a host that finds it knows to look for the run.
        bus.queue(&pool, wire::VERSION).await?;
        session.entrust(run, &pool).await?;
        let worker = Worker::new(
            bus.clone(),
            Options { pool: pool.clone(), slots, allow_commands: true, drain: Drain::AT_ONCE, settings },
        );
        Ok(Self { pool, run: run.clone(), bus, task: tokio::spawn(worker.run(stop.clone())), stop })
    }

    /// Hands back what it holds, and pauses the run if that is still going.
    pub async fn stop(self) -> Result<()> {
        self.stop.cancel();
        self.task.await??;
        if self.bus.is_connected() {
            muster_coordinator::abandon(&self.bus, &self.run, Some(self.pool)).await?;
        }
        Ok(())
    }
}
