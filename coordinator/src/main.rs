//! `muster-coordinator`.

use std::{net::SocketAddr, path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use clap::Parser;
use muster_coordinator::{Coordinator, Options};
use muster_shared::{bus::Bus, service, settings::Settings};

/// Schedules muster runs, and serves the API, /metrics, /healthz and /readyz.
#[derive(Parser)]
#[command(version)]
struct Args {
    /// The NATS servers, separated by commas
    #[arg(
        long,
        env = "MUSTER_NATS",
        value_name = "URL",
        default_value = "nats://127.0.0.1:4222",
        hide_env_values = true
    )]
    nats: String,
    /// Where to serve. Beyond loopback, MUSTER_TOKEN must be set
    #[arg(long, env = "MUSTER_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7400")]
    listen: SocketAddr,
    /// The settings file
    #[arg(long, env = "MUSTER_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    service::init_logs("info,async_nats=warn");
    let (code, error) = match options(&args) {
        Err(error) => (2, error),
        Ok(options) => match serve(&args, options).await {
            Ok(()) => return ExitCode::SUCCESS,
            Err(error) => (1, error),
        },
    };
    eprintln!("error: {error:#}");
    ExitCode::from(code)
}

fn options(args: &Args) -> Result<Options> {
    let token = service::variable("MUSTER_TOKEN");
    ensure!(
        token.is_some() || args.listen.ip().is_loopback(),
        "anyone who can reach {} could start runs; set MUSTER_TOKEN, or listen on 127.0.0.1",
        args.listen
    );
    Ok(Options { settings: Settings::load(args.config.as_deref())?, token, local: false })
}

async fn serve(args: &Args, options: Options) -> Result<()> {
    let bus = Bus::connect(&args.nats).await?;
    let stop = service::on_signal()?;
    Coordinator::new(bus, options).serve(service::listen(args.listen).await?, stop).await
}
