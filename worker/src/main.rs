//! `muster-worker`.

use std::{net::SocketAddr, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Result;
use clap::{Parser, builder::BoolishValueParser};
use muster_bus::{Bus, NatsOptions};
use muster_jobfile::settings::Settings;
use muster_service::isolated;
use muster_types::ids::Pool;
use muster_worker::{
    Drain, JqTask, Options, Worker,
    process::{check_sandbox, sandbox_warning},
};

/// Does muster's subtasks, and serves /metrics, /healthz and /readyz.
#[derive(Parser)]
#[command(version)]
struct Args {
    /// Where to serve metrics and probes. Port 0 is any free one
    #[arg(long, env = "MUSTER_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// How many attempts to work on at once
    #[arg(long, env = "MUSTER_SLOTS", value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    slots: u16,
    /// The pool to join
    #[arg(long, env = "MUSTER_POOL", value_name = "NAME", default_value = "default")]
    pool: Pool,
    /// Run jobs' commands and checks, as this user
    #[arg(long, env = "MUSTER_ALLOW_COMMANDS", value_parser = BoolishValueParser::new())]
    allow_commands: bool,
    /// The time from SIGTERM to exit, in which attempts are finished or handed back
    #[arg(long, env = "MUSTER_GRACE", value_name = "TIME", default_value = "25s", value_parser = humantime::parse_duration)]
    grace: Duration,
    /// The settings file
    #[arg(long, env = "MUSTER_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    nats: NatsOptions,
}

fn main() -> ExitCode {
    isolated::serve::<JqTask>().unwrap_or_else(serve)
}

#[tokio::main]
async fn serve() -> ExitCode {
    let args: Args = muster_service::arguments();
    muster_service::main(
        "muster-worker",
        async || {
            let settings = Settings::load(args.config.as_deref())?;
            if args.allow_commands {
                check_sandbox(&settings.commands).await?;
                sandbox_warning(&settings.commands).inspect(|warning| tracing::warn!("{warning}"));
            }
            Ok(settings)
        },
        async |settings| work(&args, settings).await,
    )
    .await
}

async fn work(args: &Args, settings: Settings) -> Result<()> {
    let bus = Bus::connect(&args.nats).await?;
    let stop = muster_service::on_signal()?;
    let options = Options {
        pool: args.pool.clone(),
        slots: args.slots.into(),
        allow_commands: args.allow_commands,
        drain: Drain::within(args.grace),
        settings,
    };
    let worker = Worker::new(bus.clone(), options);
    let stopping = stop.clone();
    let probes = muster_service::probes(worker.registry(), move || bus.is_connected() && !stopping.is_cancelled());
    let probes = axum::serve(muster_service::listen(args.listen).await?, probes);
    tokio::select! {
        served = probes => Ok(served?),
        worked = tokio::spawn(worker.run(stop)) => worked?,
    }
}
