//! `muster-coordinator`.

use std::{
    fs::File,
    io,
    io::{BufReader, BufWriter, IsTerminal},
    net::SocketAddr,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};
use muster_bus::{Bus, NatsOptions};
use muster_coordinator::{Coordinator, Options, Users};
use muster_formats::convert::{DocumentTask, TableTask};
use muster_jobfile::settings::Settings;
use muster_service::isolated;
use muster_types::text;

/// Schedules muster runs, and serves the API, /metrics, /healthz and /readyz.
///
/// The API's token is MUSTER_TOKEN. MUSTER_READ_TOKEN is a second one, which can only read. The settings' `users` have their own.
#[derive(Parser)]
#[command(version)]
struct Args {
    #[command(subcommand)]
    chore: Option<Chore>,
    /// Where to serve. Beyond loopback, MUSTER_TOKEN must be set
    #[arg(long, env = "MUSTER_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7400")]
    listen: SocketAddr,
    /// The settings file
    #[arg(long, env = "MUSTER_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Delete runs this long after they end, such as 30d. Default: keep them
    #[arg(long, env = "MUSTER_RETAIN", value_name = "TIME", value_parser = humantime::parse_duration)]
    retain: Option<Duration>,
    /// The largest request to accept. A code job's repository takes a third more than its size
    #[arg(long, env = "MUSTER_MAX_REQUEST_MIB", value_name = "N", default_value_t = 1024)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=1024))]
    max_request_mib: u64,
    /// What NATS can store, for the alert that it is nearly full
    #[arg(long, env = "MUSTER_STORAGE_MIB", value_name = "N")]
    storage_mib: Option<u32>,
    #[command(flatten)]
    nats: NatsOptions,
}

#[derive(Subcommand)]
enum Chore {
    /// Write every run to FILE, or to standard output for -, and exit. The fleet can go on working
    Backup { file: PathBuf },
    /// Add the runs in FILE, or in standard input for -, and exit. Those that were running come back paused
    Restore { file: PathBuf },
}

fn main() -> ExitCode {
    isolated::serve::<DocumentTask>().or_else(isolated::serve::<TableTask>).unwrap_or_else(coordinate)
}

#[tokio::main]
async fn coordinate() -> ExitCode {
    let args: Args = muster_service::arguments();
    let serve = async |options| {
        let bus = Bus::connect(&args.nats).await?;
        match &args.chore {
            Some(Chore::Backup { file }) => backup(&bus, file).await,
            Some(Chore::Restore { file }) => restore(&bus, file).await,
            None => {
                let stop = muster_service::on_signal()?;
                // As a task it shares a thread with the connection that wakes it.
                tokio::spawn(Coordinator::new(bus, options).serve(muster_service::listen(args.listen).await?, stop))
                    .await?
            }
        }
    };
    muster_service::main("muster-coordinator", async || options(&args), serve).await
}

fn options(args: &Args) -> Result<Options> {
    let token = muster_service::variable("MUSTER_TOKEN");
    let read_token = muster_service::variable("MUSTER_READ_TOKEN");
    let settings = Settings::load(args.config.as_deref())?;
    let listed = if args.chore.is_some() { vec![] } else { settings.users.clone() };
    let needs_token = token.is_some() || !listed.is_empty();
    ensure!(
        needs_token || args.listen.ip().is_loopback() || args.chore.is_some(),
        "anyone who can reach {} could start runs; set MUSTER_TOKEN, or listen on 127.0.0.1",
        args.listen
    );
    ensure!(
        read_token.is_none() || needs_token && token != read_token,
        "MUSTER_READ_TOKEN would let its holder write; set MUSTER_TOKEN too, to another value"
    );
    Ok(Options {
        settings,
        settings_file: args.config.clone(),
        users: Users::new(token, read_token, listed)?,
        request_bytes: Some(args.max_request_mib << 20),
        retain: args.retain,
        storage_bytes: args.storage_mib.map(|mebibytes| u64::from(mebibytes) << 20),
        local: false,
    })
}

async fn backup(bus: &Bus, path: &Path) -> Result<()> {
    let saved = if path == "-" {
        ensure!(!io::stdout().is_terminal(), "a backup is not text; send it to a file");
        muster_coordinator::backup(bus, BufWriter::new(io::stdout())).await?
    } else {
        // An earlier backup of this name stays until the new one is whole. Only its owner can read it.
        let unwritable = || format!("cannot write {}", path.display());
        let folder = std::path::absolute(path)?.parent().with_context(unwritable)?.to_owned();
        let file = tempfile::NamedTempFile::new_in(folder).with_context(unwritable)?;
        let saved = muster_coordinator::backup(bus, BufWriter::new(file.as_file())).await?;
        file.as_file().sync_all()?;
        file.persist(path).with_context(unwritable)?;
        saved
    };
    eprintln!("Backed up {}.", text::count(saved, "run"));
    Ok(())
}

async fn restore(bus: &Bus, path: &Path) -> Result<()> {
    let file: Box<dyn io::Read> = if path == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?)
    };
    let restored = muster_coordinator::restore(bus, BufReader::new(file)).await?;
    eprintln!("Restored {}, and left {} already there.", text::count(restored.added, "run"), restored.present);
    Ok(())
}
