//! What every muster process sets up: logs, signals, HTTP clients, probes and metrics.

use std::{io::IsTerminal, process::ExitCode};

use anyhow::{Context, Result, bail};
use axum::{
    Router,
    http::{HeaderMap, StatusCode, header},
    routing::get,
};
use clap::{Arg, Command};
use prometheus::{
    HistogramOpts, HistogramVec, IntGauge, Opts, Registry, TextEncoder, core::Collector, exponential_buckets,
};
use subtle::ConstantTimeEq;
use tokio::{
    runtime::{Handle, RuntimeFlavor},
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use crate::traces;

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
    prepare: impl FnOnce() -> Result<T>,
    serve: impl AsyncFnOnce(T) -> Result<()>,
) -> ExitCode {
    let (code, outcome) = match init(program, "info,async_nats=warn,opentelemetry=warn").and_then(|()| prepare()) {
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
        let (mut signals, token) = (signal(kind).context("cannot listen for signals")?, token.clone());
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

pub(crate) fn choose_tls() {
    // An error means that a provider is installed already.
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds wherever Rust does, and NATS uses it too"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// A client builder for `url`, which loads root certificates only if it can need them.
pub fn http_client(url: &str) -> reqwest::ClientBuilder {
    choose_tls();
    let builder = reqwest::Client::builder()
        .user_agent(concat!("muster/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(std::time::Duration::from_secs(15));
    let local = reqwest::Url::parse(url)
        .is_ok_and(|url| url.scheme() == "http" && matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")));
    if local { builder.no_proxy().tls_certs_only([]) } else { builder }
}

/// A registry that holds `muster_build_info`.
pub fn registry() -> Registry {
    let registry = Registry::new();
    let info = Opts::new("muster_build_info", "1, with the release and its wire version as labels.")
        .const_label("version", env!("CARGO_PKG_VERSION"))
        .const_label("wire", crate::wire::VERSION.to_string());
    register(&registry, IntGauge::with_opts(info)).set(1);
    registry
}

/// Adds a histogram of seconds to `registry`, with `count` buckets that double from `least`.
pub fn timer(registry: &Registry, name: &str, help: &str, labels: &[&str], least: f64, count: usize) -> HistogramVec {
    let with = |buckets| HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets), labels);
    register(registry, exponential_buckets(least, 2.0, count).and_then(with))
}

/// Adds a metric to `registry`.
pub fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("metric names are valid");
    registry.register(Box::new(metric.clone())).expect("metric names are distinct");
    metric
}

/// `/metrics`, `/healthz` and `/readyz`.
pub fn probes(registry: Registry, ready: impl Fn() -> bool + Clone + Send + Sync + 'static) -> Router {
    let metrics = move || async move {
        let text = TextEncoder::new().encode_to_string(&registry.gather()).unwrap_or_default();
        ([("content-type", prometheus::TEXT_FORMAT)], text)
    };
    let readiness = move || async move {
        if ready() { (StatusCode::OK, "ready\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
    };
    Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(readiness))
}

/// Whether a request has `token` as its bearer token.
pub fn bears(headers: &HeaderMap, token: &str) -> bool {
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    given.is_some_and(|given| given.ct_eq(token.as_bytes()).into())
}

/// Binds `address`, and logs the port, which the system chooses when it is 0.
pub async fn listen(address: std::net::SocketAddr) -> Result<tokio::net::TcpListener> {
    let listener = tokio::net::TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; choose another address with --listen"))?;
    tracing::info!("listening on http://{}", listener.local_addr()?);
    Ok(listener)
}

/// This process's name among the fleet's: its host, and a suffix that no restart repeats.
pub fn process_name() -> String {
    let host = nix::unistd::gethostname().unwrap_or_default();
    format!("{}-{}", host.to_string_lossy(), &crate::ids::random_token()[..8])
}

/// An environment variable, without the newline that a secret file leaves on it. Blank counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Does `work` on this thread. If it `is_long`, the thread's other tasks are first handed to another.
pub fn compute<T>(is_long: bool, work: impl FnOnce() -> T) -> T {
    let has_threads = Handle::try_current().is_ok_and(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread);
    if is_long && has_threads { tokio::task::block_in_place(work) } else { work() }
}
