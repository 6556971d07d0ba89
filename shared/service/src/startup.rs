//! What every muster process sets up as it starts: its allocator, logs, arguments and signals.

use std::{io::IsTerminal, process::ExitCode};

use anyhow::{Context, Result, bail};
use clap::{Arg, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use crate::{traces, variable};

/// glibc's keeps what one thread has freed from the others, so a large run would hold the sum of its peaks.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Sets up logs and traces. Logs go to standard error, at the level in `MUSTER_LOG` or else at `level`.
pub fn init(program: &'static str, level: &str) -> Result<()> {
    let filter = EnvFilter::try_from_env("MUSTER_LOG").unwrap_or_else(|_| EnvFilter::new(level));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match variable("MUSTER_LOG_FORMAT").as_deref() {
        None | Some("text") => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        Some("json") => logs.json().flatten_event(true).init(),
        Some(other) => bail!("MUSTER_LOG_FORMAT is {other:?}; set it to text or json"),
    }
    // A command runs as the same user, and could otherwise read this process's keys from /proc.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_dumpable(false).context("cannot hide this process's memory")?;
    traces::init(program)
}

/// Parses the command line. An empty variable counts as unset.
pub fn arguments<A: clap::Parser>() -> A {
    fn without_blanks(command: Command) -> Command {
        let is_blank = |arg: &Arg| arg.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
        command.mut_args(|arg| if is_blank(&arg) { arg.env(None) } else { arg }).mut_subcommands(without_blanks)
    }
    A::from_arg_matches(&without_blanks(A::command()).get_matches()).unwrap_or_else(|error| error.exit())
}

/// The `main` of a fleet's process. It exits with 2 if `prepare` fails, and with 1 if `serve` does.
pub async fn main<T>(
    program: &'static str,
    prepare: impl AsyncFnOnce() -> Result<T>,
    serve: impl AsyncFnOnce(T) -> Result<()>,
) -> ExitCode {
    let prepared = async {
        init(program, "info,async_nats=warn,opentelemetry=warn")?;
        prepare().await
    };
    let (code, outcome) = match prepared.await {
        Ok(prepared) => (1, serve(prepared).await),
        Err(error) => (2, Err(error)),
    };
    traces::flush();
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if variable("MUSTER_LOG_FORMAT").as_deref() == Some("json") {
        tracing::error!("{error:#}");
    } else {
        eprintln!("error: {error:#}");
    }
    ExitCode::from(code)
}

/// A token that is cancelled by SIGINT, SIGTERM or SIGHUP.
pub fn on_signal() -> Result<CancellationToken> {
    let token = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let mut signals = signal(kind).context("cannot listen for signals")?;
        let token = token.clone();
        tokio::spawn(async move {
            signals.recv().await;
            token.cancel();
        });
    }
    Ok(token)
}

/// Lifts the soft limit on open files, which is as low as 256: each call in flight holds a socket.
pub fn allow_many_files() {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    if let Ok((soft, hard)) = getrlimit(RLIMIT_NOFILE) {
        // macOS refuses values near its own hard limit.
        let _ = [65_536, 10_240]
            .into_iter()
            .find(|&wanted: &u64| setrlimit(RLIMIT_NOFILE, wanted.min(hard).max(soft), hard).is_ok());
    }
}

/// This process's name among the fleet's: its host, and a suffix that no restart repeats.
pub fn process_name() -> String {
    let host = nix::unistd::gethostname().unwrap_or_default();
    format!("{}-{}", host.to_string_lossy(), &muster_types::ids::random_token()[..8])
}
