//! The worker that a command hosts for its own run, with its own keys, settings and slots.

use std::{pin::pin, time::Duration};

use anyhow::Result;
use futures::FutureExt;
use muster_bus::Bus;
use muster_jobfile::settings::Settings;
use muster_types::{
    ids::{Pool, RunId},
    wire,
};
use muster_worker::{Drain, Options, Worker, process::check_sandbox};
use tokio::{task::JoinHandle, time::timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Session;
use crate::{exit::Exit, output};

/// How long an interrupted run waits for the calls that it has paid for.
const FINISH_CALLS: Duration = Duration::from_secs(30);
/// A shorter wait needs no explaining.
const NOTICEABLE: Duration = Duration::from_millis(300);

pub struct LocalWorker {
    pub pool: Pool,
    run: RunId,
    bus: Bus,
    /// Listened for from before the run starts, since an interrupt that killed the command would lose its paid calls.
    pub interrupt: CancellationToken,
    stop: CancellationToken,
    hurry: CancellationToken,
    /// Set once `task` has ended.
    done: CancellationToken,
    task: JoinHandle<Result<()>>,
    /// Stops it if its run is refused, which `muster ui` outlives.
    _if_dropped: DropGuard,
}

impl LocalWorker {
    pub async fn start(session: &mut Session, run: &RunId, slots: usize, settings: Settings) -> Result<Self> {
        check_sandbox(&settings.commands).await.map_err(|why| Exit::BadInput.error(format!("{why:#}")))?;
        let pool = Pool::private();
        let bus = session.bus().await?;
        let stop = CancellationToken::new();
        let hurry = CancellationToken::new();
        let drain = Drain::interruption(FINISH_CALLS, hurry.clone());
        // The queue exists before the run does, so the host can tell by it that a run may be going.
        bus.queue(&pool, wire::VERSION).await?;
        session.entrust(run, &pool).await?;
        let worker =
            Worker::new(bus.clone(), Options { pool: pool.clone(), slots, allow_commands: true, drain, settings });
        let done = CancellationToken::new();
        let at_end = done.clone().drop_guard();
        let task = tokio::spawn(worker.run(stop.clone()).inspect(|_| drop(at_end)));
        let _if_dropped = stop.clone().drop_guard();
        let interrupt = muster_service::on_signal()?;
        Ok(Self { pool, run: run.clone(), bus, task, interrupt, _if_dropped, stop, hurry, done })
    }

    /// Sees the request that sets the run going through a first interrupt, and gives it up at a second.
    pub async fn outlast<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let mut request = pin!(request);
        if let Some(outcome) = self.interrupt.run_until_cancelled(&mut request).await {
            return outcome;
        }
        let again = muster_service::on_signal()?;
        output::note("The run will pause as soon as it has started. Press Ctrl-C again to stop now.");
        let outcome = again.run_until_cancelled(request).await;
        outcome
            .unwrap_or_else(|| Err(Exit::Interrupted.error("interrupted; `muster list` shows whether the run started")))
    }

    /// After a first interrupt: lets the calls in flight finish, until their time is up or a second one comes.
    pub async fn finish_calls(&self) -> Result<()> {
        let again = muster_service::on_signal()?;
        self.stop.cancel();
        let waiting = async {
            if timeout(NOTICEABLE, self.done.cancelled()).await.is_err() {
                let most = humantime::format_duration(FINISH_CALLS);
                output::note(&format!(
                    "Waiting up to {most} for the calls in flight, which are paid for. Press Ctrl-C again to stop now."
                ));
                self.done.cancelled().await;
            }
        };
        again.run_until_cancelled(waiting).await;
        Ok(())
    }

    /// Hands back what it holds, and pauses the run if that is still going.
    pub async fn stop(self) -> Result<()> {
        self.stop.cancel();
        self.hurry.cancel();
        self.task.await??;
        if self.bus.is_connected() {
            muster_coordinator::abandon(&self.bus, &self.run, Some(self.pool)).await?;
        }
        Ok(())
    }
}
